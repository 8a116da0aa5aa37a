"""Resizes images that end where readable memory does. The sanitizer cannot see a masked load."""

import ctypes
import itertools
import math
import mmap

import numpy as np

import anychip
from anychip_cpu import _native

SIZE = 64 * mmap.PAGESIZE
memory = np.frombuffer(mmap.mmap(-1, SIZE + mmap.PAGESIZE), np.uint8)
memory[:] = np.random.default_rng(0).integers(0, 256, len(memory))
guard = ctypes.c_void_p(memory.ctypes.data + SIZE)
assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0

recipes = [
    anychip.Preprocess(width, height, filter=filter, antialias=antialias)
    for width, height in itertools.product((17, 70), (5, 20))
    for filter, antialias in itertools.product(("bilinear", "bicubic"), (False, True))
]
for simd, width in itertools.product(_native.instruction_sets(), range(2, 260, 6)):
    with anychip.open(f"cpu,simd={simd}") as device:
        for format, shape in (("rgb", (12, width, 3)), ("nv12", (18, width))):
            pixels = memory[SIZE - math.prod(shape) : SIZE].reshape(shape)
            for recipe in recipes:
                np.testing.assert_array_equal(
                    device.preprocess(device.image(pixels, format, copy=False), recipe).numpy(),
                    device.preprocess(device.image(pixels, format), recipe).numpy(),
                )
