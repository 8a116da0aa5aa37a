"""A compiled model with its recipe, as one zip file."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, TypeVar

import attrs

from anychip import limits
from anychip._support.archives import CORRUPTION_ERRORS, check_version, open_zip
from anychip._support.checks import brief
from anychip._support.files import StrPath, atomic_write, open_for_reading, path_text
from anychip._support.records import structure
from anychip.bundles.manifest import FORMAT_VERSION, Manifest, Target
from anychip.bundles.quantization import QUANTIZATION_FILE, QuantizationRecord
from anychip.bundles.tables import StoredTable, Table
from anychip.errors import ArgumentError, BundleError
from anychip.graphs.foreign_files import naming_foreign_files
from anychip.graphs.graph import Graph, checksums
from anychip.graphs.quantization.ranges import Quantization
from anychip.graphs.signature import Signature
from anychip.imaging.recipe import Preprocess
from anychip.tasks.task import Task

MANIFEST_FILE = "manifest.json"
NOTES_FILE = "notes.txt"
TABLES_FILE = "tables.json"
CLASS_NAMES_FILE = "class_names.json"

T = TypeVar("T")


@attrs.frozen(repr=False)
class Bundle:
    """A compiled model with its recipe and its task, which is stored as one zip file.

    `anychip.compile` makes one, and `Device.load` takes it. It holds no pickle, and no code that
    anychip runs. Every later release can open it.

    Attributes:
        manifest: What the bundle says about itself, with each file's checksum.
        files: The content of each file, by its name in the bundle.
        name: What error messages call it, which is its path if it was read from a file.

    >>> bundle = anychip.compile("resnet18.onnx", backend="cpu", preprocess="recipe.yaml")
    >>> device.load(bundle)("cat.jpg")[0].shape
    (1, 1000)
    """

    manifest: Manifest
    files: Mapping[str, bytes] = attrs.field(eq=False)
    name: str = attrs.field(default="the bundle", eq=False)

    def __repr__(self) -> str:
        return f"<Bundle for {self.target}: {', '.join(self.files)}>"

    @property
    def target(self) -> Target:
        """What it was compiled for. A device loads only bundles of its own target."""
        return self.manifest.target

    @property
    def signature(self) -> Signature:
        """The name, dtype and shape of each of the model's inputs and outputs."""
        return self.manifest.signature

    @property
    def recipe(self) -> Preprocess | None:
        """The recipe that turns images into the model's input, or None if it takes arrays."""
        return self.manifest.recipe

    @property
    def task(self) -> Task | None:
        """How the model's outputs become a `Result`, or None if the bundle does not say."""
        return self.manifest.task

    @property
    def notes(self) -> list[str]:
        """The compiler's remarks, a line each, such as which step will run on the CPU."""
        return self.files.get(NOTES_FILE, b"").decode(errors="replace").splitlines()

    @property
    def tables(self) -> list[Table]:
        """The compiler's figures, such as each layer's share of an FPGA."""
        if TABLES_FILE not in self.files:
            return []
        tables = self._read_json(TABLES_FILE, list[StoredTable])
        return [Table(table["title"], table["columns"], table["rows"]) for table in tables]

    @property
    def quantization(self) -> Quantization | None:
        """The ranges that `anychip.quantize` found, or None if it did not make this bundle."""
        record = quantization_record(self)
        return record.quantization if record else None

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class by its index, if the bundle has them, as a trained one does."""
        if self.task and self.task.names:
            return list(self.task.names)
        if CLASS_NAMES_FILE not in self.files:
            return None
        return self._read_json(CLASS_NAMES_FILE, list[str])

    def with_class_names(self, names: Sequence[str]) -> Bundle:
        """Return a copy that has these class names, for `anychip run` and `compare` to show.

        >>> anychip.compile("resnet18.onnx").with_class_names(["cat", "dog"]).class_names
        ['cat', 'dog']
        """
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise ArgumentError(f"Class names are a list of text, not {brief(names)}.")
        if self.task:
            count = len(self.task.names or names)
            if len(names) != count:
                raise ArgumentError(
                    f"The task has {count} classes, and there are {len(names)} names."
                )
            return with_task(self, attrs.evolve(self.task, names=names))
        return with_files(self, {CLASS_NAMES_FILE: json.dumps(list(names)).encode()})

    def source_graph(self) -> Graph:
        """Return the ONNX graph that the bundle was compiled from.

        That of a bundle from `anychip.quantize` is still in float.

        Raises:
            BundleError: It was compiled with `source=False`, which leaves the graph out.
        """
        from anychip.graphs.onnx_import import check_stored

        if not self.manifest.source:
            raise BundleError(
                f"{self.name} was compiled with source=False, so it cannot be compiled again. "
                "Start from the original model."
            )
        files = {name.removeprefix("source/"): self.files[name] for name in self.manifest.source}
        check_stored(files, self.name)
        return Graph(files, self.signature, self.name)

    def save(self, path: StrPath) -> None:
        """Write the bundle to a file. If that fails, an older file stays whole.

        Args:
            path: The file's name, which by custom ends in .anychip.

        Raises:
            FileError: The file cannot be written.

        >>> anychip.compile("resnet18.onnx").save("resnet18.anychip")
        """
        with atomic_write(path) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        """Write the bundle to a file that is open in binary mode."""
        manifest = json.dumps(self.manifest.to_dict(), indent=2).encode()
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in [(MANIFEST_FILE, manifest), *sorted(self.files.items())]:
                entry = zipfile.ZipInfo(name)  # Its fixed date gives equal bundles equal bytes.
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, data)

    @classmethod
    def load(cls, path: StrPath) -> Bundle:
        """Read a bundle from a file, and verify every checksum in it.

        Args:
            path: A file that `Bundle.save` or `anychip compile` wrote.

        Returns:
            The bundle, which is held in memory.

        Raises:
            BundleError: The file is damaged, is not a bundle, or comes from a newer release.
            FileError: The file cannot be read.

        >>> anychip.compile("resnet18.onnx", backend="cpu").save("resnet18.anychip")
        >>> print(anychip.Bundle.load("resnet18.anychip").target)
        cpu
        """
        name = path_text(path)
        with naming_foreign_files(path), open_for_reading(path, limits.BUNDLE_BYTES) as file:
            try:
                with open_zip(file, limits.BUNDLE_BYTES) as archive:
                    manifest = Manifest.from_dict(_read_manifest(archive, name))
                    return cls(manifest, _read_files(archive, manifest), name)
            except CORRUPTION_ERRORS as error:
                cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise BundleError(
                    f"{name} is damaged or is not a bundle ({cause}). Copy it again, or make it "
                    "with `anychip compile`."
                ) from error

    def _read_json(self, name: str, kind: type[T]) -> T:
        try:
            return structure(json.loads(self.files[name]), kind)
        except CORRUPTION_ERRORS as error:
            raise BundleError(f"{self.name} has no sound {name}. Compile it again.") from error


def quantization_record(bundle: Bundle) -> QuantizationRecord | None:
    if QUANTIZATION_FILE not in bundle.files:
        return None
    try:
        return QuantizationRecord.from_json(json.loads(bundle.files[QUANTIZATION_FILE]))
    except CORRUPTION_ERRORS as error:
        raise BundleError(
            f"{bundle.name} has no sound {QUANTIZATION_FILE}. Quantise the model again."
        ) from error


def with_files(bundle: Bundle, files: Mapping[str, bytes]) -> Bundle:
    all_checksums = dict(sorted({**bundle.manifest.checksums, **checksums(files)}.items()))
    manifest = attrs.evolve(bundle.manifest, checksums=all_checksums)
    return Bundle(manifest, {**bundle.files, **files}, bundle.name)


def with_remarks(bundle: Bundle, notes: Sequence[str], tables: Sequence[Table]) -> Bundle:
    """Add notes and tables to those that the bundle has."""
    files = {}
    if notes:
        files[NOTES_FILE] = "".join(f"{note}\n" for note in (*bundle.notes, *notes)).encode()
    if tables:
        stored = [attrs.asdict(table) for table in (*bundle.tables, *tables)]
        files[TABLES_FILE] = json.dumps(stored).encode()
    return with_files(bundle, files)


def with_task(bundle: Bundle, task: Task) -> Bundle:
    """The task is not checked against the model here: `compile` and `load` do that."""
    return attrs.evolve(bundle, manifest=attrs.evolve(bundle.manifest, task=task))


def with_analysis(bundle: Bundle) -> Bundle:
    """A manifest from 0.1.0 says nothing of rows or scores, but its source graph shows them."""
    if bundle.signature.rows or not bundle.manifest.source:
        return bundle
    from anychip.graphs import io_options
    from anychip.graphs.analysis.findings import analyse

    source = bundle.source_graph()
    options = io_options.check_options(bundle.manifest.options, source, None, bundle.recipe)
    graph = io_options.apply_options(source, options, keep_qonnx=False)
    signature = analyse(attrs.evolve(graph, signature=bundle.signature), bundle.recipe)
    return attrs.evolve(bundle, manifest=attrs.evolve(bundle.manifest, signature=signature))


def is_bundle(path: StrPath) -> bool:
    """Whether a file means to be a bundle, sound or not."""
    with naming_foreign_files(path), open_for_reading(path, limits.BUNDLE_BYTES) as file:
        return path_text(path).lower().endswith(".anychip") or file.read(4) == b"PK\x03\x04"


def _read_manifest(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    entries = archive.infolist()
    if len(entries) > limits.BUNDLE_ENTRIES:
        raise ValueError(
            f"it has {len(entries):,} files, past the limit of {limits.BUNDLE_ENTRIES:,}"
        )
    if MANIFEST_FILE not in archive.namelist():
        raise KeyError(MANIFEST_FILE)
    if archive.getinfo(MANIFEST_FILE).file_size > limits.JSON_BYTES:
        raise ValueError(f"{MANIFEST_FILE} is past {limits.JSON_BYTES:,} bytes")
    manifest = structure(json.loads(archive.read(MANIFEST_FILE)), dict[str, Any])
    check_version(name, manifest["format_version"], FORMAT_VERSION, BundleError)
    return manifest


def _read_files(archive: zipfile.ZipFile, manifest: Manifest) -> dict[str, bytes]:
    present = set(archive.namelist())
    for name in manifest.checksums:
        if name not in present:
            raise KeyError(name)
    files = {name: archive.read(name) for name in manifest.checksums}
    for name, checksum in checksums(files).items():
        if checksum != manifest.checksums[name]:
            raise ValueError(f"{name} does not match its checksum")
    return files
