"""Describes a batch to the kernel, and launches it."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip import DeviceError
from anychip.hal import Format, Placement, Region, Resampling, Rgb, Size, Yuv
from anychip_cuda import kernel, taps
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import Addressing, GpuSurface

_CACHED_TABLES = 1024
_ALONE = np.zeros(1, np.int64)


@attrs.frozen
class Canvas:
    """How the kernel is to write. The values are in the order of its channels."""

    format: Format
    dtype: torch.dtype = torch.uint8
    planar: bool = False
    fill: Rgb = (0, 0, 0)
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)
    bias: tuple[float, ...] = (0.0, 0.0, 0.0)
    keeps_yuv: bool = False  # NV12 comes out as three full-size channels.


@attrs.frozen(eq=False)
class Run:
    """Images that differ only in where they lie, and that follow each other in the batch."""

    addressing: Addressing  # of the first
    yuv: Yuv | None
    placement: Placement
    offsets: NDArray[np.int64]  # in bytes, from the first to each

    @classmethod
    def of(cls, image: GpuSurface, placement: Placement, region: Region | None = None) -> "Run":
        """One image. If it has a region, only that is read."""
        addressing = image.addressing.within(region) if region else image.addressing
        return cls(addressing, image.yuv, placement, _ALONE)


@attrs.frozen(eq=False)
class _Layout:
    """The fields of a job's row that follow its Addressing, and the tables that they point to."""

    fields: tuple[int, ...]
    tables: tuple[torch.Tensor, torch.Tensor]


class Renderer:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._kernel = _jit_kernel(gpu.libraries.jit)
        cached = functools.lru_cache(_CACHED_TABLES)
        self._layout = cached(self._make_layout)
        # A detector's boxes rarely repeat, but their widths and their heights do.
        self._table = functools.lru_cache(2 * _CACHED_TABLES)(self._make_table)
        self._matrix = cached(self._make_matrix)

    def close(self) -> None:
        self._layout.cache_clear()
        self._table.cache_clear()
        self._matrix.cache_clear()

    def render(self, runs: Sequence[Run], resampling: Resampling, canvas: Canvas) -> torch.Tensor:
        """Inside `gpu.work`. It does not wait, so the images must be kept with `gpu.keep`."""
        gpu = self._gpu
        size = runs[0].placement.canvas
        channels = 1 if canvas.format == "gray" else 3
        shape = (channels, *size[::-1]) if canvas.planar else (*size[::-1], channels)
        parts = []
        for run in runs:
            layout = self._layout(run.placement, resampling)
            matrix = self._matrix(None if canvas.keeps_yuv else run.yuv)
            gpu.keep((layout, matrix))
            row = np.array([(*run.addressing, *layout.fields, matrix.data_ptr())], np.int64)
            parts.append(row.repeat(len(run.offsets), 0))
            parts[-1][:, 0] += run.offsets
        rows = np.concatenate(parts)
        out = torch.empty((len(rows), *shape), dtype=canvas.dtype, device=gpu.device)
        jobs = gpu.upload(rows)
        has_nv12 = any(run.yuv for run in runs)
        has_odd_regions = any(run.addressing.last_column or run.addressing.last_row for run in runs)
        grid, arguments, constants = launch(
            size, len(rows), gpu.libraries.block, canvas, resampling, has_nv12, has_odd_regions
        )
        try:
            self._kernel[grid](jobs, out, *arguments, **constants)
        except Exception as error:  # Triton's errors share no narrower base.
            raise gpu.failure(error) or DeviceError(
                f"Triton cannot build or launch the kernel ({type(error).__name__}: {error}). "
                "It needs a C compiler, Python's headers, and the version that torch came with."
            ) from error
        return out

    def _make_layout(self, placement: Placement, resampling: Resampling) -> _Layout:
        across, down = taps.axes(placement)
        rows_inner = taps.goes_vertical_first(placement)
        inner, outer = (
            self._table(axis, resampling)
            for axis in ((down, across) if rows_inner else (across, down))
        )
        place = max(0, placement.x), max(0, placement.y), across.length, down.length
        pointers = inner.data_ptr(), len(inner) - 1, outer.data_ptr(), len(outer) - 1
        return _Layout((*place, *pointers, rows_inner), (inner, outer))

    def _make_table(self, axis: taps.Axis, resampling: Resampling) -> torch.Tensor:
        return self._constant(taps.table(axis, resampling))

    def _make_matrix(self, yuv: Yuv | None) -> torch.Tensor:
        """To RGB, and then the level below which luma counts as black."""
        values = np.append(yuv.to_rgb(), yuv.black) if yuv else np.append(np.eye(3, 4), 0)
        return self._constant(values.astype(np.float32))

    def _constant(self, array: Any) -> torch.Tensor:
        """This copy blocks, because other streams will read it from the cache."""
        return torch.from_numpy(array).to(self._gpu.device)


def launch(
    size: Size,
    count: int,
    most: int,
    canvas: Canvas,
    resampling: Resampling,
    has_nv12: bool,
    has_odd_regions: bool = False,
) -> tuple[tuple[int], tuple[float, ...], dict[str, int]]:
    """The kernel's grid, its arguments after the two pointers, and its constants."""
    pixels = size.width * size.height
    block = min(most, max(512, 1 << (pixels - 1).bit_length()))
    blocks = -(-pixels // block)
    values = map(float, (*canvas.fill, *canvas.gain, *canvas.bias))
    constants = {
        "FIELDS": kernel.JOB_FIELDS,
        "BLOCK": block,
        "CHANNELS": 1 if canvas.format == "gray" else 3,
        "PLANAR": canvas.planar,
        "SWAP": canvas.format == "bgr",
        "MATRIX": has_nv12,
        "CLIP": resampling == Resampling("bicubic", antialias=True),
        "ODD": has_odd_regions,
    }
    return (count * blocks,), (size.width, pixels, blocks, *values), constants


@functools.cache
def _jit_kernel(jit: Any) -> Any:
    return jit(kernel.render)
