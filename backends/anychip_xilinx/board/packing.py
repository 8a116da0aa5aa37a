"""Arrays to and from FINN's stream words.

Lane i of a word is at bits [i*b, (i+1)*b), in two's complement; a bipolar +1 is a set bit. Each
word is filled up with clear bits to whole bytes, and stored little-endian.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from .datatypes import DataType
from .errors import BadInput

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLOCK = 1 << 18  # elements, so that each pass after the first reads from the cache
_TABLE_BITS = 12  # of an index, so that a table of values stays in the cache
_WHOLE_BYTES = (8, 16, 32, 64)


class Packer:
    """For frames of `words` words of `lanes` elements each."""

    def __init__(self, datatype: str, words: int, lanes: int) -> None:
        self.type = DataType.named(datatype)
        self._lanes = lanes
        self.elements = words * lanes
        bits = self.type.bits
        self._word_bytes = -(-lanes * bits // 8)
        self.frame_bytes = words * self._word_bytes
        size = next(size for size in _WHOLE_BYTES if size >= bits) // 8
        kind = "f" if self.type.is_float else "i" if self.type.low < 0 else "u"
        self._holder = np.dtype(f"<{kind}{size}")

    def pack(self, values: NDArray[Any], out: NDArray[np.uint8]) -> None:
        """The first axis of both counts frames. The lanes past a short frame get clear bits."""
        rows = max(1, min(len(values), _BLOCK // self.elements))
        # `_words` reads up to seven lanes past the last.
        codes = np.zeros(rows * self.elements + 7, self._holder)
        for start in range(0, len(values), rows):
            block = values[start : start + rows]
            block = block.reshape(len(block), -1)
            used = codes[: len(block) * self.elements]
            if self.type.bits == 1:
                self._to_bits(block, used)
            else:
                self._to_codes(block, used)
            words = self._words(codes, used.size // self._lanes)
            out[start : start + rows] = words.reshape(len(block), -1)

    def unpack(self, packed: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
        """Both are contiguous, with a row for each frame."""
        datatype = self.type
        words = packed.reshape(-1, self._word_bytes)
        lanes = out.reshape(-1, self._lanes)
        if datatype.bits in _WHOLE_BYTES:
            lanes[...] = words.view(self._holder)
        elif 8 % datatype.bits == 0 or self._word_bytes == 1:
            table = _values_by_index(datatype, min(self._lanes, 8 // datatype.bits))
            if table.shape[1] * self._word_bytes == self._lanes:
                table.take(words, 0, lanes.reshape(*words.shape, -1), "wrap")
            else:
                lanes[...] = table.take(words, 0).reshape(len(words), -1)[:, : self._lanes]
        else:
            self._unpack_across_bytes(words, lanes)
        if datatype.step != 1:
            lanes *= datatype.step

    def _to_bits(self, values: NDArray[Any], codes: NDArray[Any]) -> None:
        low = self.type.low
        bits = codes.view(bool).reshape(len(values), -1)
        np.equal(values, 1, out=bits[:, : values.shape[1]])
        if np.count_nonzero(bits) + np.count_nonzero(values == low) != values.size:
            raise self._bad_input(values, (values != low) & (values != 1))

    def _to_codes(self, values: NDArray[Any], codes: NDArray[Any]) -> None:
        datatype = self.type
        cast = codes.reshape(len(values), -1)[:, : values.shape[1]]
        steps = values if datatype.step == 1 else values / datatype.step
        with np.errstate(invalid="ignore"):
            cast[...] = steps
        if datatype.is_float:
            return
        if (cast.dtype != steps.dtype and (cast != steps).any()) or (
            datatype.bits not in _WHOLE_BYTES
            and (codes.min() < datatype.low or codes.max() > datatype.high)
        ):
            raise self._bad_input(
                values, (cast != steps) | (cast < datatype.low) | (cast > datatype.high)
            )

    def _bad_input(self, values: NDArray[Any], wrong: NDArray[np.bool_]) -> BadInput:
        datatype = self.type
        advice = "Convert it, or compile with the input_type that it has."
        if datatype.name == "BIPOLAR" and values[wrong][0] == 0:
            advice = "If the model takes zeros and ones, compile it with input_type=binary."
        return BadInput(
            f"The FPGA takes {datatype.name.lower()} values ({datatype.allowed}), but the input "
            f"holds {values[wrong][0]}. {advice}"
        )

    def _words(self, codes: NDArray[Any], count: int) -> NDArray[np.uint8]:
        """The bytes of the first `count` words."""
        bits, lanes, size = self.type.bits, self._lanes, self._word_bytes
        used = codes[: count * lanes]
        if bits in _WHOLE_BYTES:
            return used.view(np.uint8)
        if bits > 8:
            return self._pack_by_lane(used.reshape(count, lanes))
        if lanes == 1:
            return used.view(np.uint8) & np.uint8(2**bits - 1)
        if lanes * bits % 8 == 0:  # No word needs filling up.
            return _squeeze(used.view(np.uint8), bits)
        # Take whole eights of lanes, some of them the next word's, and clear those afterwards.
        eights = np.ndarray(count, f"V{-(-lanes // 8) * 8}", codes, 0, (lanes,)).copy()
        words = _squeeze(eights.view(np.uint8), bits).reshape(count, -1)
        words[:, size - 1] &= np.uint8(2 ** (lanes * bits % 8) - 1)
        return words if words.shape[1] == size else _first_bytes(words, size)

    def _pack_by_lane(self, codes: NDArray[Any]) -> NDArray[np.uint8]:
        bits = self.type.bits
        longs = np.zeros((-(-self._word_bytes // 8), len(codes)), "<i8")
        for lane in range(self._lanes):
            index, shift = divmod(lane * bits, 64)
            field = codes[:, lane].astype(np.int64) & (2**bits - 1)
            longs[index] |= field << shift
            if shift + bits > 64:
                longs[index + 1] |= field >> (64 - shift)
        return _first_bytes(np.ascontiguousarray(longs.T).view(np.uint8), self._word_bytes)

    def _unpack_across_bytes(self, words: NDArray[np.uint8], lanes: NDArray[np.float32]) -> None:
        bits = self.type.bits
        rows = max(1, _BLOCK // self._lanes // 4)  # Fewer than `pack` takes: a field is 8 bytes.
        together = min(self._lanes, _TABLE_BITS // bits)
        for start in range(0, len(words), rows):
            block, out = words[start : start + rows], lanes[start : start + rows]
            if together > 1:
                indices = _fields(block, together * bits, -(-self._lanes // together), False)
                values = _values_by_index(self.type, together).take(indices.T, 0)
                out[...] = values.reshape(len(block), -1)[:, : self._lanes]
            else:
                out[...] = _fields(block, bits, self._lanes, self.type.low < 0).T


def _fields(words: NDArray[np.uint8], bits: int, count: int, signed: bool) -> NDArray[np.int64]:
    """The words' first `count` fields, with a column for each word."""
    size = words.shape[1]
    roomy = np.zeros((len(words), size + 8), np.uint8)
    _as_records(roomy, size)[...] = _as_records(words, size)
    fields = np.empty((count, len(words)), np.int64)
    for index, field in enumerate(fields):
        byte, shift = divmod(index * bits, 8)
        around = np.ndarray(len(words), "<i8", roomy, byte, roomy.strides[:1])
        np.left_shift(around, 64 - bits - shift, field)
    at_top = fields if signed else fields.view(np.uint64)
    at_top >>= at_top.dtype.type(64 - bits)
    return fields


