"""Which samples make each output along one axis. They are Pillow's or OpenCV's, to the last tie."""

import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip.hal import Placement, Resampling

GROUP = 8  # weights, which make one 16-byte load
SCALE = 256  # It keeps a huge reduction's weights normal in float16, and the first pass finite.
_LONGEST_SUM = 1 << 24


@attrs.frozen
class Axis:
    samples: int
    resized: int
    first: int  # The canvas shows `length` of the resized outputs, from this one.
    length: int


@attrs.frozen(eq=False)
class Band:
    """The weights along one axis, for the kernel. Every tap lies inside the image.

    `table` holds, one after the other:
    - for each output, `span` groups of weights, as float16 and times SCALE;
    - for each output, the group of lines that its first weights are for;
    - for each output, the line after the last that it or any earlier output needs;
    - if some samples may be skipped, the sample that each of the `lines` stands for.
    """

    table: NDArray[np.int32]
    outputs: int
    span: int
    lines: int


def axes(placement: Placement) -> tuple[Axis, Axis]:
    corner = placement.x, placement.y
    across, down = (
        Axis(samples, resized, max(0, -at), min(resized, canvas - at) - max(0, -at))
        for samples, resized, canvas, at in zip(
            placement.source, placement.resized, placement.canvas, corner, strict=True
        )
    )
    return across, down


def goes_vertical_first(placement: Placement) -> bool:
    """Pillow 13's order, which shows in the result where it clips between the passes."""
    columns_lost = placement.source.width - placement.resized.width
    rows_lost = placement.source.height - placement.resized.height
    return rows_lost > 0 and rows_lost > 2 * columns_lost


def band(axis: Axis, resampling: Resampling, skips: bool) -> Band:
    """If it `skips`, its lines are only the samples that have some weight. Otherwise all are."""
    places, weights = _taps(axis, resampling)
    lines = np.minimum(np.maximum(places, 0), axis.samples - 1).astype(np.int64)
    # A tap with no weight moves onto the output's last that has some.
    used = weights != 0
    lines = np.where(used, lines, (lines * used).max(0))
    samples = lines[0, :0]
    if skips:
        lowest = lines.min()
        lines -= lowest
        is_read = np.bincount(lines.ravel()) > 0
        samples, lines = is_read.nonzero()[0] + lowest, (is_read.cumsum() - 1)[lines]
    # Neither falls from one output to the next, so a tile's first and last outputs bound it.
    firsts = np.minimum.accumulate(lines.min(0)[::-1])[::-1] // GROUP
    ends = np.maximum.accumulate(lines.max(0)) + 1
    taps = lines - firsts * GROUP
    span = int(taps.max()) // GROUP + 1
    size = axis.length * span * GROUP
    taps += np.arange(0, size, span * GROUP)
    halves = np.zeros(size, np.float16)
    halves[taps] = np.bincount(taps.ravel(), weights.ravel() * SCALE)[taps]  # Some taps coincide.
    table = np.concatenate([halves.view(np.int32), firsts, ends, samples], dtype=np.int32)
    return Band(table, axis.length, span, len(samples))


def _taps(axis: Axis, resampling: Resampling) -> tuple[NDArray[Any], NDArray[Any]]:
    """The places and the weights, with a row for each tap and a column for each output."""
    outputs = np.arange(axis.first, axis.first + axis.length)[None]
    step = axis.samples / axis.resized
    if resampling.filter == "nearest":
        return np.floor(_nearest(axis, outputs, resampling.antialias)), np.ones(outputs.shape)
    bicubic = resampling.filter == "bicubic"
    centres = (outputs + 0.5) * step
    widening = max(step, 1) if resampling.antialias else 1
    support = (2 if bicubic else 1) * widening
    places = np.floor(centres - support + 0.5) + np.arange(math.ceil(2 * support))[:, None]
    distances = np.abs(places + 0.5 - centres) / widening
    sharpness = -0.5 if resampling.antialias else -0.75
    weights = _cubic(distances, sharpness) if bicubic else np.maximum(1 - distances, 0)
    if resampling.antialias:  # Pillow drops the taps past an edge. OpenCV moves them onto it.
        weights *= (places >= 0) & (places < axis.samples)
    return places, weights / weights.sum(0)


def _nearest(axis: Axis, outputs: NDArray[Any], as_pillow: bool) -> Any:
    """The rounding of each library's own arithmetic decides which pixel it takes."""
    if not as_pillow:
        return outputs * (1 / (axis.resized / axis.samples))
    step, end = axis.samples / axis.resized, axis.first + axis.length
    if end > _LONGEST_SUM:  # a centre crop of an image too thin for Pillow to resize
        return (outputs + 0.5) * step
    return np.cumsum(np.append(step / 2, np.full(end - 1, step)))[None, axis.first :]


def _cubic(x: NDArray[Any], a: float) -> NDArray[Any]:
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))
