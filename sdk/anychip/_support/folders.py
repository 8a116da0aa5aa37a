"""A dataset's folders and splits, whatever their letter case."""

import os
from collections.abc import Collection
from pathlib import Path

from anychip._support.files import StrPath, path_text
from anychip.errors import FileError

_SPLITS = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))


class NoSuchSplit(FileError):
    def __init__(
        self, root: Path, split: str, advice: str = "Name the split's own folder or file."
    ) -> None:
        super().__init__(f"{root} has no {split} split. {advice}")


def dataset_path(path: StrPath) -> Path:
    dataset = Path(os.path.expanduser(path_text(path)))
    if not os.path.exists(dataset):
        raise FileError(f"There is no dataset at {dataset}. Check the path.")
    return dataset


def names_of_split(split: str) -> tuple[str, ...]:
    """The names that a split's folder may have, with the one that was asked for first."""
    name = str(split).strip().lower()
    return (name, *_synonyms(name))


def usual_name(split: str) -> str:
    """train, val or test, where it means one of those."""
    name = str(split).strip().lower()
    synonyms = _synonyms(name)
    return synonyms[0] if synonyms else name


def _synonyms(name: str) -> tuple[str, ...]:
    return next((names for names in _SPLITS if name in names), ())


def child(folder: Path | None, *names: str) -> Path | None:
    """The first of `names` that `folder` has."""
    if folder is None or not folder.is_dir():
        return None
    entries = {name.lower(): name for name in visible_names(folder)}
    return next((folder / entries[n.lower()] for n in names if n.lower() in entries), None)


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in visible_names(folder) if (folder / name).is_dir()]


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in all_files_under(folder) if path.suffix.lower() in suffixes]


def all_files_under(folder: Path) -> list[Path]:
    """The files at any depth, in a fixed order. It follows links to folders, but none twice."""
    files = []
    visited = set()
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        real = current.resolve()
        if real in visited:
            continue
        visited.add(real)
        for name in visible_names(current):
            path = current / name
            if os.path.isdir(path):
                waiting.append(path)
            else:
                files.append(path)
    return sorted(files)


def visible_names(folder: Path) -> list[str]:
    """A folder's names, without hidden ones such as those that macOS leaves beside each image."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise FileError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
