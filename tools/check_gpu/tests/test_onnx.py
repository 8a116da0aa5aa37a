"""A convolutional network in each precision, which needs cuDNN and cuBLAS to work."""

import numpy as np
import pytest
import torch
from torch.utils.dlpack import from_dlpack

import anychip
from anychip import Device
from anychip.testing import networks
from anychip.testing.test_models import close


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_convolutions_run_on_the_card(device: Device, card: torch.device, precision: str) -> None:
    x = np.random.default_rng(0).random((1, 3, 6, 6), np.float32)
    model = device.load(networks.convolutional(), precision=precision)
    scores = from_dlpack(model.on_device(torch.tensor(x, device=card))[0])
    assert scores.device == card
    with anychip.open("cpu") as cpu:
        close(scores.cpu().numpy(), cpu.load(networks.convolutional())(x)[0])
