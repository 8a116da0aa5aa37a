"""int8 models give their true sums on every processor."""

import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import anychip
from anychip_cpu import int8, session
from tests.anychip_cpu import int8_models, largest_sums
from tests.helpers import ROOT


def as_haswell(module):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs x86-64 and Debian's qemu-user")
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-m", module.__name__]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_processor_without_vnni_gives_true_sums():
    assert as_haswell(int8_models) == {"saturates": True, "wrong": {}}


@pytest.mark.slow
def test_a_quantised_bundle_needs_no_cure_without_vnni():
    found = as_haswell(largest_sums)
    assert found.pop("saturates")
    assert found["63"] == {"is_rewritten": False, "kernels": 3, "error": pytest.approx(0, abs=0.01)}
    assert found["127"]["error"] > 0.1  # So this network does show saturation.


@pytest.mark.parametrize("name", int8_models.BODIES)
def test_unsigned_weights_change_no_result(mocker, name):
    mocker.patch.object(int8, "saturates", return_value=True)
    assert int8_models.wrong_places(name) == []


@pytest.mark.parametrize(
    ("name", "saturates"),
    [("QDQ", False), ("narrow weights", True), ("depthwise", True), ("QLinearConv of int8", True)],
)
def test_what_cannot_saturate_keeps_its_faster_kernels(mocker, name, saturates):
    mocker.patch.object(int8, "saturates", return_value=saturates)
    data = int8_models.model(name).SerializeToString()
    assert int8.exact(data) == int8.Exact(data)


LOW_BIT_LAYER = """
    codes = QuantizeLinear(x, step, zero)
    narrow = Clip(codes, zero, three)
    levels = DequantizeLinear(narrow, step, zero)
    weights = DequantizeLinear(whole, step)
    sums = Gemm(levels, weights, bias)
    fine_codes = QuantizeLinear(sums, fine, zero)
    {} = DequantizeLinear(fine_codes, fine, zero)"""
BRANCH = "branch () => (float[1, 2] z) { " + LOW_BIT_LAYER.format("z") + " }"
NESTED = {
    "top": LOW_BIT_LAYER.format("y"),
    "If": f"y = If(go) <then_branch = {BRANCH}, else_branch = {BRANCH}>",
    "Loop": "y = Loop(once, go, x) <body = body (int64 i, bool c, float[1, 2] old) => "
    "(bool d, float[1, 2] z) { d = Identity(c) " + LOW_BIT_LAYER.format("z") + " }>",
}


@pytest.mark.parametrize("place", NESTED)
def test_a_low_bit_layer_keeps_its_bias_wherever_it_is(device, place):
    model = int8_models.networks.parse(
        f"(float[1, 2] x, bool go) => (float[1, 2] y) {{ {NESTED[place]} }}",
        step=np.float32(1),
        fine=np.float32(0.125),
        zero=np.uint8(0),
        three=np.uint8(3),
        once=np.int64(1),
        whole=np.eye(2, dtype="i1"),
        bias=np.float32([0.375, 0.625]),
    )
    assert int8.harmful_optimizers(model.SerializeToString())
    outputs = device.load(model)(np.float32([[1, 9]]), np.array(True))
    assert outputs[0].tolist() == [[1.375, 3.625]]


def test_a_bundle_keeps_the_graph_that_suits_other_processors(mocker):
    mocker.patch.object(int8, "saturates", return_value=True)
    bundle = anychip.compile(int8_models.model("QDQ"), backend="cpu")
    assert b"anychip_unsigned" not in bundle.files["model.onnx"]


@pytest.mark.parametrize("error", [MemoryError(), AttributeError("a bug")])
def test_other_errors_are_not_blamed_on_the_model(mocker, error):
    mocker.patch.object(session, "open_session", side_effect=error)
    with pytest.raises(type(error)):
        anychip.compile(int8_models.model("QDQ"), backend="cpu")


def test_running_out_of_memory_is_named(device):
    graph = "(int64[1] n) => (float[M] y) { y = ConstantOfShape(n) }"
    with pytest.raises(anychip.ModelError, match="not enough memory to run"):
        device.load(int8_models.networks.parse(graph))([1 << 50])
