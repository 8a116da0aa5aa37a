"""What a real build and `finn install --synthesis` need of the machine, before they start."""

import logging
import os
import shutil
import sys

import pytest
from click.testing import CliRunner

import anychip
from anychip.cli import main
from anychip_xilinx.finn import install, locate
from anychip_xilinx.finn.worker import prerequisites
from tests.anychip_xilinx.helpers import SAMPLE


def program(folder, name, script="exit 0"):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def names(needs):
    return [need.name for need in needs]


@pytest.fixture
def bare(stand_in_vivado, monkeypatch):
    """A machine that has only the stand-ins and bash."""
    (stand_in_vivado.programs / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(stand_in_vivado.programs))
    monkeypatch.delenv("CXX", raising=False)
    return stand_in_vivado


def test_one_message_names_all_that_a_build_lacks_before_its_first_step(bare, caplog):
    bare.size_fifos()
    (bare.programs / "vitis_hls").unlink()
    (bare.root / "deps" / "finn-hlslib").rmdir()
    caplog.set_level(logging.INFO, "anychip.progress")
    with pytest.raises(anychip.Error) as raised:
        anychip.compile(SAMPLE, backend="xilinx,board=Pynq-Z1")
    for part in ("vitis_hls", "xelab", "HLS library", "C++20", "finn install --synthesis"):
        assert part in str(raised.value)
    assert "`sudo apt install make g++" in str(raised.value)
    assert ("Boost" in str(raised.value)) != prerequisites._has_boost_headers()
    assert "FINN step" not in caplog.text
    assert not bare.calls


@pytest.mark.parametrize(
    ("version", "missing"),
    [("2022.2", []), ("2025.1", ["vitis-run"]), ("latest", ["Vivado's version"])],
)
def test_vivados_version_decides_the_hls_tool(bare, monkeypatch, version, missing):
    monkeypatch.setenv("XILINX_VIVADO", f"/tools/{version}/Vivado")
    assert names(prerequisites.for_synthesis()) == missing
    assert not prerequisites.has_binding(bare.root / "xsi")


def test_a_sites_wrappers_take_the_place_of_the_tools(bare, monkeypatch, tmp_path):
    program(tmp_path, "vivado")
    monkeypatch.setenv("FINN_TOOL_DIR_OVERRIDE", str(tmp_path))
    assert names(prerequisites.for_synthesis()) == ["vitis_hls"]


@pytest.mark.parametrize(
    ("compiler", "cmake", "missing"),
    [
        ("exit 0", 0, []),
        ("exit 0", 1, ["Boost's program_options"]),
        ('case "$*" in *openmp*) exit 1; esac', 0, ["OpenMP"]),
    ],
)
def test_the_fifo_simulations_needs_are_tried(bare, monkeypatch, compiler, cmake, missing):
    for name, script in {"xelab": "exit 0", "make": "exit 0", "c++": compiler}.items():
        program(bare.programs, name, script)
    (bare.programs.parent / "data/xsim/include").mkdir(parents=True)
    (sources := bare.root / "deps/nlohmann_json/json").mkdir(parents=True)
    (sources / "CMakeLists.txt").touch()
    (bare.root / "python" / "cmake.py").write_text(f"raise SystemExit({cmake})")
    monkeypatch.syspath_prepend(bare.root / "python")
    assert names(prerequisites.for_fifo_simulation(bare.root / "deps")) == missing


def test_the_probes_compile_with_a_real_compiler():
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("needs GCC")
    assert prerequisites._compiles("g++", prerequisites._CPP20)
    assert prerequisites._compiles("g++", prerequisites._OPENMP, "-fopenmp")


def test_the_command_is_the_machines_own(bare):
    program(bare.programs, "dnf")
    message = prerequisites.describe([*prerequisites.programs("git"), *prerequisites.for_binding()])
    assert "`sudo dnf install git gcc-c++" in message


@pytest.fixture
def installing(bare, monkeypatch, tmp_path):
    """Runs the command with nothing to download, and gives its output and its downloads."""
    downloads = []
    (tmp_path / "bin").mkdir()
    (tmp_path / "installed").write_text("\n".join([*install._REQUIREMENTS, *install._ALONE]))
    monkeypatch.setattr(locate, "home", lambda: tmp_path)
    monkeypatch.setattr(install, "_run", lambda *words: downloads.append(words))
    return lambda: (CliRunner().invoke(main, ["finn", "install", "--synthesis"]).output, downloads)


def test_install_names_what_it_lacks_and_not_the_network(installing, monkeypatch):
    monkeypatch.delenv("XILINX_VIVADO")
    output, downloads = installing()
    assert "FINN cannot find Vivado, git, wget, unzip" in output
    assert "`sudo apt install git wget unzip g++" in output
    assert "settings64.sh" in output
    assert "network" not in output
    assert not downloads


def test_install_tells_a_binding_that_fails_from_a_download(installing, bare, tmp_path):
    if "Python's headers" in names(prerequisites.for_binding()):
        pytest.skip("needs Python's headers")
    for name in ("git", "wget", "unzip", "g++"):
        program(bare.programs, name)
    (bare.programs.parent / "data/xsim/include").mkdir(parents=True)
    program(tmp_path / "bin", "python", "exit 1")
    output, downloads = installing()
    assert (output, downloads[-1][1:3]) == (f"FINN is in {tmp_path}\n", ("deps", "update"))

    os.remove(bare.root / "xsi" / "xsi.so")
    output, _ = installing()
    assert "binding to Vivado's simulator did not compile" in output
    assert "network" not in output
