"""What the readers of zip files and of versioned formats have in common."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from anychip._version import VERSION
from anychip.errors import Error, FileError

# What zipfile, json, NumPy and our own classes raise for a file that is not as it was written.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError, RuntimeError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)


@contextlib.contextmanager
def unzipping(file: BinaryIO, limit: int) -> Iterator[zipfile.ZipFile]:
    """An archive that unpacks to at most `limit` bytes. Catch DAMAGE around it."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if (size := sum(entry.file_size for entry in entries)) > limit:
            raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {limit:,}")
        # zipfile holds only these two to the size that an entry declares.
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise ValueError("its compression is not deflate")
        yield archive


def check_version(name: object, found: object, newest: int, error: type[Error] = FileError) -> None:
    """Raises ValueError, which is DAMAGE, for what is no version at all."""
    if type(found) is not int or found < 1:
        raise ValueError("format_version is not a positive number")
    if found > newest:
        raise error(
            f"{name} comes from a newer release: it has format version {found}, and anychip "
            f"{VERSION} reads up to {newest}. Upgrade anychip."
        )
