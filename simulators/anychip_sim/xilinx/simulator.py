"""A simulated PYNQ board."""

from collections.abc import Sequence
from typing import Any

from anychip_sim.findings import Finding, Findings
from anychip_sim.xilinx.api import build_modules
from anychip_sim.xilinx.boards import DEFAULT_BOARD, board_named
from anychip_sim.xilinx.faults import Stall
from anychip_sim.xilinx.machine import Machine


class Simulator:
    """`pynq` is its own module. Simulators share nothing, so any number can exist."""

    def __init__(
        self, board: str = DEFAULT_BOARD, memory_mib: int | None = None, simd: str | None = None
    ) -> None:
        chosen = board_named(board)
        self.machine = Machine(chosen, (memory_mib or chosen.memory_mib) << 20, simd)
        self.modules = build_modules(self.machine)
        self.pynq = self.modules["pynq"]
        self.tools: dict[str, Sequence[str]] = {}

    def restart(self, **settings: Any) -> None:
        """Put a new board behind the same `pynq`. `settings` are those of a Simulator."""
        clocks = self.machine.clocks  # Programs import it by name.
        vars(self.machine).update(vars(Simulator(**settings).machine), clocks=clocks)
        clocks.reset(self.machine.board)
        self.pynq.Device.active_device.reset()

    @property
    def downloads(self) -> int:
        return self.machine.counts["downloads"]

    @property
    def frames(self) -> int:
        return self.machine.counts["frames"]

    @property
    def modelled_cycles(self) -> int:
        """An estimate from FINN's: each run costs the latency, then the slowest layer's cycles."""
        return self.machine.counts["cycles"]

    @property
    def modelled_seconds(self) -> float:
        """Those cycles, at the clock that each run had. The host's time plays no part."""
        return self.machine.modelled_seconds

    @property
    def memory_used(self) -> int:
        """Contiguous bytes."""
        return self.machine.memory.used

    def findings(self, final: bool = True) -> list[Finding]:
        """With `final`, results that are still not invalidated count as one."""
        live = list(self.machine.memory.live.values()) if final else []
        pending = [finding for each in live for finding in each.never_invalidated()]
        return Findings([*self.machine.log.findings.listed(), *pending]).listed()

    def inject(self, fault: Stall | str) -> None:
        """A string is stall[:DMA][:N], as for `anychip sim xilinx --fault`."""
        self.machine.stalls.append(Stall.parse(fault) if isinstance(fault, str) else fault)

    def clear_faults(self) -> None:
        self.machine.stalls.clear()

    def modelled(self) -> str:
        return (
            f"{self.frames:,} frames in {self.modelled_cycles:,} modelled cycles, or "
            f"{self.modelled_seconds:.3g} s on the FPGA (an estimate)"
        )
