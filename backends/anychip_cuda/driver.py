"""An open GPU."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from anychip.hal import (
    Bundle,
    Capabilities,
    Codec,
    DecodedFrame,
    DeviceTensor,
    Driver,
    Encoded,
    Executable,
    Format,
    Job,
    LiveModule,
    Pixels,
    Placement,
    Preprocess,
    Resampling,
    Rgb,
    Signature,
    Tensor,
    Unsupported,
    VideoDecoder,
    VideoFormat,
    Yuv,
    in_channels,
    is_tracing,
)
from anychip_cuda import stacks, tensors
from anychip_cuda.gpu import Gpu, Work, torch_dtype
from anychip_cuda.images import Images
from anychip_cuda.nvdec import NvDec
from anychip_cuda.nvjpeg import NvJpeg
from anychip_cuda.renderer import Canvas, Renderer, Run
from anychip_cuda.stacks import GpuStack
from anychip_cuda.tensors import GpuSurface, GpuTensor
from anychip_cuda.torch_model import TorchModel


class CudaDriver(Driver[GpuSurface]):
    capabilities = Capabilities(
        decodes=frozenset({"jpeg"}),
        encodes=frozenset({"jpeg"}),
        exact_jpeg=False,
        torch_modules=True,
        batch_size=32,
        regions=True,
    )

    def __init__(self, gpu: Gpu, decodes_jpeg: bool, decodes_video: bool) -> None:
        self._gpu = gpu
        self._decodes_video = decodes_video
        self._renderer = Renderer(gpu)
        self._images = Images(gpu, self._renderer)
        self._nvjpeg = NvJpeg(gpu, decodes_jpeg)
        memory_gib = gpu.properties.total_memory / 2**30
        self.description = f"{gpu.properties.name}, {memory_gib:.0f} GiB, torch {torch.__version__}"

    def memory_used(self) -> int | None:
        self._gpu.retire(most=0)
        return self._gpu.libraries.memory_used()

    def close(self) -> None:
        self._renderer.close()
        self._gpu.close()

    def load(self, bundle: Bundle) -> Executable:
        from anychip_cuda.onnx_model import OnnxModel

        return OnnxModel(self._gpu, bundle)

    def load_module(
        self, place: Callable[[Any], LiveModule], options: Mapping[str, Any]
    ) -> tuple[Executable, Signature]:
        model = TorchModel(self._gpu, place, options)
        return model, model.signature

    def adopt(self, array: object) -> GpuTensor | None:
        return tensors.adopt(self._gpu, array)

    def join(self, parts: Sequence[Tensor]) -> GpuTensor:
        gpu = self._gpu
        with gpu.work():
            return GpuTensor(torch.cat([tensors.on_card(gpu, part) for part in parts]), gpu)

    def upload(self, pixels: Pixels, share: bool) -> GpuSurface:
        with self._gpu.work():
            return self._upload(pixels)

    def wrap(self, tensor: DeviceTensor, like: Pixels, share: bool) -> GpuSurface:
        assert isinstance(tensor, GpuTensor)
        data = tensor.data
        shape = like.data.shape
        if data.ndim == 3:
            data = data[..., :3] if len(shape) == 3 else data[..., 0]
        elif data.ndim == 1:
            data = data[: like.data.size].view(shape)
        if not share:
            with self._gpu.work():
                data = data.clone()
        is_foreign = share and tensor.is_foreign
        return GpuSurface(data, like.format, like.size, like.yuv, is_foreign=is_foreign)

    def download(self, surface: GpuSurface) -> Pixels:
        return Pixels(self._gpu.download(surface.data), surface.format, surface.size, surface.yuv)

    def as_tensor(self, surface: GpuSurface) -> GpuTensor:
        return GpuTensor(self.convert(surface, "rgb", None).data, self._gpu)

    def decode(self, encoded: Encoded) -> GpuSurface:
        self._nvjpeg.check(encoded)
        with self._gpu.work():
            return self._images.convert(self._nvjpeg.decode([encoded])[0], "rgb")

    def place(
        self, surface: GpuSurface, placement: Placement, resampling: Resampling, fill: Rgb
    ) -> GpuSurface:
        with self._gpu.work():
            return self._images.place(surface, placement, resampling, fill)

    def paste(self, base: GpuSurface, patch: GpuSurface, x: int, y: int) -> GpuSurface:
        with self._gpu.work():
            return self._images.paste(base, patch, x, y)

    def convert(self, surface: GpuSurface, format: Format, yuv: Yuv | None) -> GpuSurface:
        with self._gpu.work():
            return self._images.convert(surface, format, yuv)

    def encode(self, surface: GpuSurface, codec: Codec, quality: int) -> bytes:
        with self._gpu.work():
            return self._nvjpeg.encode(self._images.planes(surface), quality)

    def check(self, job: Job[GpuSurface], recipe: Preprocess) -> None:
        if isinstance(job.picture, Encoded):
            self._nvjpeg.check(job.picture)

    def preprocess(self, jobs: Sequence[Job[GpuSurface]], recipe: Preprocess) -> GpuTensor:
        files = [job.picture for job in jobs if isinstance(job.picture, Encoded)]
        is_foreign = any(getattr(job.picture, "is_foreign", False) for job in jobs)
        with self._rendering(is_foreign) as work:
            decoded = iter(self._nvjpeg.decode(files) if files else ())
            images = []
            for job in jobs:
                if isinstance(job.picture, Encoded):
                    images.append(next(decoded))
                elif isinstance(job.picture, Pixels):
                    images.append(self._upload(job.picture))
                else:
                    images.append(job.picture)
            self._gpu.keep(images)
            pairs = zip(images, jobs, strict=True)
            runs = [Run.of(image, job.placement, job.region) for image, job in pairs]
            batch = self._renderer.render(runs, *_lower(recipe))
        return GpuTensor(batch, self._gpu, work.done)

    def stack_surfaces(self, surfaces: Sequence[Any]) -> GpuStack | None:
        return stacks.of_surfaces(surfaces)

    def stack_arrays(self, arrays: Any) -> GpuStack | None:
        make = stacks.of_tensors if isinstance(arrays, list) else stacks.of_batch
        return make(self._gpu, arrays)

    def preprocess_stack(
        self, stack: GpuStack, placement: Placement, recipe: Preprocess
    ) -> GpuTensor:
        first = stack.first
        with self._rendering(first.is_foreign) as work:
            self._gpu.keep(stack)
            run = Run(first.addressing, first.yuv, placement, stack.offsets)
            batch = self._renderer.render([run], *_lower(recipe))
        return GpuTensor(batch, self._gpu, work.done)

    def open_video_decoder(
        self, format: VideoFormat, deliver: Callable[[DecodedFrame[GpuSurface]], None]
    ) -> VideoDecoder:
        if not self._decodes_video:
            raise Unsupported("the device was opened with video=host")
        return NvDec(self._gpu, format, deliver)

    def _rendering(self, is_foreign: bool) -> AbstractContextManager[Work]:
        """Another library's next write cannot be put behind the kernel, and a trace times it."""
        return self._gpu.work(waits=is_foreign or is_tracing())

    def _upload(self, pixels: Pixels) -> GpuSurface:
        return GpuSurface(self._gpu.upload(pixels.data), pixels.format, pixels.size, pixels.yuv)


@functools.lru_cache
def _lower(recipe: Preprocess) -> tuple[Resampling, Canvas]:
    canvas = Canvas(
        recipe.channels,
        torch_dtype(np.dtype(recipe.dtype)),
        recipe.layout == "nchw",
        in_channels(recipe.fill_rgb, recipe.channels),
        recipe.gain,
        recipe.bias,
    )
    return Resampling.of(recipe), canvas
