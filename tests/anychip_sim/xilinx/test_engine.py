"""The native engine against plain NumPy, at every width from 1 to 8 bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Layer, Window
from anychip_sim.xilinx.engine import Network
from anychip_xilinx.board.packing import Packer
from tests.anychip_sim.xilinx.helpers import design_of

TYPES = ["BIPOLAR", "BINARY", *(f"{u}INT{bits}" for u in ("", "U") for bits in range(2, 9))]
NARROW = ["BIPOLAR", "BINARY", "TERNARY", "INT2", "UINT2"]
types = st.sampled_from(TYPES) | st.sampled_from(NARROW)
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
windows = st.builds(Window, pairs, pairs, st.tuples(st.integers(1, 2), st.integers(1, 2)))


def values(rng, datatype, shape):
    if datatype == "BIPOLAR":
        return 2 * rng.integers(0, 2, shape) - 1
    kind = Packer(datatype, 1, 1).type
    return rng.integers(kind.low, kind.high + 1, shape)


def run(layers, datatype, x):
    """Each instruction set's result, which must be the same."""
    packer, results = Packer(datatype, x[0].size // x.shape[-1], x.shape[-1]), []
    packer.pack(x.reshape(len(x), -1), packed := np.empty((len(x), packer.frame_bytes), np.uint8))
    for simd in _native.instruction_sets():
        network = Network(design_of(layers, datatype, x.shape[1:], x.shape[-1], "INT64"), simd)
        results.append(network(packed)[0].view("<i8").reshape(len(x), *layers[-1].shape))
        np.testing.assert_array_equal(results[-1], results[0])
    return results[0]


def patches(x, window):
    """Frames, rows, columns, taps and channels."""
    span = [(size - 1) * gap + 1 for size, gap in zip(window.size, window.dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, span, (1, 2))
    view = view[
        :, :: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]
    ]
    return view.reshape(*view.shape[:4], -1).swapaxes(3, 4)


def thresholds_among(rng, sums, steps):
    """Equal to real sums, or a half above, so that the comparison's sense shows."""
    rows = sums.reshape(-1, sums.shape[-1])
    chosen = (
        rows[rng.integers(0, len(rows), steps)].T + rng.integers(0, 2, (rows.shape[1], steps)) / 2
    )
    return np.sort(chosen), (sums[..., None] >= chosen).sum(-1)


@settings(max_examples=300)
@given(
    seeds, types, types, windows, st.integers(1, 9),
    st.sampled_from([1, 5, 16, 17, 64, 70, 140, 200]),
    st.sampled_from([0, 1, 3, 15, 255]), st.integers(1, 5), st.tuples(*[st.integers(0, 2)] * 4),
)  # fmt: skip
def test_convolution(rng, inputs, kind, window, channels, columns, steps, frames, padding):
    x = values(rng, inputs, (frames, 6, 7, channels))
    widths = ((0, 0), padding[::2], padding[1::2], (0, 0))
    padded = np.pad(x, widths, constant_values=-(inputs == "BIPOLAR"))
    rows = patches(padded, window)
    weights = values(rng, kind, (rows.shape[3] * channels, columns))
    expected, thresholds = rows.reshape(*rows.shape[:3], -1) @ weights, None
    if steps:
        thresholds, counts = thresholds_among(rng, expected, steps)
        expected = counts - 2
    keys = {"window": window, "weights": weights, "thresholds": thresholds, "lowest": -2}
    layers = [
        Layer(name="pad", kind="pad", inputs=["x"], shape=padded.shape[1:], padding=padding),
        Layer(name="conv", kind="product", inputs=["pad"], shape=expected.shape[1:], **keys),
    ]
    np.testing.assert_array_equal(run(layers, inputs, x), expected)


@pytest.mark.parametrize("inputs", ["BINARY", "UINT2", "UINT8", "INT12"])
@pytest.mark.parametrize("weight", [1, -2, -128, 255])
def test_the_largest_sums_do_not_overflow(inputs, weight):
    rng, kind = np.random.default_rng(0), Packer(inputs, 1, 1).type
    x = np.concatenate([np.full((3, 1800), kind.high), values(rng, inputs, (4, 1800))])
    weights = np.full((1800, 20), weight)
    weights[:, 10:] *= rng.integers(0, 2, (1800, 10))
    thresholds, counts = thresholds_among(rng, x @ weights, 5)
    keys = {"name": "dense", "kind": "product", "inputs": ["x"], "shape": [20], "weights": weights}
    np.testing.assert_array_equal(run([Layer(**keys)], inputs, x), x @ weights)
    np.testing.assert_array_equal(run([Layer(**keys, thresholds=thresholds)], inputs, x), counts)


@given(seeds, *[st.sampled_from(NARROW)] * 2, st.integers(1, 400), st.sampled_from([0.05, 0.5, 1]))
def test_look_ups_at_any_share_of_zero_weights(rng, inputs, kind, width, share):
    """The zeros decide how much a nibble and a byte sum, so some frames reach a column's ends."""
    x, weights = values(rng, inputs, (530, width)), values(rng, kind, (width, 70))
    weights *= rng.random(weights.shape) < share
    x[:140] = np.where(np.concatenate([weights.T > 0, weights.T < 0]), x.max(), x.min())
    sums = x @ weights
    thresholds = np.stack([sums.min(0) + 1, np.median(sums, 0), sums.max(0)], 1)
    keys = {"name": "dense", "kind": "product", "inputs": ["x"], "shape": [70], "weights": weights}
    expected = (sums[..., None] >= thresholds).sum(-1)
    np.testing.assert_array_equal(run([Layer(**keys, thresholds=thresholds)], inputs, x), expected)


@pytest.mark.parametrize("width", [124, 125, 128, 129, 132])
def test_sums_and_thresholds_at_the_ends_of_16_bits(width):
    x = np.stack([np.full(width, 255), np.zeros(width, int)])
    weights = np.tile([1, -1], (width, 1))
    ends = 255 * width + np.array([0, 1, 2**15, 2**20])
    thresholds = np.sort(np.concatenate([ends, -ends, 1 - ends]))
    keys = {"name": "dense", "kind": "product", "inputs": ["x"], "shape": [2], "weights": weights}
    layer = Layer(**keys, thresholds=np.stack([thresholds, thresholds]))
    expected = ((x @ weights)[..., None] >= thresholds).sum(-1)
    np.testing.assert_array_equal(run([layer], "UINT8", x), expected)


@given(seeds, st.sampled_from([7, 8, 15, 16, 29, 40]), st.sampled_from(NARROW), st.integers(1, 7))
def test_the_spare_bits_of_a_word_count_for_nothing(rng, lanes, kind, frames):
    x, weights = values(rng, "BIPOLAR", (frames, 6 * lanes)), values(rng, kind, (6 * lanes, 40))
    thresholds, counts = thresholds_among(rng, x @ weights, 3)
    keys = {"weights": weights, "thresholds": thresholds}
    design = design_of(
        [Layer(name="a", kind="product", inputs=["x"], shape=[40], **keys)],
        "BIPOLAR",
        [6 * lanes],
        lanes,
    )
    bits = np.pad(
        x.reshape(frames, 6, lanes) > 0, ((0, 0), (0, 0), (0, -lanes % 8)), constant_values=True
    )
    for simd in _native.instruction_sets():
        (made,) = Network(design, simd)(np.packbits(bits, 2, "little").reshape(frames, -1))
        np.testing.assert_array_equal(made.view("<i4"), counts)


@given(seeds, st.sampled_from(["product", "depthwise"]), st.integers(1, 22))
def test_values_and_sums_past_32_bits(rng, kind, bits):
    x, factors = values(rng, "INT16", (5, 2, 2, 3)), rng.integers(-(2**bits), 2**bits, 3)
    window = Window((2, 2))
    taps = patches(x * factors, window)
    weights = values(rng, "INT8", (12, 3) if kind == "product" else (4, 3))
    sums = taps.reshape(5, 1, 1, 12) @ weights if kind == "product" else (taps * weights).sum(3)
    thresholds, counts = thresholds_among(rng, sums, 7)
    wide = Layer(name="wide", kind="scale", inputs=["x"], shape=[2, 2, 3], weights=factors)
    keys = {"name": "sums", "kind": kind, "inputs": ["wide"], "shape": [1, 1, 3], "window": window}
    plain = Layer(**keys, weights=weights)
    fused = Layer(**keys, weights=weights, thresholds=thresholds)
    apart = Layer(
        name="t", kind="threshold", inputs=["sums"], shape=[1, 1, 3], thresholds=thresholds
    )
    np.testing.assert_array_equal(run([wide, plain], "INT16", x), sums)
    np.testing.assert_array_equal(run([wide, fused], "INT16", x), counts)
    np.testing.assert_array_equal(run([wide, plain, apart], "INT16", x), counts)


@given(seeds, types | st.just("INT16"), *[st.sampled_from([1, 4, 12, 30])] * 2, st.booleans())
def test_scales_offsets_and_their_sum_at_any_width(rng, inputs, scale_bits, offset_bits, shared):
    x, channels = values(rng, inputs, (5, 3, 4, 6)), 1 if shared else 6
    scales, offsets = (rng.integers(-(2**b), 2**b, channels) for b in (scale_bits, offset_bits))
    keys, window = {"shape": [3, 4, 6]}, Window((3, 2), (1, 2))
    pooled = {"shape": [1, 2, 6], "window": window, "shift": 2}
    layers = [
        Layer(name="scaled", kind="scale", inputs=["x"], weights=scales, **keys),
        Layer(name="moved", kind="offset", inputs=["x"], weights=offsets, **keys),
        Layer(name="both", kind="add", inputs=["scaled", "moved"], **keys),
        Layer(name="all", kind="add", inputs=["x", "both"], **keys),
        Layer(name="mean", kind="sum", inputs=["all"], **pooled),
        Layer(name="pad", kind="pad", inputs=["mean"], shape=[2, 3, 6], padding=[1, 0, 0, 1]),
    ]
    total = x * scales + offsets + 2 * x
    expected = np.pad(patches(total, window).sum(3) >> 2, ((0, 0), (1, 0), (0, 1), (0, 0)))
    np.testing.assert_array_equal(run(layers[:4], inputs, x), total)
    np.testing.assert_array_equal(run(layers, inputs, x), expected)


@given(seeds, st.integers(1, 40), st.integers(1, 255), st.sampled_from([1, 2**30]), st.booleans())
def test_thresholds_on_wide_values(rng, channels, steps, factor, shared):
    x = values(rng, "INT12", (7, channels))
    thresholds, counts = thresholds_among(rng, factor * (x.reshape(-1, 1) if shared else x), steps)
    keys = {"shape": [channels]}
    layers = [
        Layer(name="wide", kind="scale", inputs=["x"], weights=np.array([factor]), **keys),
        Layer(name="t", kind="threshold", inputs=["wide"], thresholds=thresholds, **keys),
    ]
    np.testing.assert_array_equal(run(layers, "INT12", x), counts.reshape(x.shape))


def test_sums_past_53_bits_are_refused():
    layers = [
        Layer(name="wide", kind="scale", inputs=["x"], shape=[300], weights=np.full(300, 2**24)),
        Layer(name="a", kind="product", inputs=["wide"], shape=[1], weights=np.full((300, 1), 127)),
    ]
    with pytest.raises(ValueError, match="the sums of a are too large"):
        Network(design_of(layers, "UINT16", [300], 1))


@given(seeds, types.filter(lambda name: name != "BIPOLAR"), pairs)
def test_upsampling_and_concatenation(rng, inputs, stride):
    x, window = values(rng, inputs, (3, 2, 4, 5)), Window((1, 1), stride)
    repeated = np.kron(x, np.ones((1, *stride, 1), int))
    spread = np.kron(x, np.eye(1, np.prod(stride), dtype=int).reshape(1, *stride, 1))
    spread = spread[:, : stride[0] + 1, : 3 * stride[1] + 1]
    for kind, expected in (("repeat", repeated), ("spread", spread)):
        layer = Layer(name="up", kind=kind, inputs=["x"], shape=expected.shape[1:], window=window)
        np.testing.assert_array_equal(run([layer], inputs, x), expected)
    layers = [
        Layer(name="less", kind="offset", inputs=["x"], shape=[2, 4, 5], weights=np.array([-300])),
        Layer(name="both", kind="concat", inputs=["x", "less"], shape=[2, 4, 10]),
    ]
    np.testing.assert_array_equal(run(layers, inputs, x), np.concatenate([x, x - 300], 3))


@given(seeds, st.integers(1, 200), st.integers(1, 70), st.sampled_from(["BIPOLAR", "BINARY"]))
def test_xnor_counts_equal_bits(rng, width, columns, inputs):
    x, weights = values(rng, inputs, (9, width)), rng.integers(0, 2, (width, columns))
    counts = ((x > 0)[:, :, None] == weights).sum(1)
    thresholds, reached = thresholds_among(rng, counts, 1)
    keys = {
        "name": "xnor",
        "kind": "product",
        "inputs": ["x"],
        "shape": [columns],
        "weights": weights,
    }
    np.testing.assert_array_equal(run([Layer(**keys, xnor=True)], inputs, x), counts)
    signs = Layer(**keys, xnor=True, thresholds=thresholds, bipolar=True)
    np.testing.assert_array_equal(run([signs], inputs, x), 2 * reached - 1)


@given(seeds, types, types, windows, st.integers(1, 20), st.sampled_from([0, 7]))
def test_depthwise(rng, inputs, kind, window, channels, steps):
    x = values(rng, inputs, (3, 6, 7, channels))
    weights = values(rng, kind, patches(x, window).shape[3:])
    expected, thresholds = (patches(x, window) * weights).sum(3), None
    if steps:
        thresholds, expected = thresholds_among(rng, expected, steps)
    keys = {"window": window, "weights": weights, "thresholds": thresholds}
    layer = Layer(name="each", kind="depthwise", inputs=["x"], shape=expected.shape[1:], **keys)
    np.testing.assert_array_equal(run([layer], inputs, x), expected)


@given(
    seeds,
    types | st.just("INT12"),
    windows | st.just(Window((6, 7))),
    st.integers(1, 90),
    st.integers(0, 3),
)
def test_pooling(rng, inputs, window, channels, shift):
    x = values(rng, inputs, (3, 6, 7, channels))
    taps = patches(x, window)
    keys = {"name": "pool", "inputs": ["x"], "shape": taps.sum(3).shape[1:], "window": window}
    np.testing.assert_array_equal(run([Layer(**keys, kind="max")], inputs, x), taps.max(3))
    average = Layer(**keys, kind="sum", shift=shift)
    np.testing.assert_array_equal(run([average], inputs, x), taps.sum(3) >> shift)


@given(seeds, types | st.just("INT12"), st.booleans(), st.integers(1, 4))
def test_a_residual_add_and_top_k(rng, inputs, shared, k):
    x = values(rng, inputs, (20, 9))
    thresholds, counts = thresholds_among(rng, x.reshape(-1, 1) if shared else x, 7)
    total = x + counts.reshape(x.shape) - 3
    layers = [
        Layer(
            name="t", kind="threshold", inputs=["x"], shape=[9], thresholds=thresholds, lowest=-3
        ),
        Layer(name="add", kind="add", inputs=["x", "t"], shape=[9]),
        Layer(name="best", kind="top_k", inputs=["add"], shape=[k]),
    ]
    np.testing.assert_array_equal(run(layers[:2], inputs, x), total)
    best = [sorted(range(9), key=lambda i, row=row: (-row[i], i))[:k] for row in total]
    np.testing.assert_array_equal(run(layers, inputs, x), best)


@pytest.mark.parametrize(("start", "offset"), [(5, 0), (0, 5), (-1, 0)])
def test_a_kernel_refuses_a_window_outside_its_frames(start, offset):
    where = np.array([start], np.int32), np.array([offset], np.int32)
    with pytest.raises(ValueError, match=r"outside|negative"):
        _native.maximum(np.zeros(16, np.uint8), 8, *where, np.empty((2, 4), np.uint8))
