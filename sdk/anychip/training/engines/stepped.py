"""The loop of the frameworks that take one step at a time."""

import collections
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from anychip._checks import brief, choice
from anychip.errors import ArgumentError, InputError
from anychip.training.callbacks.base import Logs
from anychip.training.engines.base import Engine, Setup
from anychip.training.feed import Feed, Minibatch
from anychip.training.group import Group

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
        self._metrics = {
            name: each if callable(each) else _BY_NAME[choice("metric", each, _BY_NAME)]
            for name, each in setup.metrics.items()
        }

    @abstractmethod
    def _update(self, batch: Minibatch) -> Mapping[str, Any]:
        """Take a step, and give the batch's figures, which may still be on the chip."""

    @abstractmethod
    def _measure(self, batch: Minibatch) -> Mapping[str, Any]: ...

    def _set_training(self, is_training: bool) -> None:
        pass

    def _end_epoch(self) -> None:
        pass

    def rehearse(self, batch: Minibatch) -> Logs:
        self._set_training(False)
        return {name: float(value) for name, value in self._measure(batch).items()}

    def train(
        self,
        train: Feed,
        val: Feed | None,
        callbacks: Sequence[Any],
        epochs: range,
        on_step: Callable[[], None],
    ) -> None:
        for each in callbacks:
            each.on_train_begin(self)
        for epoch in epochs:
            for each in callbacks:
                each.on_epoch_begin(self, epoch)
            self._set_training(True)
            logs = self._trained(train.batches(epoch), on_step)
            self._end_epoch()
            self._set_training(False)
            if val and math.isfinite(logs["loss"]):
                logs |= {f"val_{name}": value for name, value in self.evaluate(val).items()}
            for each in callbacks:
                each.on_epoch_end(self, epoch, logs)
            if self.has_stopped:
                break
        for each in callbacks:
            each.on_train_end(self)

    def evaluate(self, feed: Feed) -> Logs:
        self._set_training(False)
        means = _Means(feed.group)
        for batch in feed.batches():
            means.add(self._measure(batch), batch.count)
        return means.result()

    def _trained(self, batches: Iterable[Minibatch], on_step: Callable[[], None]) -> Logs:
        means = _Means(self.group)
        for step, batch in enumerate(batches, 1):
            means.add(self._update(batch), batch.count)
            on_step()
            if step % _STEPS_BETWEEN_CHECKS == 0 and not math.isfinite(means.result()["loss"]):
                break
        return means.result()

    def _losses(self, outputs: Any, targets: Any) -> dict[str, Any]:
        """The loss may come in a dict, beside its parts."""
        found = self.setup.loss(outputs, targets)
        figures = dict(found) if isinstance(found, Mapping) else {"loss": found}
        if not hasattr(figures.get("loss"), "backward"):
            raise ArgumentError(
                f"The loss must give a tensor, or a dict with one under 'loss', not {brief(found)}."
            )
        return {"loss": figures.pop("loss"), **figures}


def called(model: Callable[..., Any], inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def accuracy(outputs: Any, targets: Any) -> Any:
    """Of logits, with one for each class or a lone one, against class numbers or one-hot rows."""
    if math.prod(outputs.shape[1:]) == 1:
        return (outputs.reshape(-1) > 0) == (targets.reshape(-1) > 0.5)
    classes = targets.argmax(1) if targets.shape == outputs.shape else targets
    return outputs.argmax(1).reshape(-1) == classes.reshape(-1)


_BY_NAME = {"accuracy": accuracy, "acc": accuracy}


class _Means:
    """Over the examples of every process."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._sums: dict[str, Any] = collections.defaultdict(int)
        self._counts = collections.Counter[str]()

    def add(self, figures: Mapping[str, Any], count: int) -> None:
        for name, value in figures.items() if count else ():
            self._sums[name] = self._sums[name] + value * count
            self._counts[name] += count

    def result(self) -> Logs:
        own = {name: (float(total), self._counts[name]) for name, total in self._sums.items()}
        parts = self._group.gathered(own)
        if not any(parts):
            raise InputError("The data gave no batches. It must give them anew in each epoch.")
        means = {}
        for name in dict.fromkeys(name for part in parts for name in part):
            totals, counts = zip(*(part[name] for part in parts if name in part), strict=True)
            means[name] = sum(totals) / sum(counts)
        return means
