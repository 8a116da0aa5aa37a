"""Keeps a step's freed memory for the next step, while a model trains on the CPU.

glibc gives large blocks back to the system as they are freed, so each step pays a page fault for
every 4 KiB of its activations.
"""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's parameters
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# They cannot be read. These are the default, and where glibc's own thresholds stop growing.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_USERS_SETTINGS = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc" or _is_tuned_by_user():
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for parameter, value in _KEEPING.items():
            libc.mallopt(parameter, value)
        yield
    finally:
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


def _is_tuned_by_user() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return "glibc.malloc." in tunables or any(name in os.environ for name in _USERS_SETTINGS)
