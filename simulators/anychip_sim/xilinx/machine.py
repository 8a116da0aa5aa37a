"""One simulated board's whole state."""

from collections import Counter

import attrs

from anychip_sim.xilinx import bitfile, rules
from anychip_sim.xilinx.boards import Board
from anychip_sim.xilinx.clocks import Clocks
from anychip_sim.xilinx.design import Design
from anychip_sim.xilinx.dma import CONTROL, Dma
from anychip_sim.xilinx.fabric import Fabric
from anychip_sim.xilinx.faults import Stall
from anychip_sim.xilinx.hwh import Handoff
from anychip_sim.xilinx.log import Log, call
from anychip_sim.xilinx.memory import Bytes, Memory

# What the engine raises for layers that do not fit each other.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError)


class Machine:
    def __init__(self, board: Board, memory_bytes: int, simd: str | None) -> None:
        self.board, self._simd = board, simd
        self.log = Log()
        self.clocks = Clocks(board)
        self.memory = Memory(board.memory_base, memory_bytes, self.log)
        self.fabric: Fabric | None = None
        self.firmware: dict[str, bytes] = {}
        self.stalls: list[Stall] = []
        self.counts: Counter[str] = Counter()  # downloads, frames and cycles
        self.modelled_seconds = 0.0
        self.is_root = True
        self.has_overlay = True  # A Pynq-Z1's image, among others, loads base.bit at boot.

    def download(self, design: Design, handoff: Handoff) -> None:
        """Raises ValueError."""
        if design.part != self.board.part:
            raise ValueError(f"it is for the {design.board}, and this board is a {self.board.name}")
        with self.memory.lock:
            try:
                fabric = Fabric(design, handoff.ip_dict, self.memory, self.log, self._simd)
            except _MISFITS as error:
                raise bitfile.damaged(error) from error
            if self.fabric:
                for dma in self.fabric.dmas:
                    dma.stop()
            self.fabric, self.has_overlay = fabric, True
            self.clocks.set_pl_clk(0, *handoff.divisors)
            self.counts["downloads"] += 1

    def read(self, address: int) -> int:
        with self.memory.lock:
            block, offset = self._block_at(address, "MMIO.read")
            if isinstance(block, Dma):
                if offset == CONTROL:
                    self._advance(block)
                return block.read(offset)
            return 0 if block is None else int(block[offset : offset + 4].view("<u4")[0])

    def write(self, address: int, value: int) -> None:
        with self.memory.lock:
            block, offset = self._block_at(address, "MMIO.write")
            if isinstance(block, Dma):
                if block.write(offset, value):
                    self._count_start(block)
            elif block is not None:
                block[offset : offset + 4].view("<u4")[0] = value

    def _block_at(self, address: int, name: str) -> tuple[Dma | Bytes | None, int]:
        location = self.fabric.block_at(address) if self.fabric else None
        if location:
            return location
        self.log.note(rules.UNMAPPED, call(name), f"nothing is at {address:#x}")
        return None, 0

    def _advance(self, polled: Dma) -> None:
        assert self.fabric
        design, mhz = self.fabric.design, self.clocks.get_pl_clk(0)
        if frames := self.fabric.advance(polled, mhz):
            cycles = design.latency_cycles + (frames - 1) * design.frame_cycles
            self.counts.update(frames=frames, cycles=cycles)
            self.modelled_seconds += cycles / mhz / 1e6

    def _count_start(self, dma: Dma) -> None:
        pending = []
        for stall in self.stalls:
            if stall.dma != dma.name:
                pending.append(stall)
            elif stall.start == 1:
                dma.stalled = True
            else:
                pending.append(attrs.evolve(stall, start=stall.start - 1))
        self.stalls = pending
