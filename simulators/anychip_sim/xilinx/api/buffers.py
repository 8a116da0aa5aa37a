"""pynq.allocate, and the arrays that it gives."""

import ctypes
import math
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from anychip_sim.xilinx import rules
from anychip_sim.xilinx.log import call
from anychip_sim.xilinx.memory import Allocation, Span, overlaps

_READ_NOTHING = {
    *(np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.shape, np.ndim, np.size),
    *(np.reshape, np.ravel, np.squeeze, np.transpose, np.expand_dims, np.shares_memory),
}


def allocate(device: Any, shape: Any, dtype: Any, cacheable: bool = False) -> "PynqBuffer":
    device.require_root()
    if not device.machine.has_overlay:  # PYNQ learns of the memory from the loaded design.
        raise RuntimeError("Overlay is not downloaded")
    size = int(math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize)
    pool = device.machine.memory
    allocation = pool.allocate(size, bool(cacheable), call("allocate"))
    # Every view keeps it alive.
    mapping: Any = (ctypes.c_uint8 * size).from_buffer(allocation.cached)
    weakref.finalize(mapping, pool.free, allocation).atexit = False
    buffer = PynqBuffer(shape, dtype, mapping)
    buffer.device = device
    buffer._allocation = allocation
    buffer._is_whole = True
    return buffer


def _reading(name: str) -> Callable[..., Any]:
    def method(buffer: "PynqBuffer", *arguments: Any, **options: Any) -> Any:
        buffer._check_read(name)
        return getattr(np.asarray(buffer), name)(*arguments, **options)

    return method


class PynqBuffer(np.ndarray[Any, Any]):
    device: Any = None
    coherent, cacheable = False, True  # PYNQ says so of every buffer.
    _allocation: Allocation | None = None  # None for a copy, which is in ordinary memory
    _is_whole = False

    def __array_finalize__(self, parent: Any) -> None:
        allocation = getattr(parent, "_allocation", None)
        if allocation:
            offset = self.virtual_address - allocation.cached.ctypes.data
            if 0 <= offset < allocation.cached.size:
                self.device, self._allocation = parent.device, allocation

    @property
    def virtual_address(self) -> int:
        return int(self.__array_interface__["data"][0])

    @property
    def device_address(self) -> int | None:
        allocation = self._allocation
        if not allocation:
            return None
        return allocation.address + self.virtual_address - allocation.cached.ctypes.data

    physical_address = device_address

    @property
    def freed(self) -> bool:
        return bool(self._allocation and self._allocation.freed)

    def flush(self) -> None:
        self._synchronise("flush")

    def invalidate(self) -> None:
        self._synchronise("invalidate")

    sync_to_device, sync_from_device = flush, invalidate

    def freebuffer(self) -> None:
        if self._allocation and self._is_whole:
            self.device.machine.memory.free(self._allocation)

    def close(self) -> None:
        warnings.warn("close frees nothing: use freebuffer.", DeprecationWarning, stacklevel=2)

    def __enter__(self) -> "PynqBuffer":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.freebuffer()

    astype, copy, flatten, item = map(_reading, ("astype", "copy", "flatten", "item"))
    argmax, argmin, tobytes, tolist = map(_reading, ("argmax", "argmin", "tobytes", "tolist"))

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if self._allocation and not getattr(part, "_allocation", None):  # It is a copy.
            indices = key if isinstance(key, tuple) else (key,)
            is_one = all(isinstance(index, int | np.integer) for index in indices)
            _check_reads([super().__getitem__((*indices, ...)) if is_one else self], "indexing")
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        _check_reads([value], "assignment")
        self._is_usable("assignment")
        super().__setitem__(key, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        _check_reads(inputs, ufunc.__name__)
        outputs = options.get("out", ())
        if outputs:
            options["out"] = tuple(map(_plain, outputs))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        return outputs[0] if len(outputs) == 1 else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.copyto and isinstance(arguments[0], PynqBuffer):
            arguments[0]._is_usable("copyto")
        if function not in _READ_NOTHING:
            sources = arguments[1:] if function is np.copyto else arguments
            _check_reads(sources, function.__name__)
            arguments = tuple(map(_plain, arguments))
        return super().__array_function__(function, types, arguments, options)

    def _span(self) -> Span:
        assert self._allocation
        base, (first, stop) = self._allocation.cached.ctypes.data, byte_bounds(self)
        return first - base, stop - base

    def _is_usable(self, action: str) -> bool:
        if self.freed:
            detail = f"{self._allocation} has been freed. On a board this crashes"
            self.device.machine.log.note(rules.FREED, call(action), detail)
        return self._allocation is not None and not self.freed

    def _check_idle(self, action: str) -> None:
        assert self._allocation
        for dma, span in list(self._allocation.in_flight.items()):
            # Reading what a DMA only reads does no harm, and nor does flushing before it writes.
            if overlaps(span, self._span()) and dma.startswith("idma") == (action == "flush"):
                detail = f"{dma} is still at work on {self._allocation}"
                self.device.machine.log.note(rules.IN_FLIGHT, call(action), detail)

    def _check_read(self, action: str) -> None:
        allocation = self._allocation
        if not (allocation and self._is_usable(action)):
            return
        self._check_idle(action)
        for span in [span for span in allocation.unseen if overlaps(span, self._span())]:
            allocation.unseen[span] = None  # It is reported here, and not again at the end.
            detail = f"it reads old bytes of {allocation} from the cache"
            self.device.machine.log.note(rules.INVALIDATE, call(action), detail)

    def _synchronise(self, action: str) -> None:
        if self._is_usable(action):
            with self.device.machine.memory.lock:
                self._check_idle(action)
                getattr(self._allocation, action)(self._span())


def _check_reads(values: Iterable[Any], action: str) -> None:
    for value in values:
        if isinstance(value, PynqBuffer):
            value._check_read(action)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
            _check_reads(value, action)


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, PynqBuffer) else value
