"""The driver on a simulated board, with a stored bundle, so that FINN plays no part."""

import ast
import fcntl
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import attrs
import numpy as np
import pytest

import anychip
from anychip_sim.xilinx import Simulator, bitfile
from anychip_xilinx import board
from anychip_xilinx.board import accelerator
from anychip_xilinx.board.fpga_lock import FpgaLock
from anychip_xilinx.finn import worker
from anychip_xilinx.finn.package import BITFILE
from anychip_xilinx.native_packing import NativePacker
from tests.anychip_xilinx.helpers import SAMPLE, on_cpu, sample_rows


@pytest.fixture
def short_chunks(monkeypatch):
    """Of ten frames."""
    monkeypatch.setattr(accelerator, "_BUFFER_BYTES", 480)


def changed(**files):
    bundle = anychip.Bundle.load(SAMPLE)
    return attrs.evolve(bundle, files={**bundle.files, **files})


@pytest.mark.usefixtures("short_chunks")
def test_a_version_1_bundle_runs_any_batch_in_fixed_memory(fpga):
    model, simulator = fpga.load(SAMPLE), fpga.backend.simulator
    used = simulator.memory_used
    for count in (0, 1, 9, 10, 11, 20, 35, 1000):
        rows = sample_rows(count)
        np.testing.assert_array_equal(model(rows)[0], on_cpu(SAMPLE, rows), strict=True)
    assert (simulator.downloads, simulator.memory_used) == (1, used)
    del model
    assert simulator.memory_used == 0


def test_a_version_2_bundle_has_two_outputs_and_a_tensor_that_goes_around_the_fpga(fpga, device):
    bundle = anychip.Bundle.load(SAMPLE.with_name("bundle-v2.anychip"))
    assert json.loads(bundle.files["design.json"])["format_version"] == 2
    rows = np.random.default_rng(0).normal(size=(50, 2, 4, 4)).astype(np.float32)
    expected = device.load(anychip.compile(bundle, backend="cpu"))(rows)
    for actual, wanted in zip(fpga.load(bundle)(rows), expected, strict=True):
        assert len(np.unique(wanted, axis=0)) > 40
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.usefixtures("short_chunks")
def test_the_host_packs_and_unpacks_while_the_fpga_works(fpga, mocker):
    model, machine, busy = fpga.load(SAMPLE), fpga.backend.simulator.machine, []

    def watching(name):
        real = getattr(NativePacker, name)

        def step(*arguments):
            busy.append((name, machine.fabric.blocks["odma0"].transfer is not None))
            real(*arguments)

        mocker.patch.object(NativePacker, name, step)

    watching("pack")
    watching("unpack")
    model(sample_rows(30))
    assert [is_busy for name, is_busy in busy if name == "pack"] == [False, True, True]
    assert [is_busy for name, is_busy in busy if name == "unpack"] == [True, True, False]


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize("fault", ["stall:idma0", "stall:odma0:2", "stall:odma0:3"])
@pytest.mark.parametrize("again", [True, False])
def test_a_stall_times_out_with_the_dmas_state(fault, again):
    with anychip.open("xilinx-sim,strict=true,timeout=0.02") as device:
        model, rows = device.load(SAMPLE), sample_rows(30)
        device.backend.simulator.inject(fault)
        state = r"idma0 is busy \(control 0x[1b], 10 frames at 0x\w+\); odma0 is busy"
        with pytest.raises(anychip.DeviceError, match=state):
            model(rows)
        if again:
            np.testing.assert_array_equal(model(rows)[0], on_cpu(SAMPLE, rows))
    assert device.backend.simulator.downloads == 2  # No DMA is left pointing at freed memory.


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize("row", [0, 15])
def test_a_wrong_value_is_an_error_that_leaves_the_model_working(fpga, row):
    model, rows = fpga.load(SAMPLE), sample_rows(30)
    wrong = rows.copy()
    wrong[row, 3] = -1
    with pytest.raises(
        anychip.InputError, match=r"binary values \(0 or 1\), but the input holds -1"
    ):
        model(wrong)
    np.testing.assert_array_equal(model(rows)[0], on_cpu(SAMPLE, rows))
    assert fpga.backend.simulator.downloads == 1


def test_runtime_weights_are_written_again_after_another_model_has_had_the_fpga(tmp_path):
    zipfile.ZipFile(SAMPLE).extractall(tmp_path)
    (file,) = tmp_path.glob("deploy/driver/runtime_weights/*.dat")
    words = np.array([int(word, 16) for word in file.read_text().split()], np.uint32)
    simulator, rows = Simulator(), sample_rows(9)
    lock = FpgaLock("")
    with (
        board.Model(tmp_path, pynq=simulator.pynq, lock=lock) as first,
        board.Model(tmp_path, pynq=simulator.pynq, lock=lock) as second,
    ):
        first.write_weights("MVAU_hls_1", words ^ 0xFFF)  # Each of its 1-bit weights changes sign.
        for model, sign in ((first, -1), (second, 1), (first, -1)):
            np.testing.assert_array_equal(model(rows)[0], sign * on_cpu(SAMPLE, rows))
        with pytest.raises(board.BoardError, match="The layers with them: MVAU_hls_1"):
            first.write_weights("MVAU_hls_0", words)
    assert not simulator.findings()


