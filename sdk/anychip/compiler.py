"""anychip.compile: from any model to a bundle for one backend."""

import contextlib
import json
import logging
import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from anychip._checks import brief, flag, known_keys
from anychip._version import VERSION
from anychip.agreement import mostly_differ
from anychip.bundle import NOTES_FILE, TABLES_FILE, Bundle, is_bundle
from anychip.errors import ArgumentError, ModelError
from anychip.graph import MODEL_FILE, Graph, checksums
from anychip.hal import Artifact, Backend
from anychip.manifest import FORMAT_VERSION, Manifest
from anychip.packages import is_package, read_package
from anychip.recipe import Preprocess, RecipeSource, as_recipe
from anychip.registry import find_backend
from anychip.spec import DeviceSpec

_GRAPH_OPTIONS = frozenset({"input_type", "output_type", "top1"})
_log = logging.getLogger(__name__)


def compile(
    model: object,
    *,
    backend: str | DeviceSpec | None = None,
    preprocess: RecipeSource | None = None,
    example: object = None,
    **options: Any,
) -> Bundle:
    """Compile a model for `backend`, or else for ANYCHIP_BACKEND. This needs no device.

    `model` is an ONNX or QONNX file or message, a bundle to retarget, a vendor's package to
    import, or a torch or Brevitas module. A module needs an `example` input (a tuple for several)
    or a recipe to make one from. With `preprocess`, the loaded model is called with images.

    Every backend has the options `source=False`, which leaves the source graph out of the bundle,
    `cache=False`, `input_type`, `output_type` and `top1`. The others are the backend's own.
    """
    compiler = find_backend(DeviceSpec.parse(backend))
    defaults = compiler.compile_options
    if misplaced := options.keys() & compiler.device_options - defaults.keys():
        key = min(misplaced)
        raise ArgumentError(
            f"{key} belongs in the backend's name: {compiler.spec.name},{key}=VALUE."
        )
    known = {"source", "cache", *_GRAPH_OPTIONS, *defaults}
    known_keys(f"{compiler.spec.name} compile option", options, known)
    use_cache = flag("cache", options.pop("cache", True))
    keep_source = flag("source", options.pop("source", True))
    recipe = None if preprocess is None else as_recipe(preprocess)

    if isinstance(model, str | os.PathLike) and is_package(model):
        result = _import(compiler, model, recipe, options)
    else:
        if bundle := as_bundle(model):
            source, recipe = bundle.source_graph(), recipe or bundle.recipe
            if bundle.manifest.options.keys() & _GRAPH_OPTIONS:  # They changed its signature.
                source = _read_again(source)
            options = {k: v for k, v in bundle.manifest.options.items() if k in known} | options
        else:
            source = _as_graph(model, example, recipe)
            _check_export(model, example, recipe, source)
        job = _Job.of(compiler, source, example, recipe, options, keep_source)
        result = job.build_once() if use_cache else job.build()
    for note in result.notes:
        _log.warning("%s", note)
    return result


@attrs.frozen
class _Job:
    compiler: Backend
    source: Graph
    graph: Graph  # with the shared options applied
    recipe: Preprocess | None
    shared_options: Mapping[str, Any]
    own_options: Mapping[str, Any]
    keep_source: bool

    @classmethod
    def of(
        cls,
        compiler: Backend,
        source: Graph,
        example: object,
        recipe: Preprocess | None,
        options: Mapping[str, Any],
        keep_source: bool,
    ) -> "_Job":
        from anychip import graph_options

        shared = graph_options.checked(options, source, example, recipe)
        graph = graph_options.applied(source, shared, compiler.takes_qonnx)
        if recipe:
            graph_options.check_recipe(graph, recipe)
        own = {key: options.get(key, default) for key, default in compiler.compile_options.items()}
        return cls(
            compiler, source, graph, recipe, shared, compiler.settle_options(own), keep_source
        )

    def build_once(self) -> Bundle:
        from anychip.cache import cached

        target = self.compiler.target()  # first, as its error is the more useful one
        options = {k: repr(v) for k, v in {**self.own_options, **self.shared_options}.items()}
        recipe = self.recipe and self.recipe.to_dict()
        ingredients = [
            [FORMAT_VERSION, _toolchain(self.compiler), str(target)],
            [checksums(self.source.files), recipe, options, self.keep_source],
        ]
        return cached(ingredients, self.build)

    def build(self) -> Bundle:
        artifact = self.compiler.compile(self.graph, self.recipe, self.own_options)
        options = {**self.own_options, **self.shared_options}
        return _bundle(
            artifact,
            self.source.files if self.keep_source else {},
            target=self.compiler.target(),
            signature=self.graph.signature,
            recipe=self.recipe,
            options=json.loads(json.dumps(options, default=_plain)),
            toolchain=_toolchain(self.compiler),
        )


