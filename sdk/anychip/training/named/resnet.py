"""The built-in models' backbone. Every backend runs its layers, and they quantise well."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from anychip.errors import ModelError
from anychip.hub.configs import Configs
from anychip.hub.repository import Repository
from anychip.hub.weights import read_tensors
from anychip.imaging.colour import IMAGENET_MEAN, IMAGENET_STD
from anychip.imaging.recipe import Preprocess

_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.act1 = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.act2 = nn.ReLU(inplace=True)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.act1(self.bn1(self.conv1(x)))
        result: Tensor = self.act2(self.bn2(self.conv2(y)) + self.downsample(x))
        return result


class ResNet(nn.Module):
    """Its weights have the names that timm and torchvision give them."""

    widths = (64, 128, 256, 512)

    def __init__(self, depths: Sequence[int] = _DEPTHS["resnet18"], channels: int = 3) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.act1 = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, padding=1)
        self.layer1 = _stage(64, 64, depths[0], stride=1)
        self.layer2 = _stage(64, 128, depths[1], stride=2)
        self.layer3 = _stage(128, 256, depths[2], stride=2)
        self.layer4 = _stage(256, 512, depths[3], stride=2)

    @classmethod
    def pretrained(cls, repository: Repository, recipe: Preprocess) -> Self:
        configs = Configs.of(repository)
        depths = _DEPTHS.get(str(configs.model.get("architecture")))
        if not depths:
            raise ModelError(
                f"model.backbone must be one of timm's {' or '.join(_DEPTHS)}, unlike "
                f"{repository}. To train another classifier, name it in model.name."
            )
        network = cls(depths)
        weights = {k: v for k, v in read_tensors(repository).items() if not k.startswith("fc.")}
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise ModelError(
                f"The weights of {repository} do not fit its config.json. Replace them."
            ) from error
        usual = Preprocess(1, 1, mean=IMAGENET_MEAN, std=IMAGENET_STD)
        network.change_recipe(configs.recipe(False, {}) or usual, recipe)
        return network

    @torch.no_grad()
    def change_recipe(self, old: Preprocess, new: Preprocess) -> None:
        """Rewrite the first layer, to see the same picture in other channels or another scaling."""
        gain, bias = (torch.tensor(values).float().expand(3) for values in (new.gain, new.bias))
        if new.channels == "bgr":
            gain, bias = gain.flip(0), bias.flip(0)
        # The old input is `factor` times the new one, plus `shift`.
        factor = torch.tensor(old.gain).float() / gain
        shift = torch.tensor(old.bias).float() - factor * bias
        assert self.bn1.running_mean is not None
        self.bn1.running_mean -= self.conv1.weight.sum((2, 3)) @ shift
        kernel = self.conv1.weight * factor[:, None, None]
        if new.channels == "bgr":
            kernel = kernel.flip(1)
        elif new.channels == "gray":
            kernel = kernel.sum(1, keepdim=True)
        self.conv1.weight = nn.Parameter(kernel)
        self.conv1.in_channels = kernel.shape[1]

    def forward(self, image: Tensor) -> list[Tensor]:
        """The feature maps at strides of 8, 16 and 32."""
        x = self.maxpool(self.act1(self.bn1(self.conv1(image))))
        fine = self.layer2(self.layer1(x))
        middle = self.layer3(fine)
        return [fine, middle, self.layer4(middle)]


def _stage(inputs: int, outputs: int, depth: int, stride: int) -> nn.Sequential:
    rest = [Block(outputs, outputs) for _ in range(depth - 1)]
    return nn.Sequential(Block(inputs, outputs, stride), *rest)
