"""A layer's weights as the hardware stores them.

Words go by output fold, then input fold. A word has each PE's SIMD lanes in turn, the first lowest.
"""

from typing import Any

import numpy as np

from anychip_sim.xilinx.design import WeightPort
from anychip_sim.xilinx.engine.coding import Array, WordFormat


def word_bytes(port: WeightPort) -> int:
    """Behind registers, a word fills a power of two of 32-bit pieces."""
    size = WordFormat.of(port.type, port.pe * port.simd).word_bytes
    return size if port.streamed else max(4, 1 << (size - 1).bit_length())


def memory_words(port: WeightPort, weights: Any) -> Array:
    """A row of bytes for each word."""
    rows, columns = weights.shape
    folds = weights.reshape(rows // port.simd, port.simd, columns // port.pe, port.pe)
    words = WordFormat.of(port.type, port.pe * port.simd).pack(folds.transpose(2, 0, 3, 1))
    return np.pad(words, ((0, 0), (0, word_bytes(port) - words.shape[1])))


def weights_in(port: WeightPort, memory: Array, shape: tuple[int, ...]) -> Array:
    (rows, columns), form = shape, WordFormat.of(port.type, port.pe * port.simd)
    words = memory.reshape(-1, word_bytes(port))[:, : form.word_bytes]
    values = form.coding.values(form.unpack(np.ascontiguousarray(words)))
    folds = values.reshape(columns // port.pe, rows // port.simd, port.pe, port.simd)
    return folds.transpose(1, 3, 0, 2).reshape(shape)
