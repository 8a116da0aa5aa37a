"""Tells a dataset's format from its files, and reads the split that is held out."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args

import attrs

from anychip._support.documents import read_document
from anychip._support.files import open_for_reading
from anychip._support.folders import NoSuchSplit, child, names_of_split, subfolders, visible_names
from anychip._support.spelling import by_spelling
from anychip.datasets.boxes import DetectionData
from anychip.datasets.class_folders import Classified, read_folders
from anychip.datasets.coco import read_coco
from anychip.datasets.files import names_a_split
from anychip.datasets.masks import IMAGE_FOLDERS, MASK_FOLDERS, MaskData, read_masks
from anychip.datasets.voc import read_voc
from anychip.datasets.yolo import read_yolo
from anychip.errors import ArgumentError, FileError
from anychip.imaging.image_files import IMAGE_SUFFIXES, is_image

Format = Literal["folders", "voc", "coco", "yolo", "masks"]
FORMATS: tuple[Format, ...] = get_args(Format)
BOX_FORMATS: tuple[Format, ...] = ("voc", "coco", "yolo")
Labelled = Classified | DetectionData | MaskData

_YAML = (".yaml", ".yml")
_BY_SUFFIX: Mapping[str, Format] = {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}
_LAYOUT_FOLDERS = {"labels", "annotations", "imagesets", *IMAGE_FOLDERS, *MASK_FOLDERS}
# A survey looks this far, so that it does not walk a training set of a million images.
_DEPTH, _BREADTH = 3, 12
_PEEK_BYTES = 1 << 16


@attrs.frozen
class Dataset:
    labelled: Labelled
    format: Format
    split: str | None


@attrs.frozen
class Survey:
    """What a look at the top of a dataset shows, before any of it is read."""

    root: Path
    signs: Mapping[Format, Path]  # for each format that it seems to be in, a file that shows it
    _split_names: tuple[Path, ...] = ()  # folders and lists that are named as splits are

    @classmethod
    def of(cls, path: Path) -> "Survey":
        if not os.path.isdir(path):
            return cls(path, {_format_of_file(path): path})
        root = _unwrapped(path)
        above = root.absolute().parent
        if root.absolute().name.lower() == "images" and subfolders(root) and child(above, "labels"):
            root = above  # Its folders are a YOLO dataset's splits, and not classes.
        signs: dict[Format, Path] = {}
        split_names = []
        has_layout = False
        for folder, files in _walk(root, _DEPTH):
            signs = dict(_signs_in(folder, files, is_root=folder == root)) | signs
            if folder != root:
                has_layout |= folder.name.lower() in _LAYOUT_FOLDERS
                split_names += [folder] if names_a_split(folder.name) else []
            if "imagesets" in map(str.lower, folder.parts[-2:]):
                split_names += [folder / name for name in files if names_a_split(name)]
        # A classifier's folders may have boxes beside their images.
        if subfolders(root) and not (signs and has_layout):
            signs["folders"] = subfolders(root)[0]
        return cls(root, signs, tuple(split_names))

    def describe(self) -> str:
        shown = [
            f"{format} ({sign.name if sign == self.root else os.path.relpath(sign, self.root)})"
            for format, sign in self.signs.items()
        ]
        return " and ".join(shown) or "no format that anychip reads"

    def choose(
        self, usable: Collection[Format], needs: str, setting: str = "format=..., or --format"
    ) -> Format:
        """The one of `usable` that it is in. `needs` says what the model is scored on."""
        found = [format for format in self.signs if format in usable]
        if not found:
            raise FileError(f"{self.root} looks like {self.describe()}, but {needs}.")
        if len(found) > 1:
            raise FileError(
                f"{self.root} has labels in several formats: {self.describe()}. "
                f"Pick one with {setting}."
            )
        return found[0]

    def read(self, format: Format, split: str | None) -> Dataset:
        """By default the validation split, or else the test split, or all if it has no splits."""
        if os.path.isfile(self.root) and self.root.suffix.lower() not in _YAML:
            if split is not None:
                raise ArgumentError(f"{self.root} is one split already. Leave the split out.")
            return self._read(format, None)
        if split is not None:
            return self._read(format, split)
        for held_out in ("val", "test"):
            with contextlib.suppress(NoSuchSplit):
                return self._read(format, held_out)
        self._check_has_no_splits(format)
        return self._read(format, None)

    def _check_has_no_splits(self, format: Format) -> None:
        """Reading it whole would score the model on the images that it was trained on."""
        with contextlib.suppress(NoSuchSplit):
            self._read(format, "train")
            raise FileError(
                f"{self.root} has a train split, but none for validation. To score on it all the "
                "same, pass split='train', or --split train."
            )
        if self._split_names and format != "folders":  # whose reader tells a split from a class
            raise FileError(
                f"{self.root} has no val split of its own, and {self._split_names[0]} looks like a "
                "split. Name the dataset's own folder, or pick a split with split=..., or --split."
            )

    def path_for(self, format: Format) -> Path:
        """What that format's reader takes."""
        sign = self.signs.get(format)
        return sign if format == "yolo" and sign and sign.suffix.lower() in _YAML else self.root

    def _read(self, format: Format, split: str | None) -> Dataset:
        return Dataset(_READERS[format](self.path_for(format), split), format, split)


