"""A small detector with no anchors. Each cell of three grids scores the classes and gives a box."""

import math

import torch
from torch import Tensor, nn

from anychip.training.named.resnet import ResNet

STRIDES = (8, 16, 32)
_WIDTH = 64
_FIRST_SCORE = 0.01  # Nearly every cell is background, and a start at 0.5 would swamp the loss.
_FIRST_SIDE = 4  # in cells
_LARGEST_LOG = 4.0  # keeps a side finite in float16


class Head(nn.Module):
    """Scores and boxes come from separate layers, so that each gets an int8 range of its own."""

    def __init__(self, classes: int, dropout: float) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(_WIDTH, 3), _conv(_WIDTH, 3), nn.Dropout2d(dropout))
        self.boxes = nn.Conv2d(_WIDTH, 4, 1)
        self.scores = nn.Conv2d(_WIDTH, classes, 1)
        for layer, start in ((self.boxes, 0), (self.scores, -math.log(1 / _FIRST_SCORE - 1))):
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, start)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.body(x)
        return self.boxes(x), self.scores(x)


class Detector(nn.Module):
    """Its output has the layout `yolov8`: [N, 4 + classes, cells], with the boxes in pixels."""

    def __init__(self, backbone: ResNet, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = nn.ModuleList(_conv(width, 1) for width in backbone.widths[1:])
        self.upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.head = nn.ModuleList(Head(classes, dropout) for _ in STRIDES)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        features = self.backbone(image)
        coarse = self.neck[2](features[2])
        middle = self.neck[1](features[1]) + self.upsample(coarse)
        fine = self.neck[0](features[0]) + self.upsample(middle)
        return decode([self.head[0](fine), self.head[1](middle), self.head[2](coarse)])


def centres(rows: int, columns: int) -> Tensor:
    """[2, cells]: the x and y of each cell's centre, in cells."""
    y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    return torch.stack([x.flatten(), y.flatten()]) + 0.5


def decode(levels: list[tuple[Tensor, Tensor]]) -> Tensor:
    """A box is its centre's offset from the cell's, and the logarithms of its sides, in cells."""
    parts = []
    for (boxes, scores), stride in zip(levels, STRIDES, strict=True):
        cells = centres(*boxes.shape[2:]).to(boxes.device)
        values = boxes.float().flatten(2)
        middles = (values[:, :2] + cells) * stride
        sides = values[:, 2:].clamp(max=_LARGEST_LOG).exp() * (_FIRST_SIDE * stride)
        parts.append(torch.cat([middles, sides, scores.float().flatten(2).sigmoid()], dim=1))
    return torch.cat(parts, dim=2)


def _conv(inputs: int, side: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, _WIDTH, side, padding=side // 2, bias=False),
        nn.BatchNorm2d(_WIDTH),
        nn.ReLU(inplace=True),
    )
