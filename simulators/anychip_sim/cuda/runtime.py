"""Simulates `torch.cuda`. Work on CPU tensors is done at once, so streams are idle.

Only what NVDEC queues on the default stream is put off, until something waits for that stream.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from anychip_sim.cuda.graphs import CUDAGraph

__all__ = ["CUDAGraph"]
_STARTED_IN = os.getpid()
_THREAD = threading.local()


class Event:
    """It counts as pending until the host waits for it, as it may on a busy card."""

    def __init__(self) -> None:
        self._is_done = False

    def query(self) -> bool:
        return self._is_done

    def synchronize(self) -> None:
        self._is_done = True


class Stream:
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.priority = priority
        self.queued: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._events: weakref.WeakSet[Event] = weakref.WeakSet()  # that its next work follows

    def wait_stream(self, other: "Stream") -> None:
        other.drain()

    def record_event(self) -> Event:
        self.wait_event(event := Event())
        return event

    def wait_event(self, event: Event) -> None:
        with self._lock:
            self._events.add(event)

    def synchronize(self) -> None:
        _THREAD.has_context = True  # The runtime binds it at a thread's first call that needs it.
        self.drain()
        with self._lock:
            while self._events:
                self._events.pop().synchronize()

    def drain(self) -> None:
        with self._lock:
            while self.queued:
                self.queued.pop(0)()


_DEFAULT_STREAM = Stream()


def has_context() -> bool:
    """Whether CUDA's driver would find torch's context current on this thread."""
    return hasattr(_THREAD, "has_context")


def current_stream(device: Any = None) -> Stream:
    return Stream()


def default_stream(device: Any = None) -> Stream:
    return _DEFAULT_STREAM


stream = contextlib.nullcontext


def device(device: Any) -> contextlib.nullcontext[None]:
    if os.getpid() != _STARTED_IN:
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
            "you must use the 'spawn' start method"
        )
    return contextlib.nullcontext()


def device_count() -> int:
    return 1


def get_device_properties(device: Any) -> SimpleNamespace:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return SimpleNamespace(name="Simulated GPU in the host's memory", total_memory=memory)


def empty_cache() -> None:
    pass
