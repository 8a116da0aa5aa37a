"""The steps that change each pixel's colour."""

from typing import Any

import attrs
import cv2
import numpy as np
from numpy.typing import NDArray

from anychip.training.augmentation.sample import Pixels
from anychip.training.augmentation.step import PixelStep, Range, bounded, interval

_LEVELS = np.arange(256.0)


def _look_up(image: Pixels, table: NDArray[Any]) -> Pixels:
    """The table has a row for each level, and may have a column for each channel."""
    return cv2.LUT(image, np.rint(table).clip(0, 255).astype(np.uint8).reshape(256, 1, -1))


def _to_hsv(image: Pixels) -> NDArray[Any]:
    """Hue is in degrees, and the others run to 1. Bytes would be too coarse for the way back."""
    return cv2.cvtColor(np.multiply(image, np.float32(1 / 255)), cv2.COLOR_RGB2HSV)


def _shift_hsv(image: Pixels, hue: float = 0, saturation: float = 0, value: float = 0) -> Pixels:
    hsv = _to_hsv(image)
    if hue:
        degrees = hsv[..., 0] + hue % 1 * 360
        hsv[..., 0] = degrees - np.float32(360) * (degrees >= 360)
    for channel, delta in ((1, saturation), (2, value)):
        if delta:
            hsv[..., channel] = (hsv[..., channel] + delta).clip(0, 1)
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), alpha=255)


@attrs.frozen(kw_only=True)
class Brightness(PixelStep):
    factor: Range = interval(around=0)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        levels = round(self.factor.draw(rng) / self.units.scale)
        return cv2.add(image, np.full(4, levels, np.float64))


@attrs.frozen(kw_only=True)
class Contrast(PixelStep):
    factor: Range = interval(around=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        gain = self.factor.draw(rng)
        means = np.array(cv2.mean(image)[:3])
        return _look_up(image, (_LEVELS[:, None] - means) * gain + means)


@attrs.frozen(kw_only=True)
class Gamma(PixelStep):
    gamma: Range = interval(low=0)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _look_up(image, 255 * (_LEVELS / 255) ** self.gamma.draw(rng))


@attrs.frozen(kw_only=True)
class Hue(PixelStep):
    delta: Range = interval(around=0, low=-1, high=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _shift_hsv(image, hue=self.delta.draw(rng))


@attrs.frozen(kw_only=True)
class Saturation(PixelStep):
    delta: Range = interval(around=0, low=-1, high=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _shift_hsv(image, saturation=self.delta.draw(rng))


@attrs.frozen(kw_only=True)
class Value(PixelStep):
    delta: Range = interval(around=0, low=-1, high=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _shift_hsv(image, value=self.delta.draw(rng))


@attrs.frozen(kw_only=True)
class Hsv(PixelStep):
    hue_delta: Range = interval(around=0, low=-1, high=1)
    saturation_delta: Range = interval(around=0, low=-1, high=1)
    value_delta: Range = interval(around=0, low=-1, high=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        deltas = (self.hue_delta, self.saturation_delta, self.value_delta)
        return _shift_hsv(image, *(delta.draw(rng) for delta in deltas))


@attrs.frozen(kw_only=True)
class RgbToHsv(PixelStep):
    change_rate: float = bounded(0.25)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)


@attrs.frozen(kw_only=True)
class Grayscale(PixelStep):
    change_rate: float = bounded(0.25)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


@attrs.frozen(kw_only=True)
class Posterize(PixelStep):
    bits: Range = interval(low=1, high=8, whole=True)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return image & (256 - (256 >> self.bits.draw_whole(rng)))


@attrs.frozen(kw_only=True)
class Invert(PixelStep):
    change_rate: float = bounded(0.25)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return 255 - image


@attrs.frozen(kw_only=True)
class Solarize(PixelStep):
    change_rate: float = bounded(0.25)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        return _look_up(image, np.where(rng.integers(256) <= _LEVELS, 255 - _LEVELS, _LEVELS))


@attrs.frozen(kw_only=True)
class Autocontrast(PixelStep):
    """Each channel is stretched, once `cutoff` percent of its pixels are cut from either end."""

    cutoff: float = bounded(10, 49)
    change_rate: float = bounded(0.25)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        tables = []
        for channel in range(3):
            totals = np.bincount(image[..., channel].ravel(), minlength=256).cumsum()
            cut = totals[-1] * self.cutoff // 100
            low, high = np.searchsorted(totals, [cut + 1, totals[-1] - cut])
            tables.append((_LEVELS - low) * 255 / (high - low) if high > low else _LEVELS)
        return _look_up(image, np.column_stack(tables))
