"""Frames that are on the chip and alike, as one job. Nothing here loops over them in Python."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from anychip._support.trace import span
from anychip.hal import Resampling, Stack, Unsupported
from anychip.imaging.geometry import Geometry, Placement, Size, checked_size
from anychip.imaging.recipe import Preprocess
from anychip.runtime.batch import Batch
from anychip.runtime.dispatch import Runtime
from anychip.runtime.image import Image
from anychip.runtime.video import Frame

_WHOLE_IMAGES = {Image, Frame}  # A crop is of another class.
_runtime_of, _surface_of = attrgetter("_runtime"), attrgetter("_held.value")


def find(runtime: Runtime, sources: Any) -> Stack | None:
    """Call it inside the runtime's lifetime."""
    driver = runtime.driver
    if not isinstance(sources, list | tuple):
        is_batch = _may_be_on_chip(sources) and getattr(sources, "ndim", 0) == 4
        return driver.stack_arrays(sources) if is_batch else None
    if not sources or not _may_be_on_chip(sources[0]):
        return None
    if not isinstance(sources[0], Image):
        return driver.stack_arrays(list(sources))
    if set(map(type, sources)) <= _WHOLE_IMAGES and set(map(_runtime_of, sources)) == {runtime}:
        return driver.stack_surfaces(list(map(_surface_of, sources)))
    return None


def preprocess(runtime: Runtime, stack: Stack, sources: Any, recipe: Preprocess) -> Batch | None:
    """None if the chip cannot do it. The usual way then finds out which part it cannot."""
    driver, count = runtime.driver, len(stack)
    placement, resampling = _plan(recipe, stack.size)
    try:
        sizes = stack.size, placement.canvas
        driver.capabilities.require("preprocess", resampling=resampling, sizes=sizes)
        with span("operation", "preprocess", pictures=count):
            tensor = driver.preprocess_stack(stack, placement, recipe)
    except Unsupported:
        return None
    runtime.count("preprocess", count)
    kept = tuple(sources) if isinstance(sources, list) else sources  # Its owner may change a list.
    geometries = functools.partial(_geometries, kept, count, placement)
    return Batch(runtime, tensor, recipe, count, kept, geometries)


def _may_be_on_chip(source: object) -> bool:
    return hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray)


@functools.lru_cache(256)
def _plan(recipe: Preprocess, size: Size) -> tuple[Placement, Resampling | None]:
    placement = recipe.placement(checked_size(*size, "The array"))
    return placement, Resampling.of(recipe) if placement.resamples else None


def _geometries(sources: Any, count: int, placement: Placement) -> Sequence[Geometry]:
    if isinstance(sources, tuple) and isinstance(sources[0], Image):
        return [image.geometry.then(placement) for image in sources]
    return [Geometry(placement.source, (placement,))] * count