def test_two_designs_with_one_file_name_take_turns(fpga):
    design = bitfile.read(anychip.Bundle.load(SAMPLE).files[BITFILE])
    flipped = attrs.evolve(design.layers[0], weights=1 - design.layers[0].weights)
    other = bitfile.write(attrs.evolve(design, layers=(flipped, *design.layers[1:])))
    first, second, rows = fpga.load(SAMPLE), fpga.load(changed(**{BITFILE: other})), sample_rows(9)
    for model in (first, second, first):
        assert np.array_equal(model(rows)[0], on_cpu(SAMPLE, rows)) == (model is first)


def test_a_process_notices_that_another_has_had_the_fpga(tmp_path):
    """Each has a pynq and a FpgaLock of its own, as processes do, and they share only the file."""
    zipfile.ZipFile(SAMPLE).extractall(tmp_path)
    ours, theirs, lock = Simulator(), Simulator(), str(tmp_path / "lock")
    with board.Model(tmp_path, pynq=ours.pynq, lock=FpgaLock(lock)) as model:
        model(sample_rows(1))
        assert ours.downloads == 1
        board.Model(tmp_path, pynq=theirs.pynq, lock=FpgaLock(lock)).close()
        model(sample_rows(1))
        assert ours.downloads == 2
    with open(lock) as file, pytest.raises(BlockingIOError):
        FpgaLock(lock).hold(lambda: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB))


def test_running_out_of_contiguous_memory_frees_what_was_taken():
    with anychip.open("xilinx-sim,strict=true,memory=1") as device:
        model, used = device.load(SAMPLE), device.backend.simulator.memory_used
        with pytest.raises(anychip.DeviceError, match="no contiguous memory"):
            device.load(SAMPLE)
        assert device.backend.simulator.memory_used == used
        assert model(sample_rows(2))[0].shape == (2, 6)


def test_a_bundle_for_another_board_or_release_is_refused(fpga):
    with (
        anychip.open("xilinx-sim,board=kv260") as other,
        pytest.raises(anychip.BundleError, match="KV260_SOM"),
    ):
        other.load(SAMPLE)
    newer = changed(**{"design.json": json.dumps({"format_version": 3}).encode()})
    with pytest.raises(anychip.BundleError, match="Upgrade"):
        fpga.load(newer)


def test_hardware_refuses_a_simulated_bitfile_whatever_the_manifest_says(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", Simulator().pynq)  # with nothing to say what it is
    bundle = anychip.Bundle.load(SAMPLE)
    real = attrs.evolve(bundle.manifest, target=attrs.evolve(bundle.target, simulated=False))
    with anychip.open("xilinx") as device:
        with pytest.raises(anychip.BundleError, match=r"compiled for .* \(simulated\)"):
            device.load(bundle)
        with pytest.raises(anychip.BundleError, match="no Xilinx header"):
            device.load(attrs.evolve(bundle, manifest=real))
    with pytest.raises(anychip.DeviceError, match="is a Pynq-Z1, not a ZCU104"):
        anychip.open("xilinx,board=ZCU104")


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("xilinx", anychip.UnavailableError, "no PYNQ board"),
        ("xilinx-sim,board=Pynq-Z3", anychip.ArgumentError, "Did you mean 'Pynq-Z"),
        ("xilinx-sim,timeout=soon", anychip.ArgumentError, "seconds"),
        ("xilinx,identity=key", anychip.ArgumentError, "needs a host"),
        ("xilinx,host=me:secret@pynq", anychip.ArgumentError, "^Write the host as USER@NAME[^s]*s"),
    ],
)
def test_opening_says_what_is_wrong(spec, error, message):
    with pytest.raises(error, match=message) as raised:
        anychip.open(spec)
    assert "secret" not in str(raised.value)


def imported_by(package):
    nodes = [
        n
        for path in Path(package.__path__[0]).glob("*.py")
        for n in ast.walk(ast.parse(path.read_text()))
    ]
    names = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    names |= {n.module for n in nodes if isinstance(n, ast.ImportFrom) and not n.level}
    assert all(n.level <= 1 for n in nodes if isinstance(n, ast.ImportFrom))
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def test_the_runner_needs_only_python_3_8_and_numpy():
    assert imported_by(board) == {"numpy", "onnxruntime"}  # The second only for layers that say so.
    for path in Path(board.__path__[0]).glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 8))
    vermin = Path(sys.executable).with_name("vermin")
    done = subprocess.run(
        [vermin, "-t=3.8-", "--violations", "-p=1", *board.__path__], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_finns_worker_needs_only_what_finn_has():
    assert imported_by(worker) == {"finn", "numpy", "onnx", "qonnx"}
