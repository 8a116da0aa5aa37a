"""YOLO: a text file for each image, in the layouts of Darknet, ST and Ultralytics."""

import contextlib
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from anychip import limits
from anychip._support.documents import read_document
from anychip._support.files import StrPath
from anychip._support.folders import NoSuchSplit, child, dataset_path, files_under, names_of_split
from anychip._support.spelling import by_spelling
from anychip.datasets.boxes import RELATIVE, DetectionData, LabelledImage, build_dataset
from anychip.datasets.files import Index, as_float, lines_of
from anychip.errors import FileError
from anychip.imaging.image_files import images_under
from anychip.postprocess.class_names import read_labels
from anychip.postprocess.scores import is_numbered_from_one

_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
_NAME_FILES = (*_DESCRIPTIONS, "classes.txt", "classes.names", "obj.names", "_darknet.labels")
_IMAGE_FOLDERS = ("images", "jpegimages")  # Darknet's own script keeps VOC's name.
_LARGEST_FRACTION = 2  # A box may overhang its image, but one in pixels is far past this.
_MOST_CLASSES = 100_000


def read_yolo(
    path: StrPath, split: str | None = None, *, classes: Sequence[str] | None = None
) -> DetectionData:
    """Read a detection dataset in YOLO's format, as Darknet, ST or Ultralytics lays it out.

    An image with no label file has no boxes. The names of the classes come from a data.yaml or a
    classes.txt nearby.

    Args:
        path: A data.yaml, a list of images, or a folder with the labels in it or beside it.
        split: The name of a split, such as "train".
        classes: The classes to keep, in the order to number them. If the dataset has no file of
            names, these name its numbers.

    Returns:
        The images with their boxes, and the names of the classes.

    Raises:
        FileError: The split or an image is missing, or a label file is malformed.
        ArgumentError: No box is of any of `classes`.

    >>> anychip.training.read_yolo("pets-yolo", classes=["dog", "cat"]).classes
    ('dog', 'cat')
    """
    root = dataset_path(path).absolute()
    paths = [path for place in _places(root, split) for path in _image_paths(place)]
    labels = {folder: _label_files(folder) for folder in {path.parent for path in paths}}
    files = [_label_of(path, labels[path.parent]) for path in paths]
    if paths and not any(files):
        raise FileError(
            f"No image in {root} has a .txt file beside it, or in a `labels` folder beside "
            "`images`. Check the path and the format."
        )
    wanted = [classes] if isinstance(classes, str) else list(map(str, classes or ()))
    names_file = _names_file(root, paths[:1])
    names = read_labels(names_file) if names_file else wanted
    limit = len(names) if names else _MOST_CLASSES
    # Only the description tells a box with keypoints from an outline.
    description = root if root.suffix.lower() in (".yaml", ".yml") else child(root, *_DESCRIPTIONS)
    has_keypoints = "kpt_shape" in _read_description(description)
    images = [
        LabelledImage(path, _boxes(file, limit, has_keypoints) if file else [], RELATIVE)
        for path, file in zip(paths, files, strict=True)
    ]
    highest = max((int(image.boxes[:, 0].max(initial=0)) for image in images), default=0)
    names = names or [str(number) for number in range(highest + 1)]
    if is_numbered_from_one(names):
        whole = names_file or root
        images, names = _from_zero(images, names, whole if whole.is_dir() else whole.parent)
    if is_numbered_from_one(wanted) and "0" not in names:
        wanted = wanted[1:]
    return build_dataset(images, names, wanted or None, root)


def _from_zero(
    images: list[LabelledImage], names: list[str], dataset: Path
) -> tuple[list[LabelledImage], list[str]]:
    """For names that are numbered from 1. The labels may be numbered so, or from 0 as is usual."""
    used = {int(label) for image in images for label in image.boxes[:, 0]}
    last = len(names) - 1
    if used.isdisjoint((0, last)):  # Another split may show which.
        used |= _labels_under(dataset)
    if 0 in used:
        return images, names if last in used else names[1:]
    shift = (1, 0, 0, 0, 0, 0)
    return [attrs.evolve(image, boxes=image.boxes - shift) for image in images], names[1:]


def _labels_under(folder: Path) -> set[int]:
    labels: set[int] = set()
    for file in files_under(folder, {".txt"}):
        with contextlib.suppress(FileError):  # It may be a list of names or of images.
            labels.update(int(box[0]) for box in _boxes(file, _MOST_CLASSES, has_keypoints=True))
    return labels


