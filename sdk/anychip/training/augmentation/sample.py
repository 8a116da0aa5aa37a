"""One picture with the targets that move with it."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # uint8, of height x width x RGB
Boxes = NDArray[np.float64]  # rows of class, x1, y1, x2, y2

_LEAST_SHOWN = 0.25


@attrs.frozen(eq=False)
class Sample:
    image: Pixels
    boxes: Boxes | None = None
    mask: NDArray[Any] | None = None  # height x width x channels, over the whole picture


def clip_boxes(boxes: Boxes, x1: float, y1: float, x2: float, y2: float) -> Boxes:
    """Cut boxes to a window. A sliver of an object is too little to learn it from, so it goes."""
    clipped = boxes.copy()
    clipped[:, 1:] = boxes[:, 1:].clip((x1, y1, x1, y1), (x2, y2, x2, y2))
    before = boxes[:, 3:] - boxes[:, 1:3]
    after = clipped[:, 3:] - clipped[:, 1:3]
    most = np.minimum(before.prod(1), (x2 - x1) * (y2 - y1))
    is_shown = (after.prod(1) >= _LEAST_SHOWN * most) & (after > 0).all(1)
    return np.asarray(clipped[is_shown])
