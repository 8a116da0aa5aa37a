"""Every instruction set gives the portable path's bits, on this processor and on Arm."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anychip
from anychip_cpu import _native
from tests.anychip_cpu.building import KERNELS, build
from tests.helpers import noise

SOURCES = [Path(__file__).with_name("digests.cpp"), *KERNELS]


def digests(*command):
    return dict(line.split() for line in subprocess.check_output(command, text=True).splitlines())


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    return digests(build("c++", SOURCES, tmp_path_factory.mktemp("here") / "digests"))


@pytest.mark.slow
def test_this_processors_sets_agree(here):
    assert here == dict.fromkeys(_native.instruction_sets(), here["portable"])


@pytest.mark.slow
def test_neon_agrees_under_qemu(here, tmp_path):
    if not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64"))):
        pytest.skip("needs Debian's g++-aarch64-linux-gnu and qemu-user")
    program = build("aarch64-linux-gnu-g++", SOURCES, tmp_path / "digests", "-static")
    assert digests("qemu-aarch64", program) == dict.fromkeys(["neon", "portable"], here["portable"])


@pytest.mark.slow
def test_avx512_agrees_when_emulated(here, tmp_path):
    if "avx2" not in here or not Path("/usr/include/simde").is_dir():
        pytest.skip("needs AVX2 and Debian's libsimde-dev")
    emulation = ["-mavx2", "-Wno-psabi", "-include", Path(__file__).with_name("emulated_avx512.h")]
    output, flags_for = tmp_path / "digests", {"avx512.cpp": emulation}
    program = build("c++", SOURCES, output, "-DEMULATED_AVX512", flags_for=flags_for)
    assert digests(program) == dict.fromkeys(["avx512", "portable"], here["portable"])


@pytest.mark.parametrize("simd", _native.instruction_sets())
def test_the_installed_module_agrees_with_numpy(simd):
    """At 640x640 the float32 tensor is streamed past the cache."""
    pixels, gain = noise(700, 333, 3), np.float32(1 / 255 / 0.2)
    with anychip.open(f"cpu,simd={simd}") as device:
        assert simd in device.description
        levels = device.image(pixels).letterbox(640, 640).numpy()
        for dtype, layout in itertools.product(["float32", "float16"], ["nchw", "nhwc"]):
            keys = {"mean": 0.5, "std": 0.2, "dtype": dtype, "layout": layout}
            made = device.preprocess(pixels, anychip.Preprocess(640, 640, "letterbox", **keys))
            expected = (levels * gain + np.float32(-2.5)).astype(dtype)
            expected = expected.transpose(2, 0, 1) if layout == "nchw" else expected
            np.testing.assert_array_equal(made.numpy()[0], expected, strict=True)


def assert_all_sets_agree(make_sources, recipe):
    tensors = []
    for simd in _native.instruction_sets():
        with anychip.open(f"cpu,simd={simd}") as device:
            tensors.append(device.preprocess(make_sources(device), recipe).numpy())
    for tensor in tensors[:-1]:
        np.testing.assert_array_equal(tensor, tensors[-1])


@pytest.mark.parametrize("size", [(224, 50), (37, 9), (9, 61), (900, 70), (2, 3)])
@pytest.mark.parametrize("antialias", [False, True])
def test_rows_that_are_filtered_in_bands_give_the_same_bits(size, antialias):
    """The rows are longer than the part that is transposed at once, and some are turned."""
    edges = noise(61, 1203, 3) // 128 * 255
    arrays = [
        edges,
        edges[:5, :1001],
        edges[::-1, ::-1],
        edges.swapaxes(0, 1).copy().swapaxes(0, 1),
    ]
    recipe = anychip.Preprocess(*size, filter="bicubic", antialias=antialias)
    assert_all_sets_agree(lambda device: [device.image(a, copy=False) for a in arrays], recipe)


@pytest.mark.parametrize("size", [(100, 20), (107, 64), (83, 13), (131, 31)])
@pytest.mark.parametrize("format", ["nv12", "i420"])
def test_yuv_that_is_picked_and_blended_gives_the_same_bits(size, format):
    def crops(device):
        image = device.image(noise(96, 320), format)
        return image.crops([[0, 0, 320, 64], [1, 0, 320, 63], [2, 1, 319, 64], [3, 3, 318, 62]])

    assert_all_sets_agree(crops, anychip.Preprocess(*size))


def test_no_set_reads_past_an_image():
    subprocess.run([sys.executable, Path(__file__).with_name("guard_pages.py")], check=True)
