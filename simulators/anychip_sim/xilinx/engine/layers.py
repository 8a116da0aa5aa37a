"""Each kind of layer as a function of its inputs' codes, with the coding of its result."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Layer
from anychip_sim.xilinx.engine.coding import MOST_BITS, Array, Coding
from anychip_sim.xilinx.engine.layout import windows
from anychip_sim.xilinx.engine.products import Product
from anychip_sim.xilinx.engine.thresholds import Thresholds, count_coding, in_codes

Unit = tuple[Callable[..., Array], Coding]


def build(layer: Layer, shape: tuple[int, ...], codings: Sequence[Coding], simd: str) -> Unit:
    """`shape` is that of the first input. The caller gives the result the layer's shape."""
    first = codings[0]
    match layer.kind:
        case "product" | "depthwise":
            product = Product(layer, shape, first, simd)
            return product, product.coding
        case "threshold":
            assert layer.thresholds is not None
            is_wide = first.dtype == np.int64
            thresholds = in_codes(layer.thresholds, first.step, first.lowest, is_wide)
            return Thresholds(thresholds), count_coding(layer)
        case "reshape":
            return lambda codes: codes, first
        case "pad":
            return _pad(layer, first)
        case "repeat":
            assert layer.window
            down, across = layer.window.stride
            return lambda codes: codes.repeat(down, 1).repeat(across, 2), first
        case "spread":
            return _spread(layer, first)
        case "concat":
            return _concat(codings)
        case "max":
            return _maximum(layer, shape), first
        case "sum":
            return _sum(layer, first)
        case "add":
            other = codings[1]
            add = lambda a, b: first.values(a) + other.values(b)  # noqa: E731
            return _on_values(add, first.lowest + other.lowest, first.highest + other.highest)
        case "scale" | "offset":
            return _by_channel(np.multiply if layer.kind == "scale" else np.add, layer, first)
        case "top_k":
            return _top_k(layer.shape[-1], math.prod(shape) // math.prod(layer.shape[:-1]))
    raise ValueError(f"the engine has no {layer.kind} layer")


def _on_values(function: Callable[..., Array], lowest: int, highest: int) -> Unit:
    coding = Coding(lowest, highest - lowest)
    if max(-lowest, highest) >= 2**MOST_BITS:
        raise ValueError(f"a layer needs more than the engine's {MOST_BITS} bits")
    return lambda *codes: (function(*codes) - lowest).astype(coding.dtype), coding


def _by_channel(operation: np.ufunc, layer: Layer, coding: Coding) -> Unit:
    ends = operation([[coding.lowest], [coding.highest]], layer.weights)
    return _on_values(
        lambda c: operation(coding.values(c), layer.weights), int(ends.min()), int(ends.max())
    )


def _pad(layer: Layer, coding: Coding) -> Unit:
    top, left, bottom, right = layer.padding
    widths = ((0, 0), (top, bottom), (left, right), (0, 0))
    if coding.step == 2:  # The unit sends clear bits, which are -1 on a bipolar stream.
        return lambda codes: np.pad(codes, widths), coding
    if coding.lowest <= 0 <= coding.highest:
        return lambda codes: np.pad(codes, widths, constant_values=-coding.lowest), coding
    span = min(coding.lowest, 0), max(coding.highest, 0)
    return _on_values(lambda codes: np.pad(coding.values(codes), widths), *span)


def _spread(layer: Layer, coding: Coding) -> Unit:
    """Zeros go between the pixels, as a transposed convolution needs."""
    assert layer.window
    down, across = layer.window.stride

    def spread(codes: Array) -> Array:
        out = np.zeros((len(codes), *layer.shape), np.int64)
        out[:, ::down, ::across] = coding.values(codes)
        return out

    return _on_values(spread, min(coding.lowest, 0), max(coding.highest, 0))


def _concat(codings: Sequence[Coding]) -> Unit:
    def join(*codes: Array) -> Array:
        return np.concatenate(list(map(Coding.values, codings, codes)), -1)

    return _on_values(join, min(c.lowest for c in codings), max(c.highest for c in codings))


def _maximum(layer: Layer, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    starts, taps = windows(layer, shape)

    def pool(codes: Array) -> Array:
        if codes.dtype != np.uint8:
            return functools.reduce(np.maximum, _taps(layer, codes))
        out = np.empty((len(codes) * len(starts), shape[-1]), np.uint8)
        _native.maximum(codes.ravel(), codes[0].size, starts, taps, out)
        return out

    return pool


def _sum(layer: Layer, coding: Coding) -> Unit:
    assert layer.window
    area, shift = math.prod(layer.window.size), layer.shift

    def pool(codes: Array) -> Array:
        return functools.reduce(np.add, _taps(layer, coding.values(codes))) >> shift

    return _on_values(pool, area * coding.lowest >> shift, area * coding.highest >> shift)


def _taps(layer: Layer, frames: Array) -> list[Array]:
    """For each pixel of the window, that pixel of every window."""
    assert layer.window
    (down, across), (height, width) = layer.window.stride, layer.shape[:2]
    corners = np.array([*np.ndindex(*layer.window.size)]) * layer.window.dilation
    return [frames[:, y::down, x::across][:, :height, :width] for y, x in corners.tolist()]


def _top_k(k: int, classes: int) -> Unit:
    """Ties go to the lowest index."""

    def best(codes: Array) -> Array:
        rows = codes.reshape(-1, classes)
        return rows.argmax(1) if k == 1 else np.argsort(-rows.astype(int), 1, "stable")[:, :k]

    return _on_values(best, 0, classes - 1)
