"""A classifier: a new head on a backbone."""

import torch
from torch import Tensor, nn

from anychip.training.named.resnet import ResNet


class Classifier(nn.Module):
    """The backbone is our ResNet, or a hub model that gives `width` features for each picture."""

    def __init__(self, backbone: nn.Module, width: int, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.backbone = backbone
        pooling = []
        self._has_maps = isinstance(backbone, ResNet)
        if self._has_maps:
            pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
            backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.head = nn.Sequential(*pooling, nn.Dropout(dropout), nn.Linear(width, classes))

    def forward(self, image: Tensor) -> Tensor:
        features = self.backbone(image)
        logits: Tensor = self.head(features[-1] if self._has_maps else features)
        return logits
