"""Networks as people write them go on the FPGA whole. FINN generates each one's code."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import anychip
from anychip.cli import main
from anychip.testing import networks as plain
from tests.anychip_xilinx import networks, plain_networks
from tests.anychip_xilinx.plain_networks import conv, qnn, relu
from tests.helpers import slow

BACKEND = "xilinx-sim,board=ZCU104"


def images(count, side):
    return np.random.default_rng(side).normal(size=(count, 3, side, side)).astype(np.float32)


def check_equal_to_brevitas(module, bundle, inputs):
    """A float sum can round across a threshold, and that changes the rest of its row."""
    with torch.no_grad():
        expected = module(torch.tensor(inputs))
    expected = expected if isinstance(expected, tuple) else (expected,)
    with anychip.open(f"{BACKEND},strict=true") as fpga:
        outputs = fpga.load(bundle)(inputs)
    for actual, wanted in zip(outputs, map(torch.Tensor.numpy, expected), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert len(np.unique(wanted, axis=0)) == len(inputs)
        errors = np.abs(actual - wanted).reshape(len(inputs), -1).max(1)
        assert np.mean(errors < 1e-5 * np.ptp(wanted)) >= 0.9


@pytest.mark.parametrize(
    ("build", "side"),
    [
        (plain_networks.resnet, 32),
        slow(plain_networks.mobilenet_v2, 16),
        (plain_networks.UNet, 16),
        slow(plain_networks.TinyYolo, 30),
    ],
)
def test_every_matrix_layer_is_on_the_fpga(build, side):
    inputs = images(40, side)
    module = networks.calibrated(build, inputs)
    bundle = anychip.compile(module, backend=BACKEND, example=inputs[:2])
    matrices = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
    count = sum(isinstance(part, matrices) for part in module.modules())
    share = f"The FPGA does 100% of the model's multiply-adds, in {count} of its {count} matrix"
    assert bundle.notes[0].startswith(share)
    assert not [note for note in bundle.notes if "DIFFERS" in note or "checked" in note]
    check_equal_to_brevitas(module, bundle, inputs)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(qnn.QuantIdentity(), conv(3, 4, 1))
        self.swish = nn.SiLU()
        self.body = nn.Sequential(qnn.QuantIdentity(), conv(4, 8), relu(), conv(8, 2))

    def forward(self, x):
        return self.body(self.swish(self.stem(x)))


def test_a_layer_that_stays_behind_has_its_name_cause_and_cure(tmp_path):
    inputs = images(20, 6)
    module = networks.calibrated(Gated, inputs)
    bundle = anychip.compile(module, backend=BACKEND, example=inputs[:2], target_fps=100)
    check_equal_to_brevitas(module, bundle, inputs)
    bundle.save(path := tmp_path / "gated.anychip")
    shown = " ".join(CliRunner().invoke(main, ["inspect", str(path)]).stdout.split())
    for words in (
        "The FPGA does 97.2% of the model's multiply-adds, in 2 of its 3 matrix layers.",
        "Mul 'swish' stays on the host, as it is no activation that thresholds can stand for.",
        "It keeps Conv 'stem.1.0' there. That is 2.7% of the work. Use one that never falls",
        "target_fps=100 is not met",
        "set by the host",
    ):
        assert words in shown
    assert "Frames a second" not in shown


@pytest.mark.parametrize("spacing", [{"stride": 2}, {"dilation": 2}])
def test_same_padding_keeps_the_batch_open(device, spacing):
    build = lambda: nn.Sequential(qnn.QuantIdentity(), conv(3, 4, padding="same", **spacing))  # noqa: E731
    inputs = images(20, 8)
    module = networks.calibrated(build, inputs)
    bundle = anychip.compile(module, backend=BACKEND, example=inputs[:2])
    check_equal_to_brevitas(module, bundle, inputs)
    actual = device.load(anychip.compile(bundle, backend="cpu"))(inputs)[0]
    np.testing.assert_allclose(actual, networks.answers(module, inputs), atol=1e-5)


def test_an_export_whose_output_sides_are_names(fpga):
    model = plain.quantised()
    for at, dim in enumerate(model.graph.output[0].type.tensor_type.shape.dim):
        dim.dim_param = f"unknown_{at}"
    inputs = np.random.default_rng(0).integers(-8, 8, (9, 2, 6, 6)).astype(np.float32)
    loaded = fpga.load(model, input_type="int4")
    np.testing.assert_array_equal(loaded(inputs)[0], plain.quantised_scores(inputs))


@pytest.mark.slow
def test_a_deep_residual_network_is_built():
    """Its 24 skips make 16 million paths."""

    def build():
        blocks = (plain_networks.BasicBlock(4, 4, 1) for _ in range(24))
        return nn.Sequential(qnn.QuantIdentity(), conv(3, 4), relu(), *blocks)

    inputs = images(8, 4)
    module = networks.calibrated(build, inputs)
    bundle = anychip.compile(module, backend=BACKEND, example=inputs[:2], timeout=600)
    check_equal_to_brevitas(module, bundle, inputs)
