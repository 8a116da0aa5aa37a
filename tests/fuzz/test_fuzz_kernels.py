"""The FPGA's engine and packer, PNG's row filters and the decoding of boxes, under sanitizers."""

import pytest

from tests.anychip_cpu.building import build_sanitized, sanitizer_environment
from tests.helpers import ROOT, python

SOURCES = {
    "engine": "simulators/anychip_sim/xilinx/native",
    "packing": "backends/anychip_xilinx/native",
    "unfilter": "sdk/anychip/data/native",
    "decoding": "sdk/anychip/postprocess/native",
}


@pytest.mark.slow
@pytest.mark.parametrize("check", SOURCES)
def test_no_call_crashes_a_kernel(tmp_path, check):
    env = sanitizer_environment()
    module = build_sanitized(ROOT / SOURCES[check], tmp_path, "-O0")
    done = python("-m", "tests.fuzz.kernel_calls", check, module, 10, env=env, cwd=ROOT)
    assert done.returncode == 0, done.stderr
