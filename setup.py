"""What setup.cfg cannot say: packages under several roots, and the native extensions."""

import copy
import runpy
import sys
from glob import glob
from pathlib import Path
from typing import Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOTS = ("sdk", "backends", "simulators")
ASCENDCL = "simulators/anychip_sim/ascend/c"


def native(package: str, folder: str, name: str = "_native", **options: Any) -> Extension:
    return Extension(
        f"{package}.{name}",
        sources=sorted(glob(f"{folder}/*.cpp")),
        depends=sorted(glob(f"{folder}/*.h")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        # A fused multiply-add rounds once, so it would make Arm's bits differ from x86's.
        extra_compile_args=["-std=c++17", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
        **options,
    )


def ascendcl() -> list[Extension]:
    """The simulated libascendcl. It is no Python module, and the real one exists only on Linux."""
    if sys.platform != "linux":
        return []
    links = ["-Wl,-soname,libascendcl.so", "-Wl,-z,nodelete", "-pthread", "-ldl"]
    package = "anychip_sim.ascend.c"
    return [native(package, f"{ASCENDCL}/native", "_ascendcl", extra_link_args=links)]


class BuildExtensions(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if extension.name.endswith("._ascendcl"):
            folder = Path(self.build_temp, "ascendcl")
            exports = runpy.run_path(f"{ASCENDCL}/table.py")["write_sources"](folder)
            extension = copy.copy(extension)
            extension.sources = [*extension.sources, str(exports)]
            extension.include_dirs = [str(folder), f"{ASCENDCL}/native"]
        super().build_extension(extension)


roots = {name: root for root in ROOTS for name in find_packages(root)}

setup(
    packages=list(roots),
    package_dir={name: f"{root}/{name}" for name, root in roots.items() if "." not in name},
    ext_modules=[
        native("anychip.data", "sdk/anychip/data/native"),
        native("anychip.postprocess", "sdk/anychip/postprocess/native"),
        native("anychip_cpu", "backends/anychip_cpu/native"),
        # It only saves time, so it is left out where the system has no libjpeg-turbo to build with.
        native(
            "anychip_cpu",
            "backends/anychip_cpu/native/jpeg",
            "_jpeg",
            libraries=["jpeg"],
            optional=True,
        ),
        native("anychip_xilinx", "backends/anychip_xilinx/native"),
        native("anychip_sim.xilinx", "simulators/anychip_sim/xilinx/native"),
        *ascendcl(),
    ],
    cmdclass={"build_ext": BuildExtensions},
)
