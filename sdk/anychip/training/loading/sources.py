"""The forms of data that `fit` can shuffle, batch and share out by itself."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.checks import brief
from anychip.datasets.boxes import DetectionData
from anychip.errors import ArgumentError, InputError
from anychip.runtime.image import Image
from anychip.training.loading.pytree import leaves, tree_map

Indices = NDArray[np.intp]
# They can be indexed, but by batch.
_BATCHED = (("keras.utils", "PyDataset"), ("torch.utils.data", "IterableDataset"))


class Examples(Protocol):
    def __len__(self) -> int: ...
    def take(self, indices: Indices) -> tuple[Any, Any]:
        """The inputs and the targets. Images may be in a list, since their sizes differ."""


def as_examples(data: Any, what: str) -> Examples | None:
    """None for data that is in batches already."""
    if isinstance(data, DetectionData):
        examples: Examples = _Labelled(data)
    elif _is_columns(data):
        examples = _Columns.of(data, what)
    elif isinstance(data, Iterator):
        raise ArgumentError(
            f"The {what} data is an iterator, which would be spent after one epoch. "
            "Pass its dataset, or something that can be looped over again."
        )
    elif isinstance(data, str | os.PathLike | Mapping) or _is_array(data):
        raise _unknown(data, what)
    elif _is_indexed(data):
        examples = _Pairs(data)
    elif isinstance(data, Iterable):
        return None
    else:
        raise _unknown(data, what)
    if not len(examples):
        raise ArgumentError(f"The {what} data is empty.")
    return examples


def labels_of(examples: Examples | None) -> NDArray[np.int64] | None:
    """The labels that occur, if the targets are one whole number each and are all at hand."""
    if not isinstance(examples, _Columns):
        return None
    column = examples.columns[1]
    if not _is_array(column) or math.prod(column.shape[1:]) != 1:
        return None
    if column.dtype == object and not all(isinstance(value, Real) for value in column.flat):
        return None
    values = np.unique(
        column.detach().cpu().double() if _is_torch(column) else column.astype(float)
    )
    are_whole = np.isfinite(values) & (values == np.rint(values))
    return values.astype(np.int64) if are_whole.all() else None


def is_image_file(value: object) -> bool:
    """Or any other image that is no array."""
    return isinstance(value, str | bytes | os.PathLike | Image) or hasattr(value, "getbands")


def pair_of(item: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(
            f"Each {what} must be a pair of input and target, not {brief(item)}. "
            "Put several inputs in a tuple or a dict."
        )
    return item[0], item[1]


@attrs.frozen
class _Labelled:
    data: DetectionData

    def __len__(self) -> int:
        return len(self.data)

    def take(self, indices: Indices) -> tuple[Any, Any]:
        images = [self.data.images[index] for index in indices]
        return [image.path for image in images], images


@attrs.frozen
class _Columns:
    """All the inputs, and all the targets."""

    columns: tuple[Any, Any]
    rows: int

    @classmethod
    def of(cls, data: Sequence[Any], what: str) -> "_Columns":
        inputs, targets = map(_column, data)
        lengths = sorted({len(column) for column in leaves((inputs, targets))})
        if len(lengths) != 1:
            raise InputError(f"The {what} data has columns of {lengths} rows. Make them equal.")
        return cls((inputs, targets), lengths[0])

    def __len__(self) -> int:
        return self.rows

    def take(self, indices: Indices) -> tuple[Any, Any]:
        def rows(column: Any) -> Any:
            taken = column[indices]
            return stack(list(taken)) if taken.dtype == object else taken

        inputs, targets = tree_map(rows, self.columns)
        return inputs, targets


@attrs.frozen
class _Pairs:
    """A list of pairs, or a dataset of torch or Chainer."""

    data: Any

    def __len__(self) -> int:
        return len(self.data)

    def take(self, indices: Indices) -> tuple[Any, Any]:
        together = getattr(self.data, "__getitems__", None)  # torch's way to fetch a batch
        rows = together(indices.tolist()) if together else [self.data[i] for i in indices.tolist()]
        pairs = [pair_of(row, "example") for row in rows]
        inputs, targets = zip(*pairs, strict=True)
        return stack(inputs), stack(targets)


class Ragged(list[Any]):
    """Rows that make no array. As images they can yet be resized to one."""


def stack(rows: Sequence[Any]) -> Any:
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: stack([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return tuple(map(stack, zip(*rows, strict=True)))
    if is_image_file(first):
        return Ragged(rows)
    try:
        return sys.modules["torch"].stack(list(rows)) if _is_torch(first) else np.array(rows)
    except (ValueError, RuntimeError):
        return Ragged(rows)


def _column(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _column(part) for key, part in values.items()}
    if isinstance(values, tuple) and all(map(_is_array, values)):
        return tuple(map(_column, values))
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values))
    array = values if _is_torch(values) else np.asanyarray(values)
    return array.astype(object) if getattr(array.dtype, "kind", "") == "U" else array


def _is_columns(data: Any) -> bool:
    """A list of two is two examples, unless it holds arrays."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    return isinstance(data, tuple) or all(map(_is_array, data))


def _is_indexed(data: Any) -> bool:
    batched = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _BATCHED)
    return (
        hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, batched)
    )


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _unknown(data: Any, what: str) -> ArgumentError:
    return ArgumentError(
        f"The {what} data must be (inputs, targets), a sequence of such pairs, what a reader such "
        f"as read_voc gives, or an iterable of batches, not {brief(data)}."
    )
