"""What each thread does and when, for ANYCHIP_TRACE and for whoever else listens."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from anychip._support.trace_event import VARIABLE, Event, Kind

Listener = Callable[[Event], None]
# Replaced and never changed, so that a thread may loop over it with no lock.
_listeners: tuple[Listener, ...] = ()
_lock = threading.RLock()
_file: tuple[str, Listener] | None = None
_NOTHING = contextlib.nullcontext()


def span(kind: Kind, name: str, **details: Any) -> contextlib.AbstractContextManager[None]:
    """Time a `with` block, for ANYCHIP_TRACE and `anychip bench`.

    `kind` is "operation", "copy", "wait" or "fallback". An operation may hold other spans.
    `details` are JSON values, which the trace shows.

    >>> with hal.span("copy", "to the chip", bytes=1024):
    ...     pass
    """
    return _time_block(kind, name, details) if _listeners else _NOTHING


def is_tracing() -> bool:
    """Tell whether spans are being timed, so that work which is only queued should be waited for.

    >>> hal.is_tracing()
    False
    """
    return bool(_listeners)


def emit(event: Event) -> None:
    for listener in _listeners:
        listener(event)


@contextlib.contextmanager
def recording() -> Iterator[list[Event]]:
    """Every thread's events during the block, in the order that they end."""
    events: list[Event] = []
    listener = events.append
    _swap(None, listener)
    try:
        yield events
    finally:
        _swap(listener, None)


def follow_environment() -> None:
    """Start, move or end the trace file, if the variable has changed."""
    global _file
    with _lock:
        path = os.environ.get(VARIABLE, "")
        old_path, old = _file or ("", None)
        if path != old_path:
            from anychip._support.trace_file import TraceFile

            new = TraceFile(path).write if path else None
            _swap(old, new)
            _file = (path, new) if new else None


def _swap(old: Listener | None, new: Listener | None) -> None:
    global _listeners
    with _lock:
        others = tuple(listener for listener in _listeners if listener is not old)
        _listeners = (*others, new) if new else others


@contextlib.contextmanager
def _time_block(kind: Kind, name: str, details: Mapping[str, Any]) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        emit(Event(kind, name, start, time.perf_counter() - start, details))


def _after_fork() -> None:
    """A child traces to a file of its own, once it opens a device."""
    global _file, _listeners, _lock
    _file = None
    _listeners = ()
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
