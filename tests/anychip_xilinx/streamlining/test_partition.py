"""What stays on the host, what the report says of it, and that the whole still gives the model."""

import numpy as np
import pytest

import anychip
from anychip_xilinx.reports.work import Work
from tests.anychip_xilinx.qdq.helpers import parsed
from tests.anychip_xilinx.streamlining.helpers import results, run_design, streamlined

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(5, 4, 6, 6)).astype(np.float32)
CONSTANTS = {
    "scale": 0.125,
    "zero": np.int8(0),
    "small": RNG.integers(-3, 4, (4, 4, 1, 1)) / 1,
    "large": RNG.integers(-3, 4, (4, 4, 3, 3)) / 1,
    "floats": RNG.normal(size=(4, 4, 1, 1)),
    "by_pixel": RNG.normal(size=(6, 6)),
    "twice": [1.0, 1, 2, 2],
    "sides": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
}


def with_a_middle(nodes, **constants):
    """They make `b` from `a`, between a small layer and a large one."""
    return parsed(
        f"""(float[1, 4, 6, 6] x) => (float[1, 4, H, W] y) {{
            p = QuantizeLinear(x, scale, zero)
            levels = DequantizeLinear(p, scale, zero)
            a = Conv(levels, small)
            {nodes}
            q = QuantizeLinear(b, scale, zero)
            c = DequantizeLinear(q, scale, zero)
            y = Conv <pads = [1, 1, 1, 1]> (c, large)
        }}""",
        **CONSTANTS,
        **constants,
    )


@pytest.mark.parametrize(
    ("nodes", "layer", "cause", "cure"),
    [
        ("b = HardSwish(a)", "HardSwish", "no activation that thresholds", "ReLU6"),
        ("b = LeakyRelu <alpha = -0.5> (a)", "LeakyRelu", "no activation that", "never falls"),
        ("b = Conv(a, floats)", "Conv", "weights are not quantised", "QuantConv2d"),
        ("b = Add(a, by_pixel)", "Add", "differs from pixel to pixel", "for each channel"),
        ('b = Resize <mode = "linear"> (a, , twice)', "Resize", "repeating each", "'nearest'"),
        ('b = Pad <mode = "reflect"> (a, sides)', "Pad", "only with zeros", "with zeros"),
        ("b = Concat <axis = 2> (a, a)", "Conv", "another order", "channels together"),
        ("b = Softmax(a)", "Softmax", "no integer layer for Softmax", "the model's end"),
        (
            "b = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (a)",
            *("AveragePool", "divisors of their own", "count_include_pad=True"),
        ),
    ],
)
def test_the_fpga_gets_the_larger_side_of_an_obstacle(device, nodes, layer, cause, cure):
    model = with_a_middle(nodes)
    source = streamlined(model)
    first, *_, last = source.partition.matrices
    assert not last.obstacle
    assert first.obstacle.layer.startswith(layer)
    note = list(Work(source.partition.matrices).notes())[1]
    assert cause in note
    assert cure in note
    expected = results(device, model, IMAGES)[0]
    np.testing.assert_allclose(run_design(device, source, IMAGES)[0], expected, atol=1e-4)


def test_a_model_with_two_inputs_and_a_skip_around_the_fpga(fpga, device):
    model = parsed(
        """(float[N, 4, 6, 6] x, float[N, 4, 6, 6] z) => (float[N, 4, 6, 6] y) {
            p = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(p, scale, zero)
            q = QuantizeLinear(z, scale, zero)
            b = DequantizeLinear(q, scale, zero)
            left = Conv(a, small)
            both = Add(left, b)
            y = Mul(both, x)
        }""",
        **CONSTANTS,
    )
    inputs = IMAGES, IMAGES[::-1] * 2
    expected = results(device, model, *inputs)[0]
    np.testing.assert_array_equal(fpga.load(model)(*inputs)[0], expected)


def test_a_model_that_is_all_float_layers_is_refused_with_the_first():
    model = parsed(
        """(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {
            p = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(p, scale, zero)
            y = Conv(a, floats)
        }""",
        **CONSTANTS,
    )
    with pytest.raises(anychip.ModelError, match=r"Conv 'y' cannot, as its weights are not quant"):
        streamlined(model)


def test_a_block_of_shufflenet_is_all_on_the_fpga(device):
    nodes = """
        left, right = Split <axis = 1> (a)
        r = QuantizeLinear(right, scale, zero)
        s = DequantizeLinear(r, scale, zero)
        made = Conv <group = 2, pads = [1, 1, 1, 1]> (s, depthwise)
        joined = Concat <axis = 1> (left, made)
        groups = Reshape(joined, in_groups)
        shuffled = Transpose <perm = [0, 2, 1, 3, 4]> (groups)
        b = Reshape(shuffled, whole)"""
    shapes = {"in_groups": np.array([1, 2, 2, 6, 6]), "whole": np.array([1, 4, 6, 6])}
    model = with_a_middle(nodes, depthwise=RNG.integers(-2, 3, (2, 1, 3, 3)) / 1, **shapes)
    source = streamlined(model)
    assert [matrix.obstacle for matrix in source.partition.matrices] == [None] * 3
    expected = results(device, model, IMAGES)[0]
    np.testing.assert_array_equal(run_design(device, source, IMAGES)[0], expected)
