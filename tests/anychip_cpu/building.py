"""Compiles the native sources in ways that the package does not."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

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
