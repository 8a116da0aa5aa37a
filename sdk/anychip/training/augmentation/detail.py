"""The steps that blur, sharpen, disturb or hide a picture's detail."""

import math

import attrs
import cv2
import numpy as np

from anychip._support.checks import brief, checked_field
from anychip.errors import ArgumentError
from anychip.training.augmentation.sample import Pixels
from anychip.training.augmentation.step import PixelStep, Range, bounded, interval, numbers_in
from anychip.training.config.fields import one_of

# By TensorFlow's names, in which "reflect" does not repeat the edge.
_PADDINGS = {
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "constant": cv2.BORDER_CONSTANT,
}
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13  # Pillow's ImageFilter.SMOOTH


@attrs.frozen(kw_only=True)
class Blur(PixelStep):
    filter_size: Range = interval(low=1, high=255, whole=True)
    padding: str = one_of(_PADDINGS, "reflect")
    constant_values: float = bounded(0)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        side = self.filter_size.draw_whole(rng)
        before, after = (side - 1) // 2, side // 2
        level = (255 * self.constant_values,) * 3
        padded = cv2.copyMakeBorder(
            image, before, after, before, after, _PADDINGS[self.padding], value=level
        )
        height, width = image.shape[:2]
        return cv2.blur(padded, (side, side), anchor=(0, 0))[:height, :width]


@attrs.frozen(kw_only=True)
class Sharpness(PixelStep):
    factor: Range = interval(start=0, low=0)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        amount = self.factor.draw(rng)
        kernel = -amount * _SMOOTH
        kernel[1, 1] += 1 + amount
        result = image.copy()  # The outermost pixels lack neighbours, and stay.
        result[1:-1, 1:-1] = cv2.filter2D(image, -1, kernel)[1:-1, 1:-1]
        return result


@attrs.frozen(kw_only=True)
class GaussianNoise(PixelStep):
    stddev: Range = interval(low=0, high=1)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        levels = 255 * self.stddev.draw(rng)
        noise = rng.standard_normal(image.shape, np.float32)
        return cv2.addWeighted(image, 1, noise, levels, 0, dtype=cv2.CV_8U)


@attrs.frozen(kw_only=True)
class JpegQuality(PixelStep):
    jpeg_quality: Range = interval(low=0, high=100, whole=True)

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        quality = [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality.draw_whole(rng)]
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1].copy()


def _colour(name: str, value: object) -> tuple[float, ...] | None:
    if value is None:
        return None
    levels = numbers_in(name, value)
    if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
        raise ArgumentError(f"{name} must be three levels from 0 to 255, not {brief(value)}.")
    return tuple(levels)


@attrs.frozen(kw_only=True)
class RectangleErasing(PixelStep):
    """Boxes and masks stay, as an object that is partly hidden is still there."""

    nrec: Range = interval((0, 3), low=0, high=1000, whole=True)
    area: Range = interval((0.05, 0.2), low=0, high=1)
    wh_ratio: Range = interval((0.2, 1.5), low=0.001)
    fill_method: str = one_of(("uniform", "random", "mosaic"), "random")
    color: tuple[float, ...] | None = checked_field(_colour, None)
    mode: str = one_of(("image", "batch"), "image")

    def __attrs_post_init__(self) -> None:
        if self.color and self.fill_method != "uniform":
            raise ArgumentError("color is for the fill_method uniform. Set that, or leave it out.")

    def apply(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        height, width = image.shape[:2]
        is_gray = (image[..., :1] == image).all()
        channels = 1 if is_gray else 3
        result = image.copy()
        for _ in range(self.nrec.draw_whole(rng)):
            area, ratio = self.area.draw(rng) * width * height, self.wh_ratio.draw(rng)
            sides = np.array([math.sqrt(area * ratio), math.sqrt(area / ratio)])
            centre = rng.random(2) * (width, height)
            ends = np.rint([centre - sides / 2, centre + sides / 2]).clip(0).astype(int)
            (x1, y1), (x2, y2) = ends
            patch = result[y1:y2, x1:x2]
            colours = rng.spawn(1)[0]  # How many it draws must not move the next rectangle.
            if self.fill_method == "uniform":
                patch[:] = (self.color or (0, 0, 0))[:channels]
            elif self.fill_method == "random":
                patch[:] = colours.integers(256, size=3)[:channels]
            else:
                patch[:] = colours.integers(256, size=(*patch.shape[:2], channels))
        return result
