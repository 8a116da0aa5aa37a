"""The callbacks that let a run be killed at any moment, and stop one that has diverged."""

import collections
import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from anychip._support.checks import brief
from anychip.errors import ArgumentError
from anychip.imaging.recipe import Preprocess
from anychip.training.callbacks.base import Callback, Logs, Loop, has_diverged, scalars
from anychip.training.callbacks.records import CSVLogger, ModelCheckpoint
from anychip.training.engines import Engine
from anychip.training.loading.pytree import leaves
from anychip.training.state.checkpoint import Checkpoint, Settings
from anychip.training.state.class_names import write_names
from anychip.training.state.run_directory import CHECKPOINT, CLASS_NAMES
from anychip.training.state.scalar_state import ScalarState

_log = logging.getLogger(__name__)


class Diverged(Exception):
    pass


@attrs.frozen
class SeedAndNanCheck(Callback):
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


class Checkpointer(Callback):
    """It saves the checkpoint, and only then lets `best` and the `loggers` write their files.

    So after a kill those are at most an epoch behind, and resuming writes that epoch again.
    """

    def __init__(
        self,
        engine: Engine,
        folder: Path,
        seed: int,
        settings: Settings,
        callbacks: Sequence[Any],
        best: ModelCheckpoint,
        loggers: Sequence[Callback],
        resumed: Checkpoint | None,
    ) -> None:
        self._engine = engine
        self._folder = folder
        self._seed = seed
        self._settings = settings
        self._callbacks = _by_name(callbacks)
        self._best = best
        self._recorders = [best, *loggers]
        self._counters = ScalarState(self._callbacks)
        self._trainable_at_first = engine.trainable()
        self.latest = resumed
        if resumed:
            if engine.first_rate == resumed.learning_rate:  # The instance is as the run left it.
                self._settings = settings | {"learning_rate": resumed.settings["learning_rate"]}
            _check_fits(resumed, engine.framework, self._settings, folder / CHECKPOINT)
            self.latest = attrs.evolve(resumed, best_epoch=_best_epoch(resumed, best, folder))

    @property
    def history(self) -> list[Logs]:
        return self.latest.history if self.latest else []

    def on_train_begin(self, loop: Loop) -> None:
        if not (saved := self.latest):
            return
        self.restore_weights()
        self._engine.set_trainable(self._trainable_at_first | saved.trainable)
        self._engine.set_optimizer_state(saved.optimizer)
        is_rate_new = saved.settings["learning_rate"] != self._settings["learning_rate"]
        rate = self._settings["learning_rate"] if is_rate_new else saved.learning_rate
        if rate is not None and rate != loop.learning_rate:
            loop.learning_rate = rate
        self._counters.restore(saved.callbacks["counters"])
        for name, state in saved.callbacks["states"].items():
            if name in self._callbacks:
                self._callbacks[name].set_state(state)
        for recorder in self._recorders:
            if isinstance(recorder, ModelCheckpoint | CSVLogger):
                recorder.resume(saved.history[:-1])
        self._engine.group.on_first(lambda: self._record(loop))

    def restore_weights(self) -> None:
        """To those of the last whole epoch, if there is one."""
        if saved := self.latest:
            self._engine.set_model_state(saved.model)
            if saved.loss_weights is not None:
                self._engine.set_loss_weights(saved.loss_weights)

    def on_epoch_begin(self, loop: Loop, epoch: int) -> None:
        self._engine.follow_freezing()

    def on_epoch_end(self, loop: Loop, epoch: int, logs: Logs) -> None:
        engine = self._engine
        model = engine.model_state()
        engine.follow_freezing()  # The optimizer that is saved must be the next epoch's.
        # With no validation data, nothing else shows what the epoch's last update did.
        if any(engine.group.all_gather(any(map(_has_nan, leaves(model))))):
            raise Diverged("weights are not numbers")
        ours = {
            name: callback
            for name, callback in self._callbacks.items()
            if isinstance(callback, Callback)
        }
        states = {name: callback.get_state() for name, callback in ours.items()}
        engine.has_stopped = any(engine.group.all_gather(engine.has_stopped))
        history = [*self.history, scalars(logs) | {"epoch": epoch}]
        best_epoch = self._best.best_of(history)
        loss_weights = engine.loss_weights()
        earlier_best = self.latest.best_loss_weights if self.latest else None
        self.latest = latest = Checkpoint(
            framework=engine.framework,
            seed=self._seed,
            history=history,
            has_stopped=engine.has_stopped,
            settings=self._settings,
            model=model,
            optimizer=None,  # It need not stay in memory.
            learning_rate=loop.learning_rate,
            callbacks={
                "counters": self._counters.changed(),
                "states": {name: state for name, state in states.items() if state is not None},
            },
            best_epoch=best_epoch,
            trainable=self._changed_flags(),
            loss_weights=loss_weights,
            best_loss_weights=loss_weights if best_epoch == len(history) - 1 else earlier_best,
        )

        def write() -> None:
            attrs.evolve(latest, optimizer=engine.optimizer_state()).save(self._folder / CHECKPOINT)
            self._record(loop)

        engine.group.on_first(write)

    def _changed_flags(self) -> dict[str, bool]:
        """What the run never froze or unfroze is left to the model that resumes it."""
        earlier = self.latest.trainable if self.latest else {}
        return {
            name: flag
            for name, flag in self._engine.trainable().items()
            if name in earlier or flag != self._trainable_at_first.get(name)
        }

    def _record(self, loop: Loop) -> None:
        names = self._settings["class_names"]
        if names and not (self._folder / CLASS_NAMES).exists():
            write_names(names, self._folder / CLASS_NAMES)
        logs = {name: value for name, value in self.history[-1].items() if name != "epoch"}
        for recorder in self._recorders:
            recorder.on_epoch_end(loop, len(self.history) - 1, logs)