def _read_folders(root: Path, split: str | None) -> Classified:
    folder = child(root, *names_of_split(split)) if split else None
    if folder and not subfolders(folder):  # A class may be called train.
        if any(map(subfolders, filter(lambda f: names_a_split(f.name), subfolders(root)))):
            raise FileError(f"{folder} has no folders of images. Give each class one.")
        raise NoSuchSplit(root, str(split))
    return read_folders(root, split, None)


_READERS: Mapping[Format, Callable[[Path, str | None], Labelled]] = {
    "folders": _read_folders,
    "voc": read_voc,
    "coco": read_coco,
    "yolo": read_yolo,
    "masks": read_masks,
}


def is_dataset(path: Path) -> bool:
    """Whether it is a folder, or a file that describes a dataset, and so no file of arrays."""
    return os.path.isdir(path) or path.suffix.lower() in (*_BY_SUFFIX, ".txt")


def _format_of_file(path: Path) -> Format:
    is_in_voc = "imagesets" in map(str.lower, path.absolute().parts[-3:])
    return _BY_SUFFIX.get(path.suffix.lower(), "voc" if is_in_voc else "yolo")


def _unwrapped(folder: Path) -> Path:
    """An archive or a repository often has its dataset in a single folder, as VOCdevkit does."""
    for _ in range(_DEPTH):
        inner = subfolders(folder)
        if len(inner) != 1 or not subfolders(inner[0]):
            break
        is_part = inner[0].name.lower() in _LAYOUT_FOLDERS or names_a_split(inner[0].name)
        files = [name for name in visible_names(folder) if name != inner[0].name]
        if is_part or any(_signs_in(folder, files, is_root=True)):
            break
        folder = inner[0]
    return folder


def _walk(folder: Path, depth: int) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files."""
    names = visible_names(folder)
    inner = [n for n in names if _suffix(n) not in IMAGE_SUFFIXES and (folder / n).is_dir()]
    yield folder, sorted(set(names).difference(inner))
    inner.sort(key=lambda name: name.lower() not in _LAYOUT_FOLDERS and not names_a_split(name))
    for name in inner[:_BREADTH] if depth else ():
        yield from _walk(folder / name, depth - 1)


def _signs_in(folder: Path, files: list[str], is_root: bool) -> Iterator[tuple[Format, Path]]:
    def having(*suffixes: str) -> list[Path]:
        return [folder / name for name in files if _suffix(name) in suffixes][:_BREADTH]

    if xml := next((file for file in having(".xml") if b"<annotation" in _peek(file)), None):
        yield "voc", xml
    if json := next(filter(_is_coco, having(".json")), None):
        yield "coco", json
    name = folder.absolute().name.lower()
    if name in MASK_FOLDERS and child(folder.absolute().parent, *IMAGE_FOLDERS):
        yield "masks", folder
    descriptions = list(filter(_has_names, having(*_YAML))) if is_root else []
    stems = {os.path.splitext(file)[0] for file in files if _suffix(file) in IMAGE_SUFFIXES}
    if len(descriptions) == 1:
        yield "yolo", descriptions[0]
    elif label := next((stem for stem in _text_stems(files) if stem in stems), None):
        yield "yolo", folder / f"{label}.txt"
    elif "labels" in (name, folder.parent.name.lower()) and having(".txt"):
        yield "yolo", having(".txt")[0]
    elif is_root and files and is_image(folder / files[0]):  # such as images/val
        for above in (folder.absolute(), folder.absolute().parent):
            if above.name.lower() == "images" and (labels := child(above.parent, "labels")):
                yield "yolo", labels


def _text_stems(files: list[str]) -> Iterator[str]:
    return (os.path.splitext(name)[0] for name in files if _suffix(name) == ".txt")


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _peek(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with open_for_reading(file) as opened:
        return opened.read(_PEEK_BYTES).lower().replace(b"\0", b"")  # which UTF-16 has


def _is_coco(file: Path) -> bool:
    start = _peek(file)
    return any(key in start for key in (b'"file_name"', b'"category_id"', b'"categories"'))


def _has_names(file: Path) -> bool:
    with contextlib.suppress(FileError):  # It may be any other program's.
        return "names" in by_spelling(read_document(file))
    return False
