"""Test pictures and files, made from a seed."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]


def photo(width: int, height: int, seed: int = 0) -> Array:
    """Smooth colour under sharp light and shade, as in a photo.

    So it survives NV12 nearly whole, yet shows a wrong filter or a shift of one pixel.
    """
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    span = max(width, height, 128)
    phases = random.uniform(0, 2 * np.pi, 3)
    waves = [np.sin((a * x + b * y) / span + p) for (a, b), p in zip(_SLOPES, phases, strict=True)]
    blocks = random.integers(-60, 61, (height // 7 + 1, width // 5 + 1))[y // 7, x // 5]
    shade = blocks + random.integers(-25, 26, (height, width))
    pixels: Array = (128 + 40 * np.dstack(waves) + shade[..., None]).round().astype(np.uint8)
    return pixels


_SLOPES = ((3, 1), (-1, 3), (2, -2))


def encode(pixels: Array | Image.Image, codec: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, codec, **options)
    return file.getvalue()


def tagged(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
