"""A board has one FPGA, so its threads and processes take turns."""

from __future__ import annotations

import fcntl
import os
import threading

from .errors import BoardError

_FILE = "/run/anychip-fpga.lock"


class Turns:
    """A context manager. Its file also says whose design is loaded, as PYNQ 3 no longer does."""

    def __init__(self, path: str | None = None) -> None:
        """An empty `path` is for a board that no other process can reach."""
        self._path = os.environ.get("ANYCHIP_BOARD_LOCK", _FILE) if path is None else path
        self._lock, self._depth = threading.RLock(), 0
        self._file: int | None = None
        self._owner = b""

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        try:
            if self._path and self._depth == 1:
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
                fcntl.flock(self._file, fcntl.LOCK_EX)
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise BoardError(f"Cannot lock the FPGA: {error}. Run as root.") from error
            raise

    def __exit__(self, *_exception: object) -> None:
        self._depth -= 1
        if self._file is not None and not self._depth:
            os.close(self._file)
            self._file = None
        self._lock.release()

    @property
    def owner(self) -> bytes:
        return self._owner if self._file is None else os.pread(self._file, 64, 0)

    @owner.setter
    def owner(self, token: bytes) -> None:
        self._owner = token
        if self._file is not None:
            os.pwrite(self._file, token, 0)
