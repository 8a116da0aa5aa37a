"""The `xilinx` backend: FINN compiles a quantised network, and pynq runs it on a Zynq board."""

from anychip_xilinx.backend import XilinxBackend

__all__ = ["XilinxBackend"]
