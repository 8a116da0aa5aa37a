"""FINN's activation: how many of its channel's thresholds a value reaches."""

import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Layer
from anychip_sim.xilinx.engine.coding import Array, Coding

_LANES = 16  # values that the native loop compares at once
_MOST_COMPARED = 63  # steps. With more, a binary search is quicker.


def count_coding(layer: Layer) -> Coding:
    """The coding of a layer whose codes are such counts."""
    assert layer.thresholds is not None
    steps = layer.thresholds.shape[1]
    if steps > 255:
        raise ValueError(f"{layer.name} gives more than the engine's 8 bits")
    return Coding(-1, steps, 2) if layer.bipolar else Coding(layer.lowest, steps)


def in_codes(thresholds: Array, gain: int, bias: Array | int, is_wide: bool) -> Array:
    """For x, where the thresholds were for gain * x + bias. A wide x is int64, and others int32."""
    least: Array = np.ceil((thresholds.astype(np.float64) - bias) / gain)
    if is_wide:
        return least.clip(-(2**62), 2**62).astype(np.int64)
    return least.clip(-(2**31), 2**31 - 1).astype(np.int32)


class Thresholds:
    """From a row of thresholds for each channel, or one for all."""

    def __init__(self, thresholds: Array) -> None:
        self._sorted = np.sort(np.ascontiguousarray(thresholds))
        self._by_step = None
        if thresholds.shape[1] <= _MOST_COMPARED:
            channels = np.arange(len(thresholds) + _LANES - 1) % len(thresholds)
            self._by_step = np.ascontiguousarray(thresholds[channels].T)
        table = [np.searchsorted(row, np.arange(256), "right") for row in self._sorted]
        self._table = np.array(table, np.uint8)

    def __call__(self, codes: Array) -> Array:
        rows = np.ascontiguousarray(codes).reshape(-1, len(self._table))
        out = np.empty(rows.shape, np.uint8)
        if codes.dtype == np.uint8:
            _native.look_up(rows, self._table, out)
        elif codes.dtype == np.int32 and self._by_step is not None:
            _native.threshold(rows, self._by_step, out)
        else:
            _native.search(rows, self._sorted, out)
        return out
