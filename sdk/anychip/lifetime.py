"""Closing a device safely while other threads use it."""

import threading
import weakref
from typing import Any, Generic, TypeVar

from anychip.errors import ClosedError, DeviceError

T = TypeVar("T")


class Held(Generic[T]):
    """Something of a driver's that a user's object keeps. Read `value` only inside the Lifetime."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: T) -> None:
        self.value = value


class Lifetime:
    """`with lifetime:` keeps the device open for that block, or raises ClosedError."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._calls = 0
        self._held: weakref.WeakSet[Held[Any]] = weakref.WeakSet()
        self.closed = False

    def __enter__(self) -> None:
        with self._lock:
            if self.closed:
                raise ClosedError(
                    f"The device {self._device} is closed, and so are its images, batches and "
                    "models. Use them inside its `with` block, or open it again."
                )
            self._calls += 1

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._lock:
            self._calls -= 1
            if self.closed:
                self._idle.notify_all()
        if isinstance(error, MemoryError):
            raise DeviceError(
                f"{self._device} is out of memory. Use smaller images or batches."
            ) from error

    @property
    def live_objects(self) -> int:
        return len(self._held)

    def hold(self, value: T) -> Held[T]:
        held = Held(value)
        with self._lock:
            self._held.add(held)
        return held

    def end(self) -> None:
        """Refuse new calls, wait for those that are running, then let go of everything held."""
        with self._idle:
            self.closed = True
            self._idle.wait_for(lambda: not self._calls)
            held, self._held = list(self._held), weakref.WeakSet()
        for each in held:
            del each.value
