"""python -m benchmarks.cuda_host: the host's time in `device.preprocess`, for 64 frames and one.

It needs no card. The driver runs on the simulator's streams, and its kernel is never launched. So
the times leave out the launch and CUDA's own calls, which are the same for any number of frames.
"""

import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import attrs
import numpy as np
import torch

import anychip
from anychip_cuda import toolkit
from anychip_sim.cuda.backend import CudaSimBackend

_FRAMES = 64
_MOST_RATIO = 1.5
_ROUNDS = 3000
# Small, so that no time goes to the host's memory. The driver's work does not depend on the size.
_SHAPE = (54, 96, 3)
_RECIPE = anychip.Preprocess(32, 32, "letterbox", mean=(0.485, 0.456, 0.406), std=0.225)


class _NoLaunch:
    def __init__(self, _kernel: object, **_options: object) -> None:
        pass

    def __getitem__(self, _grid: object) -> Callable[..., None]:
        return lambda *_arguments, **_constants: None


def _open() -> anychip.Device:
    libraries = CudaSimBackend.vendor_libraries

    def without_launch(backend: CudaSimBackend) -> toolkit.VendorLibraries:
        return attrs.evolve(libraries(backend), jit=_NoLaunch, block=toolkit.BLOCK)

    with mock.patch.object(CudaSimBackend, "vendor_libraries", without_launch):
        return anychip.open("cuda-sim,fallback=error")


def _microseconds(device: anychip.Device, one: Any, many: Any) -> tuple[float, float]:
    """The medians of calls that take turns."""
    times = np.empty((_ROUNDS, 2))
    for row in times:
        for side, frames in enumerate((one, many)):
            start = time.perf_counter()
            device.preprocess(frames, _RECIPE)
            row[side] = time.perf_counter() - start
    first, second = 1e6 * np.median(times, 0)
    return first, second


def main() -> None:
    # They lie apart and out of order, as a decoder's frames do.
    pool = [torch.zeros(_SHAPE, dtype=torch.uint8) for _ in range(2 * _FRAMES)]
    tensors = [pool[at] for at in np.random.default_rng(0).permutation(len(pool))[:_FRAMES]]
    is_missed = False
    with _open() as device:
        images = [device.image(tensor, copy=False) for tensor in tensors]
        cases: dict[str, tuple[Any, float | None]] = {
            "One batch tensor": (torch.stack(tensors), _MOST_RATIO),
            "A list of images": (images, _MOST_RATIO),
            # torch must be asked for each one's address, shape, layout, type and device.
            "A list of tensors": (tensors, None),
        }
        print(f"{'Host time in us':20}{'1 frame':>10}{f'{_FRAMES} frames':>12}{'Ratio':>8}  Target")
        for name, (frames, most) in cases.items():
            one, many = _microseconds(device, frames[:1], frames)
            is_missed |= most is not None and many / one > most
            print(f"{name:20}{one:10.1f}{many:12.1f}{many / one:8.2f}  {most or 'none'}")
    if is_missed:
        sys.exit(f"{_FRAMES} frames take over {_MOST_RATIO} times as long as one.")


if __name__ == "__main__":
    main()
