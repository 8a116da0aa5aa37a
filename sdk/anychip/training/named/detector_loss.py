"""The built-in detector's loss: a quality focal loss on the scores, and GIoU on the boxes."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from anychip.errors import ArgumentError
from anychip.imaging.geometry import Size
from anychip.training.named.detector import STRIDES, centres

_RADIUS = 1.5  # A box is learnt by the cells within this many of its centre.
_SIDES = (3, 8)  # A grid learns the boxes whose long side spans this many of its cells.
_BOX_WEIGHT = 2
_TINY = 1e-7


class DetectorLoss:
    """`sizes` are those that the model will be given. The count of its cells tells them apart."""

    def __init__(self, sizes: Iterable[Size]) -> None:
        self._cells: dict[int, Tensor] = {}
        for size in set(sizes):
            if size.width % STRIDES[-1] or size.height % STRIDES[-1]:
                raise ArgumentError(
                    f"The detector takes sides that are multiples of {STRIDES[-1]}, unlike {size}."
                )
            cells = _cells(size)
            if self._cells.setdefault(len(cells), cells) is not cells:
                raise ArgumentError(
                    f"The detector cannot train at two sizes of one area. Replace {size}."
                )

    def __call__(self, outputs: Tensor, truths: Tensor) -> dict[str, Tensor]:
        """`truths` are rows of class, x1, y1, x2, y2, with the class -1 in spare rows."""
        with torch.autocast(outputs.device.type, enabled=False):
            rows = outputs.float().transpose(1, 2)
            cells = self._cells[rows.shape[1]].to(rows.device)
            image, cell, box = assign(cells, truths)
            true = truths[image, box]
            middles, sides = rows[image, cell, :4].chunk(2, dim=1)
            found = torch.cat([middles - sides / 2, middles + sides / 2], dim=1)
            iou, giou = overlaps(found, true[:, 1:])

            # Every box counts the same, though a small one has fewer cells.
            owners = image * truths.shape[1] + box
            counts = torch.bincount(owners)
            shares = counts[counts > 0].float().mean() / counts[owners]

            # A score learns how well its box fits, so that the best box survives suppression.
            scores = rows[..., 4:]
            wanted, weights = torch.zeros_like(scores), torch.ones_like(scores)
            places = image, cell, true[:, 0].long()
            wanted[places], weights[places] = iou.detach(), shares
            scores = scores.nan_to_num().clamp(_TINY, 1 - _TINY)  # torch raises on NaN.
            errors = functional.binary_cross_entropy(scores, wanted, weights, reduction="none")
            count = max(len(cell), 1)
            classes = (errors * (scores - wanted).square()).sum() / count
            boxes = (shares * (1 - giou)).sum() / count
        return {"loss": classes + _BOX_WEIGHT * boxes, "box_loss": boxes, "class_loss": classes}


@torch.no_grad()
def assign(cells: Tensor, truths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The indices of the image, the cell and the box, for each cell that is to learn a box."""
    truths = functional.pad(truths, (0, 0, 0, 1), value=-1)  # A batch may have no box at all.
    middles = (truths[:, None, :, 1:3] + truths[:, None, :, 3:5]) / 2
    sides = truths[:, None, :, 3:5] - truths[:, None, :, 1:3]
    strides = cells[:, 2:]
    # These are all [images, cells, boxes], and in cells.
    offsets = (cells[:, None, :2] - middles).abs() / strides[..., None]
    spans = sides / strides[..., None]
    longest = spans.amax(-1)
    # However thin a box is, the cell that holds its centre learns it.
    is_near = (offsets <= (spans / 2).clamp(0.5, _RADIUS)).all(-1)
    is_large_enough = (longest >= _SIDES[0]) | (strides == STRIDES[0])
    is_small_enough = (longest <= _SIDES[1]) | (strides == STRIDES[-1])
    fits = is_near & is_large_enough & is_small_enough & (truths[:, None, :, 0] >= 0)
    distance, nearest = offsets.square().sum(-1).masked_fill(~fits, torch.inf).min(-1)
    image, cell = distance.isfinite().nonzero(as_tuple=True)
    return image, cell, nearest[image, cell]


def overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the generalised IoU of each pair of rows of x1, y1, x2, y2."""

    def area(starts: Tensor, ends: Tensor) -> Tensor:
        return (ends - starts).clamp(min=0).prod(1)

    low, high = torch.minimum(a, b), torch.maximum(a, b)
    shared = area(high[:, :2], low[:, 2:])
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared + _TINY
    hull = area(low[:, :2], high[:, 2:]) + _TINY
    return shared / union, shared / union - (hull - union) / hull


def _cells(size: Size) -> Tensor:
    """Rows of x, y and stride in pixels, in the order of the detector's output."""
    grids = []
    for stride in STRIDES:
        points = centres(size.height // stride, size.width // stride).T * stride
        grids.append(functional.pad(points, (0, 1), value=stride))
    return torch.cat(grids)
