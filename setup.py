"""What setup.cfg cannot say: packages under several roots, and the native extension."""

from glob import glob

from setuptools import Extension, find_packages, setup

ROOTS = ("sdk", "backends", "simulators")
NATIVE = "backends/anychip_cpu/native"

roots = {name: root for root in ROOTS for name in find_packages(root)}

setup(
    packages=list(roots),
    package_dir={name: f"{root}/{name}" for name, root in roots.items() if "." not in name},
    ext_modules=[
        Extension(
            "anychip_cpu._native",
            sources=sorted(glob(f"{NATIVE}/*.cpp")),
            depends=sorted(glob(f"{NATIVE}/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            # A fused multiply-add rounds once, so it would make Arm's bits differ from x86's.
            extra_compile_args=["-std=c++17", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
        )
    ],
)
