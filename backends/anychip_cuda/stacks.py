"""Frames that are alike, as one run for the kernel. Loops over them are left to `map`, in C."""

import struct
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip.hal import Size
from anychip_cuda import tensors
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import GpuSurface

_form_of, _address_of = attrgetter("form"), attrgetter("address")
_shape_of, _dtype_of = attrgetter("shape"), attrgetter("dtype")


@attrs.frozen(eq=False)
class GpuStack:
    first: GpuSurface
    offsets: NDArray[np.int64]  # in bytes, from the first to each
    owner: object  # of their memory

    @property
    def size(self) -> Size:
        return self.first.size

    def __len__(self) -> int:
        return len(self.offsets)


def of_surfaces(surfaces: Sequence[Any]) -> GpuStack | None:
    try:
        are_alike = _are_alike(surfaces, _form_of)
    except AttributeError:  # One is on the host.
        return None
    return GpuStack(surfaces[0], _offsets(surfaces, _address_of), surfaces) if are_alike else None


def of_tensors(gpu: Gpu, frames: Sequence[Any]) -> GpuStack | None:
    if set(map(type, frames)) != {torch.Tensor} or frames[0].device != gpu.device:
        return None
    first = _as_surface(frames[0])
    layout = torch.Tensor.is_contiguous if frames[0].is_contiguous() else torch.Tensor.stride
    parts = _shape_of, layout, _dtype_of, torch.Tensor.get_device
    if not first or not all(_are_alike(frames, part) for part in parts):
        return None
    return GpuStack(first, _offsets(frames, torch.Tensor.data_ptr), frames)


def of_batch(gpu: Gpu, array: Any) -> GpuStack | None:
    batch = tensors.adopt(gpu, array)
    first = _as_surface(batch.data[0], batch.is_foreign) if batch else None
    if not (batch and first):
        return None
    return GpuStack(first, np.arange(len(batch)) * batch.data.stride(0), batch)


def _as_surface(frame: torch.Tensor, is_foreign: bool = False) -> GpuSurface | None:
    shape = frame.shape
    if frame.dtype != torch.uint8 or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        return None
    size = Size(shape[1], shape[0])
    if shape[2:] == (3,):
        return GpuSurface(frame, "rgb", size, is_foreign=is_foreign)
    return GpuSurface(frame[..., 0] if shape[2:] else frame, "gray", size, is_foreign=is_foreign)


def _are_alike(frames: Sequence[Any], part: Callable[[Any], object]) -> bool:
    parts = list(map(part, frames))
    return parts.count(parts[0]) == len(parts)


def _offsets(frames: Sequence[Any], address: Callable[[Any], int]) -> NDArray[np.int64]:
    addresses = np.frombuffer(struct.pack(f"{len(frames)}q", *map(address, frames)), np.int64)
    offsets: NDArray[np.int64] = addresses - addresses[0]
    return offsets
