"""Computes what a dataflow design computes, in integers, a layer at a time."""

from anychip_sim.xilinx.engine.network import Network

__all__ = ["Network"]
