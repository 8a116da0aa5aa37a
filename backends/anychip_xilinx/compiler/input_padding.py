"""Widens a flat input, since FINN folds a dense layer by a divisor of its width."""

import math

import numpy as np

from anychip import ModelError
from anychip_xilinx.streamlining.layers import in_order
from anychip_xilinx.streamlining.partition import Partition

_EASY_LANES = range(4, 37)


def pad_input(design: Partition, wanted: int | bool | None) -> list[str]:
    """Changes the design, and gives any note. New lanes get clear bits, which count for nothing."""
    stream = design.inputs[0]
    readers = [layer for layer in in_order(design.outputs) if stream in layer.inputs]
    width = stream.channels
    can_pad = len(stream.shape) == 1 and [layer.kind for layer in readers] == ["product"]
    if wanted is None:
        wanted = can_pad and width > _EASY_LANES[-1] and all(width % n for n in _EASY_LANES)
    padded = math.ceil(width / 8) * 8 if wanted is True else wanted or width
    if padded == width:
        return []
    if not can_pad:
        raise ModelError("pad_input needs a flat input that goes straight into one dense layer.")
    if padded < width:
        raise ModelError(
            f"pad_input is the padded width, so it must be {width} or more, not {padded}."
        )
    (dense,) = readers
    rows = (0, padded - width), (0, 0)
    dense.values = np.pad(dense.values, rows, constant_values=int(dense.xnor))
    stream.shape = (padded,)
    return [f"The FPGA's input is padded from {width} to {padded}."]
