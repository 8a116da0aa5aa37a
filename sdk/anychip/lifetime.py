"""Closing a device safely while other threads use it.

Ctrl-C or a signal handler can cut in between any two lines here. So there is no lock, a thread
never waits for itself, and no Python code runs as a weak reference's callback, where Ctrl-C
would be lost.
"""

import sys
import time
import weakref
from threading import get_ident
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
        self._depths: dict[int, int] = {}  # Only a thread itself changes its entry.
        self._held: set[weakref.ref[Held[Any]]] = set()
        self.closed = False

    def __enter__(self) -> None:
        # Announce first, then look: `end` does the reverse, so one of the two sees the other.
        thread = get_ident()
        self._depths[thread] = self._depths.get(thread, 0) + 1
        if self.closed:
            self.__exit__(None, None, None)
            raise self._closed_error()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        thread = get_ident()
        if self._depths[thread] == 1:
            del self._depths[thread]
        else:
            self._depths[thread] -= 1
        if error is None:
            return
        if isinstance(error, MemoryError):
            raise DeviceError(
                f"{self._device} is out of memory. Use smaller images or batches."
            ) from error
        if self.closed and isinstance(error, AttributeError):  # A signal handler closed it.
            raise self._closed_error() from error

    @property
    def live_objects(self) -> int:
        return len(self._held)

    def hold(self, value: T) -> Held[T]:
        held = Held(value)
        self._held.add(weakref.ref(held, self._held.discard))
        return held

    def end(self) -> None:
        """Refuse new calls, wait for other threads' calls, then let go of everything held."""
        self.closed = True
        while (self._depths.copy().keys() - {get_ident()}) & sys._current_frames().keys():
            time.sleep(0.001)
        references, self._held = self._held.copy(), set()
        for reference in references:
            if held := reference():
                del held.value

    def _closed_error(self) -> ClosedError:
        return ClosedError(
            f"The device {self._device} is closed, and so are its images, batches and "
            "models. Use them inside its `with` block, or open it again."
        )
