"""A torch model that takes `(images, targets)` and returns its losses, as torchvision's do."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from anychip._support.checks import brief
from anychip.errors import ArgumentError, ModelError

_FIRST_LABEL = 1  # torchvision keeps 0 for the background.


def takes_targets(model: nn.Module) -> bool:
    model = getattr(model, "_orig_mod", model)  # torch.compile hides the signature.
    try:
        inspect.signature(model.forward).bind("images", "targets")
    except (TypeError, ValueError):
        return False
    return True


def summed(losses: Any, _targets: Any) -> dict[str, Tensor]:
    """The loss of such a model: the sum of its losses, unless one of them is named `loss`."""
    if not are_losses(losses):
        raise ArgumentError(
            "The run has no loss, so the model must return its own for (inputs, targets): one "
            f"number or a dict of them, not {brief(losses)}. Or pass a loss."
        )
    if isinstance(losses, Tensor):
        return {"loss": losses}
    parts = {name: value for name, value in losses.items() if _is_number(value)}
    return parts if "loss" in parts else {"loss": torch.stack([*parts.values()]).sum(), **parts}


def are_losses(result: Any) -> bool:
    if not isinstance(result, Mapping):
        return _is_number(result)
    return _is_number(result.get("loss")) or (
        bool(result) and all(map(_is_number, result.values()))
    )


@contextlib.contextmanager
def giving_losses(model: nn.Module) -> Iterator[None]:
    """For a model that gives them only in training mode. Its norms and dropout stay out of it."""
    parts = [
        part
        for part in model.modules()
        if part is model or "targets" in inspect.signature(part.forward).parameters
    ]
    modes = [part.training for part in parts]
    try:
        for part in parts:
            part.training = True
        yield
    finally:
        for part, mode in zip(parts, modes, strict=True):
            part.training = mode


def as_dicts(padded: Tensor) -> list[dict[str, Tensor]]:
    """From a reader's rows of class, x1, y1, x2, y2, whose spare rows have the class -1."""
    images = [rows[rows[:, 0] >= 0] for rows in padded]
    return [{"boxes": rows[:, 1:], "labels": rows[:, 0].long() + _FIRST_LABEL} for rows in images]


def are_detections(outputs: Any) -> bool:
    return isinstance(outputs, list) and all(
        isinstance(image, Mapping) and {"boxes", "labels", "scores"} <= image.keys()
        for image in outputs
    )


def as_rows(detections: list[Mapping[str, Any]]) -> NDArray[np.float64]:
    """Class, score, x1, y1, x2, y2 for each image. Spare rows have the class -1."""
    batch = np.full((len(detections), max(len(image["scores"]) for image in detections), 6), -1.0)
    for rows, image in zip(batch, detections, strict=True):
        found = np.column_stack([image["labels"] - _FIRST_LABEL, image["scores"], image["boxes"]])
        rows[: len(found)] = found
    return batch


def detect(outputs: Any) -> list[NDArray[Any]]:
    if getattr(outputs, "shape", ())[2:] != (6,):
        raise ModelError(
            "In evaluation mode, the model must give each image's boxes, labels and scores in a "
            "dict, as torchvision's detectors do. Or pass detect=..."
        )
    return [rows[rows[:, 0] >= 0] for rows in outputs]


def _is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.ndim
