"""A run that has ended."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anychip import compiler
from anychip._checks import choice
from anychip.bundle import Bundle
from anychip.errors import FileError, ModelError
from anychip.spec import DeviceSpec
from anychip.training.callbacks.base import Logs, scalars
from anychip.training.callbacks.records import DETECTION_NAMES
from anychip.training.feed import host
from anychip.training.folder import WEIGHTS_FOLDER
from anychip.training.plan import Plan


class Run:
    """What `fit` gives. `history` has each figure's values by epoch, and NaN where it had none.

    `model` is left with its last weights, unless EarlyStopping has restored its best.
    `best_epoch` counts from 0.
    """

    def __init__(self, plan: Plan, folder: Path, rows: list[Logs], best_epoch: int | None) -> None:
        self._plan = plan
        self.model, self.recipe = plan.engine.model, plan.recipe
        self.postprocess = plan.postprocess
        self.output_dir, self.best_epoch = folder, best_epoch
        self.is_first_process = plan.engine.group.is_first
        names = dict.fromkeys(name for row in rows for name in row if name != "epoch")
        self.history = {name: [row.get(name, math.nan) for row in rows] for name in names}

    def __repr__(self) -> str:
        return f"<Run of {len(self.history.get('loss', ()))} epochs in {self.output_dir}>"

    def compile(
        self, backend: str | DeviceSpec | None = None, *, weights: str = "best", **options: Any
    ) -> Bundle:
        """For `backend`, or else the run's own, with the recipe that training used.

        `weights` is `best`, or `last` for the model as it now is. The options are `compile`'s.
        """
        plan = self._plan
        given = {"preprocess": plan.recipe, "example": plan.example} | options
        with self._holding(weights), plan.engine.on_host():
            return compiler.compile(self.model, backend=backend or plan.spec, **given)

    def evaluate(self, data: Any, *, weights: str = "best") -> Logs:
        """The loss and metrics on other data, in this process alone."""
        plan = self._plan
        with self._holding(weights), plan.engine.session(), host(plan.threads) as device:
            feed = plan.held_out(data, "test", device)
            logs = scalars(plan.engine.evaluate(feed))
            if plan.detect:
                scores = plan.detections(feed)
                logs |= {
                    n.removeprefix("val_"): getattr(scores, o) for n, o in DETECTION_NAMES.items()
                }
        return logs

    @contextlib.contextmanager
    def _holding(self, weights: str) -> Iterator[None]:
        if choice("weights", weights, ("best", "last")) == "last":
            yield
            return
        engine = self._plan.engine
        path = self.output_dir / WEIGHTS_FOLDER / f"best_weights{engine.weights_suffix}"
        if not path.is_file():
            raise FileError(f"There is no {path}. Pass weights='last' for the model as it is.")
        state = engine.model_state()
        try:
            engine.load_weights(str(path))
            yield
        finally:
            engine.set_model_state(state)


class DivergenceError(ModelError):
    """The loss stopped being finite. `run` has the epochs before that."""

    run: Run
