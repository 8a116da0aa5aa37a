"""compile_for_cards CAPABILITY some|rgb|nv12: compiles the driver's launches, with no card."""

import itertools
import re
import sys

import numpy as np

import anychip
from benchmarks import cuda_kernel, sass

# A variant is a source, a filter, a layout, an element type, and whether 16 divides the width.
LAYOUTS = {"nchw": {}, "nhwc": {"layout": "nhwc"}, "gray": {"channels": "gray"}}
ALL = itertools.product(
    ["rgb", "nv12"], ["bilinear", "bicubic"], LAYOUTS, ["float32", "float16", "uint8"], [640, 225]
)
# Between them they take each choice every way. Triton also treats a width of 1 apart.
SOME = [
    ("rgb", "bilinear", "nchw", "float32", 640),
    ("nv12", "bicubic", "nhwc", "float16", 225),
    ("rgb", "bilinear", "gray", "uint8", 1),
]

chosen = SOME if sys.argv[2] == "some" else [case for case in ALL if case[0] == sys.argv[2]]

with cuda_kernel.compiling(int(sys.argv[1])) as (device, launches):
    for format, filter, layout, dtype, side in chosen:
        image = device.image(np.zeros((8, 8, 3) if format == "rgb" else (12, 8), np.uint8), format)
        options = {"filter": filter, "antialias": True, "dtype": dtype, **LAYOUTS[layout]}
        device.preprocess([image], anychip.Preprocess(side, side, **options))
        code = launches.pop().compiled.asm
        target = re.search(r"^\.target (\w+)", code["ptx"], re.MULTILINE)[1]
        print(target, "spills", sass.resources(code["cubin"])["STACK"], "bytes", flush=True)
