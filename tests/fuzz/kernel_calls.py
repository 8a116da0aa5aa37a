"""What test_fuzz_kernels.py runs: python -m tests.fuzz.kernel_calls CHECK MODULE_FILE EXAMPLES."""

import collections
import contextlib
import importlib.util
import random
import sys

import numpy as np

rng, called = random.Random(0), collections.Counter()


def loaded(name, path):
    specification = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(specification)
    return sys.modules[name]


def nearly(value):
    if isinstance(value, int):
        return rng.choice([value - 1, value + 1, 2 * value, 0, 1, -1, 255, 2**31 - 1, 2**63 - 1])
    if not isinstance(value, np.ndarray):
        return rng.choice([None, "", b""])
    if rng.random() < 0.5 or value.dtype.kind in "bf" or not value.size:
        shape, axis = list(value.shape), rng.randrange(value.ndim)
        shape[axis] = max(0, shape[axis] + rng.choice([-4, -1, 1, shape[axis]]))
        return np.resize(value, shape).copy()
    changed, limits = value.copy(), np.iinfo(value.dtype)
    near = min(limits.max, int(value.max()) + rng.randint(1, 4))
    changed.flat[rng.randrange(value.size)] = rng.choice([limits.min, limits.max, near, near])
    return changed


def with_near_misses(kernel):
    """Each sound call comes after some with one argument changed."""

    def call(*arguments):
        for _ in range(6):
            # Each copy has a block of its own, with not one byte to spare.
            changed = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
            place = rng.randrange(len(changed))
            changed[place] = nearly(changed[place])
            with contextlib.suppress(ValueError, TypeError, OverflowError, BufferError):
                kernel(*changed)
        called[kernel.__name__] += 7
        return kernel(*arguments)

    return call


def run_properties(tests, examples):
    from hypothesis import HealthCheck, settings

    seeded = {"derandomize": True, "database": None, "deadline": None}
    few = settings(max_examples=examples, suppress_health_check=list(HealthCheck), **seeded)
    for test in vars(importlib.import_module(tests)).values():
        if getattr(test, "is_hypothesis_test", False) is True:
            test._hypothesis_internal_use_settings = few
            test()


def engine(path, examples):
    native = loaded("anychip_sim.xilinx._native", path)
    kernels = {name for name in dir(native) if name[0] != "_"} - {"instruction_sets"}
    for name in kernels:
        setattr(native, name, with_near_misses(getattr(native, name)))
    run_properties("tests.anychip_sim.xilinx.test_engine", examples)
    assert called.keys() == kernels


def packing(path, examples):
    native = loaded("anychip_xilinx._native", path)
    native.pack = with_near_misses(native.pack)
    run_properties("tests.anychip_xilinx.test_native_packing", 30 * examples)
    assert called["pack"]


def unfilter(path, examples):
    kernel = with_near_misses(loaded("anychip.data._native", path).unfilter)
    for seed in range(20 * examples):
        height, width, step = rng.randint(1, 9), rng.randint(1, 70), rng.randint(1, 3)
        rows = np.random.default_rng(seed).integers(0, 256, (height, 1 + width * step), np.uint8)
        rows[:, 0] %= 5
        kernel(rows, height, step)


def decoding(path, examples):
    native = loaded("anychip.postprocess._native", path)
    select, corners, suppress = map(
        with_near_misses, (native.select, native.corners, native.suppress)
    )
    odd = [np.nan, np.inf, -np.inf, -0.0, 1e30]
    for seed in range(20 * examples):
        random = np.random.default_rng(seed)
        count, classes = rng.randint(0, 70), rng.randint(0, 19)
        table = random.random((count, classes), np.float32).copy(rng.choice("CF"))
        boxes, scores = random.normal(size=(count, 4)), random.random(count)
        for array in (table, boxes, scores):
            array[random.random(array.shape) < rng.choice([0, 0.2])] = rng.choice(odd)
        objectness = rng.choice([None, random.random(count, np.float32)[::-1]])
        select(table[:, :: rng.choice([1, -1])], objectness, rng.choice([0, 0.5, *odd]))
        corners(boxes.astype("f4"), np.arange(count)[::-1].copy())
        suppress(boxes, scores, random.integers(0, 3, count), rng.choice([0, 0.5, *odd]), 30)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
    print(called)
