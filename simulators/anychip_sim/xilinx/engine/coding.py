"""How a tensor's values are held, and how they travel in stream words."""

import math
import re
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from anychip_sim.xilinx import _native

Array = NDArray[Any]
MOST_BITS = 53  # Thresholds are worked out in float64.


@attrs.frozen
class Coding:
    """A value is lowest + step * code. Codes are uint8, int32 or int64, as `top` needs."""

    lowest: int
    top: int  # the greatest code
    step: int = 1

    @property
    def dtype(self) -> type[np.integer[Any]]:
        if self.top < 2**8:
            return np.uint8
        return np.int32 if self.top < 2**31 else np.int64

    @property
    def highest(self) -> int:
        return self.lowest + self.step * self.top

    def values(self, codes: Array) -> Array:
        return codes.astype(np.int64) * self.step + self.lowest


class Affine:
    """gain * codes + bias as `dtype`, with one gain and bias, or one for each channel.

    Only the result need fit `dtype`, since whatever wraps on the way wraps back.
    """

    def __init__(self, gain: ArrayLike, bias: ArrayLike, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._channels = max(np.size(gain), np.size(bias))
        self._steps = [
            (operation, np.broadcast_to(np.ravel(operand), self._channels).astype(dtype))
            for operation, operand, idle in ((np.multiply, gain, 1), (np.add, bias, 0))
            if np.any(np.not_equal(operand, idle))
        ]

    def __call__(self, codes: Array) -> Array:
        if not self._steps:
            return codes.astype(self._dtype, copy=False)
        result = codes.astype(self._dtype, order="C")
        rows = result.reshape(-1, self._channels)
        for operation, operand in self._steps:
            operation(rows, operand, rows)
        return result


@attrs.frozen
class WordFormat:
    """Words of `lanes` elements, the first in the lowest bits, each word filling whole bytes."""

    bits: int
    coding: Coding
    lanes: int

    @classmethod
    def of(cls, datatype: str, lanes: int) -> "WordFormat":
        if datatype == "BIPOLAR":
            return cls(1, Coding(-1, 1, 2), lanes)
        name = {"BINARY": "UINT1", "TERNARY": "INT2"}.get(datatype, datatype)
        if not (match := re.fullmatch(r"(U?)INT(\d\d?)", name)):
            raise ValueError(f"the engine has no {datatype} streams")
        bits = int(match[2])
        return cls(bits, Coding(0 if match[1] else -(2 ** (bits - 1)), 2**bits - 1), lanes)

    @property
    def word_bytes(self) -> int:
        return math.ceil(self.bits * self.lanes / 8)

    def unpack(self, data: Array) -> Array:
        """A row of codes for each word."""
        words = data.reshape(-1, self.word_bytes)
        # Inverting the sign bit turns two's complement into a count from the lowest value.
        flip = -self.coding.lowest if self.coding.step == 1 else 0
        if self.bits == 8:
            return words ^ np.uint8(flip)
        if self.bits < 8:
            codes = np.empty((len(words), self.lanes), np.uint8)
            _native.unpack(words, self.bits, flip, codes)
            return codes
        bits = np.unpackbits(words, 1, self.lanes * self.bits, "little")
        fields: Array = bits.reshape(len(words), self.lanes, -1) @ 2 ** np.arange(self.bits)
        return (fields ^ flip).astype(np.int32)

    def pack(self, values: Array) -> Array:
        fields = (values > 0 if self.bits == 1 else values).reshape(-1, self.lanes)
        if self.lanes == 1 and self.bits <= 8:
            return fields.astype(np.uint8) & np.uint8(self.coding.top)
        every_bit = np.unpackbits(
            fields.astype("<i8")[..., None].view(np.uint8), 2, self.bits, "little"
        )
        return np.packbits(every_bit.reshape(len(fields), -1), 1, "little")
