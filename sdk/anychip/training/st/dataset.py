"""Which examples ST's loaders take from a dataset, how they number them and how they split them."""

import logging
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip.datasets.boxes import DetectionData
from anychip.datasets.class_folders import Classified, read_folders
from anychip.datasets.yolo import read_yolo
from anychip.errors import FileError
from anychip.training.loading.splits import Reader, Rules

_log = logging.getLogger(__name__)


class ZooRules(Rules):
    seed = 123

    def read(self, reader: Reader, path: Path, split: str | None, **more: Any) -> Any:
        if reader is read_folders:
            found = read_folders(path, split, None)
            return _of_sorted_classes(found, more["classes"] or found.classes or (), path)
        data = reader(path, split, **more)
        return _with_label_files(data) if reader is read_yolo else data

    def held_out(self, total: int, share: float, seed: int) -> NDArray[np.intp]:
        """The very pictures that ST holds out of class folders, so that figures compare."""
        order = np.random.RandomState(seed).permutation(total)
        return order[int(total * (1 - share)) :]


def _of_sorted_classes(data: Classified, names: Any, path: Path) -> Classified:
    """The classes are numbered in sorted order, and `class_names` may pick some of the folders."""
    classes, folders = sorted(names), data.classes or ()
    if missing := [name for name in classes if name not in folders]:
        raise FileError(
            f"{path} has no folder of images for the class {missing[0]}. Its folders are "
            f"{', '.join(folders)}. Set dataset.class_names to those."
        )
    if others := [name for name in folders if name not in classes]:
        _log.warning("Leaving out the folders that class_names lacks: %s.", ", ".join(others))
    numbers = {name: number for number, name in enumerate(classes)}
    pairs = sorted(
        (numbers[folders[label]], str(image))
        for image, label in zip(data.inputs, data.labels, strict=True)
        if folders[label] in numbers
    )
    labels, images = zip(*pairs, strict=True)
    return Classified(np.array(list(map(Path, images)), object), np.array(labels), tuple(classes))


def _with_label_files(data: DetectionData) -> DetectionData:
    """In ST's layout, a picture with no label file beside it is unlabelled, and not empty."""
    has_file = [image.path.with_suffix(".txt").exists() for image in data.images]
    pairs = zip(data.images, has_file, strict=True)
    labelled = [image for image, is_beside in pairs if is_beside or len(image.boxes)]
    if not any(has_file) or len(labelled) == len(data):
        return data
    _log.warning("Leaving out %d images that have no .txt file.", len(data) - len(labelled))
    return attrs.evolve(data, images=tuple(labelled))
