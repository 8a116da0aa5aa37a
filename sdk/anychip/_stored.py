"""What the readers of zip files and of versioned formats have in common."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from anychip import limits
from anychip._version import VERSION
from anychip.errors import Error, FileError

# What zipfile, json, NumPy and our own classes raise for a file that is not as it was written.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError, RuntimeError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)


class _ShortReads:
    """zipfile takes the list of entries in one read, and parses it all before we can count them."""

    def __init__(self, file: BinaryIO, most: float) -> None:
        self._file, self.most = file, most

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > self.most:
            raise ValueError(f"its list of files is past the limit of {self.most:,} bytes")
        return self._file.read(size)


@contextlib.contextmanager
def unzipping(
    file: BinaryIO, limit: int, listing: int = limits.ZIP_LISTING_BYTES
) -> Iterator[zipfile.ZipFile]:
    """An archive that unpacks to at most `limit` bytes. Catch DAMAGE around it."""
    with zipfile.ZipFile(guarded := _ShortReads(file, listing)) as archive:
        guarded.most = math.inf
        entries = archive.infolist()
        if (size := sum(entry.file_size for entry in entries)) > limit:
            raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {limit:,}")
        # zipfile holds only these two to the size that an entry declares.
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise ValueError("its compression is not deflate")
        yield archive


@contextlib.contextmanager
def unzipping_arrays(file: BinaryIO, limit: int) -> Iterator[Mapping[str, Any]]:
    """An .npz file, which NumPy opens only once it has passed `unzipping`."""
    with unzipping(file, limit):
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            yield arrays


def names_in_zip(path: str) -> list[str]:
    """Empty if it is no sound archive, which its reader will then explain."""
    with contextlib.suppress(*DAMAGE), open(path, "rb") as file:
        return zipfile.ZipFile(_ShortReads(file, limits.ZIP_LISTING_BYTES)).namelist()
    return []


def check_version(name: object, found: object, newest: int, error: type[Error] = FileError) -> None:
    """Raises ValueError, which is DAMAGE, for what is no version at all."""
    if type(found) is not int or found < 1:
        raise ValueError("format_version is not a positive number")
    if found > newest:
        raise error(
            f"{name} comes from a newer release: it has format version {found}, and anychip "
            f"{VERSION} reads up to {newest}. Upgrade anychip."
        )
