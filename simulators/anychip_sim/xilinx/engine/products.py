"""Dense, convolution and depthwise layers, laid out for the native kernels."""

import functools
import math
from typing import Any

import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Layer
from anychip_sim.xilinx.engine.coding import MOST_BITS, Affine, Array, Coding, WordFormat
from anychip_sim.xilinx.engine.layout import aligned_copy, cover, in_panels, in_runs, windows
from anychip_sim.xilinx.engine.tables import Tables
from anychip_sim.xilinx.engine.thresholds import Thresholds, count_coding, in_codes

_PANEL = 16  # columns
_INT16_MAX, _INT32_MAX = 2**15 - 1, 2**31 - 1


class Product:
    """`coding` describes its result."""

    def __init__(
        self, layer: Layer, shape: tuple[int, ...], input_coding: Coding, simd: str
    ) -> None:
        assert layer.weights is not None
        self._simd, self._frame_bytes = simd, math.prod(shape)
        self._bytes_in = max(1, math.ceil(input_coding.top.bit_length() / 8))
        if layer.window is None:  # FINN drops a flatten before a dense layer.
            shape = (self._frame_bytes // len(layer.weights), len(layer.weights))
        self._starts, taps = windows(layer, shape)
        self._is_dense = layer.window is None and len(self._starts) == 1
        weights = layer.weights.astype(np.int64)
        # A column's result is gain * (codes @ weights) + bias.
        if layer.xnor:
            gain, bias, weights = 1, (1 - weights).sum(0), 2 * weights - 1
        else:
            gain, bias = input_coding.step, input_coding.lowest * weights.sum(0)
        least, most = (
            input_coding.top * side(weights, 0).sum(0) for side in (np.minimum, np.maximum)
        )
        lowest, highest = int((gain * least + bias).min()), int((gain * most + bias).max())
        weight_sum = int(np.abs(weights).sum(0).max())
        reach = weight_sum * max(-input_coding.lowest, input_coding.highest)
        byte_sums_fit = 255 * weight_sum <= _INT32_MAX and np.abs(weights).max() <= _INT16_MAX
        if reach >= 2**MOST_BITS or not byte_sums_fit:
            raise ValueError(f"the sums of {layer.name} are too large for the engine")
        is_wide = max(highest - lowest, input_coding.top * weight_sum) > _INT32_MAX
        self._sum_type: Any = np.int64 if is_wide else np.int32

        self._columns, self._is_depthwise = weights.shape[1], layer.kind == "depthwise"
        if self._is_depthwise:
            self._offsets, self._weights = taps, weights.astype(np.int16, order="C")
        else:
            offsets = (taps[:, None] + np.arange(shape[-1])).ravel()
            self._lay_out(offsets, weights, min(input_coding.top, 255))
        self._after: Affine | Thresholds | None = None
        self._fused = self._tables = self._for_words = None
        if layer.thresholds is None:
            self.coding = Coding(lowest, highest - lowest)
            self._after = Affine(gain, bias - lowest, self.coding.dtype)
            return
        self.coding = count_coding(layer)
        thresholds = in_codes(layer.thresholds, gain, bias[:, None], is_wide)
        if self._is_depthwise or self._bytes_in > 1 or is_wide:
            self._after = Thresholds(thresholds)
        else:
            self._fused = aligned_copy(in_panels(thresholds.T, _PANEL).transpose(1, 0, 2), np.int32)
            top = input_coding.top
            self._tables = Tables.where_suited(
                simd, weights, thresholds, top, self._starts, offsets
            )
            if self._tables and self._is_dense and top == 1:
                self._for_words = weights, thresholds

    def on_words(self, form: WordFormat) -> Tables | None:
        """A dense layer on a 1-bit stream's own bytes, which then need no unpacking."""
        room = 8 * form.word_bytes
        if not self._for_words or form.bits > 1 or room > 1.25 * form.lanes:
            return None
        weights, thresholds = self._for_words
        words = weights.reshape(-1, form.lanes, self._columns)
        rows = np.pad(words, ((0, 0), (0, room - form.lanes), (0, 0))).reshape(-1, self._columns)
        bits = np.arange(len(rows))
        return Tables.where_suited(self._simd, rows, thresholds, 1, self._starts, bits, True)

    def __call__(self, codes: Array) -> Array:
        if self._tables:
            return self._tables(codes)
        if self._bytes_in == 1 and self._sum_type == np.int32:
            result = self._multiply(codes)
        else:  # A wide input goes through a byte at a time.
            parts = (
                self._multiply((codes >> shift).astype(np.uint8)).astype(self._sum_type) << shift
                for shift in range(0, 8 * self._bytes_in, 8)
            )
            result = functools.reduce(np.add, parts)
        return self._after(result) if self._after else result

    def _multiply(self, codes: Array) -> Array:
        rows, frames = len(codes) * len(self._starts), codes.ravel()
        out: Array = np.empty((rows, self._columns), np.int32 if self._fused is None else np.uint8)
        where = self._frame_bytes, self._starts, self._offsets
        if self._is_depthwise:
            _native.multiply_depthwise(frames, *where, self._weights, out)
            return out
        if self._starts[-1] + self._offsets.max() + 4 > self._frame_bytes:
            frames = np.concatenate([frames, np.zeros(3, np.uint8)])  # for the last quad to read
        weights: Array = self._weights
        _native.multiply(self._simd, frames, *where, weights, self._safe, self._fused, out)
        return out

    def _lay_out(self, offsets: Array, weights: Array, top: int) -> None:
        quads = cover(offsets, 4)
        rest = in_runs(weights, offsets, quads, 4)
        # The instruction adds two products in 16 bits, so large weights are split into a sum.
        limit = min(127, _INT16_MAX // (2 * max(top, 1)))
        parts: list[Array] = []
        while rest.any() or not parts:
            parts.append(rest.clip(-limit, limit))
            rest = rest - parts[-1]
        self._safe = _INT16_MAX // max(2 * top * int(np.abs(parts[0]).max()), 1)
        self._offsets = np.tile(quads, len(parts))
        panels = in_panels(np.concatenate(parts), _PANEL).transpose(2, 0, 3, 1)
        self._weights = aligned_copy(panels.reshape(len(panels), -1, 4 * _PANEL), np.int8)
