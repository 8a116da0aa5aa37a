"""The value that says what a model's outputs mean."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

import attrs
from numpy.typing import ArrayLike

from anychip._support.checks import arguments_in, brief, checked_field, choice, integer
from anychip._support.documents import read_document, write_document
from anychip._support.files import StrPath, path_text
from anychip._support.numbers import number, whole_numbers
from anychip.errors import ArgumentError
from anychip.postprocess.class_names import names_in, read_labels

FormatName = Literal[
    "classify",
    "semantic",
    "yolov5",
    "yolov8",
    "yolov8-seg",
    "yolov8-pose",
    "yolox",
    "boxes",
    "detr",
    "rtdetr",
    "ssd",
]
FORMAT_NAMES: tuple[FormatName, ...] = get_args(FormatName)
AUTO = "auto"

UserDecoder = Callable[[Any], ArrayLike]
"""From one image's `Outputs` to rows of x1, y1, x2, y2, score, class, in the tensor's pixels."""


class StoredTask(TypedDict):
    format: FormatName
    names: list[str] | None
    confidence: float
    iou: float
    max_boxes: int
    keypoint_shape: tuple[int, int] | None


def _format(_name: str, value: Any) -> str | UserDecoder:
    if callable(value):
        decoder: UserDecoder = value
        return decoder
    if isinstance(value, str):
        value = value.strip().lower().replace("_", "-").replace("rt-detr", "rtdetr")
        value = re.sub(r"^yolov?11", "yolov8", value)
        if value in ("detect", "detection", "segment", "pose"):
            raise ArgumentError(
                f"{value!r} is a kind of model, and not the format of its outputs. Use 'auto' for "
                f"an ultralytics export, or else one of: {', '.join(FORMAT_NAMES)}."
            )
    return choice("task format", value, (*FORMAT_NAMES, AUTO))


def _names(name: str, value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    if isinstance(value, str | os.PathLike):
        return tuple(read_labels(value))
    if not isinstance(value, Iterable) or isinstance(value, bytes | set | frozenset):
        raise ArgumentError(f"{name} must be a list or a label file, not {brief(value)}.")
    listed = value if isinstance(value, Mapping) else list(value)
    if isinstance(listed, list) and listed and all(isinstance(item, str) for item in listed):
        return tuple(map(str, listed))
    return tuple(names_in(listed, name, ArgumentError))


def _share(name: str, value: Any) -> float:
    return number(name, value, 0, 1)


def _count(name: str, value: Any) -> int:
    return integer(name, number(name, value), 1, 2**31)


def _keypoint_shape(name: str, value: Any) -> tuple[int, ...] | None:
    shape = None if value is None else whole_numbers(name, value)
    if shape is not None and shape[1:] not in ((2,), (3,)):
        raise ArgumentError(
            f"{name} is the number of keypoints and 2 or 3, such as (17, 3), not {brief(value)}."
        )
    return shape


@attrs.frozen(repr=False)
class Task:
    """How a model's outputs become a `Result`. It travels in the bundle, as the recipe does.

    Args:
        format: The layout of the outputs: "classify", "semantic", "yolov5", "yolov8" (also for
            YOLO11), "yolov8-seg", "yolov8-pose", "yolox", "boxes", "detr", "rtdetr" or "ssd".
            "auto" takes it from the model's metadata. For `Device.load` it may also be a function
            from one image's `Outputs` to rows of x1, y1, x2, y2, score, class, in the pixels of
            the model's input.
        names: Each class's name by its index, or a file that `read_labels` reads.
        confidence: A box is kept only if its score is above this.
        iou: A box is dropped if it overlaps a better one of its class by more than this. Formats
            that need no such suppression ignore it.
        max_boxes: The most boxes that are kept for an image.
        keypoint_shape: For poses, the number of keypoints, and 3 if each has a score or 2 if not.
            By default it follows from the output's width, with 3.

    Raises:
        ArgumentError: The format is unknown, or a value is out of range.
        FileError: The label file cannot be read.

    >>> anychip.Task("yolov8", names=["cat", "dog"], confidence=0.5)
    <Task yolov8: 2 names, confidence=0.5, iou=0.7, max_boxes=300>
    """

    format: str | UserDecoder = checked_field(_format)
    names: Sequence[str] | None = checked_field(_names, None, kw_only=True)
    confidence: float = checked_field(_share, 0.25, kw_only=True)
    iou: float = checked_field(_share, 0.7, kw_only=True)
    max_boxes: int = checked_field(_count, 300, kw_only=True)
    keypoint_shape: tuple[int, int] | None = checked_field(_keypoint_shape, None, kw_only=True)

    def __repr__(self) -> str:
        return f"<Task {self}>"

    def __str__(self) -> str:
        details = [f"{len(self.names)} names" if self.names else "no names"]
        if self.finds_boxes:
            details += [f"{key}={getattr(self, key)}" for key in ("confidence", "iou", "max_boxes")]
        if self.keypoint_shape:
            details.append(f"keypoint_shape={self.keypoint_shape}")
        return f"{getattr(self.format, '__name__', self.format)}: {', '.join(details)}"

    @property
    def finds_boxes(self) -> bool:
        """Whether its results have boxes, as a detector's do."""
        return self.format not in ("classify", "semantic")

    def to_dict(self) -> dict[str, Any]:
        """Return the task as JSON values, which `from_dict` reads back.

        Raises:
            ArgumentError: Its format is a function.
        """
        check_storable(self)
        fields = attrs.asdict(self).items()
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}

    def save(self, path: StrPath) -> None:
        """Write the task to a file: as JSON if the name ends in .json, and otherwise as YAML."""
        write_document(path, self.to_dict())

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any]) -> Task:
        """Make a task from a dict of its arguments.

        >>> anychip.Task.from_dict({"format": "yolox", "max_boxes": 10}).max_boxes
        10
        """
        return cls(**_arguments(keys))

    @classmethod
    def load(cls, path: StrPath) -> Task:
        """Read a task from a YAML or JSON file of its arguments.

        A label file that it names is looked for beside it.

        >>> anychip.Task("classify", names="labels.txt").save("task.yaml")
        >>> anychip.Task.load("task.yaml")
        <Task classify: 1000 names>
        """
        try:
            arguments = _arguments(read_document(path))
            if isinstance(arguments.get("names"), str):
                folder = os.path.dirname(path_text(path))
                arguments["names"] = os.path.join(folder, arguments["names"])
            return cls(**arguments)
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from None


