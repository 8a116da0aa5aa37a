"""An affine map, applied alike to a picture, its boxes and its mask."""

import itertools
import math
from typing import Any, NamedTuple

import attrs
import cv2
import numpy as np
from numpy.typing import NDArray

from anychip.training.augmentation.sample import Boxes, Pixels, Sample, clip_boxes

Matrix = NDArray[np.float64]  # 3x3, for coordinates in which the first pixel spans 0 to 1

INTERPOLATIONS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR}
BORDERS = {
    "reflect": cv2.BORDER_REFLECT,
    "wrap": cv2.BORDER_WRAP,
    "constant": cv2.BORDER_CONSTANT,
    "nearest": cv2.BORDER_REPLICATE,
}
_CORNERS = [[1, 2], [3, 2], [1, 4], [3, 4]]  # as columns of a box's row


class Fill(NamedTuple):
    mode: str = "nearest"
    level: float = 0


@attrs.frozen(eq=False)
class Warp:
    matrix: Matrix
    interpolation: str | None = None  # None where any gives the same pixels
    fill: Fill | None = None  # None where nothing is left bare

    def joined(self, later: "Warp") -> "Warp | None":
        """One warp for both, which is faster and blurs less. None if their settings differ."""
        for ours, theirs in ((self.interpolation, later.interpolation), (self.fill, later.fill)):
            if ours and theirs and ours != theirs:
                return None
        return Warp(
            later.matrix @ self.matrix,
            self.interpolation or later.interpolation,
            self.fill or later.fill,
        )

    def apply(self, sample: Sample) -> Sample:
        fill = self.fill or Fill()
        height, width = sample.image.shape[:2]
        boxes, mask = sample.boxes, sample.mask
        if boxes is not None:
            boxes = self._move_boxes(boxes, width, height, fill.mode)
        if mask is not None:
            mask = self._move_mask(mask, width, height, fill.mode)
        image = _warp(sample.image, self.matrix, self.interpolation or "nearest", fill)
        return Sample(image, boxes, mask)

    def _move_boxes(self, boxes: Boxes, width: int, height: int, mode: str) -> Boxes:
        if mode in ("reflect", "wrap"):
            boxes = self._with_copies(boxes, width, height, is_mirrored=mode == "reflect")
        corners = _map(boxes[:, _CORNERS], self.matrix)
        moved = np.column_stack([boxes[:, 0], corners.min(1), corners.max(1)])
        return clip_boxes(moved, 0, 0, width, height)

    def _with_copies(self, boxes: Boxes, width: int, height: int, is_mirrored: bool) -> Boxes:
        """The fill shows the objects again. Unlabelled, they would be learnt as background."""
        frame = np.array([0, 0, 0, width, height])[_CORNERS]
        seen = _map(frame, np.linalg.inv(self.matrix)) / (width, height)
        spans = [range(math.floor(axis.min()), math.ceil(axis.max())) for axis in seen.T]
        copies = []
        for tile in sorted(itertools.product(*spans), key=any):  # The original comes first.
            copy = boxes.copy()
            for axis, (number, side) in enumerate(zip(tile, (width, height), strict=True)):
                ends = copy[:, 1 + axis :: 2]
                if is_mirrored and number % 2:
                    ends[:] = side - ends[:, ::-1]
                ends += number * side
            copies.append(copy)
        return np.concatenate(copies)

    def _move_mask(self, mask: NDArray[Any], width: int, height: int, mode: str) -> NDArray[Any]:
        """It warps each pixel's number, as OpenCV lacks some of the types that masks have."""
        rows, columns, channels = mask.shape
        scale = np.diag([columns / width, rows / height, 1])
        numbers = np.arange(1, rows * columns + 1, dtype=np.int32).reshape(rows, columns)
        # Its four bytes travel as four channels.
        as_bytes = numbers.view(np.uint8).reshape(rows, columns, 4)
        moved = _warp(as_bytes, scale @ self.matrix @ np.linalg.inv(scale), "nearest", Fill(mode))
        values = np.pad(mask.reshape(-1, channels), ((1, 0), (0, 0)))
        return np.asarray(values[moved.view(np.int32)[..., 0]])


def _map(points: NDArray[Any], matrix: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


def _warp(image: Pixels, matrix: Matrix, interpolation: str, fill: Fill) -> Pixels:
    by_centres = matrix[:2].copy()  # OpenCV puts the first pixel's centre at 0.
    by_centres[:, 2] += (matrix[:2, :2].sum(1) - 1) / 2
    return cv2.warpAffine(
        image,
        by_centres,
        image.shape[1::-1],
        flags=INTERPOLATIONS[interpolation],
        borderMode=BORDERS[fill.mode],
        borderValue=(fill.level,) * 4,
    )
