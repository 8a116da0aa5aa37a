"""What a real build needs of the machine. FINN itself would miss some of it only after an hour.

`anychip finn install` uses this module too, where there is no FINN to import.
"""

from __future__ import annotations

import importlib.util
import os
import pathlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .refusal import Refusal

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SOURCE_VIVADO = "Source Vivado's settings64.sh."
_FETCH = "Run `anychip finn install --synthesis`, or `finn deps update` in your own FINN."
_LAST_WITH_VITIS_HLS = (2024, 2)
_CPP20 = "#include <concepts>\n#include <span>\nint main() { return !std::integral<int>; }\n"
_OPENMP = "#include <omp.h>\nint main() { return !omp_get_max_threads(); }\n"
_FIND_BOOST = """cmake_minimum_required(VERSION 3.11)
project(probe CXX)
find_package(Boost COMPONENTS program_options REQUIRED)
"""


class Need(NamedTuple):
    """Something that is missing, with either its system packages or another cure."""

    name: str
    apt: str = ""
    dnf: str = ""
    cure: str = ""


_COMPILER = Need("a C++20 compiler (GCC 10 or later)", "g++", "gcc-c++")
_BOOST = Need("Boost's program_options", "libboost-program-options-dev", "boost-devel")


def check_build(config: Any) -> None:
    """For finn-plus. Its DataflowBuildConfig says whether the FIFOs are sized by simulation."""
    from finn.util.settings import get_settings

    settings = get_settings()
    needs = list(for_synthesis())
    if not (settings.finn_deps / "finn-hlslib").exists():
        needs.append(Need("FINN's HLS library and board files", cure=_FETCH))
    if not has_binding(settings.finn_xsi):
        needs += [*for_binding(), *_modules("pybind11")]
    if config.auto_fifo_depths and config.auto_fifo_strategy == "distributed_sim":
        needs += for_fifo_simulation(settings.finn_deps)
    refuse(needs)


def refuse(needs: Iterable[Need]) -> None:
    if message := describe(needs):
        raise Refusal(message)


def describe(needs: Iterable[Need]) -> str:
    """One message for all of them, which is empty if there are none."""
    needs = list(dict.fromkeys(needs))
    if not needs:
        return ""
    cures = list(dict.fromkeys(need.cure for need in needs if need.cure))
    manager = "dnf" if shutil.which("dnf") and not shutil.which("apt") else "apt"
    if packages := [getattr(need, manager) for need in needs if not need.cure]:
        cures.insert(0, f"Run `sudo {manager} install {' '.join(packages)}`.")
    *others, last = (need.name for need in needs)
    names = f"{', '.join(others)} and {last}" if others else last
    return f"FINN cannot find {names}. {' '.join(cures)}"


def for_synthesis() -> Iterator[Need]:
    yield from programs("bash")
    yield from for_vivado()
    if version := _vivado_version():
        hls = "vitis-run" if version > _LAST_WITH_VITIS_HLS else "vitis_hls"
        if not _has_xilinx_tool(hls):
            yield Need(hls, cure="Install Vitis HLS, and source its settings64.sh.")


def for_vivado() -> Iterator[Need]:
    if not os.environ.get("XILINX_VIVADO"):
        yield Need("Vivado", cure=_SOURCE_VIVADO)
    elif not _vivado_version():
        cure = "Set XILINX_VIVADO to a path with the version in it, such as /tools/Vivado/2024.2."
        yield Need("Vivado's version", cure=cure)
    elif not _has_xilinx_tool("vivado"):
        yield Need("vivado", cure=_SOURCE_VIVADO)


def has_binding(folder: pathlib.Path) -> bool:
    """finn-plus compiles its binding to Vivado's simulator again for each version of Vivado."""
    version, stamp = _vivado_version(), folder / "VERSION"
    if not (version and stamp.exists() and (folder / "xsi.so").exists()):
        return False
    return stamp.read_text().strip() == f"Vivado {version[0]}.{version[1]}"


