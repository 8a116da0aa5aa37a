"""Images and arrays in the GPU's memory."""

import functools
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch.utils.dlpack import from_dlpack

from anychip import InputError
from anychip.hal import TURNS, Format, Region, Size, Tensor, Yuv
from anychip_cuda.gpu import Gpu


class Addressing(NamedTuple):
    """Where the kernel finds an image's samples, in bytes."""

    address: int
    row_step: int
    pixel_step: int
    second: int  # from the first channel's sample to the other two
    third: int
    halved: int
    # For a region of NV12 that starts inside a chroma sample, its last column and its last row.
    # Otherwise 0, which also does for a region that is one pixel wide or high.
    last_column: int = 0
    last_row: int = 0

    def within(self, region: Region) -> "Addressing":
        x, y, width, height = region
        offset = y * self.row_step + x * self.pixel_step
        address, row_step, pixel_step, second, third, halved, *_ = self
        if not halved:
            return Addressing(address + offset, row_step, pixel_step, second, third, halved)
        to_chroma = y // 2 * row_step + x // 2 * 2 * pixel_step - offset
        chroma = second + to_chroma, third + to_chroma
        last = x % 2 * (width - 1), y % 2 * (height - 1)
        return Addressing(address + offset, row_step, pixel_step, *chroma, halved, *last)


@attrs.frozen(eq=False)
class GpuSurface:
    """`data` is laid out as in `Pixels`, with any strides."""

    data: torch.Tensor
    format: Format
    size: Size
    yuv: Yuv | None = None
    orientation: int = 1  # EXIF's, which the kernel applies as it reads. `size` is upright.
    is_foreign: bool = False  # Its memory is another library's, which has streams of its own.

    @property
    def strides(self) -> tuple[int, int] | None:
        return (self.data.shape[1], self.data.shape[0] * 2 // 3) if self.yuv else None

    @functools.cached_property
    def form(self) -> object:
        """All that the kernel reads it by, but for where it lies."""
        return _one_copy((self.addressing[1:], self.size, self.yuv, self.is_foreign))

    @functools.cached_property
    def address(self) -> int:
        return self.addressing.address

    @functools.cached_property
    def addressing(self) -> Addressing:
        data = self.data
        width, height = self.size
        address = data.data_ptr()
        row_step, pixel_step = data.stride()[:2]
        channel = data.stride(2) if data.ndim > 2 else 0
        if self.yuv:
            chroma = data.shape[0] * 2 // 3 * row_step
            return Addressing(address, row_step, pixel_step, chroma, chroma + pixel_step, 1)
        swaps, flips_x, flips_y = TURNS[self.orientation]
        if swaps:
            row_step, pixel_step = pixel_step, row_step
        if flips_x:
            address = address + (width - 1) * pixel_step
            pixel_step = -pixel_step
        if flips_y:
            address = address + (height - 1) * row_step
            row_step = -row_step
        if self.format == "bgr":
            address = address + 2 * channel
            channel = -channel
        return Addressing(address, row_step, pixel_step, channel, 2 * channel, 0)


@functools.lru_cache
def _one_copy(value: object) -> object:
    """Equal values become the same object, which Python compares at once."""
    return value


@attrs.frozen(eq=False, repr=False)
class GpuTensor:
    """What the SDK knows as a Tensor."""

    data: torch.Tensor
    gpu: Gpu
    written: Any = None  # an event, if the card may still be at it
    is_foreign: bool = False  # as a surface's

    def in_order(self) -> torch.Tensor:
        """`data`, for use on the current stream."""
        if self.written is not None:
            self.gpu.cuda.current_stream(self.gpu.device).wait_event(self.written)
        return self.data

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.shape)} on {self.data.device}>"

    def __len__(self) -> int:
        return len(self.data)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        try:
            return torch.empty(0, dtype=self.data.dtype, device="cpu").numpy().dtype
        except TypeError as error:
            raise InputError(
                f"A tensor of {self.data.dtype} has no NumPy type. Cast it."
            ) from error

    def __getitem__(self, rows: slice | None) -> "GpuTensor":
        return attrs.evolve(self, data=self.data[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.gpu.download(self.in_order()), dtype)

    def __dlpack__(self, **protocol: Any) -> Any:
        # The consumer may queue work on it and drop it. Our streams must not then reuse it.
        cuda = self.gpu.cuda
        device = self.gpu.device
        consumer = protocol.get("stream") or 0
        if self.written is not None and consumer <= 0:  # It names no stream that could wait.
            self.written.synchronize()
        if self.data.is_cuda:
            self.data.record_stream(cuda.current_stream(device))
        if consumer > 2:  # Lower numbers name default streams.
            self.data.record_stream(cuda.ExternalStream(consumer, device))
        with cuda.device(device):
            return self.in_order().__dlpack__(**protocol)  # torch has the consumer follow ours.

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self.data.__dlpack_device__()
        return int(kind), index


def on_card(gpu: Gpu, tensor: Tensor) -> torch.Tensor:
    """Inside `gpu.work`."""
    return tensor.in_order() if isinstance(tensor, GpuTensor) else gpu.upload(np.asarray(tensor))


def adopt(gpu: Gpu, array: Any) -> GpuTensor | None:
    """A view of any library's array, if it is in this kind of memory."""
    if isinstance(array, GpuTensor) and array.gpu is gpu:
        return GpuTensor(array.in_order(), gpu)
    try:
        if array.__dlpack_device__()[0] != gpu.dlpack_kind:
            return None
        # This is outside `work`, so that the producer orders its writes before the caller's stream.
        is_foreign = not isinstance(array, torch.Tensor)
        tensor = from_dlpack(array) if is_foreign else array.detach()
        return GpuTensor(tensor.to(gpu.device), gpu, is_foreign=is_foreign)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        message = f"Cannot take a {type(array).__name__} by DLPack ({error}). Pass a NumPy array."
        raise gpu.failure(error) or InputError(message) from error
