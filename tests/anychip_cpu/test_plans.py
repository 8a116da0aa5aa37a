"""A thread keeps its last resize's plan, which must never serve another resize."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import anychip
from tests.helpers import noise


def test_a_resize_gives_the_same_pixels_whatever_came_before_it():
    with anychip.open("cpu,threads=1") as device, anychip.open("cpu,simd=portable") as portable:
        colour = device.image(noise(60, 90, 3))
        nv12 = colour.convert("nv12")
        plain = {"width": 40, "height": 30}

        def prepare(image, on=device, **changes):
            return lambda: on.preprocess(image, plain | changes).numpy()

        # Each differs from the first in one way.
        jobs = [
            prepare(nv12),
            prepare(colour),
            prepare(colour.convert("gray")),
            prepare(nv12.crop(0, 0, 88, 60)),
            prepare(nv12.crop(0, 0, 90, 58)),
            prepare(nv12, on=portable),
            prepare(nv12, width=41),
            prepare(nv12, height=31),
            prepare(nv12, channels="gray"),
            prepare(nv12, filter="bicubic"),
            prepare(nv12, antialias=True),
            prepare(nv12, fit="crop"),
            prepare(nv12, fit="crop", crop_fraction=0.9),
            lambda: nv12.resize(40, 30).numpy("nv12"),
        ]
        expected = []
        for job in jobs:
            with ThreadPoolExecutor(1) as new_thread:
                expected.append(new_thread.submit(job).result())
        for before, after in itertools.permutations(range(len(jobs)), 2):
            jobs[before]()
            np.testing.assert_array_equal(jobs[after](), expected[after])
