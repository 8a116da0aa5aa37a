"""The simulated pynq, as a raw program meets it: what works, and each rule that it holds."""

import gc
import pathlib
import sys

import numpy as np
import pytest

from anychip_sim.xilinx import Simulator, bitfile, hwh
from anychip_sim.xilinx.boards import BOARDS
from tests.anychip_sim.xilinx.helpers import WEIGHTS, finishes, start, write_bitfile

FRAMES = np.arange(1, 13).reshape(3, 4)


class Rig:
    def __init__(self, folder, board="Pynq-Z1", cacheable=True):
        self.simulator = Simulator(board, memory_mib=1)
        self.pynq = self.simulator.pynq
        self.overlay = self.pynq.Overlay(write_bitfile(folder, board))
        self.source = self.pynq.allocate((3, 4), np.uint8, cacheable=cacheable)
        self.sink = self.pynq.allocate((3, 2), np.uint8, cacheable=cacheable)
        self.source[:] = FRAMES

    def start(self, frames=3):
        start(self.overlay.odma0, self.sink.device_address, frames)
        start(self.overlay.idma0, self.source.device_address, frames)

    def run(self, frames=3, flush=True, invalidate=True):
        if flush:
            self.source.flush()
        self.start(frames)
        assert finishes(self.overlay.odma0)
        if invalidate:
            self.sink.invalidate()

    @property
    def broken(self):
        return [finding.rule for finding in self.simulator.findings()]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.mark.parametrize("board", [board.name for board in BOARDS])
def test_a_sound_program_has_no_findings(tmp_path, board):
    rig = Rig(tmp_path, board)
    rig.run()
    np.testing.assert_array_equal(rig.sink, FRAMES @ WEIGHTS)
    assert rig.overlay.odma0.read(0) == 4  # idle, as reading has cleared done
    assert rig.pynq.Device.devices[0].name == board
    assert not rig.broken


def test_cycles_are_modelled_at_the_clock_of_each_run(rig):
    rig.run()
    rig.pynq.ps.Clocks.fclk0_mhz = 50
    rig.run(1)
    assert (rig.simulator.frames, rig.simulator.modelled_cycles) == (4, 30 + 2 * 8 + 30)
    assert rig.simulator.modelled_seconds == pytest.approx(46 / 100e6 + 30 / 50e6)


def test_a_missing_flush_gives_old_data(rig):
    rig.run(flush=False)
    assert not rig.sink.any()
    (finding,) = rig.simulator.findings()
    assert (finding.rule, finding.call) == ("missing-flush", "idma0.write")
    assert finding.file.endswith("helpers.py")


def test_a_slice_has_its_own_address_and_flush(rig):
    assert rig.source[1:].physical_address == rig.source.device_address + 4
    rig.source[:2].flush()
    rig.run(flush=False)
    np.testing.assert_array_equal(rig.sink, [*(FRAMES @ WEIGHTS)[:2], [0, 0]])
    assert rig.broken == ["missing-flush"]


@pytest.mark.parametrize(
    "read",
    [
        *(np.copy, np.sum, np.ndarray.max, lambda b: b + 0, lambda b: b[1, 1], lambda b: b.copy()),
        *(lambda b: b.tolist(), lambda b: b[[0]], lambda b: b.astype(int), lambda b: b[1:].max()),
        lambda b: np.concatenate([b, b]),
    ],
)
def test_a_missing_invalidate_gives_old_data_at_the_reading_line(rig, read):
    rig.run(invalidate=False)
    assert not np.any(read(rig.sink))
    (finding,) = rig.simulator.findings()
    assert (finding.rule, finding.file) == ("missing-invalidate", __file__)


@pytest.mark.parametrize("freed", [False, True])
def test_an_unseen_read_is_told_afterwards(rig, freed):
    rig.run(invalidate=False)
    assert not np.array(rig.sink).any()
    assert not rig.simulator.findings(final=False)
    if freed:
        rig.sink.freebuffer()
    assert rig.broken == ["missing-invalidate"]


