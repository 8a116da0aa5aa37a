"""Describes a batch to the kernel, and launches it."""

import functools
import struct
import threading
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip import DeviceError
from anychip.hal import Format, Placement, Region, Resampling, Rgb, Size, Yuv
from anychip_cuda import kernel, readers, taps
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import Addressing, GpuSurface
from anychip_cuda.toolkit import BLOCK

_CACHED_TABLES = 1024
# A program that makes more tiles reads less twice, but the card needs a few rounds of programs.
_ENOUGH_PROGRAMS = 8192
_ALONE = np.zeros(1, np.int64)
_BYTES, _INTERLEAVED, _PLANES = map(int, (kernel.BYTES, kernel.INTERLEAVED, kernel.PLANES))
_pack_source = struct.Struct("9q").pack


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
class _Fields:
    """Part of a job's row, and the tensors that it points to."""

    packed: bytes
    owners: object


@attrs.frozen(eq=False)
class _Jobs:
    """A table of jobs on the card, and the kernel's arguments that go with it."""

    table: torch.Tensor
    step: int
    spacing: int
    owners: object


class Renderer:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._kernel = _jit_kernel(gpu.libraries.jit)
        cached = functools.lru_cache(_CACHED_TABLES)
        self._jobs_of_run = cached(self._make_jobs_of_run)
        self._layout = cached(self._make_layout)
        # A detector's boxes rarely repeat, but their widths and their heights do.
        self._band = functools.lru_cache(2 * _CACHED_TABLES)(self._make_band)
        self._matrix = cached(self._make_matrix)
        # One stream uploads a table, and others then find it in a cache. They wait for this event.
        self._uploaded: Any = None
        self._has_new_tables = False
        self._lock = threading.Lock()

    def close(self) -> None:
        for cache in (self._jobs_of_run, self._layout, self._band, self._matrix):
            cache.cache_clear()

    def render(self, runs: Sequence[Run], resampling: Resampling, canvas: Canvas) -> torch.Tensor:
        """Inside `gpu.work`. It does not wait, so the images must be kept with `gpu.keep`."""
        gpu = self._gpu
        with self._lock:
            self._follow_uploads()
            try:
                jobs, origin = self._describe(runs, resampling, canvas)
            finally:
                if self._has_new_tables:
                    self._uploaded = gpu.cuda.current_stream().record_event()
                    self._has_new_tables = False
        gpu.keep(jobs)
        size = runs[0].placement.canvas
        count = sum(len(run.offsets) for run in runs)
        channels = 1 if canvas.format == "gray" else 3
        shape = (channels, *size[::-1]) if canvas.planar else (*size[::-1], channels)
        out = torch.empty((count, *shape), dtype=canvas.dtype, device=gpu.device)
        has_nv12 = any(run.yuv for run in runs)
        tile = _tile(runs, gpu.libraries.block)
        grid, arguments, constants = launch(size, count, tile, canvas, resampling, has_nv12)
        try:
            self._kernel[grid](
                jobs.table, out, jobs.step, origin, jobs.spacing, *arguments, **constants
            )
        except Exception as error:  # Triton's errors share no narrower base.
            raise gpu.failure(error) or DeviceError(
                f"Triton cannot build or launch the kernel ({type(error).__name__}: {error}). "
                "It needs a C compiler, Python's headers, and the version that torch came with."
            ) from error
        return out

    def _follow_uploads(self) -> None:
        """The latest event stands for all, since its own stream waited for the one before."""
        if self._uploaded is None:
            return
        if self._uploaded.query():
            self._uploaded = None
        else:
            self._gpu.cuda.current_stream().wait_event(self._uploaded)

    def _describe(
        self, runs: Sequence[Run], resampling: Resampling, canvas: Canvas
    ) -> tuple[_Jobs, int]:
        """The jobs, and the address that theirs count from."""
        keeps_yuv, swaps = canvas.keeps_yuv, canvas.format == "bgr"
        if len(runs) == 1:  # Its table leaves the address out, so that the next batch can use it.
            (run,) = runs
            yuv = None if keeps_yuv else run.yuv
            jobs = self._jobs_of_run(
                run.addressing[1:], yuv, swaps, run.placement, resampling, run.offsets.tobytes()
            )
            return jobs, run.addressing.address
        rows, owners = [], []
        for run in runs:
            layout = self._layout(run.placement, resampling)
            matrix = self._matrix(None if keeps_yuv else run.yuv, swaps)
            rows.append(_row(run.addressing, swaps, matrix, layout))
            owners.append((layout, matrix))
        table = _repeat(rows, [run.offsets for run in runs])
        return _Jobs(self._gpu.upload(table), table.shape[1], 0, owners), 0

    def _make_jobs_of_run(
        self,
        steps: tuple[int, ...],
        yuv: Yuv | None,
        swaps: bool,
        placement: Placement,
        resampling: Resampling,
        offset_bytes: bytes,
    ) -> _Jobs:
        layout, matrix = self._layout(placement, resampling), self._matrix(yuv, swaps)
        row = _row(Addressing(0, *steps), swaps, matrix, layout)
        offsets = np.frombuffer(offset_bytes, np.int64)
        spacing = int(offsets[1]) if len(offsets) > 1 else 0
        if (offsets == spacing * np.arange(len(offsets))).all():
            return _Jobs(self._constant(np.frombuffer(row, np.int64)), 0, spacing, (layout, matrix))
        table = _repeat([row], [offsets])
        return _Jobs(self._constant(table), table.shape[1], 0, (layout, matrix))

    def _make_layout(self, placement: Placement, resampling: Resampling) -> _Fields:
        horizontal, vertical = taps.axes(placement)
        # Rows with no weight are not read. Columns are read in words, so none can be left out.
        across = self._band(horizontal, resampling, False)
        down = self._band(vertical, resampling, True)
        packed = _pack(placement.source.width, taps.goes_vertical_first(placement))
        packed += _pack(max(0, placement.x)) + across.packed
        packed += _pack(max(0, placement.y)) + down.packed
        return _Fields(packed, (across, down))

    def _make_band(self, axis: taps.Axis, resampling: Resampling, skips: bool) -> _Fields:
        band = taps.band(axis, resampling, skips)
        table = self._constant(band.table)
        return _Fields(_pack(table.data_ptr(), band.outputs, band.span, band.lines), table)

    def _make_matrix(self, yuv: Yuv | None, swaps: bool) -> _Fields:
        """To RGB or BGR, and then the level below which luma counts as black."""
        rows, black = (yuv.to_rgb(), yuv.black) if yuv else (np.eye(3, 4), 0)
        values = np.append(rows[::-1] if swaps else rows, black)
        matrix = self._constant(values.astype(np.float32))
        return _Fields(_pack(matrix.data_ptr()), matrix)

    def _constant(self, array: NDArray[Any]) -> torch.Tensor:
        self._has_new_tables = True
        return self._gpu.upload(array)


