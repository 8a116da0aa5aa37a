"""The callbacks that let a run be killed at any moment, and stop one that has diverged."""

import collections
import logging
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from anychip.errors import ArgumentError
from anychip.training.callbacks.base import Callback, Logs, Loop, has_diverged, scalars
from anychip.training.callbacks.records import CSVLogger, ModelCheckpoint
from anychip.training.checkpoint import Checkpoint
from anychip.training.counters import Counters
from anychip.training.engines import Engine
from anychip.training.trees import leaves

_log = logging.getLogger(__name__)


class Diverged(Exception):
    pass


@attrs.frozen
class Guard(Callback):
    """It comes first, so that no other callback sees an epoch that diverged."""

    engine: Engine
    seed: int

    def on_epoch_begin(self, loop: Loop, epoch: int) -> None:
        seed = self.engine.group.seed(self.seed, epoch)
        random.seed(seed)
        np.random.seed(seed)
        self.engine.seed(seed)

    def on_epoch_end(self, loop: Loop, epoch: int, logs: Logs) -> None:
        if has_diverged(logs):
            raise Diverged("loss is not finite")


class Keeper(Callback):
    """It saves the checkpoint, and only then lets the `recorders` write their files.

    So after a kill those are at most an epoch behind, and resuming writes that epoch again.
    """

    def __init__(
        self,
        engine: Engine,
        path: Path,
        seed: int,
        settings: dict[str, Any],
        callbacks: Sequence[Any],
        recorders: Sequence[Callback],
        resumed: Checkpoint | None,
    ) -> None:
        self._engine, self._path, self._seed, self._settings = engine, path, seed, settings
        self._callbacks, self._recorders = _by_name(callbacks), recorders
        self._counters = Counters(self._callbacks)
        self.latest = resumed
        if resumed:
            _check_fits(resumed, engine.framework, settings, path)

    @property
    def history(self) -> list[Logs]:
        return self.latest.history if self.latest else []

    def on_train_begin(self, loop: Loop) -> None:
        if not (saved := self.latest):
            return
        self._engine.set_model_state(saved.model)
        self._engine.set_optimizer_state(saved.optimizer)
        is_rate_new = saved.settings["learning_rate"] != self._settings["learning_rate"]
        rate = self._settings["learning_rate"] if is_rate_new else saved.learning_rate
        if rate is not None and rate != loop.learning_rate:
            loop.learning_rate = rate
        self._counters.restore(saved.callbacks["counters"])
        for name, state in saved.callbacks["states"].items():
            if name in self._callbacks:
                self._callbacks[name].set_state(state)
        for each in self._recorders:
            if isinstance(each, ModelCheckpoint | CSVLogger):
                each.resume(saved.history[:-1])
        self._engine.group.on_first(lambda: self._record(loop))

    def on_epoch_end(self, loop: Loop, epoch: int, logs: Logs) -> None:
        engine, model = self._engine, self._engine.model_state()
        # With no validation data, nothing else shows what the epoch's last update did.
        if any(engine.group.gathered(any(map(_has_nan, leaves(model))))):
            raise Diverged("weights are not numbers")
        ours = {n: each for n, each in self._callbacks.items() if isinstance(each, Callback)}
        states = {name: each.get_state() for name, each in ours.items()}
        engine.has_stopped = any(engine.group.gathered(engine.has_stopped))
        self.latest = latest = Checkpoint(
            framework=engine.framework,
            seed=self._seed,
            history=[*self.history, scalars(logs) | {"epoch": epoch}],
            has_stopped=engine.has_stopped,
            settings=self._settings,
            model=model,
            optimizer=None,  # It need not stay in memory.
            learning_rate=loop.learning_rate,
            callbacks={
                "counters": self._counters.changed(),
                "states": {name: state for name, state in states.items() if state is not None},
            },
        )

        def write() -> None:
            attrs.evolve(latest, optimizer=engine.optimizer_state()).save(self._path)
            self._record(loop)

        engine.group.on_first(write)

    def _record(self, loop: Loop) -> None:
        logs = {name: value for name, value in self.history[-1].items() if name != "epoch"}
        for each in self._recorders:
            each.on_epoch_end(loop, len(self.history) - 1, logs)


def _by_name(callbacks: Sequence[Any]) -> dict[str, Any]:
    seen, named = collections.Counter[str](), {}
    for each in callbacks:
        seen[name := type(each).__name__] += 1
        named[f"{name}/{seen[name]}"] = each
    return named


def _check_fits(saved: Checkpoint, framework: str, settings: Mapping[str, Any], path: Path) -> None:
    before = f"{saved.framework} with {saved.settings['optimizer']}"
    if before != (now := f"{framework} with {settings['optimizer']}"):
        raise ArgumentError(f"{path} is of {before}, and not {now}. Name another folder.")
    for name, value in settings.items():
        if saved.settings.get(name) != value:
            _log.warning(
                "The run resumes with %s %s, and had %s.", name, value, saved.settings[name]
            )


def _has_nan(value: Any) -> bool:
    """Not infinity, which a mask may hold."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())