def test_a_buffer_that_is_not_cacheable_needs_neither(tmp_path):
    rig = Rig(tmp_path, cacheable=False)
    rig.run(flush=False, invalidate=False)
    np.testing.assert_array_equal(rig.sink, FRAMES @ WEIGHTS)
    assert not rig.broken


def test_nothing_moves_before_the_wait(rig):
    rig.source.flush()
    rig.start()
    rig.sink.invalidate()
    assert not rig.sink.any()
    rig.source.flush()
    assert set(rig.broken) == {"in-flight"}
    assert len(rig.broken) == 3


@pytest.mark.parametrize("when", ["before", "during", "dropped"])
def test_a_freed_buffer(rig, when):
    rig.source.flush()
    address = rig.source.device_address
    if when == "dropped":
        del rig.source
        gc.collect()
    elif when == "before":
        rig.source.freebuffer()
    start(rig.overlay.odma0, rig.sink.device_address, 3)
    start(rig.overlay.idma0, address, 3)
    if when == "during":
        rig.source.freebuffer()
    assert finishes(rig.overlay.odma0)
    rig.sink.invalidate()
    assert (rig.sink != FRAMES @ WEIGHTS).all()
    assert rig.broken == ["freed-buffer"]


def test_a_view_keeps_its_buffer_and_a_freed_one_is_not_to_be_touched(rig):
    view, used = rig.source[1:], rig.simulator.memory_used
    del rig.source
    assert rig.simulator.memory_used == used
    with rig.sink:
        view[0] = 1
    rig.sink[0] = 1
    assert rig.simulator.findings()[0].line == sys._getframe().f_lineno - 1
    assert rig.broken == ["freed-buffer"]


def test_an_overrun_and_a_stray_address(rig):
    rig.run(4)
    np.testing.assert_array_equal(rig.sink, FRAMES @ WEIGHTS)
    start(rig.overlay.odma0, rig.sink.virtual_address % 2**16, 1)
    assert rig.broken == ["overrun", "overrun", "bad-address"]


def test_unequal_counts_never_finish_and_a_busy_dma_ignores_a_start(rig):
    rig.source.flush()
    start(rig.overlay.odma0, rig.sink.device_address, 3)
    start(rig.overlay.idma0, rig.source.device_address, 2)
    assert not finishes(rig.overlay.odma0, 200)
    start(rig.overlay.odma0, rig.sink.device_address, 1)
    assert rig.broken[:2] == ["starved", "dma-busy"]


def test_a_stall_lasts_until_the_next_download(rig):
    rig.simulator.inject("stall:idma0:2")
    rig.run()
    rig.start()
    assert not finishes(rig.overlay.odma0, 200)
    assert rig.overlay.idma0.read(0) & 4 == 0
    rig.overlay.download()
    rig.run()
    assert not rig.broken
    with pytest.raises(ValueError, match="stall"):
        rig.simulator.inject("stall:network")


def test_clocks_and_addresses(rig):
    with pytest.warns(UserWarning, match="142.857"):
        rig.pynq.Clocks.fclk0_mhz = 150
    assert rig.pynq.Clocks.fclk0_mhz == pytest.approx(1000 / 7)
    rig.run()
    rig.pynq.MMIO(0x4100_0000, 16).read(4)
    assert rig.broken == ["overclock", "unmapped"]


def test_mmio_is_as_particular_as_pynqs(rig):
    mmio = rig.pynq.MMIO(rig.overlay.ip_dict["idma0"]["phys_addr"], 0x1000)
    mmio.write(0x10, (5 + (7 << 32)).to_bytes(8, "little"))
    assert (mmio.read(0x10, 8), mmio.array[5]) == (5 + (7 << 32), 7)
    for error, arguments in [
        (ValueError, (0x10, np.uint32(1))),
        (MemoryError, (2, 1)),
        (IndexError, (0x1000, 1)),
    ]:
        with pytest.raises(error):
            mmio.write(*arguments)


