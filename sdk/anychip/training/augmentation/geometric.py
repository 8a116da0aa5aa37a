"""The steps that move the picture. Each draws a matrix from old positions to new ones."""

import math

import attrs
import numpy as np

from anychip.imaging.geometry import Size
from anychip.training.augmentation.step import Range, Step, bounded, interval
from anychip.training.augmentation.warping import BORDERS, INTERPOLATIONS, Fill, Matrix, Warp
from anychip.training.config.fields import number, one_of

# The factors of x and y. ST's last mode picks one of three.
_FLIPS = {
    "horizontal": [(-1, 1)],
    "vertical": [(1, -1)],
    "horizontal_and_vertical": [(-1, 1), (1, -1), (-1, -1)],
}


def _affine(xx: float, xy: float, x: float, yx: float, yy: float, y: float) -> Matrix:
    return np.array([[xx, xy, x], [yx, yy, y], [0, 0, 1]], np.float64)


def _about_centre(xx: float, xy: float, yx: float, yy: float, size: Size) -> Matrix:
    x, y = size.width / 2, size.height / 2
    return _affine(xx, xy, x - xx * x - xy * y, yx, yy, y - yx * x - yy * y)


@attrs.frozen(kw_only=True)
class GeometricStep(Step):
    def draw(self, size: Size, rng: np.random.Generator) -> Warp:
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class Flip(GeometricStep):
    mode: str = one_of(_FLIPS, "horizontal")
    change_rate: float = bounded(0.5)

    def draw(self, size: Size, rng: np.random.Generator) -> Warp:
        choices = _FLIPS[self.mode]
        x, y = choices[rng.integers(len(choices))]
        return Warp(_about_centre(x, 0, 0, y, size))


@attrs.frozen(kw_only=True)
class Crop(GeometricStep):
    """The part of the window that lies inside the picture is stretched over all of it."""

    crop_center_x: Range = interval((0.25, 0.75), low=0, high=1)
    crop_center_y: Range = interval((0.25, 0.75), low=0, high=1)
    crop_width: Range = interval((0.6, 0.9), low=0.01, high=1)
    crop_height: Range = interval((0.6, 0.9), low=0.01, high=1)
    interpolation: str = one_of(INTERPOLATIONS, "bilinear")
    change_rate: float = bounded(0.9)

    def draw(self, size: Size, rng: np.random.Generator) -> Warp:
        centre = np.array([self.crop_center_x.draw(rng), self.crop_center_y.draw(rng)])
        sides = np.array([self.crop_width.draw(rng), self.crop_height.draw(rng)])
        start, end = np.maximum(centre - sides / 2, 0), np.minimum(centre + sides / 2, 1)
        scale = 1 / (end - start)
        shift = -start * size * scale
        return Warp(_affine(scale[0], 0, shift[0], 0, scale[1], shift[1]), self.interpolation)


@attrs.frozen(kw_only=True)
class _Filling(GeometricStep):
    """It may leave part of the picture bare."""

    fill_mode: str = one_of(BORDERS, "reflect")
    fill_value: float = number(0, low=-math.inf)
    interpolation: str = one_of(INTERPOLATIONS, "bilinear")

    def draw(self, size: Size, rng: np.random.Generator) -> Warp:
        level = (self.fill_value - self.units.offset) / self.units.scale
        return Warp(self._matrix(size, rng), self.interpolation, Fill(self.fill_mode, level))

    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class Translation(_Filling):
    width_factor: Range = interval(around=0, low=-1, high=1)
    height_factor: Range = interval(around=0, low=-1, high=1)

    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        x = self.width_factor.draw(rng) * size.width
        y = self.height_factor.draw(rng) * size.height
        return _affine(1, 0, x, 0, 1, y)


@attrs.frozen(kw_only=True)
class Rotation(_Filling):
    """In whole turns, anticlockwise."""

    factor: Range = interval(around=0, low=-1, high=1)

    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        angle = self.factor.draw(rng) * math.tau
        cos, sin = math.cos(angle), math.sin(angle)
        return _about_centre(cos, sin, -sin, cos, size)


@attrs.frozen(kw_only=True)
class Zoom(_Filling):
    """The view grows by the factor, so a positive one zooms out."""

    width_factor: Range = interval(around=0, low=-0.99, high=3)
    height_factor: Range | None = interval(None, around=0, low=-0.99, high=3)

    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        x = self.width_factor.draw(rng)
        y = self.height_factor.draw(rng) if self.height_factor else x
        return _about_centre(1 / (1 + x), 0, 0, 1 / (1 + y), size)


@attrs.frozen(kw_only=True)
class Shear(_Filling):
    """In whole turns, about the top left corner. At a quarter turn the picture would be a line."""

    factor: Range = interval(around=0, low=-0.2, high=0.2)

    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        angle = self.factor.draw(rng) * math.tau
        return _affine(1, math.tan(angle), 0, 0, 1 / math.cos(angle), 0)


@attrs.frozen(kw_only=True)
class ShearX(Shear):
    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        return _affine(1, math.sin(self.factor.draw(rng) * math.tau), 0, 0, 1, 0)


@attrs.frozen(kw_only=True)
class ShearY(Shear):
    def _matrix(self, size: Size, rng: np.random.Generator) -> Matrix:
        return _affine(1, 0, 0, math.sin(self.factor.draw(rng) * math.tau), 1, 0)
