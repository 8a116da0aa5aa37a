"""Image operations, each as a call of the kernel. Use them inside `gpu.work`."""

from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip.hal import Format, Placement, Resampling, Rgb, Size, Yuv, in_channels
from anychip_cuda.gpu import Gpu
from anychip_cuda.renderer import Canvas, Renderer, Run
from anychip_cuda.tensors import GpuSurface

_UNCHANGED = np.eye(3, 4)


@attrs.frozen
class Images:
    gpu: Gpu
    renderer: Renderer

    def place(
        self, image: GpuSurface, placement: Placement, resampling: Resampling, fill: Rgb
    ) -> GpuSurface:
        if not image.yuv:
            canvas = Canvas(image.format, fill=in_channels(fill, image.format))
            return _to_surface(self._draw(image, canvas, placement, resampling), image.format)
        # Chroma at full size takes any size and offset, and comes back unchanged at even ones.
        canvas = Canvas("rgb", fill=image.yuv.samples(fill), keeps_yuv=True)
        return _pack_nv12(self._draw(image, canvas, placement, resampling), _UNCHANGED, image.yuv)

    def convert(self, image: GpuSurface, format: Format, yuv: Yuv | None = None) -> GpuSurface:
        """`image` itself if it is upright and has that format already."""
        if (image.format, image.yuv, image.orientation) == (format, yuv, 1):
            return image
        if yuv is None:
            return _to_surface(self._draw(image, Canvas(format)), format)
        to_yuv = image.yuv.to_other(yuv) if image.yuv else yuv.from_rgb()
        return _pack_nv12(self._draw(image, Canvas("rgb", keeps_yuv=True)), to_yuv, yuv)

    def paste(self, base: GpuSurface, patch: GpuSurface, x: int, y: int) -> GpuSurface:
        canvas = Canvas("rgb", keeps_yuv=True) if base.yuv else Canvas(base.format)
        top = self._draw(self.convert(patch, base.format, base.yuv), canvas)
        result = self._draw(base, canvas)
        result[y : y + patch.size.height, x : x + patch.size.width] = top
        return (
            _pack_nv12(result, _UNCHANGED, base.yuv)
            if base.yuv
            else _to_surface(result, base.format)
        )

    def planes(self, image: GpuSurface) -> torch.Tensor:
        """Contiguous RGB, channels first."""
        return self._draw(image, Canvas("rgb", planar=True))

    def _draw(
        self,
        image: GpuSurface,
        canvas: Canvas,
        placement: Placement | None = None,
        resampling: Resampling | None = None,
    ) -> torch.Tensor:
        placement = placement or Placement.unchanged(image.size)
        self.gpu.keep(image)
        run = Run.of(image, placement)
        return self.renderer.render([run], resampling or Resampling(), canvas)[0]


def _to_surface(pixels: torch.Tensor, format: Format) -> GpuSurface:
    data = pixels[..., 0] if format == "gray" else pixels
    return GpuSurface(data, format, Size(pixels.shape[1], pixels.shape[0]))


def _pack_nv12(pixels: torch.Tensor, to_yuv: NDArray[Any], yuv: Yuv) -> GpuSurface:
    """NV12 from three full-size channels. An odd side grows by repeating its edge."""
    height, width, _ = pixels.shape
    for axis, side in enumerate((height, width)):
        pixels = torch.cat([pixels, pixels.narrow(axis, side - 1, side % 2)], axis)
    full = pixels.float().unbind(2)
    half = [plane.reshape(len(plane) // 2, 2, -1, 2).mean((1, 3)) for plane in full]
    # A matrix product would be done in TF32, if the program has allowed that.
    y, u, v = (
        (a * m[0] + b * m[1] + c * m[2] + (m[3] + 0.5)).clamp(0, 255).to(torch.uint8)
        for (a, b, c), m in zip((full, half, half), to_yuv.tolist(), strict=True)
    )
    return GpuSurface(
        torch.cat([y, torch.stack([u, v], 2).flatten(1)]), "nv12", Size(width, height), yuv
    )
