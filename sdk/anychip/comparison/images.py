"""How far apart two images are, and the usual faults that would explain it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip.imaging.recipe import Preprocess

Levels = NDArray[Any]  # height x width x RGB, in levels of 255
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLOCK = 8
_EXPLAINED = 0.4  # A cause leaves at most this share of the error.
_SHARPER = 1.03


def levels_of(tensor: NDArray[Any], recipe: Preprocess) -> Levels:
    """The image that a model trained on `recipe` takes the tensor for."""
    array = tensor[0].astype(np.float32)
    array = array.transpose(1, 2, 0) if recipe.layout == "nchw" else array
    gain = np.array(recipe.gain, np.float32)[: array.shape[2]]
    bias = np.array(recipe.bias, np.float32)[: array.shape[2]]
    array = np.broadcast_to((array - bias) / np.where(gain, gain, 1), (*array.shape[:2], 3))
    return array[..., ::-1] if recipe.channels == "bgr" else array


def distance(reference: Levels, other: Levels, coarse_colour: bool) -> float:
    """The mean difference. With `coarse_colour`, that of the luma or of the blocks' colours."""
    if reference.shape != other.shape:
        return math.inf
    errors = np.subtract(other, reference, dtype=np.float32)
    parts = (errors @ _LUMA, _block_means(errors)) if coarse_colour else (errors,)
    mean = max(float(np.abs(part).mean()) for part in parts)
    return mean if math.isfinite(mean) else math.inf


def are_same(reference: Levels, other: Levels) -> bool:
    """Whether they had the same pixels, before a chip normalised them with its own rounding."""
    return reference.shape == other.shape and bool(np.all(np.abs(other - reference) < 0.5))


def cause(reference: Levels, other: Levels, names: tuple[str, str]) -> str:
    """A sentence, or nothing if no usual fault fits."""
    if reference.shape != other.shape:
        is_turned = reference.shape[:2] == other.shape[1::-1]
        advice = " Check the EXIF orientation." if is_turned else ""
        return f"It is {_size(other)}, not {_size(reference)}.{advice}"
    reference, other = reference.astype(np.float32), other.astype(np.float32)
    error = distance(reference, other, coarse_colour=True)
    if not 0 < error < math.inf:
        return ""
    remaining, message = min(
        (distance(faulty, other, coarse_colour=True), message)
        for message, faulty in _faults(reference)
    )
    if remaining < _EXPLAINED * error:
        return message.format(*names)
    edges = _edge_strength(reference), _edge_strength(other)
    is_only_detail = np.abs(_block_means(other - reference)).mean() < 0.5 * error
    if is_only_detail and max(edges) > _SHARPER * min(edges):
        sharper = names[1] if edges[1] > edges[0] else names[0]
        return (
            f"Only fine detail differs, and {sharper} is sharper: antialiasing "
            "on one side only, or another filter."
        )
    return ""


def _faults(image: Levels) -> Iterator[tuple[str, Levels]]:
    yield "Red and blue are swapped between {0} and {1}.", image[..., ::-1]
    yield (
        "{1} has more contrast than {0}, as when JPEG's full-range colour is read as video range.",
        ((image - 16) * (255 / 219)).clip(0, 255),
    )
    yield (
        "{1} has less contrast than {0}, as when only one side reads its colour as video range.",
        image * (219 / 255) + 16,
    )
    for step in (-1, 1):
        for axes in (0, 1, (0, 1)):
            yield "{1} is shifted from {0} by a pixel.", np.roll(image, step, axes)


def _block_means(image: Levels) -> Levels:
    """A block at the edge may be smaller."""
    for axis in (0, 1):
        starts = np.arange(0, image.shape[axis], _BLOCK)
        counts = np.diff(starts, append=image.shape[axis]).reshape(-1, *[1] * (2 - axis))
        image = np.add.reduceat(image, starts, axis) / counts
    return image


def _edge_strength(image: Levels) -> float:
    luma = image @ _LUMA
    return float(sum(np.abs(np.diff(luma, axis=axis)).sum() for axis in (0, 1)))


def _size(image: Levels) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"
