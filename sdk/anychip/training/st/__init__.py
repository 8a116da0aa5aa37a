"""A config file of the ST model zoo's own, read as ST's scripts read it. It loads no framework."""

import os
from collections.abc import Mapping
from typing import Any, Self

import attrs

from anychip._support.spelling import by_spelling
from anychip.datasets.boxes import DetectionData
from anychip.training.config.keys import Keys
from anychip.training.loading.splits import Splits
from anychip.training.named import NamedModel
from anychip.training.st import aspect_ratio, networks
from anychip.training.st.classifier import KerasClassifier

_SEED = 123  # ST's, for the run and for the dataset alike
_PATHS = (
    *(f"dataset.{name}_path" for name in ("training", "validation", "test", "quantization")),
    "general.model_path",
    "training.model.pretrained_model_path",
    "training.resume_training_from",
)


@attrs.frozen
class ZooConfig:
    """`model` is None if the config names nothing that is ST's or ours."""

    keys: Keys
    model: NamedModel | KerasClassifier | None

    @classmethod
    def of(cls, keys: Keys, ours: NamedModel | None) -> Self | None:
        """None unless it has ST's `operation_mode`, or names one of ST's networks."""
        if not (keys.peek("operation_mode") or networks.is_named(keys)):
            return None
        _clear_nones(keys, keys)
        _find_paths(keys)
        keys.set_default(_SEED, "general.global_seed", "training.seed", "seed")
        networks.check_kind(keys)
        if ours:
            networks.give_way(keys, ours.name)
            return cls(keys, ours)
        networks.check_is_not_sts_own(keys)
        return cls(keys, KerasClassifier.of(keys))

    def complete_config(self, splits: Splits) -> None:
        """ST's defaults come first, and the model's own fill what ST has no default for."""
        keys = self.keys
        keys.set_default(False, "data_augmentation")
        callbacks = keys.peek("training.callbacks") or {}
        is_free = isinstance(callbacks, Mapping) and not keys.peek("callbacks")
        if is_free and not by_spelling(callbacks).get("modelcheckpoint"):
            figure = "loss" if isinstance(splits.train, DetectionData) else "accuracy"
            monitor = figure if splits.val is None else f"val_{figure}"
            keys.put("training.callbacks.ModelCheckpoint", {"monitor": monitor})
        if self.model:
            self.model.complete_config(splits)
            aspect_ratio.keep_scale(keys, splits)


def _clear_nones(keys: Keys, section: Mapping[Any, Any], above: str = "") -> None:
    """ST's files write None, which YAML leaves as text. For weights it means random ones."""
    for name, value in list(section.items()):
        if isinstance(value, Mapping):
            _clear_nones(keys, value, f"{above}{name}.")
        elif value == "None" and name != "pretrained_weights":
            keys.put(f"{above}{name}", None)


def _find_paths(keys: Keys) -> None:
    """ST fills in ${VARIABLE}, and starts from the current folder and not from the file's."""
    for key in _PATHS:
        if isinstance(value := keys.peek(key), str):
            path = os.path.expanduser(os.path.expandvars(value))
            if os.path.exists(path) and not os.path.exists(keys.folder / path):
                path = os.path.abspath(path)
            keys.put(key, path)
