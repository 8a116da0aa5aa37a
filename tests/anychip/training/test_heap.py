"""A step reuses the last one's memory, and the run gives it all back."""

import json
import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

STEPS = """
import json, mmap, resource
from anychip.training.heap import keeping_freed_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 100_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

start = resident()
with keeping_freed_memory():
    first, second = faults_of_a_step(), faults_of_a_step()
kept = resident() - start
faults_of_a_step()
print(json.dumps({"share": second / first, "kept": max(kept, resident() - start)}))
"""


def steps(**variables):
    output = subprocess.check_output([sys.executable, "-c", STEPS], env=os.environ | variables)
    return json.loads(output)


def test_memory_is_reused_and_then_given_back():
    found = steps()
    assert found["share"] < 0.1
    assert found["kept"] < 10_000_000


@pytest.mark.parametrize(
    "variables",
    [{"MALLOC_MMAP_THRESHOLD_": "65536"}, {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536"}],
)
def test_a_users_own_settings_stand(variables):
    assert steps(**variables)["share"] > 0.5
