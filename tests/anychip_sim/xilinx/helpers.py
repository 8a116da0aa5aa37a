"""A small design made with no FINN, and a raw pynq program's steps."""

import numpy as np

from anychip_sim.xilinx import bitfile, hwh
from anychip_sim.xilinx.boards import board_named
from anychip_sim.xilinx.design import Design, Layer, Stream

WEIGHTS = np.array([[1, 0], [2, 1], [0, 3], [1, 1]])


def design_of(layers, datatype, shape, lanes, output="INT32", board="Pynq-Z1"):
    last = layers[-1]
    return Design(
        board=board,
        part=board_named(board).part,
        clock_mhz=100,
        latency_cycles=30,
        frame_cycles=8,
        inputs=(Stream(dma="idma0", tensor="x", type=datatype, shape=shape, lanes=lanes),),
        outputs=(Stream(dma="odma0", tensor=last.name, type=output, shape=last.shape, lanes=1),),
        layers=tuple(layers),
    )


def write_bitfile(folder, board="Pynq-Z1"):
    """Four bytes in, and two bytes out: their product with WEIGHTS."""
    layer = Layer(name="dense", kind="product", inputs=["x"], shape=[2], weights=WEIGHTS)
    design = design_of([layer], "UINT8", [4], 4, "UINT8", board)
    (folder / "a.hwh").write_bytes(hwh.write(design, board_named(board)))
    (folder / "a.bit").write_bytes(bitfile.write(design))
    return str(folder / "a.bit")


def start(dma, address, frames):
    dma.write(0x10, address)
    dma.write(0x1C, frames)
    dma.write(0x00, 1)


def finishes(dma, reads=1):
    return any(dma.read(0) & 2 for _ in range(reads))
