"""Pixel formats, fill colours, and what the samples of an NV12 image mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, get_args

import attrs
import numpy as np

from anychip._support.checks import brief, choice, integer
from anychip.errors import ArgumentError, Error

if TYPE_CHECKING:
    from numpy.typing import NDArray

# What becomes of transparency. "drop" shows the colours beneath it, as Pillow's convert does.
Alpha = Literal["white", "drop"]
ALPHAS: tuple[Alpha, ...] = get_args(Alpha)
Format = Literal["rgb", "bgr", "gray", "nv12"]
"""The name of a pixel format."""
FORMATS: tuple[Format, ...] = get_args(Format)
Rgb = tuple[int, int, int]
"""A colour as its red, green and blue levels, each from 0 to 255."""

# The shares of red and blue in luma, from ITU-R BT.601, BT.709 and BT.2020.
_LUMA_SHARES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
# What most pretrained networks are normalised by, for pixels from 0 to 1.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _matrix(name: object) -> str:
    spelling = name.replace(".", "").replace("-", "") if isinstance(name, str) else name
    return choice("colour matrix", spelling, _LUMA_SHARES)


def _range(name: object) -> str:
    return choice("colour range", name, ("limited", "full"))


@attrs.frozen
class Yuv:
    """How Y, U and V relate to RGB. Cameras usually give limited range, and JPEG full range.

    Attributes:
        matrix: "bt601", "bt709" or "bt2020".
        range: "limited", where luma runs from 16 to 235, or "full".

    >>> hal.Yuv("bt709").samples((255, 255, 255))
    (235, 128, 128)
    """

    matrix: str = attrs.field(default="bt601", converter=_matrix)
    range: str = attrs.field(default="limited", converter=_range)

    @property
    def black(self) -> int:
        """The luma level of black: 16 in limited range, and 0 in full range."""
        return 16 if self.range == "limited" else 0

    def overridden(self, matrix: str | None, range: str | None) -> Yuv:
        """Return a copy with this matrix and this range. None keeps the present one."""
        return Yuv(matrix or self.matrix, range or self.range) if matrix or range else self

    def from_rgb(self) -> NDArray[np.float64]:
        """Return the 3x4 matrix that takes (R, G, B, 1) to (Y, U, V), in levels of 255."""
        red, blue = _LUMA_SHARES[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        u = ((0, 0, 1) - luma) / (2 - 2 * blue)
        v = ((1, 0, 0) - luma) / (2 - 2 * red)
        spans = (219, 224, 224) if self.range == "limited" else (255, 255, 255)
        linear = np.stack([luma, u, v]) * np.array(spans)[:, None] / 255
        return np.column_stack([linear, (self.black, 128, 128)])

    def to_rgb(self) -> NDArray[np.float64]:
        """Return the 3x4 matrix that takes (Y, U, V, 1) to (R, G, B), in levels of 255."""
        square = np.vstack([self.from_rgb(), (0, 0, 0, 1)])
        return np.ascontiguousarray(np.linalg.inv(square)[:3], np.float64)

    def to_other(self, other: Yuv) -> NDArray[np.float64]:
        """Return the 3x4 matrix that takes (Y, U, V, 1) to the Y, U and V of `other`."""
        return np.asarray(other.from_rgb() @ np.vstack([self.to_rgb(), (0, 0, 0, 1)]))

    def samples(self, colour: Rgb) -> tuple[int, int, int]:
        """Return the Y, U and V that an image stores for an RGB colour."""
        y, u, v = np.rint(self.from_rgb() @ (*colour, 1)).clip(0, 255).astype(int).tolist()
        return y, u, v


DEFAULT_YUV = Yuv()


def pixel_format(name: object) -> Format:
    return choice("pixel format", "gray" if name == "grey" else name, FORMATS)


def fill_colour(value: Any, error: type[Error] = ArgumentError) -> Rgb:
    """One level or three, as red, green and blue."""
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    values = value if is_array or isinstance(value, list | tuple) else [value]
    levels = [integer("fill", level, 0, 255, error) for level in values]
    if len(levels) not in (1, 3):
        raise error(f"fill must be one level or red, green and blue, not {brief(value)}.")
    red, green, blue = levels if len(levels) == 3 else levels * 3
    return red, green, blue


def in_channels(colour: Rgb, format: Format) -> Rgb:
    """Return an RGB colour as the channels of an rgb, bgr or gray image hold it.

    >>> hal.in_channels((255, 128, 0), "bgr")
    (0, 128, 255)
    """
    red, green, blue = colour
    if format == "gray":
        level = round(0.299 * red + 0.587 * green + 0.114 * blue)
        return level, level, level
    return (blue, green, red) if format == "bgr" else colour
