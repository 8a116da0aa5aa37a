"""What a config says of images: the recipe, the sizes to cycle through, and augmentations."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import attrs
import numpy as np

from anychip._support.checks import as_switch, brief, choice
from anychip._support.numbers import whole_numbers
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError
from anychip.imaging.geometry import Size, checked_size
from anychip.imaging.recipe import FILTERS, Filter, Preprocess
from anychip.training.config.fields import as_number, count
from anychip.training.config.keys import Keys

INPUT_SHAPE = ("model.input_shape", "training.model.input_shape", "input_shape")
AUGMENTATION = "data_augmentation"
RESIZING = f"{AUGMENTATION}.random_periodic_resizing"
# ST's "fit" is not a letterbox.
_FITS = {"fit": "stretch", "crop": "crop", "padding": "letterbox"}
_CHANNELS = {"rgb": "rgb", "bgr": "bgr", "grayscale": "gray", "greyscale": "gray", "gray": "gray"}
# These need no argument, so in ST the bare key turns them on.
_BARE = (
    "random_autocontrast",
    "random_crop",
    "random_invert",
    "random_mosaic",
    "random_rectangle_erasing",
    "random_rgb_to_grayscale",
    "random_rgb_to_hsv",
    "random_solarize",
)


def input_shape(keys: Keys) -> tuple[int, ...] | None:
    shape = keys.take(*INPUT_SHAPE)
    return None if shape is None else whole_numbers("input_shape", shape)


def recipe_of(
    keys: Keys, layout: Literal["nchw", "nhwc"], models_shape: tuple[int, ...] | None
) -> Preprocess | None:
    """From ST's `preprocessing` keys or a recipe's own. None if nothing gives a size."""
    explicit = {name: keys.take(f"preprocessing.{name}") for name in attrs.fields_dict(Preprocess)}
    explicit = {name: value for name, value in explicit.items() if value is not None}
    shape = input_shape(keys) or models_shape
    if not shape and not explicit.keys() & {"width", "height"}:
        return None
    derived = {**_sides(shape), "layout": layout, **_resizing(keys), **_scaling(keys)}
    if (colours := keys.take("preprocessing.color_mode")) is not None:
        derived["channels"] = _CHANNELS[choice("color_mode", colours, _CHANNELS)]
    return Preprocess(**derived | explicit)


def _sides(shape: tuple[int, ...] | None) -> dict[str, Any]:
    """Height, width and channels as in ST's Keras configs, or channels first as in torch."""
    if not shape:
        return {}
    if len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3):
        shape = (*shape[1:], shape[0])
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise ArgumentError(f"input_shape must be (height, width, 1 or 3), not {shape}.")
    return {"height": shape[0], "width": shape[1], "channels": "gray" if 1 in shape[2:] else "rgb"}


def _resizing(keys: Keys) -> dict[str, Any]:
    aspect = keys.take("preprocessing.resizing.aspect_ratio", default="fit")
    kernel = keys.take("preprocessing.resizing.interpolation", default="bilinear")
    fit = _FITS[choice("aspect_ratio", aspect, _FITS)]
    black = {"fill": 0} if fit == "letterbox" else {}
    return {"fit": fit, "filter": choice("interpolation", kernel, FILTERS), **black}


def _scaling(keys: Keys) -> dict[str, Any]:
    """ST's is (level * scale + offset - mean) / std."""
    scale = keys.take("preprocessing.rescaling.scale")
    offset = as_number("offset", keys.take("preprocessing.rescaling.offset", default=0))
    mean = keys.take("preprocessing.normalization.mean", default=0)
    std = keys.take("preprocessing.normalization.std", default=1)
    means = np.subtract(Preprocess(1, 1, mean=mean).mean, offset)
    return {"mean": means, "std": std} | ({} if scale is None else {"scale": scale})


@attrs.frozen(kw_only=True)
class Resolutions:
    """Each size lasts `period` steps, counted from the start of the run."""

    period: int = count(low=1)
    sizes: tuple[Size, ...]
    repeats: int = 1  # the steps that each batch is trained for
    filter: Filter | None = None

    @classmethod
    def of(cls, keys: Keys) -> Self | None:
        if as_switch(keys.peek(RESIZING)) in (None, False):
            return None
        period = keys.take(f"{RESIZING}.period")
        sizes = keys.take(f"{RESIZING}.image_sizes")
        if not sizes:
            raise ArgumentError("random_periodic_resizing needs image_sizes.")
        sides = whole_numbers("image_sizes", sizes)
        if isinstance(sizes, list | tuple) and all(isinstance(size, int) for size in sizes):
            sides = tuple(side for side in sides for _ in range(2))  # squares
        if len(sides) % 2 or not sides:
            raise ArgumentError(f"image_sizes must be (width, height) pairs, not {brief(sizes)}.")
        pairs = tuple(map(checked_size, sides[::2], sides[1::2]))
        kernel = keys.take(f"{RESIZING}.interpolation")
        kernel = None if kernel is None else choice("interpolation", kernel, FILTERS)
        if period is None:  # ST then trains on every batch at each size in turn.
            return cls(period=1, sizes=pairs, repeats=len(pairs), filter=kernel)
        return cls(period=period, sizes=pairs, filter=kernel)

    def at(self, step: int) -> Size:
        return self.sizes[step // self.period % len(self.sizes)]


def augmentation_names(keys: Keys) -> list[str]:
    """The keys under `data_augmentation` that are turned on, in order, but for the resizing."""
    if keys.peek("custom_data_augmentation"):
        raise ArgumentError(
            "custom_data_augmentation names a function in ST's own code. Write it as "
            "fit(..., augment=...), or for anychip train name it in training.augment."
        )
    section = as_switch(keys.peek(AUGMENTATION))
    if not section:
        keys.take(AUGMENTATION)
        return []
    if not isinstance(section, Mapping):
        raise ArgumentError(f"{AUGMENTATION} must map names to arguments, unlike {brief(section)}.")
    names = []
    for name in map(spelling, section):
        path = f"{AUGMENTATION}.{name}"
        settings = as_switch(keys.peek(path))
        if settings is False or (settings in (None, {}) and name not in _BARE):
            keys.take(path)
        elif path != RESIZING:
            names.append(name)
    return names
