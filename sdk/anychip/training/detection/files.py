"""Finding a dataset's files, whatever their letter case and whichever machine listed them."""

import itertools
import math
import operator
import os
import pathlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from anychip import _files, limits
from anychip._files import path_text, reading
from anychip.errors import FileError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp"})
_SPLITS = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))


class NoSuchSplit(FileError):
    def __init__(self, root: Path, split: str) -> None:
        super().__init__(f"{root} has no {split} split. Name the split's own folder or file.")


def existing(path: _files.Path) -> Path:
    found = pathlib.Path(path_text(path)).expanduser()
    if not found.exists():
        raise FileError(f"There is no dataset at {found}. Check the path.")
    return found


def names_of_split(split: str) -> tuple[str, ...]:
    name = split.strip().lower()
    return (name, *next((names for names in _SPLITS if name in names), ()))


def child(folder: Path | None, *names: str) -> Path | None:
    """The first of `names` that `folder` has."""
    if folder is None or not folder.is_dir():
        return None
    entries = {name.lower(): name for name in _visible(folder)}
    return next((folder / entries[n.lower()] for n in names if n.lower() in entries), None)


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in _visible(folder) if (folder / name).is_dir()]


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In a fixed order. It follows links to folders, but none twice."""
    found, seen, waiting = [], set(), [folder]
    while waiting:
        if (real := (current := waiting.pop()).resolve()) in seen:
            continue
        seen.add(real)
        for path in (current / name for name in _visible(current)):
            if path.suffix.lower() in suffixes:
                found.append(path)
            elif path.is_dir():
                waiting.append(path)
    return sorted(found)


def lines_of(path: Path, limit: int = limits.JSON_BYTES) -> list[tuple[int, str]]:
    """With their numbers, and without empty lines and comments."""
    with reading(path, limit) as file:
        try:
            lines = file.read().decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise FileError(f"{path} is not UTF-8 text. Save it as that.") from error
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    return [(n, line) for n, line in numbered if line.strip(",; \t") and not line.startswith("#")]


def as_float(value: Any) -> float:
    """NaN for what is no number, so that one check refuses both."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class Index:
    """Files by the ends of their paths, with or without the suffix."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            self._by_stem[path.stem.lower()].append(path)

    def find(self, name: str | Path) -> Path | None:
        """Of files with that name, the one whose folders agree best with those in `name`."""
        wanted = PureWindowsPath(str(name).lower())  # which knows both separators
        found = self._by_stem.get(wanted.name) or self._by_stem.get(wanted.stem) or []
        if len(found) < 2:
            return found[0] if found else None

        def agreement(path: Path) -> tuple[int, int, bool]:
            ours, theirs = [part.lower() for part in path.parts[-2::-1]], wanted.parts[-2::-1]
            ending = sum(itertools.takewhile(bool, map(operator.eq, ours, theirs)))
            return ending, len({*ours} & {*theirs}), path.suffix.lower() == wanted.suffix

        best, second, *_ = sorted(found, key=agreement, reverse=True)
        if agreement(best) == agreement(second):
            raise FileError(f"{name} could mean {best} or {second}. Remove or rename one.")
        return best


def _visible(folder: Path) -> list[str]:
    """Without hidden files, such as those that macOS leaves beside each picture."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise FileError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
