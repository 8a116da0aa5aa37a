"""How a named model is trained, where the config does not say."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from anychip.hub.configs import Configs
from anychip.training.config import Config
from anychip.training.config.keys import Keys
from anychip.training.detection import task_in
from anychip.training.loading.sources import as_examples
from anychip.training.loading.splits import Splits

_MOST_EPOCHS = 50
_CONFIDENCE = 0.4  # A focal loss leaves doubtful boxes above the usual 0.25.
_CONVOLUTIONAL = re.compile(r"resne[xs]?t|regnet|mobilenet|efficientnet|densenet")

# Nothing mirrors a picture or changes a hue, as either may be what tells two classes apart.
_LIGHT = {"random_brightness": {"factor": 0.1}, "random_contrast": {"factor": 0.2}}


def _moves(zoom: float, shift: float) -> dict[str, Any]:
    fill = {"fill_mode": "constant", "fill_value": 0.45}
    return {
        "random_zoom": {"width_factor": zoom, **fill},
        "random_translation": {"width_factor": shift, "height_factor": shift, **fill},
    }


@attrs.frozen(kw_only=True)
class Defaults:
    pictures: int  # how many a run trains on in all, which sets its epochs
    fewest_epochs: int
    batch_size: int
    rate: float
    backbone_factor: float
    augmentation: Mapping[str, Any]
    format: str | None = None  # of a detector's output

    def complete(self, keys: Keys, splits: Splits, is_pretrained: bool) -> None:
        def training(name: str, value: Any) -> None:
            keys.set_default(value, f"training.{name}", name)

        count = len(as_examples(splits.train, "training") or ())
        training("epochs", min(max(round(self.pictures / count), self.fewest_epochs), _MOST_EPOCHS))
        training("batch_size", self.batch_size)
        keys.set_default(self.augmentation, "data_augmentation")
        if self.format:
            keys.set_default(self.format, "postprocessing.format")
            _set_bundles_confidence(keys)
        else:
            training("metrics", ["accuracy"])
        if Config.of(keys).optimizer is None:
            training("optimizer", {"AdamW": {"learning_rate": self.rate, "weight_decay": 0.05}})
            if is_pretrained:
                training("learning_rate_factors", {"backbone": self.backbone_factor})
        training("callbacks", self._callbacks(Config.of(keys), splits))

    def _callbacks(self, config: Config, splits: Splits) -> dict[str, Any]:
        callbacks: dict[str, Any] = {}
        if config.optimizer and config.optimizer.rate:
            callbacks["LRCosineDecay"] = {
                "initial_lr": config.optimizer.rate,
                "hold_steps": 1,
                "decay_steps": config.epochs,
                "end_lr": config.optimizer.rate / 100,
            }
        if self.format and splits.val is not None:
            callbacks["ModelCheckpoint"] = {"monitor": "val_map"}
        return callbacks


def _set_bundles_confidence(keys: Keys) -> None:
    """Only the bundle's, since `confidence_thresh` would also cut the boxes behind the mAP."""
    is_free = keys.peek("postprocessing.confidence_thresh") is None
    if is_free and isinstance(keys.peek("compile"), Mapping | None) and (task := task_in(keys)):
        keys.set_default(attrs.evolve(task, confidence=_CONFIDENCE), "compile.task")


FOR_CLASSIFIER = Defaults(
    pictures=4000,
    fewest_epochs=2,
    batch_size=32,
    rate=2e-3,
    backbone_factor=0.25,
    augmentation=_LIGHT | _moves(zoom=0.15, shift=0.05),
)
FOR_DETECTOR = Defaults(
    pictures=4000,
    fewest_epochs=10,
    batch_size=8,
    rate=5e-3,
    backbone_factor=0.2,
    augmentation=_LIGHT | {"random_mosaic": {"change_rate": 0.3}} | _moves(zoom=0.25, shift=0.1),
    format="yolov8",
)


def for_hub_model(configs: Configs) -> Defaults:
    """A transformer forgets what it has learnt at the rate that suits a ResNet."""
    family = str(configs.model.get("architecture", configs.model_type))
    if _CONVOLUTIONAL.search(family) and "vit" not in family:
        return attrs.evolve(FOR_CLASSIFIER, batch_size=16)
    return attrs.evolve(FOR_CLASSIFIER, batch_size=16, rate=1e-3, backbone_factor=0.03)
