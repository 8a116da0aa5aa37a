"""What a batch's targets are, which decides whether and how they move with their pictures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.checks import brief
from anychip.datasets.boxes import NO_CLASS, LabelledImage, pad_boxes
from anychip.errors import InputError
from anychip.imaging.geometry import Geometry, Placement, Size, distortion, scales_and_offsets
from anychip.training.augmentation.sample import Boxes, Pixels, Sample
from anychip.training.loading.sources import Ragged, stack

Kind = Literal["classes", "boxes", "masks", "other"]

_SMALLEST_MASK = 6  # Rows of boxes and of keypoints are narrower.


def are_labelled(targets: Any) -> bool:
    return isinstance(targets, list) and bool(targets) and isinstance(targets[0], LabelledImage)


def have_boxes_in_dicts(targets: Any) -> bool:
    """As torchvision has them, for each picture or for the batch."""
    first = targets[0] if isinstance(targets, tuple | list) and targets else targets
    return isinstance(first, Mapping) and "boxes" in first


def as_labelled(target: Any) -> LabelledImage:
    """A user's own boxes, in the form that a reader gives."""
    if isinstance(target, LabelledImage):
        return target
    return LabelledImage("", _checked_boxes(target))


def rows_of(targets: Any) -> list[Any]:
    """Each example's target, in arrays of its own."""
    if isinstance(targets, Ragged) or are_labelled(targets):
        return [row if isinstance(row, LabelledImage) else _copy(row) for row in targets]
    if isinstance(targets, Mapping):
        return [dict(zip(targets, row, strict=True)) for row in rows_of(tuple(targets.values()))]
    if isinstance(targets, tuple | list) and not all(map(np.isscalar, targets)):
        return list(zip(*map(rows_of, targets), strict=True))
    return list(_copy(targets))


@attrs.frozen
class TargetForm:
    kind: Kind = "other"
    channel_axis: int | None = None  # of one mask, if it has channels
    is_on_source: bool = False  # whether a mask has its picture's size, or covers the tensor

    @classmethod
    def of(
        cls,
        targets: Any,
        size: Size,
        source_sizes: Callable[[], list[Size]],
        is_detector: bool,
        is_classifier: bool,
    ) -> "TargetForm":
        """From some of the targets, the sizes of their tensor and pictures, and the run's kind."""
        if are_labelled(targets):
            return cls("boxes")
        if not (isinstance(targets, Ragged) or hasattr(targets, "shape")):
            return cls()
        try:
            rows = [np.asarray(row) for row in rows_of(targets)]
        except (TypeError, ValueError, RuntimeError):  # the user's own objects
            return cls()
        if any(row.dtype.kind not in "biuf" for row in rows):
            return cls()
        if _are_boxes(rows, is_detector):
            return cls("boxes")
        ranks = {row.ndim for row in rows}
        if ranks == {0} and rows[0].dtype.kind != "f":
            return cls("classes")
        if ranks <= {0, 1}:
            return cls("classes" if is_classifier else "other")
        # Maps of other values may be depths or directions, which a warp would make untrue.
        if ranks not in ({2}, {3}) or any((row % 1).any() for row in rows):
            return cls()
        return cls._of_masks(rows, size, source_sizes())

    @classmethod
    def _of_masks(cls, rows: list[NDArray[Any]], size: Size, sources: list[Size]) -> "TargetForm":
        for axis in (None,) if rows[0].ndim == 2 else (2, 0):
            form = cls("masks", axis)
            masks = [form._channels_last(row) for row in rows]
            if masks[0].shape[2] > 1 and not all(np.isin(mask, (0, 1)).all() for mask in masks):
                continue
            sizes = [mask.shape[1::-1] for mask in masks]
            if sizes == sources:
                return attrs.evolve(form, is_on_source=True)
            is_smaller = min(sizes[0]) >= _SMALLEST_MASK and distortion(sizes[0][::-1], size) < 1.1
            if len(set(sizes)) == 1 and (sizes[0] == size or is_smaller):
                return form
        return cls()

    def placed(self, target: Any, geometry: Geometry, usual: Size) -> Any:
        """The target in the tensor that `geometry` leads to. `usual` is the recipe's own size."""
        if self.kind == "boxes":
            return as_labelled(target).targets(geometry)
        if self.kind != "masks":
            return target
        mask = self._channels_last(target)
        size = Size(*mask.shape[1::-1])
        if self.is_on_source and size == geometry.source_size:
            return self._as_it_came(_move_mask(mask, geometry))
        if size == usual:  # It keeps to the tensor's size, where that changes.
            stretch = Geometry(size, (Placement(size, geometry.size, geometry.size),))
            return self._as_it_came(_move_mask(mask, stretch))
        if self.is_on_source:
            raise InputError(
                f"A {geometry.source_size} picture has a {size} mask. Give each mask the size of "
                "its picture."
            )
        return target

    def sample(self, image: Pixels, target: Any) -> Sample:
        """From a target that is in the picture's own pixels."""
        if self.kind == "boxes":
            return Sample(image, boxes=_checked_boxes(target))
        if self.kind == "masks":
            return Sample(image, mask=self._channels_last(target))
        return Sample(image)

    def target(self, sample: Sample, original: Any) -> Any:
        """The target of a sample that has been moved, in the form that it came in."""
        if sample.mask is None:
            return original if sample.boxes is None else sample.boxes
        return self._as_it_came(sample.mask)

    def batch(self, rows: Sequence[Any], original: Any) -> Any:
        if self.kind != "boxes":
            return stack(rows)
        padded = pad_boxes([_checked_boxes(boxes) for boxes in rows])
        # A loss may count on the number of rows that the user padded to.
        wanted = original.shape[1] if len(getattr(original, "shape", ())) == 3 else 0
        spare = np.zeros((len(rows), max(0, wanted - padded.shape[1]), 5), np.float32)
        spare[..., 0] = NO_CLASS
        return np.concatenate([padded, spare], axis=1)

    def _as_it_came(self, mask: NDArray[Any]) -> NDArray[Any]:
        if self.channel_axis is None:
            return mask[..., 0]
        return np.moveaxis(mask, 2, self.channel_axis)

    def _channels_last(self, mask: NDArray[Any]) -> NDArray[Any]:
        if self.channel_axis is None:
            return mask[..., None]
        return np.moveaxis(mask, self.channel_axis, 2)


