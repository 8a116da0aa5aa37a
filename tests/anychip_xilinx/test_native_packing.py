"""The native packer gives the NumPy one's bytes, and its errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anychip_xilinx import _native
from anychip_xilinx.board import BadInput
from anychip_xilinx.board.packing import Packer
from anychip_xilinx.native_packing import NativePacker

ONE_BIT = ["BIPOLAR", "BINARY"]
NARROW = [*ONE_BIT, "TERNARY", *(f"{u}INT{bits}" for u in ("", "U") for bits in range(2, 9))]
DTYPES = ["?", "u1", "i1", "i4", "i8", "f4", "f8"]
ODD = [0.5, 1e-30, -0.0, 1.0000001, 256, -129, 2**16 + 1, 2**22, 2**23 + 1, -(2**24), 2**32 + 1]
ODD += [-(2.0**63), -1.5 * 2**23, -1.5 * 2**52, 1e38, np.inf, -np.inf, np.nan]


def unaligned(values):
    copy = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def planar(values):
    return np.moveaxis(np.moveaxis(values, -1, 1).copy(), 1, -1)


def allowed(rng, datatype, shape):
    kind = Packer(datatype, 1, 1).type
    steps = rng.integers(kind.low, kind.high + 1, shape)
    return (np.where(steps, steps, -1) if datatype == "BIPOLAR" else steps) * float(kind.step)


def outcome(packer, values):
    out = np.full((len(values), packer.frame_bytes), 0xEE, np.uint8)
    try:
        packer.pack(values, out)
    except BadInput as error:
        return str(error)
    return out.tobytes()


def assert_same(datatype, words, lanes, values):
    expected = outcome(Packer(datatype, words, lanes), values)
    packer = NativePacker(datatype, words, lanes)
    for packer.instruction_set in _native.instruction_sets():
        assert outcome(packer, values) == expected


@settings(max_examples=1000)
@given(
    st.integers(0, 2**32 - 1).map(np.random.default_rng),
    st.sampled_from([*NARROW, "INT12", "FIXED<4,1>", "FIXED<8,8>"]) | st.sampled_from(ONE_BIT),
    st.sampled_from([*DTYPES, "f2", "u2", ">f4"]) | st.just("f4"),
    st.tuples(st.sampled_from([1, 2, 5, 70]), st.integers(1, 40), st.integers(1, 4)),
    st.integers(1, 70),
    st.integers(0, 1),
    st.sampled_from([np.copy, np.copy, planar, np.asfortranarray, unaligned, np.flip]),
    st.none() | st.sampled_from(ODD),
)
def test_any_array_has_the_same_outcome(rng, datatype, dtype, shape, lanes, spare, lay_out, odd):
    values = allowed(rng, datatype, shape)
    if odd is not None:
        values.flat[rng.integers(values.size)] = odd
    with np.errstate(all="ignore"):
        values = lay_out(values.astype(dtype))
        assert_same(datatype, -(-values[0].size // lanes) + spare, lanes, values)


@pytest.mark.parametrize("datatype", NARROW)
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_each_value_is_judged_alike(datatype, dtype):
    values = np.ones((2, 45), dtype)
    kind = Packer(datatype, 1, 1).type
    for place, value in enumerate([kind.low - 1, kind.low, 0, kind.high, kind.high + 1, *ODD]):
        changed = values.copy()
        with np.errstate(all="ignore"):
            changed.flat[4 * place] = np.array(value).astype(dtype)
            assert_same(datatype, 3, 15, changed)


@pytest.mark.parametrize("datatype", ["BINARY", "UINT3", "UINT8"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("lay_out", [np.copy, planar, unaligned])
def test_good_values_never_fall_back_on_numpy(datatype, dtype, lay_out, mocker):
    mocker.patch.object(Packer, "pack", side_effect=AssertionError)
    values = allowed(np.random.default_rng(0), "BINARY", (3, 20, 2)).astype(dtype)
    packer = NativePacker(datatype, 3, 15)
    for packer.instruction_set in _native.instruction_sets():
        assert isinstance(outcome(packer, lay_out(values)), bytes)


def test_a_bool_is_one_whatever_its_byte():
    assert_same("UINT8", 3, 1, np.array([[0, 1, 7]], np.uint8).view(bool))


@pytest.mark.parametrize(
    ("values", "bits", "lanes", "out"),
    [
        (np.zeros((2, 1, 9), "f4"), 1, 8, (2, 1)),
        (np.zeros((2, 1, 8), "f4"), 1, 8, (1, 1)),
        (np.zeros((2, 1, 8), "f4"), 2, 8, (2, 3)),
        (np.zeros((2, 1, 8), "f4"), 9, 8, (2, 9)),
        (np.zeros((2, 1, 8), "f4"), 1, 0, (2, 1)),
        (np.zeros((2, 1, 8), "f2"), 1, 8, (2, 1)),
        (np.zeros((2, 1, 0), "f4"), 1, 8, (2, 1)),
        (np.zeros((2, 8), "f4"), 1, 8, (2, 1)),
        (unaligned(np.zeros((2, 1, 8), "f4")), 1, 8, (2, 1)),
    ],
)
def test_the_module_checks_its_own_arguments(values, bits, lanes, out):
    with pytest.raises(ValueError, match=r"do not hold|no stream|wrong type"):
        _native.pack("portable", values, bits, 0, 1, lanes, np.empty(out, np.uint8))
