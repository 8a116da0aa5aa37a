"""Float and QDQ models through real FINN. Most are for scikit-learn's handwritten digits."""

import re
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import anychip
from anychip_xilinx.finn import locate
from tests.anychip_xilinx import networks
from tests.anychip_xilinx.helpers import on_cpu
from tests.anychip_xilinx.qdq.helpers import (
    AS_FOR_TENSORRT,
    as_keras_writes_it,
    by_onnxruntime,
    parsed,
)

pytestmark = pytest.mark.slow

RECIPE = anychip.Preprocess(8, 8, mean=(0.3, 0.25, 0.35), std=(0.4, 0.35, 0.3))
TRAINING, CALIBRATION, UNSEEN = slice(1000), slice(300), slice(1000, None)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Images, the same as the recipe's arrays, and labels. FINN's environment has the data."""
    path = tmp_path_factory.mktemp("digits") / "digits.npy"
    script = (
        "import sys, numpy; from sklearn.datasets import load_digits; "
        "numpy.save(sys.argv[1], numpy.column_stack(load_digits(return_X_y=True)))"
    )
    subprocess.run([*locate.python(), "-c", script, path], env=locate.environment(), check=True)
    rows = np.random.default_rng(0).permutation(np.load(path).astype(np.uint8))
    images = list(np.repeat(rows[:, :64].reshape(-1, 8, 8, 1) * 15, 3, 3))
    with anychip.open("cpu") as cpu:
        return images, cpu.preprocess(images, RECIPE).numpy(), rows[:, 64].astype(np.int64)


@pytest.fixture(scope="module")
def trained(digits):
    _, arrays, labels = digits
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    inputs, targets = torch.tensor(arrays[TRAINING]), torch.tensor(labels[TRAINING])
    for _ in range(15):
        for batch, answers in zip(inputs.split(50), targets.split(50), strict=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(batch), answers).backward()
            optimiser.step()
    return network.append(nn.Softmax(1)).eval()


def check_all_on_the_chip(bundle, layers):
    assert bundle.notes[0].endswith(f"in {layers} of its {layers} matrix layers.")
    assert not re.search("Pool|DIFFERS|checked", " ".join(bundle.notes))
    assert sum(row[0].startswith("MVAU") for row in bundle.tables[0].rows) == layers


def check_accuracy(scores, trained, digits):
    _, arrays, labels = digits
    before = np.mean(networks.answers(trained, arrays[UNSEEN]).argmax(1) == labels[UNSEEN])
    assert before > 0.97
    assert np.mean(scores.argmax(1) == labels[UNSEEN]) >= before - 0.01


@pytest.mark.parametrize(("bits", "has_recipe"), [(8, True), (4, True), (4, False)])
def test_a_float_network_loses_at_most_a_point(fpga, trained, digits, bits, has_recipe):
    images, arrays, _ = digits
    inputs = images if has_recipe else arrays
    keys = {"preprocess": RECIPE} if has_recipe else {"example": arrays[:2]}
    bundle = anychip.quantize(trained, inputs[CALIBRATION], backend="xilinx-sim", bits=bits, **keys)
    check_all_on_the_chip(bundle, layers=3)
    check_accuracy(fpga.load(bundle)(inputs[UNSEEN])[0], trained, digits)
    assert np.mean(on_cpu(bundle, inputs[UNSEEN]).argmax(1) == digits[2][UNSEEN]) > 0.95


def test_validate_compares_it_with_the_same_integers_on_cpu(trained, digits, tmp_path):
    images, _, labels = digits
    keys = {"backend": "xilinx-sim", "bits": 4, "preprocess": RECIPE}
    bundle = anychip.quantize(trained, images[CALIBRATION], **keys)
    np.savez(tmp_path / "test.npz", inputs=images[UNSEEN], labels=labels[UNSEEN])
    assert anychip.validate(bundle, tmp_path / "test.npz").different == 0


def test_a_bundle_that_was_quantised_for_cpu(fpga, trained, digits):
    arrays = digits[1]
    for_cpu = anychip.quantize(trained, arrays[CALIBRATION], example=arrays[:2])
    bundle = anychip.compile(for_cpu, backend="xilinx-sim")
    check_all_on_the_chip(bundle, layers=3)
    check_accuracy(fpga.load(bundle)(arrays[UNSEEN])[0], trained, digits)


def test_zero_points_and_padding_from_onnxruntime(fpga, tmp_path):
    """Its dense layer is also too long for one lane."""
    images = list(np.random.default_rng(0).integers(0, 256, (40, 28, 28, 3), np.uint8))
    recipe = anychip.Preprocess(28, 28, mean=RECIPE.mean, std=RECIPE.std, layout="nhwc")
    arrays = fpga.preprocess(images, recipe).numpy()
    qdq = by_onnxruntime(as_keras_writes_it(28), arrays, tmp_path)
    bundle = anychip.compile(qdq, backend="xilinx-sim", preprocess=recipe)
    check_all_on_the_chip(bundle, layers=3)
    expected = on_cpu(bundle, images)
    np.testing.assert_allclose(fpga.load(bundle)(images)[0], expected, atol=np.ptp(expected) / 200)


def test_a_batch_norm_between_a_relu_and_its_quantiser(fpga, tmp_path):
    arrays = np.random.default_rng(0).normal(size=(60, 6, 6, 3)).astype(np.float32)
    qdq = by_onnxruntime(as_keras_writes_it(6), arrays, tmp_path, **AS_FOR_TENSORRT)
    bundle = anychip.compile(qdq, backend="xilinx-sim")
    check_all_on_the_chip(bundle, layers=3)
    np.testing.assert_allclose(fpga.load(bundle)(arrays)[0], on_cpu(bundle, arrays), atol=1e-3)


def test_an_average_that_keeps_its_scale_rounds_halves_to_even(fpga):
    model = parsed(
        """(float[N, 4, 4, 4] x) => (float[N, 4, 2, 2] y) {
            p = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(p, scale, zero)
            mean = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (a)
            q = QuantizeLinear(mean, scale, zero)
            y = DequantizeLinear(q, scale, zero)
        }""",
        scale=0.0137,
        zero=np.uint8(77),
    )
    levels = np.random.default_rng(0).integers(-77, 179, (50, 4, 4, 4))
    bundle = anychip.compile(model, backend="xilinx-sim")
    (means,) = fpga.load(bundle)(np.float32(levels * 0.0137))
    expected = np.rint(levels.reshape(50, 4, 2, 2, 2, 2).mean((3, 5)))
    np.testing.assert_allclose(means / 0.0137, expected, atol=1e-3)


def test_grey_pixels_in_and_signs_out(fpga, tmp_path):
    rng = np.random.default_rng(0)
    model = parsed(
        """(float[N, 4, 4, 1] x) => (float[N, 6] y) {
            planes = Reshape(x, shape)
            a = Conv(planes, filters)
            flat = Flatten(a)
            y = MatMul(flat, dense)
        }""",
        shape=np.array([-1, 1, 4, 4]),
        filters=rng.normal(size=(2, 1, 3, 3)),
        dense=rng.normal(size=(8, 6)),
    )
    images = list(rng.integers(0, 256, (60, 4, 4, 3), np.uint8))
    recipe = anychip.Preprocess(4, 4, mean=0.5, std=0.3, layout="nhwc", channels="gray")
    qdq = by_onnxruntime(model, fpga.preprocess(images, recipe).numpy(), tmp_path)
    bundle = anychip.compile(qdq, backend="xilinx-sim", preprocess=recipe, output_type="bipolar")
    check_all_on_the_chip(bundle, layers=2)
    np.testing.assert_array_equal(fpga.load(bundle)(images)[0], on_cpu(bundle, images))
