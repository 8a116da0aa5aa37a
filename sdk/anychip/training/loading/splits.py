"""The `dataset` section of a config, read from disk."""

import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.checks import brief, choice
from anychip._support.folders import (
    NoSuchSplit,
    child,
    dataset_path,
    names_of_split,
)
from anychip._support.spelling import spelling
from anychip.datasets.boxes import DetectionData
from anychip.datasets.class_folders import Classified, read_folders
from anychip.datasets.coco import read_coco
from anychip.datasets.finding import BOX_FORMATS, Format, Survey
from anychip.datasets.voc import read_voc
from anychip.datasets.yolo import read_yolo
from anychip.errors import ArgumentError, FileError
from anychip.evaluation.labelled_npz import as_classes, read_arrays
from anychip.postprocess.class_names import read_labels
from anychip.postprocess.scores import is_numbered_from_one
from anychip.training.config.fields import as_number
from anychip.training.config.keys import Keys
from anychip.training.loading.sources import as_examples, labels_of
from anychip.training.losses import Targets
from anychip.training.state.class_names import names_in

# Given a path, the name of a split or None, and `classes`.
Reader = Callable[..., Any]
Labels = Targets | Literal["boxes"]
_log = logging.getLogger(__name__)


class Rules:
    """How a split is read, and which examples are held out. ST's own configs have other rules."""

    seed = 0

    def read(self, reader: Reader, path: Path, split: str | None, **more: Any) -> Any:
        return reader(path, split, **more)

    def held_out(self, total: int, share: float, seed: int) -> NDArray[np.intp]:
        return np.random.default_rng(seed).permutation(total)[: max(1, round(share * total))]


@attrs.frozen
class Splits:
    train: Any
    val: Any
    test: Any
    classes: tuple[str, ...] | None

    @property
    def class_count(self) -> int:
        """By their names, or else by a classifier's labels. It is 0 if neither shows it."""
        if self.classes:
            return len(self.classes)
        labels = labels_of(as_examples(self.train, "training"))
        return 0 if labels is None else int(labels.max()) + 1

    @classmethod
    def read(
        cls,
        keys: Keys,
        folder: Path,
        import_function: Callable[[str, Any], Any],
        targets: Labels | None = None,
        rules: Rules | None = None,
    ) -> "Splits":
        """Paths are from the config's `folder`. `targets` is what the model learns, if known."""
        rules = rules or Rules()

        def path(name: str) -> Path | None:
            value = keys.take(f"dataset.{name}")
            return None if value is None else folder / os.path.expanduser(str(value))

        kind = keys.take("dataset.format")
        root = path("path")
        train_path, val_path, test_path = map(
            path, ("training_path", "validation_path", "test_path")
        )
        if not (first_path := train_path or root):
            raise ArgumentError("The config needs dataset.path, or dataset.training_path.")
        if kind is None:
            kind, found = _find_format(first_path, targets)
            train_path, root = (found, root) if train_path else (None, found)
        reader = (
            _as_reader(import_function("dataset.format", kind))
            if ":" in str(kind)
            else _reader(kind)
        )
        classes, first_class = _class_names(keys.take("dataset.class_names"), folder)
        more: dict[str, Any] = {"classes": classes}
        if reader is read_coco:
            more["images"] = path("images_path")
        elif reader is _read_npz:
            more["targets"] = targets or ("classes" if classes else None)
        elif reader is read_yolo and classes and first_class:
            more["classes"] = ("0", *classes)  # as `read_labels` gives them

        def read(named: Path | None, split: str) -> Any:
            if not named and reader in (read_voc, read_coco) and root and root.is_file():
                return None  # They would give the whole file for every split.
            if reader is read_yolo and named and named.suffix.lower() in (".yaml", ".yml"):
                return reader(named, split, **more)  # It describes every split.
            try:
                if named:
                    return rules.read(reader, named, None, **more)
                return rules.read(reader, root, split, **more) if root else None
            except NoSuchSplit:
                return None

        train = read(train_path, "train")
        if train is None and not train_path:
            if read(None, "val") is not None or read(None, "test") is not None:
                raise FileError(
                    f"{root} has a validation or test split, but no train split. "
                    "Name that with dataset.training_path."
                )
            if root and root.is_dir():
                _log.warning("%s has no splits, so the run takes all that is in it.", root)
            train = read(root, "")
        if isinstance(train, DetectionData):
            classes = train.classes or classes
        elif isinstance(train, Classified) or not classes:
            classes = names_in(train) or classes
        if not (first_class and reader is read_yolo):
            more["classes"] = classes
        val, test = read(val_path, "val"), read(test_path, "test")
        if first_class and reader is _read_npz:
            train, val, test = _from_zero([train, val, test])
        if val is None and isinstance(train, DetectionData | Classified):
            train, val = _split_off_validation(train, keys, rules)
        return cls(_as_data(train), _as_data(val), _as_data(test), classes)


