"""Geometry and weights in the form that the native kernels take."""

import math

import numpy as np
from numpy.typing import DTypeLike

from anychip_sim.xilinx.design import Layer
from anychip_sim.xilinx.engine.coding import Array

_CACHE_LINE = 64


def windows(layer: Layer, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Where each window starts in a frame, and where each of its pixels is from there."""
    pixels = np.arange(0, math.prod(shape), shape[-1], dtype=np.int32)
    if layer.window is None:
        return pixels, pixels[:1]
    grid, window = pixels.reshape(shape[:-1]), layer.window
    starts = grid[:: window.stride[0], :: window.stride[1]][: layer.shape[0], : layer.shape[1]]
    taps = grid[:: window.dilation[0], :: window.dilation[1]][: window.size[0], : window.size[1]]
    return starts.ravel(), taps.ravel()


def cover(offsets: Array, size: int) -> Array:
    """Where the runs of `size` bytes start that cover a window's offsets."""
    firsts: list[int] = []
    for offset in offsets.tolist():
        if not firsts or offset >= firsts[-1] + size:
            firsts.append(offset)
    return np.array(firsts, np.int32)


def in_runs(weights: Array, offsets: Array, firsts: Array, size: int) -> Array:
    """A row of weights for each byte of each run. A byte outside the window gets zeros."""
    index = np.searchsorted(firsts, offsets, "right") - 1
    runs = np.zeros((len(firsts), size, weights.shape[1]), weights.dtype)
    runs[index, offsets - firsts[index]] = weights
    return runs


def in_panels(array: Array, width: int) -> Array:
    """The last axis, filled up with zeros and cut into panels."""
    spare = [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % width)]
    return np.pad(array, spare).reshape(*array.shape[:-1], -1, width)


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    """A contiguous copy from which no vector load straddles two cache lines."""
    size = array.size * np.dtype(dtype).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    copy = room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(array.shape)
    copy[...] = array
    return copy
