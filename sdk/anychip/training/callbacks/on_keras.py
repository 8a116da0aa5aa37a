"""The callbacks in Keras's own `model.fit`."""

import errno
import logging
import math
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import keras

from anychip.errors import ArgumentError
from anychip.metrics.results import DetectionMetrics
from anychip.training.callbacks.base import Callback, Logs
from anychip.training.callbacks.monitors import Monitor, check_reported
from anychip.training.callbacks.records import (
    DETECTION_NAMES,
    CSVLogger,
    EpochMetrics,
    ModelCheckpoint,
    check_detections_reported,
    rows_of,
)
from anychip.training.callbacks.resizing_on_keras import MultiResolution
from anychip.training.callbacks.section import Factories, from_section
from anychip.training.config.images import RESIZING, Resolutions
from anychip.training.config.keys import Keys
from anychip.training.freezing.on_keras import FollowFreezing
from anychip.training.state.run_directory import TABLE, claim

NATIVE = {
    name: callback_class
    for name, callback_class in vars(keras.callbacks).items()
    if isinstance(callback_class, type) and keras.callbacks.Callback in callback_class.__mro__[1:]
}
_HEADER_BYTES = 32 << 10  # ample for the groups and headers around one variable in an .h5 file
_log = logging.getLogger(__name__)


def make_callbacks(
    section: object,
    folder: Path,
    score_detections: Callable[[Any], DetectionMetrics] | None,
    custom: Factories,
    reported: Collection[str],
    *,
    multi_resolution: bool | Callable[[int, int], object],
    overwrite: bool,
    resume: bool,
) -> list[Any]:
    resizing = _resizing(section, multi_resolution)
    callbacks = [
        EpochMetrics(score_detections),
        *resizing,
        *from_section(section, folder, NATIVE, custom),
    ]
    added = {"learning_rate", *reported}
    if score_detections:
        added.update(DETECTION_NAMES)
    watched = {callback.monitor for callback in callbacks if isinstance(callback, Monitor)}
    check_detections_reported(
        watched,
        added,
        "Pass score_detections, or name it in `reported` if your model or a callback of yours "
        "reports it.",
    )
    claim(folder, overwrite=overwrite, resume=resume)
    rows = rows_of(folder / TABLE)
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint | CSVLogger):
            callback.resume(rows)
    ours = [
        Adapter(callback) if isinstance(callback, Callback) else callback for callback in callbacks
    ]
    return [_MonitorCheck(watched, added), *ours, FollowFreezing()]


def _resizing(section: object, how: bool | Callable[[int, int], object]) -> list[Any]:
    keys = Keys(section if isinstance(section, str | os.PathLike | Mapping) else {})
    if not how:
        if keys.peek(RESIZING):
            _log.warning("random_periodic_resizing is applied only with multi_resolution=True.")
        return []
    if not (resolutions := Resolutions.of(keys)):
        raise ArgumentError(f"multi_resolution needs the whole config, with {RESIZING}.")
    return [MultiResolution(resolutions, how if callable(how) else None)]


class KerasLoop:
    weights_suffix = ".weights.h5"

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def learning_rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        try:
            self.model.optimizer.learning_rate = rate
        except TypeError as error:
            raise ArgumentError(
                "A callback sets the learning rate, but the optimizer has a schedule of its own. "
                "Keep one."
            ) from error

    def save_weights(self, path: str) -> None:
        # HDF5 crashes the process once it has met a full disk.
        optimizer = getattr(self.model, "optimizer", None)
        variables = [*self.model.variables, *(optimizer.variables if optimizer else ())]
        needed = sum(4 * math.prod(variable.shape) + _HEADER_BYTES for variable in variables)
        if shutil.disk_usage(os.path.dirname(os.path.abspath(path))).free < needed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.model.save_weights(path)

    def get_weights(self) -> Any:
        return self.model.get_weights()

    def set_weights(self, weights: Any) -> None:
        self.model.set_weights(weights)

    def stop(self) -> None:
        self.model.stop_training = True


class Adapter(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, callback: Callback) -> None:
        super().__init__()
        self._callback = callback

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._callback.on_train_begin(KerasLoop(self.model))

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._callback.on_epoch_begin(KerasLoop(self.model), epoch)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._callback.on_epoch_end(KerasLoop(self.model), epoch, logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._callback.on_train_end(KerasLoop(self.model))


class _MonitorCheck(keras.callbacks.Callback):  # type: ignore[misc]
    """Keras names a model's metrics only once it has run a batch."""

    def __init__(self, watched: set[str], added: set[str]) -> None:
        super().__init__()
        self._unchecked = watched
        self._added = added

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self._unchecked:
            known = {*logs, *(f"val_{name}" for name in logs), *self._added}
            check_reported(sorted(self._unchecked), known)
        self._unchecked = set()