_OWN = Task(AUTO)

TaskSource = Task | Mapping[str, Any] | StrPath | UserDecoder
"""A task, a dict of its arguments, its file, its format's name, or "auto"."""


def as_task(source: TaskSource) -> Task:
    if isinstance(source, Task):
        return source
    if isinstance(source, Mapping):
        return Task.from_dict(source)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and re.search("[./]", source)):
        return Task.load(source)
    task = Task(source)
    return _OWN if task == _OWN else task


def resolve_auto(task: Task, own: Task | None) -> Task:
    """For a model that has a task. The word "auto" keeps it, and a Task brings its own limits."""
    if own is None or task.format != AUTO:
        return task
    if task is _OWN:
        return own
    shape = task.keypoint_shape or own.keypoint_shape
    return attrs.evolve(
        task, format=own.format, names=task.names or own.names, keypoint_shape=shape
    )


def check_storable(task: Task) -> None:
    if callable(task.format):
        raise ArgumentError(
            "A decoder of your own is code, which is never stored. Compile with no task, and "
            "pass the function to device.load(bundle, task=...)."
        )


def _arguments(document: object) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise ArgumentError(
            f"A task is keys with values, such as 'format: yolov8', not {brief(document)}."
        )
    arguments = arguments_in(document, "task key", attrs.fields_dict(Task))
    if "format" not in arguments:
        raise ArgumentError(f"The task has no format. The choices are: {', '.join(FORMAT_NAMES)}.")
    return arguments
