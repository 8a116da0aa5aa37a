"""A contact sheet of pictures with their targets drawn on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from anychip._support.command_line import printable
from anychip.training.augmentation.sample import Sample

_GAP = 4


def draw_sheet(
    samples: Sequence[Sample], labels: Sequence[int | None], names: Sequence[str]
) -> Image.Image:
    """`labels` has the class of each picture that has one."""
    across = math.ceil(math.sqrt(len(samples)))
    down = math.ceil(len(samples) / across)
    height = max(sample.image.shape[0] for sample in samples) + _GAP
    width = max(sample.image.shape[1] for sample in samples) + _GAP
    sheet = Image.new("RGB", (across * width + _GAP, down * height + _GAP), "white")
    for number, (sample, label) in enumerate(zip(samples, labels, strict=True)):
        row, column = divmod(number, across)
        sheet.paste(_tile(sample, label, names), (column * width + _GAP, row * height + _GAP))
    return sheet


def _tile(sample: Sample, label: int | None, names: Sequence[str]) -> Image.Image:
    tile = Image.fromarray(sample.image)
    if sample.mask is not None:
        mask = sample.mask
        classes = mask[..., 0].astype(int) if mask.shape[2] == 1 else mask.argmax(2)
        present, places = np.unique(classes, return_inverse=True)
        colours = np.array([_colour(number) for number in present], np.uint8)[places]
        overlay = Image.fromarray(colours).resize(tile.size, Image.Resampling.NEAREST)
        tile = Image.blend(tile, overlay, 0.4)
    pen = ImageDraw.Draw(tile)

    def write(number: int, x: float, y: float) -> None:
        name = printable(names[number]) if 0 <= number < len(names) else str(number)
        pen.rectangle(pen.textbbox((x + 1, y), name), _colour(number))
        pen.text((x + 1, y), name, "white")

    if sample.boxes is not None:
        for number, x1, y1, x2, y2 in sample.boxes:
            corners = (x1, y1, max(x1, x2 - 1), max(y1, y2 - 1))
            pen.rectangle(corners, outline=_colour(int(number)))
            write(int(number), x1, y1)
    if label is not None:
        write(label, 0, 0)
    return tile


def _colour(number: int) -> Any:
    """The golden angle keeps the hues of neighbouring classes far apart."""
    return ImageColor.getrgb(f"hsv({number * 137 % 360}, 100%, 75%)")
