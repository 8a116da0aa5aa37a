"""The folder that a conversion writes to."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from anychip._files import locked
from anychip._folders import visible
from anychip.data import example, features, tfrecord
from anychip.data.manifest import MANIFEST, SHARD_NAME, SplitEntry, read_manifest
from anychip.data.tree import Split
from anychip.errors import FileError

_RECEIPTS = ".receipts"  # what a run has finished, until the manifest says so
_PARTS = ".anychip-*"  # files that are not whole yet
_SHARDS_TRIED = 16


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Keeps other runs out, and gives the permit that this one's tasks look for."""
    with locked(folder):
        try:
            _sweep(folder)
            (folder / _RECEIPTS).mkdir(exist_ok=True)
            (permit := folder / _RECEIPTS / f"{os.urandom(8).hex()}.permit").touch()
            yield permit
        except OSError as error:
            raise FileError(f"Cannot write {error.filename}: {error.strerror}.") from error
        finally:
            _sweep(folder)


def earlier(folder: Path, splits: Collection[str], *, overwrite: bool) -> dict[str, SplitEntry]:
    """The manifest's entries. Files that it does not account for are not ours to replace."""
    try:
        entries = read_manifest(folder)
    except FileError:
        if not overwrite:
            raise
        entries = None
    foreign = [path for name in {*splits} - {*(entries or ())} for path in _shards(folder, name)]
    if entries is None and (folder / MANIFEST).exists():
        foreign.append(folder / MANIFEST)
    if foreign and not overwrite:
        raise FileError(
            f"{min(foreign)} is not from an earlier run of this. Name another folder, or ask to "
            "overwrite it."
        )
    return entries or {}


def check_same_dataset(folder: Path, split: Split) -> None:
    """A split may gain, lose and change frames, but one that keeps none is another dataset."""
    frames = {(os.fsencode(path.name), *header.size) for path, header in split.headers.items()}
    shards = list(filter(_bytes_of, _shards(folder, split.name)))
    spread = shards[:: 1 + len(shards) // _SHARDS_TRIED]
    stored = (frame for shard in spread for frame in _some_frames(shard))
    if (first := next(stored, None)) and first not in frames and frames.isdisjoint(stored):
        raise FileError(
            f"{folder} holds the {split.name} split of another dataset, whose frames have other "
            "names or sizes. Name another folder, or ask to overwrite it."
        )


def check_space(folder: Path, sizes: Mapping[Path, int]) -> None:
    """A shard that is there may have to grow, and a killed run's parts are about to be swept."""
    needed = sum(max(0, size - _bytes_of(path)) for path, size in sizes.items())
    needed -= sum(map(_bytes_of, folder.glob(_PARTS)))
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise FileError(
            f"The shards need {needed / 1e6:,.1f} MB, and {folder} has {free / 1e6:,.1f} MB of "
            "free space. Make room, or name another folder."
        )


def drop_other_counts(folder: Path, splits: Collection[str], count: int) -> None:
    """Or a reader of `train*` would get each record twice."""
    for path in (path for split in splits for path in _shards(folder, split)):
        if not path.name.endswith(f"-of-{count:05}.tfrecord"):
            path.unlink()


def drop_receipts(folder: Path, splits: Collection[str]) -> None:
    for split in splits:
        for receipt in (folder / _RECEIPTS).glob(f"{split}-*"):
            receipt.unlink()


def _some_frames(shard: Path) -> Iterator[tuple[object, ...]]:
    """The name, width and height of its first, middle and last, as far as it is sound."""
    with contextlib.suppress(FileError, LookupError, ValueError):
        records = tfrecord.records_of(shard)
        for at in sorted({0, len(records) // 2, len(records) - 1}):
            found = example.decoded(records[at].read())
            yield bytes(found[features.NAME]), found[features.WIDTH], found[features.HEIGHT]


def _bytes_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _shards(folder: Path, split: str) -> list[Path]:
    names = (SHARD_NAME.fullmatch(name) for name in (visible(folder) if folder.is_dir() else ()))
    return [folder / name[0] for name in names if name and name["split"] == split]


def _sweep(folder: Path) -> None:
    """Also of what a killed run or worker left."""
    for pattern in (f"{_RECEIPTS}/*.permit", _PARTS, f"{_RECEIPTS}/{_PARTS}"):
        for path in folder.glob(pattern):
            with contextlib.suppress(OSError):
                path.unlink()
    with contextlib.suppress(OSError):  # It stays if it has receipts.
        (folder / _RECEIPTS).rmdir()
