"""Small Brevitas networks. Their scales are powers of two, so float arithmetic on them is exact."""

import warnings

import torch
from torch import nn

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from brevitas import nn as qnn
    from brevitas import quant


def weights(bits):
    if bits == 1:
        return {
            "weight_quant": quant.SignedBinaryWeightPerTensorConst,
            "weight_scaling_const": 0.25,
        }
    return {"weight_quant": quant.Int8WeightPerTensorFixedPoint, "weight_bit_width": bits}


def dense(inputs, outputs, bits, bias=False):
    return qnn.QuantLinear(inputs, outputs, bias=bias, **weights(bits))


def conv(inputs, outputs, size, bits, **keys):
    return qnn.QuantConv2d(inputs, outputs, size, bias=False, **weights(bits), **keys)


def relu(bits, **keys):
    return qnn.QuantReLU(quant.Uint8ActPerTensorFixedPoint, bit_width=bits, **keys)


def signed(bits):
    if bits == 1:
        return qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst)
    return qnn.QuantIdentity(quant.Int8ActPerTensorFixedPoint, bit_width=bits)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.branch = nn.Sequential(
            conv(channels, channels, 3, 3, padding=1), nn.BatchNorm2d(channels)
        )
        self.shared = signed(4)  # One scale for both sides lets them be added as integers.

    def forward(self, x):
        return self.shared(x) + self.shared(self.branch(x))


def calibrated(build, inputs):
    """With batch norms and scales that suit `inputs`, so that every layer's output varies."""
    torch.manual_seed(0)
    module = build()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.momentum = None
            nn.init.uniform_(part.bias, -0.3, 0.3)
    with torch.no_grad():
        module(torch.as_tensor(inputs, dtype=torch.float32))
    return module.eval()


def answers(module, inputs):
    with torch.no_grad():
        result = module(torch.as_tensor(inputs, dtype=torch.float32))
    return getattr(result, "value", result).numpy()


def mobile():
    """Padded, strided and depthwise convolutions, a residual add, and both kinds of pooling."""
    return nn.Sequential(
        *(signed(8), conv(3, 8, 3, 8, padding=1, stride=2), nn.BatchNorm2d(8), relu(4)),
        *(conv(8, 8, 3, 4, padding=1, groups=8), nn.BatchNorm2d(8), relu(3)),
        *(Residual(8), relu(4), nn.MaxPool2d(2)),
        *(conv(8, 12, 1, 2), nn.BatchNorm2d(12), relu(4, return_quant_tensor=True)),
        qnn.TruncAvgPool2d(2, stride=2, bit_width=4, float_to_int_impl_type="floor"),
        *(nn.Flatten(), dense(48, 5, 4)),
    )


def binary(width=41):
    """XNOR throughout, and an awkward width."""
    return nn.Sequential(dense(width, 24, 1), nn.BatchNorm1d(24), signed(1), dense(24, 6, 1))


def half_float():
    """A float first layer, and a last one that NumPy lacks."""
    return nn.Sequential(
        *(conv(2, 4, 3, 4, padding=1), nn.BatchNorm2d(4), relu(3), nn.Flatten()),
        *(dense(64, 16, 3), nn.BatchNorm1d(16), relu(2), dense(16, 16, 2), nn.BatchNorm1d(16)),
        *(relu(2), dense(16, 4, 2, bias=True), nn.Softplus()),
    )


def signal():
    first = qnn.QuantConv1d(2, 8, 3, padding=1, **weights(4))
    return nn.Sequential(
        *(signed(4), first, nn.BatchNorm1d(8), relu(3), nn.MaxPool1d(2)),
        *(nn.Flatten(), dense(64, 4, 3)),
    )


def intrusion(state):
    """FINN's cybersecurity example, with its own quantisers."""
    layers = []
    for width in (593, 64, 64):
        layers += [qnn.QuantLinear(width, 64, bias=True, weight_bit_width=2), nn.BatchNorm1d(64)]
        layers += [nn.Dropout(0.5), qnn.QuantReLU(bit_width=2)]
    module = nn.Sequential(*layers, qnn.QuantLinear(64, 1, bias=True, weight_bit_width=2))
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return module


def tutorial():
    """Brevitas's defaults, and the layers that FINN's own conversion refuses or gets wrong."""
    exact_bias = {"bias_quant": quant.Int32Bias}
    module = nn.Sequential(
        qnn.QuantIdentity(return_quant_tensor=True),
        *(qnn.QuantConv2d(4, 8, 3, groups=2, **exact_bias), nn.BatchNorm2d(8), nn.MaxPool2d(2)),
        qnn.QuantReLU(bit_width=4, return_quant_tensor=True),
        qnn.TruncAvgPool2d(2),
        *(
            nn.Flatten(),
            qnn.QuantLinear(32, 32),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            qnn.QuantIdentity(),
        ),
        *(
            qnn.QuantLinear(32, 32),
            nn.BatchNorm1d(32),
            qnn.QuantReLU(bit_width=1, return_quant_tensor=True),
        ),
        qnn.QuantLinear(32, 10, weight_bit_width=3, return_quant_tensor=True, **exact_bias),
    )
    nn.init.uniform_(module[2].weight, -1, 1)
    return module
