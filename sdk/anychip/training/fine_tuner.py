"""The config's keys for fine-tuning, applied to an engine."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import attrs

from anychip._support.checks import as_switch
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError
from anychip.training.config.keys import Keys
from anychip.training.engines import Engine
from anychip.training.fine_tuning.layers import Layer, listed
from anychip.training.fine_tuning.start import Match, Start, is_unset
from anychip.training.state.run_directory import CHECKPOINT, WEIGHTS_FOLDER

_FROZEN = "training.frozen_layers"
_FACTORS = "training.learning_rate_factors"
_log = logging.getLogger(__name__)


@attrs.define(eq=False)
class FineTuner:
    engine: Engine
    start: Start | None
    frozen_layers: Any
    factors: Any
    _frozen: list[Layer] = attrs.Factory(list)
    _found: tuple[Path, Match] | None = None

    @classmethod
    def of(cls, keys: Keys, engine: Engine) -> Self:
        frozen, factors = (keys.take(key, key.partition(".")[2]) for key in (_FROZEN, _FACTORS))
        return cls(engine, Start.take(keys), None if is_unset(frozen) else frozen, factors)

    @property
    def picks_layers(self) -> bool:
        return self.frozen_layers is not None or bool(self.factors)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Layers thaw afterwards, so that a later run of the model follows its own config."""
        engine = self.engine
        if self.factors:
            engine.set_rate_factors(engine.layers(_FACTORS).factors(_FACTORS, self.factors))
        if self.frozen_layers is None:
            yield
            return
        self._frozen = engine.layers(_FROZEN).pick(_FROZEN, self.frozen_layers)
        with engine.frozen(self._frozen):
            yield

    def find_weights(self, folder: Path, resume: bool, overwrite: bool) -> None:
        """Call it before the folder changes. A run that resumes has no need of the file."""
        engine, start = self.engine, self.start
        if not start or engine.group.on_first(lambda: resume and (folder / CHECKPOINT).exists()):
            return
        path = start.file(engine.weights_suffix)
        if overwrite and path.resolve().parent == (folder / WEIGHTS_FOLDER).resolve():
            raise ArgumentError(
                f"{start.key} is in the run that overwrite would delete. Name another folder."
            )
        match = engine.match_weights(path)
        match.check(path, {id(weight) for layer in self._frozen for weight in layer.weights})
        self._found = path, match

    def load_weights(self) -> Path | None:
        """Gives the file, if the run starts from one."""
        if not self._found:
            return None
        (path, match), self._found = self._found, None
        match.apply()
        if match.fresh and self.engine.group.is_first:
            fresh = listed(list(match.fresh))
            _log.warning("Starting %s afresh, as %s has nothing of that size.", fresh, path)
        if match.unused and self.engine.group.is_first:
            _log.warning("The model has no place for %s of %s.", listed(match.unused), path)
        return path


def check_not_left_untrained(keys: Keys) -> None:
    """Call it once the model's function has taken its keys. Only it could fetch such weights."""
    for section in ("model", "training.model"):
        for name in keys.unread(section):
            value = as_switch(keys.peek(f"{section}.{name}"))
            is_asked = spelling(name) in ("pretrained", "pretrained_weights") and not is_unset(
                value
            )
            if is_asked and not Start.of(keys):
                raise ArgumentError(
                    f"{section}.{name} asks for pretrained weights, and the model's function has "
                    "no such parameter. Add one, name a file in model.weights, or remove the key."
                )


def model_in_file(keys: Keys) -> Callable[[], Any] | None:
    """What makes the model, if the run starts from a Keras file that has the layers too."""
    start = Start.of(keys)
    if not start or not start.path.name.endswith((".keras", ".h5")):
        return None
    if start.path.name.endswith(".weights.h5"):
        return None
    from anychip.training.fine_tuning.on_keras import load_model

    return functools.partial(load_model, start.file(""))
