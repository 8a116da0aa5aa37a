"""Small networks of the well-known families, written in Brevitas with its default quantisers."""

import torch
from torch import nn
from torch.nn import functional

from tests.anychip_xilinx.networks import qnn

BITS = 4


def conv(inputs, outputs, size=3, stride=1, **keys):
    keys = {"padding": size // 2, "bias": False, "weight_bit_width": BITS} | keys
    return nn.Sequential(
        qnn.QuantConv2d(inputs, outputs, size, stride, **keys), nn.BatchNorm2d(outputs)
    )


def relu():
    return qnn.QuantReLU(bit_width=BITS)


def relu6():
    return nn.Sequential(nn.ReLU6(), qnn.QuantIdentity(bit_width=BITS))


def leaky():
    return nn.Sequential(nn.LeakyReLU(0.1), qnn.QuantIdentity(bit_width=BITS))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(conv(inputs, outputs, 3, stride), relu(), conv(outputs, outputs))
        self.shortcut = conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.relu = relu()

    def forward(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


def resnet():
    return nn.Sequential(
        *(qnn.QuantIdentity(), conv(3, 8, 7, 2), relu(), nn.MaxPool2d(3, 2, padding=1)),
        *(BasicBlock(8, 8, 1), BasicBlock(8, 16, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        qnn.QuantLinear(16, 10, weight_bit_width=BITS),
    )


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        wide, self.adds = 2 * inputs, stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            *(conv(inputs, wide, 1), relu6(), conv(wide, wide, 3, stride, groups=wide), relu6()),
            *(conv(wide, outputs, 1), qnn.QuantIdentity(bit_width=BITS)),
        )

    def forward(self, x):
        return x + self.body(x) if self.adds else self.body(x)


def mobilenet_v2():
    return nn.Sequential(
        *(qnn.QuantIdentity(), conv(3, 8, 3, 2), relu6()),
        *(InvertedResidual(8, 8, 1), InvertedResidual(8, 12, 2), InvertedResidual(12, 12, 1)),
        *(conv(12, 32, 1), relu6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2)),
        qnn.QuantLinear(32, 10, weight_bit_width=BITS),
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(qnn.QuantIdentity(), conv(3, 4, padding="same"), relu())
        self.second = nn.Sequential(nn.MaxPool2d(2), conv(4, 8), relu())
        self.bottom = nn.Sequential(nn.AvgPool2d(2), conv(8, 16), relu())
        self.up = nn.Sequential(qnn.QuantConvTranspose2d(16, 8, 2, 2), qnn.QuantIdentity())
        self.third = nn.Sequential(conv(16, 8), relu(), nn.Upsample(scale_factor=2))
        self.last = nn.Sequential(conv(12, 4), relu(), qnn.QuantConv2d(4, 2, 1))

    def forward(self, x):
        first = self.first(x)
        second = self.second(first)
        third = self.third(torch.cat([second, self.up(self.bottom(second))], 1))
        return self.last(torch.cat([first, third], 1))


class TinyYolo(nn.Module):
    """Two heads, and the pooling of stride 1 that keeps its input's size."""

    def __init__(self):
        super().__init__()
        pool = nn.MaxPool2d(2, ceil_mode=True)
        self.early = nn.Sequential(
            *(qnn.QuantIdentity(), conv(3, 4), leaky(), pool, conv(4, 8), leaky(), pool),
            *(conv(8, 8), leaky()),
        )
        self.late = nn.Sequential(
            *(pool, conv(8, 16), leaky(), nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)),
            *(conv(16, 8, 1), leaky()),
        )
        self.coarse = nn.Sequential(conv(8, 16), leaky(), qnn.QuantConv2d(16, 18, 1))
        self.lateral = nn.Sequential(conv(8, 4, 1), leaky())
        self.fine = nn.Sequential(conv(12, 8), leaky(), qnn.QuantConv2d(8, 18, 1))

    def forward(self, x):
        early = self.early(x)
        late = self.late(early)
        larger = functional.interpolate(self.lateral(late), scale_factor=2)
        return self.coarse(late), self.fine(torch.cat([larger, early], 1))
