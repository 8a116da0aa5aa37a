"""The recipe of a named model, for a config that gives none or only a part of one."""

import math
from typing import Any

import attrs
import numpy as np

from anychip.datasets.boxes import DetectionData
from anychip.errors import InputError, RecipeError
from anychip.hub.configs import Configs
from anychip.imaging.colour import IMAGENET_MEAN, IMAGENET_STD
from anychip.imaging.geometry import Size
from anychip.imaging.recipe import Preprocess
from anychip.training.config.images import INPUT_SHAPE, input_shape
from anychip.training.config.keys import Keys
from anychip.training.loading.sources import as_examples
from anychip.training.loading.transforms import are_images, upright_sizes

STRIDE = 32  # of the backbone's last stage
_DETECTOR_SIDE = 320
_CLASSIFIER_SIDES = (64, 224)
_SAMPLE = 64  # pictures whose sizes are read

# Each part of a recipe, and ST's keys for it. A config that sets any of a part sets all of it.
_RESIZING = ("fit", "crop_fraction", "crop_rounding", "fill", "align", "shortest_edge")
_PARTS = {
    _RESIZING: ("resizing.aspect_ratio",),
    ("filter", "antialias"): ("resizing.interpolation",),
    ("scale", "mean", "std"): ("rescaling", "normalization"),
    ("channels",): (),
}


def for_detector(data: DetectionData) -> Preprocess:
    """The smallest input that holds each picture with a long side of 320."""
    sizes = np.array(_sizes(data), float)
    sides = (sizes / sizes.max(1, keepdims=True)).max(0) * _DETECTOR_SIDE
    width, height = (STRIDE * math.ceil(side / STRIDE) for side in sides)
    # With no antialiasing, which Ascend's scaler lacks, a camera's frames stay on the chip.
    return Preprocess(width, height, fit="letterbox", mean=IMAGENET_MEAN, std=IMAGENET_STD)


def for_classifier(data: Any) -> Preprocess:
    """Small pictures gain nothing from being enlarged, and train several times as fast."""
    typical = np.median([math.sqrt(size.width * size.height) for size in _sizes(data)])
    side = int(np.clip(STRIDE * round(typical / STRIDE), *_CLASSIFIER_SIDES))
    return Preprocess(side, side, antialias=True, mean=IMAGENET_MEAN, std=IMAGENET_STD)


def of_hub_model(configs: Configs) -> Preprocess:
    configs.check_is_for_images()
    if recipe := configs.recipe(False, {}):
        return recipe
    raise RecipeError(
        f"{configs.name} does not say how its images are prepared. Name another model."
    )


def complete(keys: Keys, recipe: Preprocess) -> None:
    def is_set(*names: str) -> bool:
        return any(keys.peek(f"preprocessing.{name}") is not None for name in names)

    if not is_set("width", "height"):
        keys.set_default((recipe.height, recipe.width, recipe.shape[0]), *INPUT_SHAPE)
    values = attrs.asdict(recipe)
    colours = keys.peek("preprocessing.color_mode") or keys.peek("preprocessing.channels")
    shape = input_shape(keys) or ()
    if colours or 1 in shape:
        values["channels"] = None
        if str(colours).lower() == "bgr":
            values |= {name: values[name][::-1] for name in ("mean", "std")}
        elif str(colours).lower() != "rgb":
            values |= {name: float(np.mean(values[name])) for name in ("mean", "std")}
    for part, st_keys in _PARTS.items():
        if not is_set(*part, *st_keys):
            for name in part:
                keys.set_default(values[name], f"preprocessing.{name}")


def _sizes(data: Any) -> list[Size]:
    """Of upright pictures, spread over the data."""
    examples = as_examples(data, "training")
    if examples is None:
        raise InputError("A named model takes pictures one by one, and not your own batches.")
    indices = np.unique(np.linspace(0, len(examples) - 1, _SAMPLE).astype(int))
    pictures, _ = examples.take(indices)
    if not are_images(pictures):
        raise InputError("A named model takes image files, or uint8 pixels of height x width x 3.")
    return list(upright_sizes(pictures))