def _by_name(callbacks: Sequence[Any]) -> dict[str, Any]:
    seen = collections.Counter[str]()
    named = {}
    for callback in callbacks:
        name = type(callback).__name__
        seen[name] += 1
        named[f"{name}/{seen[name]}"] = callback
    return named


def _check_fits(saved: Checkpoint, framework: str, settings: Settings, path: Path) -> None:
    before = f"{saved.framework} with {saved.settings['optimizer']}"
    now = f"{framework} with {settings['optimizer']}"
    if before != now:
        raise ArgumentError(f"{path} is of {before}, and not {now}. Name another folder.")
    if "recipe" in saved.settings:  # Format 1 did not record it.
        _check_same_recipe(saved.settings["recipe"], settings["recipe"], path)
    names = saved.settings.get("class_names")
    if names and names != settings["class_names"]:
        raise ArgumentError(
            f"{path} was trained on the classes {brief(names)}, and this run has "
            f"{brief(settings['class_names'])}. Give the same classes in the same order, or name "
            "another folder."
        )
    for name in ("learning_rate", "batch_size", "steps_per_epoch", "seed"):
        old, new = saved.settings.get(name), settings.get(name)
        if old != new:
            _log.warning("The run resumes with %s %s, and had %s.", name, new, old)


def _check_same_recipe(before: Any, now: Any, path: Path) -> None:
    old, new = (attrs.asdict(Preprocess(**fields)) if fields else {} for fields in (before, now))
    if old == new:
        return
    if old and new:
        changes = (f"{key} {old[key]}, not {new[key]}" for key in old if old[key] != new[key])
        problem = f"another recipe ({'; '.join(changes)})"
    else:
        problem = "a recipe, and this run has none" if old else "no recipe, and this run has one"
    raise ArgumentError(
        f"{path} was trained with {problem}. Prepare the images as before, or name another folder."
    )


def _best_epoch(saved: Checkpoint, best: ModelCheckpoint, folder: Path) -> int | None:
    """Only the last weights and the best were kept, so no other epoch can become the best."""
    epoch = best.best_of(saved.history)
    if saved.best_epoch is None or epoch in (None, saved.best_epoch, len(saved.history) - 1):
        return epoch
    assert epoch is not None
    raise ArgumentError(
        f"By {best.monitor}, the best epoch of {folder} is {epoch + 1}, but it kept the weights of "
        f"epoch {saved.best_epoch + 1}. Resume with the earlier monitor, or name another folder."
    )


def _has_nan(value: Any) -> bool:
    """Not infinity, which a mask may hold."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())
