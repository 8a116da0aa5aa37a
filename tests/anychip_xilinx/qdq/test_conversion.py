"""QDQ models as integer layers, which NumPy runs beside the model that they came from."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType

import anychip
from tests.anychip_xilinx.qdq.helpers import (
    AS_FOR_TENSORRT,
    as_keras_writes_it,
    by_onnxruntime,
    parsed,
)
from tests.anychip_xilinx.streamlining.helpers import kinds, results, run_design, streamlined

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(20, 6, 6, 3)).astype(np.float32)
WEIGHTS = RNG.integers(-127, 128, (4, 4)).astype(np.int8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
        {"activation_type": QuantType.QUInt8, "per_channel": True},
        {"extra_options": {"ActivationSymmetric": True}},
        {"extra_options": {"UseQDQContribOps": True}},
        AS_FOR_TENSORRT,
    ],
)
def test_what_onnxruntime_quantises_keeps_its_results(device, tmp_path, options):
    model = by_onnxruntime(as_keras_writes_it(6), IMAGES, tmp_path, **options)
    source = streamlined(model)
    expected, actual = results(device, model, IMAGES)[0], run_design(device, source, IMAGES)[0]
    np.testing.assert_allclose(actual, expected, atol=np.ptp(expected) / 200)
    assert np.isclose(actual, expected, atol=1e-3).mean() > 0.9
    assert [matrix.obstacle for matrix in source.partition.matrices] == [None] * 3


@pytest.mark.parametrize(
    ("zero_point", "before", "has_clip"),
    [
        (np.int8(-128), "Identity(s)", False),
        (np.int8(0), "Relu(s)", False),
        (np.uint8(77), "Identity(s)", False),
        (np.int8(0), "Identity(s)", True),
        (np.int8(3), "Relu(s)", True),
        (np.uint8(0), "Clip(s, one, six)", False),
    ],
)
def test_thresholds_keep_every_level_and_every_tie(device, zero_point, before, has_clip):
    inside = "c = Clip(q, low, high)" if has_clip else ""
    model = parsed(
        f"""(float[1, 1200, 1] x) => (float[1, 1200, 1] y) {{
            p = QuantizeLinear(x, quarter, wide)
            d = DequantizeLinear(p, quarter, wide)
            s = MatMul(d, unit)
            a = {before}
            q = QuantizeLinear(a, scale, zero) {inside}
            y = DequantizeLinear({"c" if inside else "q"}, scale, zero)
        }}""",
        opset=21,
        quarter=0.25,
        wide=np.int16(0),
        unit=[[1.0]],
        scale=0.5,
        zero=zero_point,
        low=np.int8(-7),
        high=np.int8(7),
        one=1.0,
        six=6.0,
    )
    x = np.arange(-600, 600, dtype=np.float32).reshape(1, -1, 1) / 4
    source = streamlined(model)
    assert kinds(source) == "input product threshold"
    expected = ReferenceEvaluator(model).run(None, {"x": x})[0]
    np.testing.assert_array_equal(run_design(device, source, x)[0], expected)


@pytest.mark.parametrize(
    ("pool", "on_chip"),
    [
        ("AveragePool <kernel_shape = [2, 3], strides = [2, 1]>", "sum"),
        (
            "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>",
            "pad sum",
        ),
        ('AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_UPPER">', ""),
        ("ReduceMean <axes = [-1, 2], keepdims = 0>", "sum"),
        ("ReduceMean <axes = [1]>", ""),
        ("GlobalAveragePool", "sum"),
        ("GlobalMaxPool", "max"),
        ("MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>", "offset pad max"),
        ("MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]>", "offset pad max"),
    ],
)
def test_pooling_goes_on_the_fpga_if_finn_has_a_unit_for_it(device, pool, on_chip):
    text = f"""(float[1, 6, 6, 3] x) => (float[1, SIDE] y) {{
        q = QuantizeLinear(x, scale)
        a = DequantizeLinear(q, scale)
        sums = Conv(a, weights)
        b = {pool} (sums)
        y = Flatten(b)
    }}"""
    model = parsed(text, scale=0.01, weights=RNG.integers(-3, 4, (6, 6, 1, 1)).astype(float))
    source = streamlined(model)
    assert kinds(source) == f"input product {on_chip}".strip()
    actual = run_design(device, source, IMAGES)[0]
    np.testing.assert_allclose(actual, results(device, model, IMAGES)[0], atol=1e-5)


@pytest.mark.parametrize(("shape", "layer"), [((4,), "MatMul"), ((4, 3, 3), "Conv")])
def test_a_batch_norm_with_negative_scales_between_a_quantiser_and_a_layer(device, shape, layer):
    sides = ", ".join(map(str, shape))
    model = parsed(
        f"""(float[1, {sides}] x) => (float[1, {sides}] y) {{
            q = QuantizeLinear(x, scale)
            a = DequantizeLinear(q, scale)
            b = BatchNormalization <epsilon = 0.1> (a, gamma, beta, beta, variance)
            y = {layer}(b, weights)
        }}""",
        scale=0.01,
        gamma=[1.5, -2.0, 0.0, 0.5],
        beta=[0.1, 0.2, -0.3, 0.4],
        variance=[1.0, 2.0, 3.0, 4.0],
        weights=WEIGHTS.reshape(4, 4, *[1] * len(shape[1:])) / 1,
    )
    rows = IMAGES.reshape(-1, *shape)[:20]
    expected = results(device, model, rows)[0]
    actual = run_design(device, streamlined(model), rows)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.ptp(expected))


def test_shared_weights_and_a_pair_for_each_reader(device):
    model = parsed(
        """(float[1, 4] x) => (float[1, 4] y) {
            p = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(p, scale, zero)
            q = QuantizeLinear(x, scale, zero)
            b = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear <axis = 0> (codes, scales, zeros)
            turned = Transpose(w)
            left = MatMul(a, turned)
            right = Gemm <transB = 1, alpha = -0.5, beta = 2.0> (b, w, scales)
            y = Add(left, right)
        }""",
        scale=0.02,
        zero=np.int8(0),
        codes=WEIGHTS,
        scales=[0.1, 0.2, 0.3, 0.4],
        zeros=np.int8([0, 5, -100, 0]),
    )
    rows = IMAGES.reshape(-1, 4)[:20]
    source = streamlined(model)
    assert kinds(source).count("product") == 2
    expected = results(device, model, rows)[0]
    np.testing.assert_allclose(run_design(device, source, rows)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("q = QuantizeLinear(x, scales) y = DequantizeLinear(q, scales)", "scale for each channel"),
        ("q = QuantizeLinear(x, scale) y = DequantizeLinear(q, other)", "another scale"),
        ("q = QuantizeLinear(x, zero) y = DequantizeLinear(q, zero)", "not a positive number"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "fixed scales"),
        ("s = ReduceMax(x) q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", "as the model"),
        ("q = Cast <to = 2> (x) y = DequantizeLinear(q, scale)", "no QuantizeLinear made"),
        ("q = QuantizeLinear(x, scale) r = Abs(q) y = DequantizeLinear(r, scale)", "inside a pair"),
        ("w = DequantizeLinear <axis = 0> (codes, scales) y = MatMul(x, w)", "one output channel"),
        ("w = DequantizeLinear <axis = 7> (codes, scales) y = MatMul(x, w)", "malformed"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(nodes, cause):
    model = parsed(
        f"(float[1, 4] x) => (float[1, 4] y) {{ {nodes} }}",
        scale=0.5,
        other=0.25,
        zero=0.0,
        scales=[0.1, 0.2, 0.3, 0.4],
        codes=WEIGHTS,
    )
    with pytest.raises(anychip.ModelError, match=cause):
        anychip.compile(model, backend="xilinx-sim")


def test_integer_operators_are_refused_with_the_cure(tmp_path):
    options = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
    model = by_onnxruntime(as_keras_writes_it(6), IMAGES, tmp_path, **options)
    with pytest.raises(anychip.ModelError, match=r"QLinearConv.*QuantFormat.QDQ"):
        anychip.compile(model, backend="xilinx-sim")
