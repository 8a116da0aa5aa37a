"""The networks that ST's configs name, and what stands in for those that anychip lacks."""

import logging
from typing import Any

from anychip._support.spelling import spelling
from anychip.errors import ArgumentError
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.start import is_unset
from anychip.training.named import CLASSIFIER, DETECTOR, NAME_KEYS

APPLICATIONS = ("mobilenet", "resnet50", "efficientnet")
_CLASSIFIERS = (
    "custom",
    "fdmobilenet",
    "resnet",
    "squeezenet",
    "st_efficientnet_lc",
    "st_fdmobilenet",
    "st_resnet_8_hybrid",
    "stmnist",
)
_TYPE = "general.model_type"
# Each kind that has no built-in model, and a key that only its configs have.
_OTHER_KINDS = {
    "audio event detection": "feature_extraction",
    "hand posture": "preprocessing.max_distance",
    "human activity recognition": "preprocessing.gravity_rot_sup",
    "pose estimation": "dataset.keypoints",
    "speech enhancement": "model_specific",
}
_KIND_BY_TYPE = {
    "deeplab_v3": "semantic segmentation",
    **dict.fromkeys(("heatmaps_spe", "spe", "yolo_mpe", "hand_spe", "head_spe"), "pose estimation"),
}
_SHAPE_NAMES = ("version", "alpha", "depth", "type", "depth_mul", "width_mul")
_DESCRIPTION = (
    _TYPE,
    *(f"training.model.{name}" for name in _SHAPE_NAMES),
    "postprocessing.yolo_anchors",
)
_FROZEN = "training.frozen_layers"
_log = logging.getLogger(__name__)


def is_named(keys: Keys) -> bool:
    return bool(keys.peek(_TYPE) or _classifier(keys))


def check_kind(keys: Keys) -> None:
    """Only image classification and object detection have models here."""
    kinds = (kind for kind, key in _OTHER_KINDS.items() if keys.peek(key) is not None)
    kind = _KIND_BY_TYPE.get(spelling(keys.peek(_TYPE))) or next(kinds, None)
    if not kind:
        return
    names = map(keys.peek, (_TYPE, "model.model_type", "training.model.name"))
    network = next(filter(None, names), None)
    raise ArgumentError(
        f"This config is for {kind}{f' with {network}' if network else ''}, and anychip has no "
        "model of that kind. Write the network, its loss and the dataset's reader, and name them "
        "as module:function in model.function, training.loss and dataset.format."
    )


def check_is_not_sts_own(keys: Keys) -> None:
    network, ours = keys.peek(_TYPE), DETECTOR
    if not network:
        network, ours = _classifier(keys), CLASSIFIER
    if network and not (ours == CLASSIFIER and network in APPLICATIONS):
        raise ArgumentError(
            f"{network} is a network of ST's own, which anychip does not have. To train the "
            f"built-in {ours} with the rest of this config, add the line `model: {{name: {ours}}}` "
            f"or pass --set model.name={ours}."
        )


def give_way(keys: Keys, ours: str) -> None:
    """Put aside the keys that describe ST's network, as `ours` is trained in its place."""
    network = keys.peek(_TYPE) or _classifier(keys, NAME_KEYS[1:])
    if not network:
        return
    if _has_index(keys.peek(_FROZEN)):
        raise ArgumentError(
            f"{_FROZEN} counts the layers of {network}, and {ours} has others. "
            "Set it to backbone, or to None."
        )
    unused = [key for key in _DESCRIPTION if keys.take(key) is not None and key != _TYPE]
    more = f" These keys describe that, and are unused: {', '.join(unused)}." if unused else ""
    _log.warning("Training %s in place of %s.%s", ours, network, more)


def _classifier(keys: Keys, places: tuple[str, ...] = NAME_KEYS) -> str | None:
    name = spelling(next(filter(None, map(keys.peek, places)), ""))
    return name if name in (*APPLICATIONS, *_CLASSIFIERS) else None


def _has_index(layers: Any) -> bool:
    """Our layers' names start with a letter, and so an item that does not is an index."""
    if is_unset(layers):
        return False
    items = (item.strip("()[] '") for item in str(layers).split(","))
    return any(item[:1].isdigit() or item.startswith(("-", ":")) for item in items)
