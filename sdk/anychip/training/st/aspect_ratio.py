"""ST's `crop` and `padding`, which both centre a picture on the input without scaling it."""

import itertools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from anychip._support.spelling import spelling
from anychip.errors import ArgumentError
from anychip.imaging.geometry import Size
from anychip.training.config.images import recipe_of
from anychip.training.config.keys import Keys
from anychip.training.loading.sources import as_examples
from anychip.training.loading.splits import Splits
from anychip.training.loading.transforms import upright_sizes

_KEY = "preprocessing.resizing.aspect_ratio"


def keep_scale(keys: Keys, splits: Splits) -> None:
    """A recipe leaves one size of picture unscaled, so it must be the dataset's only size."""
    asked = spelling(keys.peek(_KEY))
    if asked not in ("crop", "padding") or keys.peek("preprocessing.fit"):
        return
    recipe = recipe_of(keys, "nhwc", None)
    if not recipe:
        return
    sizes = _sizes(splits)
    first = next(sizes)
    settings = _settings(first, recipe.size)
    recipe = attrs.evolve(recipe, **settings)
    for size in itertools.chain([first], sizes):
        if recipe.placement(size).resamples:
            shown = first if size == first else f"{first} and of {size}"
            raise ArgumentError(
                f"With aspect_ratio: {asked}, ST centres each picture on the {recipe.size} input "
                f"without scaling it, and no recipe does that to pictures of {shown}. To scale "
                "them and keep their proportions, set preprocessing.fit to crop or letterbox."
            )
    for name, value in settings.items():
        keys.put(f"preprocessing.{name}", value)


def _settings(source: Size, canvas: Size) -> dict[str, Any]:
    fraction = max(canvas.width / source.width, canvas.height / source.height)
    if fraction <= 1:
        return {"fit": "crop", "crop_fraction": fraction, "crop_rounding": "down"}
    return {"fit": "letterbox", "shortest_edge": min(source), "fill": 0}


def _sizes(splits: Splits) -> Iterator[Size]:
    for data in (splits.train, splits.val, splits.test):
        if data is None:
            continue
        if (examples := as_examples(data, "training")) is None:
            raise ArgumentError(f"{_KEY} needs pictures one by one. Set preprocessing.fit.")
        pictures, _ = examples.take(np.arange(len(examples)))
        yield from upright_sizes(pictures)
