"""Reading and writing users' files."""

import functools
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from anychip.errors import ArgumentError, FileError

StrPath = str | os.PathLike[str]

_PARTIAL = re.compile(r"\.anychip-[0-9a-f]{16}\.partial")


def path_text(path: StrPath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"A path must be a str or a Path, not {type(path).__name__}.")
    name = os.fsdecode(path)
    if "\0" in name:
        raise ArgumentError(f"{name[:80]!r} is no path: it has a NUL character.")
    try:
        os.fsencode(name)
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{name[:80]!r} is no path on this system: {error.reason}.") from None
    return name


@contextmanager
def open_for_reading(path: StrPath, limit: float = math.inf) -> Iterator[BinaryIO]:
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


def check_replaceable(path: StrPath) -> None:
    """A rename would replace a read-only file too, since it needs only the folder's permission."""
    name = path_text(path)
    try:
        mode = os.stat(name).st_mode
    except OSError:  # Nothing is there, or writing will say what is wrong.
        return
    if not stat.S_ISREG(mode):
        raise FileError(f"Cannot write {name}: it is a folder or a device. Name a file.")
    if not (mode & 0o222 and os.access(name, os.W_OK)):  # os.access lets root write anything.
        raise FileError(f"{name} is read-only. Name another file, or allow it with `chmod u+w`.")


@contextmanager
def atomic_write(path: StrPath, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is whole.

    It keeps the permissions of the file that it replaces. A `private` one is its owner's alone.
    """
    name = path_text(path)
    check_replaceable(name)
    final = os.path.realpath(name)
    partial = partial_beside(final)
    mode = 0o600 if private else 0o666
    if not private:
        with suppress(OSError):  # There is no old file.
            mode = stat.S_IMODE(os.stat(final).st_mode)
    try:
        # It is made with its mode, so that nobody else can open it in the meantime.
        with open(partial, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            if not private and os.path.exists(final):
                with suppress(OSError):  # This file system has no modes.
                    os.chmod(partial, mode)  # The umask may have narrowed it.
            yield file
        os.replace(partial, final)
    except OSError as error:
        raise FileError(
            f"Cannot write {name}: {error.strerror}. Check the folder and its free space."
        ) from error
    finally:
        with suppress(OSError):
            os.unlink(partial)


def partial_beside(path: str) -> str:
    """A new, hidden name in the same folder, for a file that is not whole yet."""
    return os.path.join(os.path.dirname(path), f".anychip-{os.urandom(8).hex()}.partial")


def is_partial(path: StrPath) -> bool:
    """Whether `atomic_write` made this file, and was killed before it was whole."""
    return bool(_PARTIAL.fullmatch(os.path.basename(path))) and os.path.isfile(path)


@contextmanager
def using_scratch(work: str) -> Iterator[None]:
    """Turn an OSError in the block into a FileError that suggests a roomier TMPDIR.

    Put it around code that writes temporary files for a vendor's tool. `work` goes into the
    message, and is a phrase such as "load the model".
    """
    try:
        yield
    except OSError as error:
        raise FileError(
            f"Cannot write the files to {work}: {error}. Set TMPDIR to a roomy folder."
        ) from error


@contextmanager
def lock_folder(folder: StrPath) -> Iterator[None]:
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
