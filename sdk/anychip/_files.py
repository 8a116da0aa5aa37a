"""Reading and writing users' files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from anychip.errors import ArgumentError, FileError

Path = str | os.PathLike[str]


def path_text(path: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"A path must be a str or a Path, not {type(path).__name__}.")
    name = os.fsdecode(path)
    if "\0" in name:
        raise ArgumentError(f"{name[:80]!r} is no path: it has a NUL character.")
    return name


@contextmanager
def reading(path: Path, limit: int) -> Iterator[BinaryIO]:
    """An open file of at most `limit` bytes. A failure to read it becomes a FileError."""
    name = path_text(path)
    try:
        with open(name, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise FileError(
                    f"{name} has {size:,} bytes, and the limit for its kind is {limit:,}. "
                    "Check that it is the file you meant."
                )
            yield file
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error.strerror}. Check the path.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is whole."""
    name = path_text(path)
    final = os.path.realpath(name)
    if os.path.exists(final) and not os.path.isfile(final):
        raise FileError(f"Cannot write {name}: it is a folder or a device. Name a file.")
    partial = os.path.join(os.path.dirname(final), f".anychip-{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with suppress(OSError):  # There is no old file, or no modes on this file system.
                os.chmod(partial, os.stat(final).st_mode)
            yield file
        os.replace(partial, final)
    except OSError as error:
        raise FileError(
            f"Cannot write {name}: {error.strerror}. Check the folder and its free space."
        ) from error
    finally:
        with suppress(OSError):
            os.unlink(partial)


@contextmanager
def using_scratch(work: str) -> Iterator[None]:
    """Around a backend's work, since vendors' tools and runtimes take only files."""
    try:
        yield
    except OSError as error:
        raise FileError(
            f"Cannot write the files to {work}: {error}. Set TMPDIR to a roomy folder."
        ) from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other runs out of it. The lock ends with its process."""
    import filelock

    lock = filelock.FileLock(os.path.join(folder, ".lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileError(f"Another run is using {folder}. Stop it, or name another.") from None
    except OSError as error:
        raise FileError(f"Cannot use {folder}: {error.strerror}. Name another folder.") from error
    try:
        yield
    finally:
        lock.release()