def _move_mask(mask: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    """Each pixel takes the nearest value, and a letterbox's border is 0."""
    if geometry.size == geometry.source_size and scales_and_offsets(geometry) == ((1, 0), (1, 0)):
        return mask
    places = []
    for axis, (scale, offset) in enumerate(scales_and_offsets(geometry)):
        centres = (np.arange(geometry.size[axis]) + 0.5 - offset) / scale
        places.append(np.floor(centres).clip(-1, geometry.source_size[axis]).astype(int) + 1)
    x, y = places
    return np.asarray(np.pad(mask, ((1, 1), (1, 1), (0, 0)))[y][:, x])


def _are_boxes(rows: Sequence[NDArray[Any]], is_detector: bool) -> bool:
    if all(not row.size for row in rows):
        return is_detector or any(row.shape[1:] == (5,) for row in rows)
    if any(row.size and row.shape[1:] != (5,) for row in rows):
        return False
    if is_detector:
        return True
    boxes = np.concatenate([row for row in rows if row.size]).astype(np.float64)
    boxes = boxes[boxes[:, 0] != NO_CLASS]
    are_fractions = len(boxes) and (boxes[:, 1:] <= 1).all()
    return not are_fractions and bool(_are_sound(boxes).all())


def _are_sound(boxes: Boxes) -> NDArray[np.bool_]:
    has_class = (boxes[:, 0] >= 0) & (boxes[:, 0] == np.rint(boxes[:, 0]))
    return np.asarray(has_class & (boxes[:, 3:] >= boxes[:, 1:3]).all(1))


def _checked_boxes(target: Any) -> Boxes:
    wanted = "Boxes must be rows of class, x1, y1, x2, y2 in the picture's pixels"
    try:
        boxes = np.asarray(target, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {brief(target)}.") from None
    if boxes.size and boxes.shape[1:] != (5,):
        raise InputError(f"{wanted}, not an array of shape {list(boxes.shape)}.")
    boxes = boxes.reshape(-1, 5)
    boxes = boxes[boxes[:, 0] != NO_CLASS]
    if len(wrong := boxes[~_are_sound(boxes)]):
        raise InputError(f"{wanted}, not {wrong[0].tolist()}.")
    return np.asarray(boxes)


def _copy(value: Any) -> Any:
    return np.asarray(value.detach().cpu() if hasattr(value, "is_cuda") else value).copy()