def test_registers_by_name(rig):
    rig.source.flush()
    reader, writer = rig.overlay.idma0.register_map, rig.overlay.odma0.register_map
    reader.in0_V_1, writer.out_V_1 = rig.source.device_address, rig.sink.device_address
    reader.numReps = writer.numReps = 3
    writer.CTRL.AP_START = reader.CTRL.AP_START = 1
    assert writer.CTRL.AP_DONE == 1
    rig.sink.sync_from_device()
    np.testing.assert_array_equal(rig.sink, FRAMES @ WEIGHTS)


def test_contiguous_memory_is_finite_and_fragments(rig):
    buffers = [rig.pynq.allocate(300 << 10, np.uint8) for _ in range(3)]
    del buffers[::2]
    with pytest.raises(RuntimeError, match="BO allocation failed"):
        rig.pynq.allocate(500 << 10, np.uint8)
    buffers.clear()
    assert rig.pynq.allocate((125, 1024)).nbytes == 500 << 10


def test_only_the_last_overlay_is_loaded(rig, tmp_path):
    other = rig.pynq.Overlay(write_bitfile(tmp_path))
    assert (other.is_loaded(), rig.overlay.is_loaded()) == (True, False)
    with pytest.raises(RuntimeError, match="not currently loaded"):
        rig.overlay.idma0.read(0)
    assert Simulator().pynq.Device.active_device.bitfile_name == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"\x00\x09" + data, "cannot run a real one"),
        (lambda data: data[:-30], "damaged"),
        (lambda data: data, "for the ZCU104, and this board is a Pynq-Z1"),
    ],
)
def test_a_bitfile_that_is_not_for_this_board(tmp_path, change, message):
    path = pathlib.Path(write_bitfile(tmp_path, "ZCU104"))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(RuntimeError, match=message):
        Simulator().pynq.Overlay(str(path))


def test_a_newer_bitfile_asks_for_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.setattr(bitfile, "FORMAT_VERSION", 3)
    path = write_bitfile(tmp_path)
    monkeypatch.undo()
    with pytest.raises(RuntimeError, match="Upgrade anychip"):
        Simulator().pynq.Overlay(path)


def test_a_design_runs_at_the_addresses_of_vivados_own_hwh(tmp_path, fpga_data):
    path, real = write_bitfile(tmp_path), (fpga_data / "hwh" / "pynq_z1_tfc.hwh").read_bytes()
    ours, theirs = hwh.read((tmp_path / "a.hwh").read_bytes()), hwh.read(real)
    assert theirs.divisors == (5, 2)
    for name, block in theirs.ip_dict.items():
        assert ours.ip_dict[name]["phys_addr"] == block["phys_addr"]
        for register, keys in block["registers"].items():
            own = ours.ip_dict[name]["registers"][register]
            assert own["address_offset"] == keys["address_offset"]
            assert own["fields"].items() <= keys["fields"].items()
    (tmp_path / "a.hwh").write_bytes(real)
    assert Simulator().pynq.Overlay(path).odma0.mmio.base_addr == 0x40001000


def test_an_ultrascale_hwh_has_parameters_with_no_value(tmp_path):
    path, handoff = write_bitfile(tmp_path, "ZCU104"), tmp_path / "a.hwh"
    empty = b'<PARAMETERS><PARAMETER NAME="PSU__UNSET"/>'
    handoff.write_bytes(handoff.read_bytes().replace(b"<PARAMETERS>", empty))
    assert Simulator("ZCU104").pynq.Overlay(path).idma0.mmio.base_addr == 0xA0000000


def test_a_board_with_no_overlay_allocates_only_once_it_has_one(tmp_path):
    pynq = Simulator(overlay=False).pynq
    overlay = pynq.Overlay(write_bitfile(tmp_path), download=False)
    with pytest.raises(RuntimeError, match="Overlay is not downloaded"):
        pynq.allocate(4)
    overlay.download()
    assert pynq.allocate(4).nbytes == 16
