"""Reads a QONNX or QDQ model into one plain form, for one row.

Every shape is known and every constant is worked out. A quantiser is spelt out as the arithmetic
that it stands for, so the host's layers and the FPGA's thresholds come from the same nodes.
"""

from anychip_xilinx.network.graph import Array, Levels, Network, Unconvertible, attributes_of, label
from anychip_xilinx.network.reading import is_quantised, read

__all__ = [
    "Array",
    "Levels",
    "Network",
    "Unconvertible",
    "attributes_of",
    "is_quantised",
    "label",
    "read",
]