def _import(
    compiler: Backend,
    path: str | os.PathLike[str],
    recipe: Preprocess | None,
    options: Mapping[str, Any],
) -> Bundle:
    name = os.fspath(path)
    imported = compiler.import_package(read_package(path), name)
    if imported is None:
        raise ModelError(
            f"{name} is not a model or a bundle, nor a package that {compiler.spec.name} imports. "
            "Name the model's file. A FINN package needs --backend xilinx,board=NAME."
        )
    if options:
        raise ArgumentError(f"{name} is built already, so {min(options)} cannot change it.")
    if recipe:
        imported.signature.image_input(recipe)
    return _bundle(
        imported.artifact,
        {},
        target=imported.target,
        signature=imported.signature,
        recipe=recipe,
        options={},
        toolchain={"anychip": VERSION},
    )


def as_bundle(model: object) -> Bundle | None:
    """`model` as a Bundle, if it is one or names the file of one."""
    if isinstance(model, str | os.PathLike) and not is_package(model) and is_bundle(model):
        return Bundle.load(model)
    return model if isinstance(model, Bundle) else None


def _as_graph(model: object, example: object, recipe: Preprocess | None) -> Graph:
    import onnx

    from anychip import export, onnx_import

    if isinstance(model, str | os.PathLike):
        return onnx_import.read_onnx(model)
    if isinstance(model, onnx.ModelProto):
        return onnx_import.from_message(model, "the ONNX model")
    if exported := export.to_onnx(model, example, recipe):
        return onnx_import.from_message(exported, type(model).__name__)
    raise ArgumentError(
        f"A model is an ONNX file, a bundle or a torch module, not {brief(model)}. "
        "Export it to ONNX first."
    )


def _read_again(graph: Graph) -> Graph:
    import onnx

    from anychip.onnx_import import from_message

    read = from_message(onnx.load_model_from_string(graph.files[MODEL_FILE]), graph.name)
    return attrs.evolve(graph, signature=read.signature)


def _check_export(model: object, example: object, recipe: Preprocess | None, graph: Graph) -> None:
    """Brevitas exports some quantisers as others, and says nothing."""
    from anychip import export

    if not export.is_brevitas_module(model):
        return
    from anychip.export.from_brevitas import tried

    inputs, expected = tried(model, export.example_for(model, example, recipe))
    cpu = find_backend(DeviceSpec("cpu"))
    bundle = _Job.of(cpu, graph, None, None, {}, keep_source=False).build()
    with contextlib.closing(cpu.open()) as driver:
        run, names = driver.load(bundle).run, [spec.name for spec in bundle.signature.inputs]
        rows = [run(dict(zip(names, row, strict=False))) for row in inputs]
    if mostly_differ([np.stack(parts) for parts in zip(*rows, strict=True)], expected):
        _log.warning(
            "Brevitas's export of %s gives other results than the module, on the example. One "
            "cause is a 1-bit integer quantiser, which it exports as a sign: use a binary one.",
            graph.name,
        )


def _plain(value: Any) -> Any:
    """An option in a form that JSON has: a range, say, or a NumPy number."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range | set | frozenset) else str(value)


def _toolchain(compiler: Backend) -> dict[str, str]:
    return {"anychip": VERSION, **compiler.toolchain()}


def _bundle(artifact: Artifact, source: Mapping[str, bytes], **keys: Any) -> Bundle:
    """`keys` are the rest of the manifest."""
    # An artifact that is the source graph is stored once. Any other under its name moves aside.
    prefix = "source/" if any(artifact.files.get(n, d) != d for n, d in source.items()) else ""
    files = {**artifact.files, **{prefix + name: data for name, data in source.items()}}
    if artifact.notes:
        files[NOTES_FILE] = "".join(f"{note}\n" for note in artifact.notes).encode()
    if artifact.tables:
        files[TABLES_FILE] = json.dumps(list(map(attrs.asdict, artifact.tables))).encode()
    manifest = Manifest(
        artifact=artifact.entry,
        source=tuple(sorted(prefix + name for name in source)),
        checksums=checksums(files),
        **keys,
    )
    return Bundle(manifest, files)