def launch(
    size: Size, count: int, tile: Size, canvas: Canvas, resampling: Resampling, has_nv12: bool
) -> tuple[tuple[int], tuple[float, ...], dict[str, int]]:
    """The kernel's grid, its arguments from `width` on, and its constants."""
    tiles_across, strips = -(-size.width // tile.width), count * -(-size.height // tile.height)
    programs_across = min(tiles_across, -(-_ENOUGH_PROGRAMS // strips))
    reach = -(-tiles_across // programs_across)
    clips = resampling.antialias and resampling.filter == "bicubic"
    is_gray = canvas.format == "gray"
    fill = int.from_bytes(bytes(canvas.fill), "little")
    scaling = map(float, (*canvas.gain, *canvas.bias))
    constants = {
        "WIDTH": tile.width,
        "HEIGHT": tile.height,
        "CHANNELS": 1 if is_gray else 3,
        "PLANAR": canvas.planar or is_gray,
        "NV12": has_nv12,
        "CLIP": clips,
        "num_warps": 1,
        "num_stages": 1,
        # With 168 registers a scheduler holds three warps, not two. These variants would spill.
        "maxnreg": 255 if has_nv12 or clips or size.width % 16 else 168,
    }
    grid = (strips * -(-tiles_across // reach),)
    return grid, (*size, reach, fill, *scaling), constants


def _tile(runs: Sequence[Run], most: tuple[int, int]) -> Size:
    """A card's tile never varies. Where larger ones are allowed, it need only span the images."""
    if most == BLOCK:
        return Size(*BLOCK)
    sizes = [runs[0].placement.canvas, *(run.placement.source for run in runs)]
    width, height = (1 << (max(sides) - 1).bit_length() for sides in zip(*sizes, strict=True))
    return Size(min(max(width, BLOCK[0]), most[0]), min(max(height, BLOCK[1]), most[1]))


def _row(addressing: Addressing, swaps: bool, matrix: _Fields, layout: _Fields) -> bytes:
    """A job. If it `swaps`, the kernel finds blue first, or makes it first with the matrix."""
    address, row_step, pixel_step, second, third, halved, last_column, last_row = addressing
    if swaps and not halved:
        address, second, third = address + third, second - third, -third
    reader = _BYTES
    if readers.OVERREACH <= row_step < 1 << 31 and not (last_column or last_row):
        if pixel_step == 1:
            reader = _PLANES
        elif pixel_step == 3 and abs(second) == 1 and not halved:
            reader = _INTERLEAVED
    source = _pack_source(
        address, row_step, pixel_step, second, third, halved, last_column, last_row, reader
    )
    return source + matrix.packed + layout.packed


def _repeat(rows: list[bytes], offsets: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """A row for each image, from a row for each run."""
    table = np.frombuffer(b"".join(rows), np.int64).reshape(len(rows), -1)
    counts = list(map(len, offsets))
    if max(counts) > 1:
        table = table.repeat(counts, 0)
        table[:, 0] += np.concatenate(offsets)
    return table


def _pack(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


@functools.cache
def _jit_kernel(jit: Any) -> Any:
    return jit(kernel.render, do_not_specialize=kernel.UNSPECIALIZED)
