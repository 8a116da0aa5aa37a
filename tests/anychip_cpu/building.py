"""Compiles the native sources in ways that the package does not."""

import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import ROOT

NATIVE = ROOT / "backends" / "anychip_cpu" / "native"
KERNELS = sorted(set(NATIVE.glob("*.cpp")) - {NATIVE / "module.cpp"})


def build(compiler, sources, output, *flags, flags_for=None):
    common = [compiler, "-std=c++17", "-O2", "-ffp-contract=off", f"-I{NATIVE}", *flags]

    def compile_one(source):
        target = output.parent / f"{source.stem}.o"
        own = (flags_for or {}).get(source.name, [])
        subprocess.run([*common, *own, "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(4) as threads:
        subprocess.run([*common, *threads.map(compile_one, sources), "-o", output], check=True)
    return output


def build_sanitized(sources, folder, level):
    """The Python module in the folder `sources`, with ASan and UBSan."""
    flags = [level, "-g1", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    flags += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    return build("c++", sorted(sources.glob("*.cpp")), folder / "_native.so", *flags)


def sanitizer_environment():
    # The sanitizer hooks C++ exceptions as it starts, so it must find their library loaded.
    preload = f"{_library('libasan.so')} {_library('libstdc++.so')}"
    return os.environ | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0"}


def _library(name):
    path = subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(path):
        pytest.skip(f"the compiler has no {name}")
    return path