def for_binding() -> Iterator[Need]:
    yield from _simulator_headers()
    if not _compiles("g++" if shutil.which("g++") else "clang++", _CPP20):
        yield _COMPILER
    if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
        yield Need("Python's headers", f"{_PYTHON}-dev", f"{_PYTHON}-devel")


def for_fifo_simulation(dependencies: pathlib.Path) -> Iterator[Need]:
    """finn-plus builds a program for it with CMake, after every layer's HLS synthesis."""
    if _vivado_version() and not _has_xilinx_tool("xelab"):
        yield Need("xelab", cure=_SOURCE_VIVADO)
    yield from _simulator_headers()
    if not (dependencies / "nlohmann_json" / "json" / "CMakeLists.txt").exists():
        yield Need("nlohmann's JSON library", cure=_FETCH)
    for_cmake = [*_modules("cmake"), *programs("make")]
    compiler = os.environ.get("CXX") or next(filter(shutil.which, ("c++", "g++")), "clang++")
    if not _compiles(compiler, _CPP20):
        for_cmake.append(_COMPILER)
    elif not _compiles(compiler, _OPENMP, "-fopenmp"):  # GCC brings its own, and Clang does not.
        yield Need("OpenMP", "libomp-dev", "libomp-devel")
    yield from for_cmake
    if not (_has_boost_headers() if for_cmake else _cmake_finds_boost()):
        yield _BOOST


def for_environments() -> Iterator[Need]:
    if not importlib.util.find_spec("ensurepip"):  # Debian packs it apart from Python.
        yield Need("Python's venv module", f"{_PYTHON}-venv", _PYTHON)


def programs(*names: str) -> Iterator[Need]:
    return (Need(name, name, name) for name in names if not shutil.which(name))


def _modules(*names: str) -> Iterator[Need]:
    absent = (name for name in names if not importlib.util.find_spec(name))
    cure = "Run `anychip finn install --synthesis`, or install {} with pip in your own FINN."
    return (Need(f"the Python package {name}", cure=cure.format(name)) for name in absent)


def _vivado_version() -> tuple[int, int] | None:
    match = re.search(r"\b(20\d\d)\.([12])\b", os.environ.get("XILINX_VIVADO", ""))
    return (int(match[1]), int(match[2])) if match else None


def _has_xilinx_tool(name: str) -> bool:
    """A site may give finn-plus a folder of wrappers, which it then runs in place of the tools."""
    return bool(shutil.which(os.path.join(os.environ.get("FINN_TOOL_DIR_OVERRIDE", ""), name)))


def _simulator_headers() -> Iterator[Need]:
    folder = os.path.join(os.environ.get("XILINX_VIVADO", ""), "data", "xsim", "include")
    if _vivado_version() and not os.path.isdir(folder):
        yield Need(folder, cure="Set XILINX_VIVADO to a whole installation of Vivado.")


def _compiles(compiler: str, source: str, *flags: str) -> bool:
    words = *compiler.split(), "-std=c++20", *flags, "probe.cpp"
    return _succeeds(words, "probe.cpp", source)


def _cmake_finds_boost() -> bool:
    """It also looks where a compiler would not, such as in a conda environment."""
    words = sys.executable, "-m", "cmake", "-S", ".", "-B", "build"
    return _succeeds(words, "CMakeLists.txt", _FIND_BOOST)


def _has_boost_headers() -> bool:
    """A guess for when CMake cannot be asked, so that one message still names everything."""
    roots = ("/usr", "/usr/local")
    return any(os.path.exists(f"{root}/include/boost/program_options.hpp") for root in roots)


def _succeeds(words: tuple[str, ...], name: str, text: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="anychip-probe-") as folder:
        pathlib.Path(folder, name).write_text(text)
        try:
            done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError:
            return False
    return done.returncode == 0
