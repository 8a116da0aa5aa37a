"""Parts the calibration into inputs that set the ranges and inputs that only judge."""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import attrs
import numpy as np

from anychip._support.files import using_scratch
from anychip.errors import InputError
from anychip.imaging.recipe import Preprocess
from anychip.limits import MIB
from anychip.quantizing.inputs import Array, Sample

FEWEST_INPUTS = 8
_MOST_FOR_TUNING = 64
# Each check runs all the held-back inputs, so fewer are kept of large ones.
_HELD_BACK_BYTES, _HELD_BACK_COUNTS = 128 * MIB, (100, 500)
# Of their whole range, by how much inputs must differ somewhere. A camera's noise stays below it.
_IMAGES_DIFFER, _ARRAYS_DIFFER = 0.05, 0.001
_ADVICE = "Give 50 or more that vary as the model's real inputs will."


@attrs.define
class Store:
    """Inputs that are run many times. They wait in a file, so that memory does not grow."""

    file: IO[bytes]
    _entries: list[tuple[int, list[str]]] = attrs.field(factory=list)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for start, names in self._entries:
            self.file.seek(start)
            yield {name: np.load(self.file, allow_pickle=False) for name in names}

    def add(self, sample: Sample) -> None:
        with using_scratch("keep the calibration"):
            self._entries.append((self.file.seek(0, os.SEEK_END), list(sample.arrays)))
            for array in sample.arrays.values():
                np.save(stored := io.BytesIO(), array, allow_pickle=False)
                self.file.write(stored.getbuffer())  # NumPy's own write can miss a full disk.
            self.file.flush()

    def first(self, count: int) -> "Store":
        return Store(self.file, self._entries[:count])


@attrs.define
class Split:
    """Half of the inputs are held back, up to a limit. The search may look at `tuning`."""

    tuning: Store
    held_back: Store
    observed: int = 0

    def deal(self, samples: Iterable[Sample], recipe: Preprocess | None) -> Iterator[Sample]:
        """Yield the inputs that set the ranges. A repeat is dropped, lest it judge itself."""
        coin = np.random.default_rng(0)  # Plain turns would split a list of cat, dog, cat, dog.
        variety = _Variety(recipe)
        held_of_pair = 0
        for sample in samples:
            if not variety.add(sample):
                continue
            place = (self.observed + len(self.held_back)) % 2
            held_of_pair = held_of_pair if place else int(coin.integers(2))
            size = sum(array.nbytes for array in sample.arrays.values())
            room = np.clip(_HELD_BACK_BYTES // max(size, 1), *_HELD_BACK_COUNTS)
            if place == held_of_pair and len(self.held_back) < room:
                self.held_back.add(sample)
                continue
            if len(self.tuning) < _MOST_FOR_TUNING:
                self.tuning.add(sample)
            self.observed += 1
            yield sample
        variety.check()


@contextmanager
def empty_split() -> Iterator[Split]:
    """Its inputs are kept in a temporary file until the block ends."""
    with using_scratch("keep the calibration"):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield Split(Store(file), Store(file))
    finally:
        with suppress(OSError):  # On a full disk it tries again to write what is left.
            file.close()


@attrs.define
class _Variety:
    """Whether the inputs are enough, and differ enough, to stand for those to come."""

    recipe: Preprocess | None
    _count: int = 0
    _digests: set[bytes] = attrs.field(factory=set)
    _first: Sample | None = None
    _differ: bool = False

    def add(self, sample: Sample) -> bool:
        """False for an input that has come before."""
        self._count += 1
        digest = hashlib.sha256()
        for array in sample.arrays.values():
            digest.update(array.tobytes())
        if digest.digest() in self._digests:
            return False
        self._digests.add(digest.digest())
        self._first = self._first or sample
        self._differ = self._differ or any(
            self._are_apart(array, sample.arrays[name])
            for name, array in self._first.arrays.items()
        )
        return True

    def check(self) -> None:
        if self._count < FEWEST_INPUTS:
            raise InputError(
                f"The calibration has too few inputs: {self._count}, and it takes at least "
                f"{FEWEST_INPUTS}. {_ADVICE}"
            )
        if not self._differ:
            raise InputError(
                f"The {self._count} inputs of the calibration are all alike, so they show nothing "
                f"of how far the model's values range. {_ADVICE}"
            )
        if len(self._digests) < FEWEST_INPUTS:
            raise InputError(
                f"The {self._count} inputs of the calibration are too much alike: only "
                f"{len(self._digests)} are different, and it takes {FEWEST_INPUTS}. {_ADVICE}"
            )

    def _are_apart(self, first: Array, other: Array) -> bool:
        if first.shape != other.shape or first.dtype.kind not in "fiu" or not first.size:
            return not np.array_equal(first, other)
        values = first.astype(np.float64)
        if self.recipe and first.shape[1:] == self.recipe.shape:
            least = _IMAGES_DIFFER * 255 * min(map(abs, self.recipe.gain))
        else:
            least = _ARRAYS_DIFFER * np.abs(values).mean()
        return bool(np.abs(values - other).max() > least)
