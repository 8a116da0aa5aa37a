"""Large arrays whose memory is used again.

The C library hands a freed picture back to the system, and the next one then pays a page fault
for every 4 KiB. That costs about as much as resizing it.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SMALL_BYTES = 128 << 10  # glibc keeps blocks below this size itself
_SPARE_BYTES = 512 << 20
_CACHE_LINE = 64


class Pool:
    """Keeps the last `spare` blocks that were let go, up to _SPARE_BYTES in all.

    There is no lock, because the garbage collector may give a block back at any moment. Each
    deque operation is atomic.
    """

    def __init__(self, spare: int) -> None:
        self._free: deque[memoryview] = deque(maxlen=spare)
        self._lent: dict[int, tuple[weakref.ref[Any], memoryview]] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """An array like any other. Its block comes back when it and all its views are gone."""
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if size < _SMALL_BYTES:
            return np.empty(shape, dtype)
        block = self._take(size)
        # NumPy makes `root` the base of every view, since what it stands on is not an array.
        root = np.frombuffer(block, dtype, count)
        watch = weakref.ref(root, self._give_back)
        self._lent[id(watch)] = watch, block
        return root.reshape(shape)

    def clear(self) -> None:
        """Arrays that are still in use stay valid, and are freed in the ordinary way."""
        self._lent.clear()
        self._free.clear()

    def _take(self, size: int) -> memoryview:
        with suppress(IndexError):
            for _ in range(len(self._free)):
                block = self._free.pop()  # The newest is the likeliest to be in the cache.
                if size <= len(block) <= size * 3 // 2:
                    return block
                self._free.appendleft(block)
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        return raw[start : start + size].data

    def _give_back(self, watch: weakref.ref[Any]) -> None:
        if lent := self._lent.pop(id(watch), None):
            self._free.append(lent[1])
            with suppress(IndexError):
                while sum(map(len, list(self._free))) > _SPARE_BYTES:
                    self._free.popleft()
