"""A simulated PYNQ board."""

from collections.abc import Sequence
from typing import Any

from anychip_sim.findings import Finding, Findings
from anychip_sim.xilinx.api import build_modules
from anychip_sim.xilinx.boards import DEFAULT_BOARD, board_named
from anychip_sim.xilinx.faults import Stall
from anychip_sim.xilinx.machine import Machine


class Simulator:
    """A simulated PYNQ board, with a `pynq` module of its own.

    Simulators share nothing, so any number can exist.

    Args:
        board: The board's name, such as Pynq-Z1 or ZCU104.
        memory_mib: Its contiguous memory. The default depends on the board.
        simd: `avx512`, `avx2` or `portable`, which give the same bits. The default is the first
            that this processor has.
        overlay: Whether the board has loaded an overlay at boot. If not, `allocate` fails until
            a program loads one.

    Raises:
        ValueError: The board is unknown.

    >>> from anychip_sim.xilinx import Simulator
    >>> simulator = Simulator("ZCU104")
    >>> buffer = simulator.pynq.allocate(1024, "u1", cacheable=True)
    >>> buffer.freebuffer()
    >>> buffer.flush()
    >>> [finding.rule for finding in simulator.findings()]
    ['freed-buffer']
    """

    def __init__(
        self,
        board: str = DEFAULT_BOARD,
        memory_mib: int | None = None,
        simd: str | None = None,
        overlay: bool = True,
    ) -> None:
        profile = board_named(board)
        self.machine = Machine(profile, (memory_mib or profile.memory_mib) << 20, simd)
        """The board's whole state: its memory, its clocks and its FPGA."""
        self.machine.has_overlay = overlay
        self.modules = build_modules(self.machine)
        """`pynq` and its submodules, by their names in `sys.modules`."""
        self.pynq = self.modules["pynq"]
        """The module to use in place of `import pynq`."""
        self.tools: dict[str, Sequence[str]] = {}
        """The programs that it simulates, by name. This simulator has none."""

    def restart(self, **settings: Any) -> None:
        """Put a new board behind the same `pynq`. `settings` are a Simulator's arguments."""
        clocks = self.machine.clocks  # Programs import it by name.
        vars(self.machine).update(vars(Simulator(**settings).machine), clocks=clocks)
        clocks.reset(self.machine.board)
        self.pynq.Device.active_device.reset()

    @property
    def downloads(self) -> int:
        """How many times the FPGA has been programmed."""
        return self.machine.counts["downloads"]

    @property
    def frames(self) -> int:
        """How many frames, or rows of input, the FPGA has computed."""
        return self.machine.counts["frames"]

    @property
    def modelled_cycles(self) -> int:
        """The FPGA's clock cycles so far, from FINN's estimates.

        A run costs the design's latency, and then the slowest layer's cycles for each further
        frame.
        """
        return self.machine.counts["cycles"]

    @property
    def modelled_seconds(self) -> float:
        """The time of `modelled_cycles`, at each run's clock rate. The CPU's time is left out."""
        return self.machine.modelled_seconds

    @property
    def memory_used(self) -> int:
        """The bytes of contiguous memory that are allocated now."""
        return self.machine.memory.used

    def findings(self, final: bool = True) -> list[Finding]:
        """List the rules that the program has broken so far, each with its file and line.

        Args:
            final: The program has finished, so results that it has not invalidated are a finding.
        """
        live = list(self.machine.memory.live.values()) if final else []
        pending = [finding for allocation in live for finding in allocation.never_invalidated()]
        return Findings([*self.machine.log.findings.listed(), *pending]).listed()

    def inject(self, fault: Stall | str) -> None:
        """Arrange a fault. Text is read as stall[:DMA][:N], as by `anychip sim xilinx --fault`.

        Raises:
            ValueError: The text has another form.
        """
        self.machine.stalls.append(Stall.parse(fault) if isinstance(fault, str) else fault)

    def clear_faults(self) -> None:
        """Cancel the faults that have not happened yet."""
        self.machine.stalls.clear()

    def modelled(self) -> str:
        """Describe the frames, the modelled cycles and the modelled time in one line."""
        return (
            f"{self.frames:,} frames in {self.modelled_cycles:,} modelled cycles, or "
            f"{self.modelled_seconds:.3g} s on the FPGA (an estimate)"
        )
