"""A label that the model has no class for is named by its file, before the loss meets it."""

import os
from collections.abc import Collection
from typing import Any

import attrs
import numpy as np

from anychip.errors import InputError
from anychip.training.engines import Engine
from anychip.training.loading.loader import Loader
from anychip.training.loading.pytree import leaves
from anychip.training.loading.sources import Examples, Indices

# What each framework's loss functions skip by default, which a function does not tell.
_SKIPPED = {"torch": [-100], "chainer": [-1]}


@attrs.frozen
class LabelRange:
    first: int
    count: int
    ignored: Collection[int]
    what: str  # the data, for the message

    @classmethod
    def of(cls, engine: Engine, outputs: Any, first: int) -> "LabelRange | None":
        """None if the model's outputs are not one tensor of scores."""
        scores, *others = leaves(outputs)
        if others or scores.ndim < 2:
            return None
        own = engine.loss_kind.ignored_label
        ignored = _SKIPPED.get(engine.framework, []) if own is None else [own]
        return cls(first, scores.shape[1 if engine.layout == "nchw" else -1], ignored, "training")

    def guard(self, loader: Loader, what: str) -> Loader:
        """Labels that are all at hand are checked now, and others as they are read."""
        labels = attrs.evolve(self, what=what)
        if columns := getattr(loader.examples, "columns", None):
            labels.check(*columns)
        elif loader.examples is not None:
            return attrs.evolve(loader, examples=_Checked(loader.examples, labels))
        return loader

    def check(self, inputs: Any, targets: Any) -> None:
        """`targets` has a class number, or a map of them, for each of `inputs`."""
        if getattr(targets, "is_cpu", True) is False or not hasattr(targets, "shape"):
            return  # Reading a card's tensor would make each step wait.
        labels = np.asarray(targets)
        if labels.dtype == object and all(isinstance(x, int | np.integer) for x in labels.flat):
            labels = labels.astype(np.int64)
        if labels.dtype.kind not in "iu" or not labels.size:
            return
        last = self.first + self.count - 1
        if self.first <= labels.min() and labels.max() <= last:
            return
        is_bad = ((labels < self.first) | (labels > last)) & ~np.isin(labels, [*self.ignored])
        if is_bad.any():
            place = tuple(np.argwhere(is_bad)[0])
            raise InputError(
                f"{self._name(inputs, place[0])} has the label {labels[place]}, but the model has "
                f"{self.count} classes. Number them from {self.first} to {last}."
            )

    def _name(self, inputs: Any, row: int) -> str:
        source = inputs[row] if isinstance(inputs, list | np.ndarray) else None
        if isinstance(source, str | os.PathLike):
            return f"{os.fspath(source)}, in the {self.what} data,"
        return f"An example in the {self.what} data"


@attrs.frozen
class _Checked:
    examples: Examples
    labels: LabelRange

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, indices: Indices) -> tuple[Any, Any]:
        inputs, targets = self.examples.take(indices)
        self.labels.check(inputs, targets)
        return inputs, targets
