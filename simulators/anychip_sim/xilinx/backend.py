"""`xilinx-sim`: the real Xilinx driver, on a simulated board of its own."""

import functools
import sys
from typing import Any

from anychip import ArgumentError, DeviceError
from anychip.hal import DeviceSpec, Target, choice, flag
from anychip_sim.findings import summary
from anychip_sim.xilinx import _native
from anychip_sim.xilinx.boards import DEFAULT_BOARD, board_named
from anychip_sim.xilinx.simulator import Simulator
from anychip_xilinx import XilinxBackend
from anychip_xilinx.driver import BoardDriver, LocalDriver, Turns


class XilinxSimBackend(XilinxBackend):
    """`device.backend.simulator` gives its counters, findings and faults."""

    device_options = frozenset({"board", "timeout", "memory", "simd", "strict"})

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec)
        self._name = board_named(spec.options.get("board", DEFAULT_BOARD)).name
        self._memory, usable = spec.options.get("memory"), _native.instruction_sets()
        if self._memory and not (self._memory.isdecimal() and 0 < float(self._memory) <= 2048):
            raise ArgumentError(f"memory must be from 1 to 2048 (MiB), not {self._memory!r}.")
        self._simd = choice("simd for this processor", spec.options.get("simd", usable[0]), usable)
        self._strict = flag("strict", spec.options.get("strict", False))

    @functools.cached_property
    def simulator(self) -> Simulator:
        return Simulator(self._name, int(self._memory or 0), self._simd)

    def pynq(self) -> Any:
        return self.simulator.pynq

    def target(self) -> Target:
        return Target("xilinx", {"board": self._name}, simulated=True)

    def modelled_seconds(self) -> float:
        return self.simulator.modelled_seconds

    def open(self) -> BoardDriver:
        return LocalDriver(
            self.pynq(), f"Simulated {self._name}", self.timeout, Turns(""), self._report
        )

    def _report(self) -> None:
        if findings := self.simulator.findings():
            text = summary(f"Simulated {self._name}", findings)
            if self._strict:
                raise DeviceError(text)
            print(text, file=sys.stderr)
