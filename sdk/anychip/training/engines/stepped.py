"""The loop of the frameworks that take one step at a time."""

import collections
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip._support.checks import brief, choice
from anychip.errors import ArgumentError, InputError
from anychip.postprocess.scores import Accuracy, Scores
from anychip.training import accuracy
from anychip.training.accuracy import Predictions
from anychip.training.callbacks.base import Logs
from anychip.training.distributed import ProcessGroup
from anychip.training.engines.base import Engine, Setup
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.loading.pytree import leaves
from anychip.training.losses import LossKind

# Reading a loss waits for the chip, so it is not done at every step.
_STEPS_BETWEEN_CHECKS = 50


class SteppedEngine(Engine):
    def __init__(self, model: Any, setup: Setup) -> None:
        super().__init__(model, setup)
        if not callable(setup.loss):
            raise ArgumentError(
                f"On {self.framework}, loss must be a function of the outputs and the targets, "
                f"not {brief(setup.loss)}."
            )
        self.has_stopped = False
        self.loss_kind = LossKind.of(setup.loss)
        built_in = [metric for metric in setup.metrics.values() if not callable(metric)]
        for metric in built_in:
            choice("metric", metric, accuracy.NAMES)
        self.has_accuracy = bool(built_in)

    @abstractmethod
    def _update(self, batch: Minibatch) -> Mapping[str, Any]:
        """Take a step, and give the batch's figures, which may still be on the chip."""

    @abstractmethod
    def _measure(self, batch: Minibatch) -> Mapping[str, Any]: ...

    @abstractmethod
    def _to_numpy(self, tensors: Any) -> Any: ...

    @abstractmethod
    def _check_loss(self, batch: Minibatch) -> None:
        """Refuse a loss that uses weights which nothing would train."""

    @abstractmethod
    def _as_floats(self, targets: Any) -> Any: ...

    def _set_training(self, is_training: bool) -> None:
        pass

    def _end_epoch(self) -> None:
        pass

    def _count(self, batch: Minibatch) -> int:
        return batch.count

    def dry_run(self, batch: Minibatch) -> Logs:
        self._set_training(False)
        self._check_loss(batch)
        means = _Means(ProcessGroup(), self.loss_kind.scores)
        means.add(self._measure(batch), 1)
        return means.result()

    def train(
        self,
        train: Loader,
        val: Loader | None,
        callbacks: Sequence[Any],
        epochs: range,
        on_step: Callable[[], None],
    ) -> None:
        for callback in callbacks:
            callback.on_train_begin(self)
        for epoch in epochs:
            for callback in callbacks:
                callback.on_epoch_begin(self, epoch)
            self._set_training(True)
            logs = self._train_epoch(train.batches(epoch), on_step)
            self._end_epoch()
            self._set_training(False)
            if val and math.isfinite(logs["loss"]):
                logs |= {f"val_{name}": value for name, value in self.evaluate(val).items()}
            for callback in callbacks:
                callback.on_epoch_end(self, epoch, logs)
            if self.has_stopped:
                break
        for callback in callbacks:
            callback.on_train_end(self)

    def evaluate(self, loader: Loader) -> Logs:
        self._set_training(False)
        means = _Means(loader.group, self.loss_kind.scores)
        for batch in loader.batches():
            means.add(self._measure(batch), self._count(batch))
        return means.result()

    def _train_epoch(self, batches: Iterable[Minibatch], on_step: Callable[[], None]) -> Logs:
        means = _Means(self.group, self.loss_kind.scores)
        for step, batch in enumerate(batches, 1):
            means.add(self._update(batch), self._count(batch))
            on_step()
            if step % _STEPS_BETWEEN_CHECKS == 0 and not math.isfinite(means.result()["loss"]):
                break
        return means.result()

    def _losses(self, outputs: Any, targets: Any) -> dict[str, Any]:
        """The loss may come in a dict, beside its parts."""
        if self.loss_kind.targets in ("binary", "values") and hasattr(targets, "shape"):
            targets = self._as_floats(targets)
            if _long_axes(outputs) == _long_axes(targets):  # or they would be broadcast
                targets = targets.reshape(outputs.shape)
        result = self.setup.loss(outputs, targets)
        figures = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not hasattr(figures.get("loss"), "backward"):
            raise ArgumentError(
                "The loss must give a tensor, or a dict with one under 'loss', "
                f"not {brief(result)}."
            )
        return {"loss": figures.pop("loss"), **figures}

    def _metrics(self, outputs: Any, targets: Any) -> dict[str, Any]:
        return {
            name: metric(outputs, targets)
            if callable(metric)
            else self._predictions(outputs, targets)
            for name, metric in self.setup.metrics.items()
        }

    def _predictions(self, outputs: Any, targets: Any) -> Predictions:
        scores, labels = (_only_array(self._to_numpy(tensors)) for tensors in (outputs, targets))
        return Predictions.of(scores, labels, self.loss_kind, self.first_label)


def call_model(model: Callable[..., Any], inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def _long_axes(tensor: Any) -> list[int] | None:
    return [side for side in tensor.shape if side != 1] if hasattr(tensor, "shape") else None


def _only_array(tree: Any) -> NDArray[Any]:
    first, *others = leaves(tree)
    if others:
        raise InputError("accuracy scores one output against one target. Pass your own metric.")
    return np.asarray(first)


class _Means:
    """Over the examples of every process."""

    def __init__(self, group: ProcessGroup, scores: Scores | None) -> None:
        self._group = group
        self._scores = scores
        self._sums: dict[str, Any] = {}
        self._counts = collections.Counter[str]()

    def add(self, figures: Mapping[str, Any], count: int) -> None:
        if not count:
            return
        for name, value in figures.items():
            if not isinstance(value, Predictions):
                self._sums[name] = self._sums.get(name, 0) + value * count
                self._counts[name] += count
                continue
            counted = self._sums.setdefault(name, Accuracy(self._scores))
            if len(value.labels):
                counted.add(value.scores, value.labels)

    def result(self) -> Logs:
        parts = self._group.all_gather({name: self._total_and_count(name) for name in self._sums})
        if not any(parts):
            raise InputError("The data gave no batches. It must give them anew in each epoch.")
        means = {}
        for name in dict.fromkeys(name for part in parts for name in part):
            totals, counts = zip(*(part[name] for part in parts if name in part), strict=True)
            means[name] = sum(totals) / sum(counts) if any(counts) else math.nan
        return means

    def _total_and_count(self, name: str) -> tuple[float, int]:
        total = self._sums[name]
        if isinstance(total, Accuracy):
            return total.right, total.total
        return float(total), self._counts[name]
