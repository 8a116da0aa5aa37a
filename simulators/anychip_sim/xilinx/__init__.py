"""A PYNQ board with a FINN design, simulated. docs/xilinx-simulator.md is the manual."""

from anychip_sim.xilinx.faults import Stall
from anychip_sim.xilinx.simulator import Simulator

__all__ = ["Simulator", "Stall"]