def _as_records(rows: NDArray[np.uint8], size: int) -> NDArray[np.void]:
    """Each row's first bytes as one item. NumPy copies those far faster than short rows."""
    return np.ndarray(len(rows), f"V{size}", rows, 0, rows.strides[:1])


def _first_bytes(rows: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    return _as_records(rows, size).copy().view(np.uint8)


def _squeeze(lanes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """Lanes of a byte each, with the gaps between them closed. They fill whole bytes."""
    if bits == 1:
        return np.packbits(lanes, bitorder="little")
    fields: NDArray[Any] = lanes & np.uint8(2**bits - 1)
    while bits % 8:  # Each round joins neighbours.
        room, pairs = 8 * fields.itemsize, fields.view(f"<u{2 * fields.itemsize}")
        number = pairs.dtype.type
        if 2 * bits <= room:  # One product puts both in the upper half.
            pairs *= number(2**room + 2**bits)
            pairs >>= number(room)
            fields = pairs.astype(fields.dtype)
        else:
            upper = pairs >> number(room)
            upper <<= number(bits)
            pairs &= number(2**bits - 1)
            fields = np.bitwise_or(pairs, upper, pairs)
        bits *= 2
    whole = fields.view(np.uint8)
    return whole if bits == 8 else _first_bytes(whole.reshape(len(fields), -1), bits // 8)


@functools.lru_cache(maxsize=None)
def _values_by_index(datatype: DataType, lanes: int) -> NDArray[np.float32]:
    indices = np.arange(2 ** max(8, datatype.bits * lanes))
    codes: NDArray[Any] = (
        indices[:, None] >> datatype.bits * np.arange(lanes) & 2**datatype.bits - 1
    )
    if datatype.name == "BIPOLAR":
        return np.array(2 * codes - 1, np.float32)
    if datatype.low < 0:  # two's complement
        sign_bits = codes >> (datatype.bits - 1)
        codes = codes - (sign_bits << datatype.bits)
    return np.array(codes, np.float32)
