"""Runs the installed conformance suite as a chip's owner would, on each backend."""

import pytest

from anychip.registry import backend_names
from anychip.testing import test_device, test_models, test_torch
from tests.anychip_ascend.helpers import FAMILIES

WITHOUT_TORCH = {name for name in vars(test_torch) if name.startswith("test_")}
LISTED = "test_a_listed_operation_stays_on_the_chip"
FLOAT_MODELS = {
    f"{name}{batch}"
    for name, test in vars(test_models).items()
    if name.startswith("test_")
    for batch in (["[N]", "[1]", "[4]"] if hasattr(test, "pytestmark") else [""])
} | {"test_closing_frees_models", "test_threads_share_a_device"}
# With strict=true, a finding of the simulator's fails the test that caused it.
ASCEND = [
    f"ascend-sim,soc={soc},run_mode={mode},strict=true"
    for soc in FAMILIES
    for mode in ("host", "device")
]
# Every skip of every backend, so that none can skip its way to green.
SKIPS = {
    **{spec: {"test_a_listed_operation_stays_on_the_chip[convert]"} for spec in ASCEND},
    "cpu": {"test_a_step_past_the_limits_is_counted_or_refused"},
    "cpu,threads=1,simd=portable": {"test_a_step_past_the_limits_is_counted_or_refused"},
    "xilinx-sim,strict=true": FLOAT_MODELS | {f"{LISTED}[{step}]" for step in test_device.STEPS},
    "toy": {"test_a_listed_operation_stays_on_the_chip[paste]"},
    "toy,nv12=yes": {"test_a_listed_operation_stays_on_the_chip[paste]"},
}


def test_every_installed_backend_is_run():
    elsewhere = {"ascend", "cuda", "cuda-sim", "xilinx"}  # on a chip, or in tests/anychip_cuda
    assert set(backend_names()) - elsewhere <= {spec.partition(",")[0] for spec in SKIPS}


@pytest.mark.parametrize("spec", SKIPS)
def test_backend_conforms(suite, spec):
    done, outcomes = suite(spec)
    assert done.returncode == 0, done.stdout
    assert outcomes["skipped"] == SKIPS[spec] | WITHOUT_TORCH
    assert len(outcomes["passed"]) > 150


@pytest.mark.parametrize("toy", ["toy", "toy,nv12=yes"])
@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("range", "test_reads_each_matrix_and_range[bt601-limited]"),
        ("filter", "test_resize[opencv-bilinear-down]"),
        ("shift", "test_letterbox[grey-(180, 320)]"),
    ],
)
def test_a_planted_fault_fails_the_suite(suite, toy, fault, test):
    done, outcomes = suite(f"{toy},fault={fault}", "-k", test.partition("[")[0])
    assert test in outcomes["failure"]
    assert "AssertionError: off by" in done.stdout


def test_a_missing_chip_fails_the_suite(suite):
    done, outcomes = suite("toy,plugged=no", "-k", "test_crop")
    assert done.returncode == 1
    assert not outcomes["passed"] | outcomes["skipped"]


def test_an_uncounted_fallback_fails_the_suite(suite):
    _, outcomes = suite("toy,fault=uncounted", "-k", "counted")
    assert outcomes["failure"] == {
        "test_a_file_that_the_host_decodes_is_counted_in_a_batch_too[True]"
    }
