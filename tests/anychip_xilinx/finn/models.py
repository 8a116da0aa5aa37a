"""A small QDQ model with branches. Its scales are powers of two, so float arithmetic is exact."""

import json

import numpy as np

import anychip
from tests.anychip_xilinx.qdq.helpers import parsed


def two_headed(height=4, width=4, coarse_type=np.int8):
    """It joins a fine image to an upsampled coarse one, and gives a map and some scores.

    The fine image is unsigned, and the coarse one has `coarse_type`.
    """
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.integers(-7, 8, shape).astype(np.int8)

    return parsed(
        f"""(float[N, 2, {height}, {width}] x)
            => (float[N, 3, {height}, {width}] map, float[N, 5] scores) {{
            codes = QuantizeLinear(x, sixteenth, signed_zero)
            pixels = DequantizeLinear(codes, sixteenth, signed_zero)
            first = DequantizeLinear(first_codes, eighth)
            fine_sums = Conv <pads = [1, 1, 1, 1]> (pixels, first)
            fine_codes = QuantizeLinear(fine_sums, eighth, unsigned_zero)
            fine = DequantizeLinear(fine_codes, eighth, unsigned_zero)
            second = DequantizeLinear(second_codes, eighth)
            coarse_sums = Conv <strides = [2, 2]> (fine, second)
            coarse_codes = QuantizeLinear(coarse_sums, eighth, coarse_zero)
            coarse = DequantizeLinear(coarse_codes, eighth, coarse_zero)
            large = Resize <
                mode = "nearest", coordinate_transformation_mode = "asymmetric",
                nearest_mode = "floor"
            > (coarse, , factors)
            joined = Concat <axis = 1> (fine, large)
            third = DequantizeLinear(third_codes, eighth)
            map = Conv(joined, third)
            flat = Flatten(coarse)
            dense = DequantizeLinear(dense_codes, eighth)
            scores = MatMul(flat, dense)
        }}""",
        sixteenth=1 / 16,
        eighth=1 / 8,
        signed_zero=np.int8(0),
        unsigned_zero=np.uint8(0),
        coarse_zero=coarse_type(0),
        factors=[1.0, 1.0, 2.0, 2.0],
        first_codes=weights(4, 2, 3, 3),
        second_codes=weights(6, 4, 2, 2),
        third_codes=weights(3, 10, 1, 1),
        dense_codes=weights(6 * height * width // 4, 5),
    )


def images(count, height=4, width=4):
    return np.random.default_rng(count).normal(size=(count, 2, height, width)).astype(np.float32)


def accelerator_of(bundle):
    return json.loads(bundle.files["design.json"])["accelerator"]


def check_against_cpu(fpga, bundle, inputs):
    """Every output is equal bit for bit, and varies with the input."""
    with anychip.open("cpu") as cpu:
        expected = cpu.load(anychip.compile(bundle, backend="cpu"))(inputs)
    for actual, wanted in zip(fpga.load(bundle)(inputs), expected, strict=True):
        assert len(np.unique(wanted, axis=0)) > len(inputs) / 3
        np.testing.assert_array_equal(actual, wanted, strict=True)


def raw_streams(count):
    """The accelerator's own input for `two_headed()`, and its sums, with channels last."""
    inputs = images(count)
    with anychip.open("cpu") as cpu:
        planes, scores = cpu.load(anychip.compile(two_headed(), backend="cpu"))(inputs)
    codes = np.rint(16 * inputs).clip(-128, 127).transpose(0, 2, 3, 1)
    return codes, [64 * planes.transpose(0, 2, 3, 1), 64 * scores]
