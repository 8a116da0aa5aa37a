"""A board has one FPGA, so its threads and processes take turns."""

from __future__ import annotations

import fcntl
import io
import os
import threading
from typing import Callable, TypeVar

from .errors import BoardError

T = TypeVar("T")
_FILE = "/run/anychip-fpga.lock"


class Turns:
    """Its file also says whose design is loaded, as PYNQ 3 no longer does."""

    def __init__(self, path: str | None = None) -> None:
        """An empty `path` is for a board that no other process can reach."""
        self._path = os.environ.get("ANYCHIP_BOARD_LOCK", _FILE) if path is None else path
        self.reset()

    def reset(self) -> None:
        """A forked child has no turn, whichever of its parent's threads had one."""
        self._lock = threading.RLock()
        self._file: int | None = None
        self._owner = b""

    def take(self, work: Callable[[], T]) -> T:
        """This is no context manager, because Ctrl-C can skip an `__exit__` written in Python."""
        with self._lock:
            if not self._path or self._file is not None:
                return work()
            with self._open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    self._file = file.fileno()
                    return work()
                finally:
                    self._file = None
                    fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may still have it open.

    def _open(self) -> io.FileIO:
        try:
            return io.FileIO(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
        except OSError as error:
            raise BoardError(f"Cannot lock the FPGA: {error}. Run as root.") from error

    @property
    def owner(self) -> bytes:
        return self._owner if self._file is None else os.pread(self._file, 64, 0)

    @owner.setter
    def owner(self, token: bytes) -> None:
        self._owner = token
        if self._file is not None:
            os.pwrite(self._file, token, 0)
