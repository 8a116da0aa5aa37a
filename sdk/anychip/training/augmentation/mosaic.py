"""Parts of four pictures in one."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip.training.augmentation.sample import Sample, clip_boxes
from anychip.training.augmentation.step import Range, Step, bounded, interval


@attrs.frozen(kw_only=True)
class Mosaic(Step):
    """A point cuts the picture in four. Each part shows a window of one sample, unscaled."""

    center_x: Range = interval((0.25, 0.75), low=0, high=1)
    center_y: Range = interval((0.25, 0.75), low=0, high=1)
    change_rate: float = bounded(0.5)

    def apply(self, samples: Sequence[Sample], rng: np.random.Generator) -> Sample:
        first = samples[0]
        height, width = first.image.shape[:2]
        # The cuts fall between a mask's pixels, which may be larger than the picture's.
        rows, columns = (height, width) if first.mask is None else first.mask.shape[:2]
        x, y = round(self.center_x.draw(rng) * columns), round(self.center_y.draw(rng) * rows)
        parts = itertools.product(((0, y), (y, rows)), ((0, x), (x, columns)))
        image = np.empty_like(first.image)
        mask = None if first.mask is None else np.empty_like(first.mask)
        boxes = []
        scale = np.array([width / columns, height / rows])
        for place, ((top, bottom), (left, right)) in zip(rng.permutation(4), parts, strict=True):
            sample = samples[place]
            start, end = np.array([left, top]), np.array([right, bottom])
            source = rng.integers((columns, rows) - (end - start), endpoint=True)
            if mask is not None and sample.mask is not None:
                mask[_window(start, end - start)] = sample.mask[_window(source, end - start)]
            start, end, source = np.rint(np.stack([start, end, source]) * scale).astype(int)
            source = np.minimum(source, (width, height) - (end - start))
            image[_window(start, end - start)] = sample.image[_window(source, end - start)]
            if sample.boxes is not None:
                moved = sample.boxes + np.r_[0, start - source, start - source]
                boxes.append(clip_boxes(moved, *start, *end))
        return Sample(image, np.concatenate(boxes) if boxes else None, mask)


def _window(corner: NDArray[np.intp], sides: NDArray[np.intp]) -> tuple[slice, slice]:
    return slice(corner[1], corner[1] + sides[1]), slice(corner[0], corner[0] + sides[0])