def _places(root: Path, split: str | None) -> list[Path]:
    """Folders of images, or lists of them."""
    is_description = root.suffix.lower() in (".yaml", ".yml")
    folder = root.parent if is_description else root
    if split is None:
        return [child(folder, "images") or folder]
    names = names_of_split(split)
    file = root if is_description else child(root, *_DESCRIPTIONS)
    listed, places = _paths_in_description(file, names) if file else ([], [])
    if places:
        return places
    lists = (f"{name}.txt" for name in names)
    if place := child(child(folder, "images"), *names) or child(folder, *names, *lists):
        return [child(place, "images") or place]
    if listed and "test" not in names:  # Roboflow lists a test split even where there is none.
        raise FileError(f"{file} lists {listed[0]}, which does not exist. Mend it there.")
    raise NoSuchSplit(root, split)


def _read_description(file: Path | None) -> dict[str, Any]:
    return by_spelling(read_document(file)) if file else {}


def _paths_in_description(file: Path, names: Sequence[str]) -> tuple[list[Any], list[Path]]:
    """What it lists for a split, and where that is."""
    description = _read_description(file)
    value: Any = next((description[name] for name in names if description.get(name)), [])
    listed = value if isinstance(value, list) else [value]
    places = []
    for entry in listed:
        name = str(entry).replace("\\", "/")
        # `path` is often another machine's, and Roboflow writes a spare "../".
        tried = [file.parent / str(description.get("path") or "") / name, file.parent / name]
        tried.append(file.parent / name.removeprefix("../"))
        if place := next(filter(os.path.exists, tried), None):
            places.append(place)
    if places and len(places) < len(listed):
        raise FileError(f"{file} lists {value}, and not all of them exist. Mend it there.")
    return listed, places


def _image_paths(place: Path) -> list[Path]:
    if place.is_dir():
        return images_under(place)
    index = Index(images_under(place.parent))
    paths = []
    for number, line in lines_of(place):
        named = place.parent / line  # Path.is_file would raise for another user's folder.
        path = named if os.path.isfile(named) else index.find(line)
        if not path:
            raise FileError(f"{place}, line {number}: there is no image {line!r}.")
        paths.append(path)
    return paths


def _label_files(image_folder: Path) -> dict[str, Path]:
    """By stem: those beside the images, and those under `labels` in place of `images`."""
    folders = [image_folder, child(image_folder, "labels")]
    above = (image_folder, *image_folder.parents)
    if top := next((path for path in above if path.name.lower() in _IMAGE_FOLDERS), None):
        labels = child(top.parent, "labels")
        for part in image_folder.relative_to(top).parts:
            # `child` lists the folder, which may hold one for each of many clips.
            labels = labels / part if labels and (labels / part).is_dir() else child(labels, part)
        folders.append(labels)
    files = (file for folder in folders if folder for file in folder.iterdir())
    return {file.stem.lower(): file for file in files if file.suffix.lower() == ".txt"}


def _label_of(image: Path, by_stem: dict[str, Path]) -> Path | None:
    """Some tools keep the image's suffix, as in cat.jpg.txt."""
    return by_stem.get(image.name.lower()) or by_stem.get(image.stem.lower())


def _names_file(root: Path, paths: list[Path]) -> Path | None:
    if root.suffix.lower() in (".yaml", ".yml"):
        return root
    for folder in (root, *(above for path in paths for above in path.parents[:3])):
        if file := child(folder, *_NAME_FILES) or child(child(folder, "labels"), *_NAME_FILES):
            return file
    return None


def _boxes(file: Path, classes: int, has_keypoints: bool) -> list[tuple[float, ...]]:
    boxes: list[tuple[float, ...]] = []
    for number, line in lines_of(file, limits.IMAGE_LABEL_BYTES):
        if not boxes and not re.search(r"(?<!\w)\d", line):  # a title or a header
            continue
        try:
            boxes.append(_box(line, classes, has_keypoints))
        except ValueError as error:
            raise FileError(f"{file}, line {number} is {line[:80]!r}: {error}.") from error
    return boxes


def _box(line: str, classes: int, has_keypoints: bool) -> tuple[float, ...]:
    """From a centre and a size, or around an outline."""
    cells = re.split(r"[\s;,]*[\s;][\s;,]*", line.partition("#")[0].strip(",; \t"))
    if len(cells) < 5:  # Otherwise a comma inside a cell is a decimal point.
        cells = ",".join(cells).split(",")
    class_id, *values = (as_float(cell.replace(",", ".")) for cell in cells)
    values = values[:4] if has_keypoints else values
    if len(values) < 4 or len(values) % 2 or not math.isfinite(sum(values)):
        raise ValueError("it must be a class, the centre's x and y, a width and a height")
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"the classes are numbered from 0 to {classes - 1}")
    if max(values) > _LARGEST_FRACTION:
        raise ValueError("it must be in fractions of the image's size, and not in pixels")
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        xs, ys = ([middle - side / 2, middle + side / 2] for middle, side in (xs, ys))
    return class_id, min(xs), min(ys), max(xs), max(ys), 0
