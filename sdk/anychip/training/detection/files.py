"""Lists of a dataset's files, whichever machine made them."""

import itertools
import math
import operator
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from anychip import limits
from anychip._documents import read_lines
from anychip.errors import FileError


def lines_of(path: Path, limit: int = limits.JSON_BYTES) -> list[tuple[int, str]]:
    """With their numbers, and without empty lines and comments."""
    return [(number, line) for number, line in read_lines(path, limit) if line[0] != "#"]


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
            self._by_stem[_folded(path.stem)].append(path)

    def find(self, name: str | Path) -> Path | None:
        """Of files with that name, the one whose folders agree best with those in `name`."""
        wanted = PureWindowsPath(_folded(str(name)))  # which knows both separators
        has_suffix = wanted.suffix[1:2].isalpha()  # frame.7 is not a file of frame.
        stem = wanted.stem if has_suffix else wanted.name
        found = self._by_stem.get(wanted.name) or self._by_stem.get(stem) or []
        if len(found) < 2:
            return found[0] if found else None

        def agreement(path: Path) -> tuple[int, int, bool]:
            ours, theirs = [_folded(part) for part in path.parts[-2::-1]], wanted.parts[-2::-1]
            ending = sum(itertools.takewhile(bool, map(operator.eq, ours, theirs)))
            return ending, len({*ours} & {*theirs}), path.suffix.lower() == wanted.suffix

        best, second, *_ = sorted(found, key=agreement, reverse=True)
        if agreement(best) == agreement(second):
            raise FileError(f"{name} could mean {best} or {second}. Remove or rename one.")
        return best


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).lower()