def _as_data(split: Any) -> Any:
    """In a form that `fit` takes."""
    return (split.inputs, split.labels) if isinstance(split, Classified) else split


def _find_format(path: Path, targets: Labels | None) -> tuple[str, Path]:
    """The format that a dataset's files show, and the path to read it from."""
    path = dataset_path(path)
    arrays = (f"{name}.npz" for name in names_of_split("train"))
    if path.suffix.lower() == ".npz" or (path.is_dir() and child(path, *arrays)):
        return "npz", path
    survey = Survey.of(path)
    usable: tuple[Format, ...] = ("folders", *BOX_FORMATS)
    needs = "a run needs a folder of images for each class, or boxes. Set dataset.format"
    if targets == "boxes":
        usable, needs = BOX_FORMATS, "a detector needs boxes, as VOC, COCO or YOLO labels"
    elif targets == "classes":
        usable, needs = ("folders",), "a classifier needs a folder of images for each class"
    format = survey.choose(usable, needs, "dataset.format")
    return format, survey.path_for(format)


def _reader(kind: object) -> Reader:
    readers: dict[str, Reader] = {
        "voc": read_voc,
        "coco": read_coco,
        "yolo": read_yolo,
        "folders": read_folders,
        "npz": _read_npz,
    }
    name = spelling(kind).removesuffix("_format")
    name = name.removeprefix("pascal_").removeprefix("darknet_")
    return readers[choice("dataset format", name, readers)]


def _as_reader(function: Callable[[Path, str | None], Any]) -> Reader:
    return lambda path, split, classes: function(path, split)


def _class_names(names: Any, folder: Path) -> tuple[tuple[str, ...] | None, int]:
    """With the first one's number. From a list, names by number, names with commas, or a file."""
    first = 0
    if isinstance(names, str) and os.path.isfile(folder / names):
        names = read_labels(folder / names)
        if is_numbered_from_one(names):
            names, first = names[1:], 1
    elif isinstance(names, str):
        names = names.strip("()").split(",")
    elif isinstance(names, Mapping):
        first = 0 if 0 in names else 1
        numbers = range(first, first + len(names))
        if names.keys() == set(numbers):
            names = [names[number] for number in numbers]
    if not isinstance(names, Sequence | None):
        raise ArgumentError(f"dataset.class_names must be a list of names, not {brief(names)}.")
    return tuple(str(name).strip() for name in names) if names else None, first


def _from_zero(splits: list[Any]) -> list[Any]:
    """Labels for names that are numbered from 1. A label of 0 shows that they are not."""
    labels = [split.labels for split in splits if split is not None]
    if not all(array.ndim == 1 and array.dtype.kind == "i" and array.all() for array in labels):
        return splits
    return [attrs.evolve(split, labels=split.labels - 1) if split else split for split in splits]


def _split_off_validation(
    data: DetectionData | Classified, keys: Keys, rules: Rules
) -> tuple[Any, Any]:
    value = keys.take("dataset.validation_split", default=0.2)
    share = as_number("validation_split", value, 0)
    if share == 0:
        return data, None
    seed = int(as_number("dataset.seed", keys.take("dataset.seed", default=rules.seed), 0))
    held_out = np.sort(rules.held_out(len(data), min(share, 1), seed))
    if len(held_out) == len(data):
        raise ArgumentError(
            f"A validation_split of {value} leaves none of {len(data)} to train on."
        )
    return data.subset(np.setdiff1d(np.arange(len(data)), held_out)), data.subset(held_out)


def _read_npz(
    path: Path, split: str | None, classes: Sequence[str] | None, targets: Labels | None
) -> Classified:
    """`inputs` and `labels`, as `anychip validate` takes. A folder has a file for each split."""
    root = dataset_path(path)
    names = (f"{name}.npz" for name in names_of_split(split or ""))
    file = root if split is None else child(root, *names)
    if not file:
        raise NoSuchSplit(root, str(split))
    arrays = read_arrays(file)
    if not arrays.keys() >= {"inputs", "labels"}:
        raise FileError(f"{file} needs `inputs` and `labels`. Save those with numpy.savez.")
    inputs, labels = arrays["inputs"], arrays["labels"]
    if not labels.ndim or inputs.shape[:1] != labels.shape[:1]:
        raise FileError(
            f"{file} has inputs of shape {list(inputs.shape)} and labels of {list(labels.shape)}. "
            "Give each input one label."
        )
    if labels.dtype.kind in "SU":
        return Classified(inputs, as_classes(labels, str(file)))
    # Only the loss tells ages or counts from classes.
    if targets == "classes" or (targets == "binary" and labels.size == len(labels)):
        with contextlib.suppress(FileError):  # The loss may take maps, or soft labels.
            labels = as_classes(labels, str(file)) if labels.ndim <= 2 else labels
    return Classified(inputs, labels)
