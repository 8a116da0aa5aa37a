"""Each kind of layer as a function of its inputs' codes, with the coding of its result."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Layer
from anychip_sim.xilinx.engine.coding import MOST_BITS, Affine, Array, Coding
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
            return _add(first, codings[1])
        case "scale" | "offset":
            return _by_channel(layer, first)
        case "top_k":
            return _top_k(layer.shape[-1], math.prod(shape) // math.prod(layer.shape[:-1]))
    raise ValueError(f"the engine has no {layer.kind} layer")


def _spanning(lowest: int, highest: int) -> Coding:
    if max(-lowest, highest) >= 2**MOST_BITS:
        raise ValueError(f"a layer needs more than the engine's {MOST_BITS} bits")
    return Coding(lowest, highest - lowest)


def _recoder(old: Coding, new: Coding) -> Affine:
    return Affine(old.step, old.lowest - new.lowest, new.dtype)


def _add(first: Coding, second: Coding) -> Unit:
    coding = _spanning(first.lowest + second.lowest, first.highest + second.highest)
    left, right = (Affine(part.step, 0, coding.dtype) for part in (first, second))
    return lambda a, b: left(a) + right(b), coding


def _by_channel(layer: Layer, old: Coding) -> Unit:
    assert layer.weights is not None
    weights = layer.weights.astype(np.int64)
    gain, bias = (weights, 0) if layer.kind == "scale" else (1, weights)
    ends = np.array([[old.lowest], [old.highest]], np.float64) * gain + bias  # It cannot wrap.
    new = _spanning(int(ends.min()), int(ends.max()))
    return Affine(old.step * gain, old.lowest * gain + bias - new.lowest, new.dtype), new


def _among_zeros(layer: Layer, old: Coding, rows: slice, columns: slice) -> Unit:
    """The input goes to those rows and columns of the result."""
    new = _spanning(min(old.lowest, 0), max(old.highest, 0))
    recode = _recoder(old, new)

    def place(codes: Array) -> Array:
        out = np.full((len(codes), *layer.shape), -new.lowest, new.dtype)
        out[:, rows, columns] = recode(codes)
        return out

    return place, new


def _pad(layer: Layer, coding: Coding) -> Unit:
    top, left, bottom, right = layer.padding
    if coding.step == 2:  # The unit sends clear bits, which are -1 on a bipolar stream.
        widths = ((0, 0), (top, bottom), (left, right), (0, 0))
        return lambda codes: np.pad(codes, widths), coding
    return _among_zeros(layer, coding, slice(top, -bottom or None), slice(left, -right or None))


def _spread(layer: Layer, coding: Coding) -> Unit:
    """Zeros go between the pixels, as a transposed convolution needs."""
    assert layer.window
    down, across = layer.window.stride
    return _among_zeros(layer, coding, slice(None, None, down), slice(None, None, across))


def _concat(codings: Sequence[Coding]) -> Unit:
    new = _spanning(min(c.lowest for c in codings), max(c.highest for c in codings))
    recoders = [_recoder(old, new) for old in codings]

    def join(*parts: Array) -> Array:
        return np.concatenate([recode(p) for recode, p in zip(recoders, parts, strict=True)], -1)

    return join, new


def _maximum(layer: Layer, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    starts, taps = windows(layer, shape)

    def pool(codes: Array) -> Array:
        if codes.dtype != np.uint8:
            return functools.reduce(np.maximum, _taps(layer, codes))
        out = np.empty((len(codes) * len(starts), shape[-1]), np.uint8)
        _native.maximum(codes.ravel(), codes[0].size, starts, taps, out)
        return out

    return pool


def _sum(layer: Layer, old: Coding) -> Unit:
    assert layer.window
    area, shift = math.prod(layer.window.size), layer.shift
    new = _spanning(area * old.lowest >> shift, area * old.highest >> shift)
    rest = area * old.lowest % 2**shift  # what the shift drops from the least sum
    dtype = Coding(0, area * old.top * old.step + rest).dtype
    from_least = Affine(old.step, rest, dtype)

    def pool(codes: Array) -> Array:
        if area == math.prod(codes.shape[1:-1]):  # A global pool has too many taps to go through.
            total = codes.reshape(len(codes), area, -1).sum(1, dtype)
        else:
            first, *others = _taps(layer, codes)
            total = first.astype(dtype)
            for tap in others:
                total += tap
        return (from_least(total) >> shift).astype(new.dtype, copy=False)

    return pool, new


def _taps(layer: Layer, frames: Array) -> list[Array]:
    """For each pixel of the window, that pixel of every window."""
    assert layer.window
    (down, across), (height, width) = layer.window.stride, layer.shape[:2]
    corners = np.array([*np.ndindex(*layer.window.size)]) * layer.window.dilation
    return [frames[:, y::down, x::across][:, :height, :width] for y, x in corners.tolist()]


def _top_k(k: int, classes: int) -> Unit:
    """Ties go to the lowest index."""

    coding = Coding(0, classes - 1)

    def best(codes: Array) -> Array:
        rows = codes.reshape(-1, classes)
        order = rows.argmax(1) if k == 1 else np.argsort(-rows.astype(int), 1, "stable")[:, :k]
        return order.astype(coding.dtype)

    return best, coding
