"""What every step has, and the kinds of argument that steps take."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from anychip._support.checks import brief, checked_field
from anychip.errors import ArgumentError
from anychip.training.augmentation.sample import Pixels
from anychip.training.config.fields import as_number, split_items


class Range(NamedTuple):
    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> float:
        return rng.uniform(self.low, self.high)

    def draw_whole(self, rng: np.random.Generator) -> int:
        return int(rng.integers(int(self.low), int(self.high), endpoint=True))


@attrs.frozen
class Units:
    """ST measures brightness and `fill_value` after rescaling: level * scale + offset."""

    scale: float = 1 / 255
    offset: float = 0


def numbers_in(name: str, value: object) -> list[float]:
    items = split_items(value) if isinstance(value, str) else value
    return [
        as_number(name, item) for item in (items if isinstance(items, list | tuple) else [items])
    ]


def interval(
    default: Any = attrs.NOTHING,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    around: float | None = None,
    start: float | None = None,
    whole: bool = False,
) -> Any:
    """A range. One number is a distance `around` a middle, the end from a `start`, or itself."""

    def convert(name: str, value: object) -> Range | None:
        if value is None:
            return None
        ends = numbers_in(name, value)
        if len(ends) == 1 and around is not None:
            ends = [around - abs(ends[0]), around + abs(ends[0])]
        elif len(ends) == 1:
            ends = [ends[0] if start is None else start, ends[0]]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise ArgumentError(f"{name} must be a number or (low, high), not {brief(value)}.")
        if ends[0] < low or ends[1] > high:
            raise ArgumentError(
                f"{name} gives the range {ends[0]:g} to {ends[1]:g}. "
                f"Keep it within {low:g} to {high:g}."
            )
        if whole and any(end % 1 for end in ends):
            raise ArgumentError(f"{name} must be whole numbers, not {brief(value)}.")
        return Range(*ends)

    return checked_field(convert, default)


def bounded(default: float, high: float = 1) -> Any:
    def convert(name: str, value: object) -> float:
        number = as_number(name, value)
        if not 0 <= number <= high:
            raise ArgumentError(f"{name} must be from 0 to {high:g}, not {number:g}.")
        return number

    return checked_field(convert, default)


@attrs.frozen(kw_only=True)
class Step:
    change_rate: float = bounded(1)
    units: Units = Units()

    def is_drawn(self, rng: np.random.Generator) -> bool:
        return rng.random() < self.change_rate


@attrs.frozen(kw_only=True)
class PixelStep(Step):
    """It moves nothing, so it suits any targets."""

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        """Return a new image, and leave this one as it is."""
        raise NotImplementedError
