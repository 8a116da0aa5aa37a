"""The board's lock, its files and its errors, and FINN's time limits."""

import fcntl
import json
import os
import sys
import threading
import time
import zipfile

import numpy as np
import pytest

import anychip
from anychip.testing import networks
from anychip_sim.xilinx import Simulator
from anychip_xilinx import board
from anychip_xilinx.board import __main__ as script
from anychip_xilinx.board import fpga_lock
from anychip_xilinx.board.fpga_lock import FpgaLock
from anychip_xilinx.finn import locate
from tests.anychip_xilinx.helpers import SAMPLE, on_cpu, sample_rows
from tests.stress.trials import pretend_finn


@pytest.fixture
def load(tmp_path):
    with zipfile.ZipFile(SAMPLE) as archive:
        archive.extractall(tmp_path / "model")
    return lambda: board.Model(tmp_path / "model", pynq=Simulator().pynq, lock=FpgaLock(""))


@pytest.fixture
def lock(tmp_path, mocker):
    mocker.patch.object(fpga_lock, "_BEAT_SECONDS", 0.01)
    mocker.patch.object(fpga_lock, "_SILENCE_SECONDS", 1.0)
    return str(tmp_path / "lock")


def test_a_frozen_program_that_holds_the_fpga_is_an_error(lock):
    ours = FpgaLock(lock)
    with open(lock, "w") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        with pytest.raises(board.BoardError, match="Another program holds the FPGA"):
            ours.hold(list)
    assert ours.hold(lambda: "our turn") == "our turn"


def test_a_long_call_is_waited_for(lock):
    theirs, started, order = FpgaLock(lock), threading.Event(), []

    def long_call():
        started.set()
        for _ in range(50):
            time.sleep(0.05)
            theirs.beat()
        order.append("theirs")

    (thread := threading.Thread(target=theirs.hold, args=[long_call])).start()
    started.wait()
    FpgaLock(lock).hold(lambda: order.append("ours"))
    thread.join()
    assert order == ["theirs", "ours"]


def test_the_run_script_replaces_only_an_earlier_output(load, tmp_path, mocker, monkeypatch):
    def run(output):
        mocker.patch.object(sys, "argv", ["run", "rows.npy", output])
        script.main()

    mocker.patch.object(script, "Model", load)
    (folder := tmp_path / "files").mkdir()
    monkeypatch.chdir(folder)
    for name in ("rows.npy", "kept.npy", "out.npy"):
        np.save(name, sample_rows(2))
    os.chmod("kept.npy", 0o444)
    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    refusals = {"./rows.npy": "named twice", "kept.npy": "read-only", "notes.txt": "not a .npy"}
    for output, message in refusals.items():
        with pytest.raises(SystemExit, match=message):
            run(output)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    run("out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), on_cpu(SAMPLE, sample_rows(2)))

    with open("rows.npy", "wb") as file:
        file.write(b"\xff\xd8\xff\xe0 a photo")
    with pytest.raises(SystemExit, match=r"rows\.npy is not a whole \.npy file"):
        run("out.npy")


@pytest.mark.parametrize("error", [AttributeError, MemoryError, RuntimeError, TypeError])
def test_a_bug_or_a_full_memory_is_not_blamed_on_the_files(load, mocker, error):
    mocker.patch("anychip_xilinx.board.packing.Packer.pack", side_effect=error)
    with load() as model, pytest.raises(error):
        model(sample_rows(1))


def test_a_wrong_type_in_the_design_is_named(load, tmp_path):
    design = json.loads((file := tmp_path / "model/design.json").read_text())
    design["accelerator"]["inputs"][0]["lanes"] = "1"
    file.write_text(json.dumps(design))
    with pytest.raises(board.BoardError, match="lanes holds a value of the wrong type"):
        load()


def test_a_finn_that_hangs_is_ended(tmp_path, monkeypatch):
    pretend_finn(tmp_path, monkeypatch, "sleep 1000 & wait")
    with pytest.raises(anychip.ModelError, match="FINN did not finish in 1 s"):
        anychip.compile(networks.quantised(), backend="xilinx-sim", timeout=1)

    monkeypatch.setenv("ANYCHIP_FINN", "sh -c 'sleep 1000 & wait'")
    monkeypatch.setattr(locate, "_PROBE_SECONDS", 0.1)
    with pytest.raises(anychip.UnavailableError, match="has not answered"):
        locate.versions()


def test_finn_is_looked_for_in_the_environment_where_there_is_no_home(monkeypatch, mocker):
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    mocker.patch("pwd.getpwuid", side_effect=KeyError)
    assert locate.home().is_relative_to(sys.prefix)
