"""Image operations, each as a call of the kernel. Use them inside `card.work`."""

from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip.hal import Format, Placement, Resampling, Rgb, Size, Yuv, in_channels
from anychip_cuda.renderer import Canvas, Renderer
from anychip_cuda.tensors import Picture

_UNCHANGED = np.eye(3, 4)


@attrs.frozen
class Images:
    renderer: Renderer

    def place(
        self, picture: Picture, placement: Placement, resampling: Resampling, fill: Rgb
    ) -> Picture:
        if not picture.yuv:
            canvas = Canvas(picture.format, fill=in_channels(fill, picture.format))
            return _plain(self._draw(picture, canvas, placement, resampling), picture.format)
        # Chroma at full size takes any size and offset, and comes back unchanged at even ones.
        canvas = Canvas("rgb", fill=picture.yuv.samples(fill), keeps_yuv=True)
        return _packed(self._draw(picture, canvas, placement, resampling), _UNCHANGED, picture.yuv)

    def convert(self, picture: Picture, format: Format, yuv: Yuv | None = None) -> Picture:
        """`picture` itself if it is upright and has that format already."""
        if (picture.format, picture.yuv, picture.orientation) == (format, yuv, 1):
            return picture
        if yuv is None:
            return _plain(self._draw(picture, Canvas(format)), format)
        to_yuv = picture.yuv.to_other(yuv) if picture.yuv else yuv.from_rgb()
        return _packed(self._draw(picture, Canvas("rgb", keeps_yuv=True)), to_yuv, yuv)

    def paste(self, base: Picture, patch: Picture, x: int, y: int) -> Picture:
        canvas = Canvas("rgb", keeps_yuv=True) if base.yuv else Canvas(base.format)
        top = self._draw(self.convert(patch, base.format, base.yuv), canvas)
        result = self._draw(base, canvas)
        result[y : y + patch.size.height, x : x + patch.size.width] = top
        return _packed(result, _UNCHANGED, base.yuv) if base.yuv else _plain(result, base.format)

    def planes(self, picture: Picture) -> torch.Tensor:
        """Contiguous RGB, channels first."""
        return self._draw(picture, Canvas("rgb", planar=True))

    def _draw(
        self,
        picture: Picture,
        canvas: Canvas,
        placement: Placement | None = None,
        resampling: Resampling | None = None,
    ) -> torch.Tensor:
        placement = placement or Placement.unchanged(picture.size)
        return self.renderer.render([picture], [placement], resampling or Resampling(), canvas)[0]


def _plain(pixels: torch.Tensor, format: Format) -> Picture:
    data = pixels[..., 0] if format == "gray" else pixels
    return Picture(data, format, Size(pixels.shape[1], pixels.shape[0]))


def _packed(pixels: torch.Tensor, to_yuv: NDArray[Any], yuv: Yuv) -> Picture:
    """NV12 from three full-size channels. An odd side grows by repeating its edge."""
    height, width, _ = pixels.shape
    for axis, side in enumerate((height, width)):
        pixels = torch.cat([pixels, pixels.narrow(axis, side - 1, side % 2)], axis)
    full = pixels.float().unbind(2)
    half = [each.reshape(len(each) // 2, 2, -1, 2).mean((1, 3)) for each in full]
    # A matrix product would be done in TF32, if the program has allowed that.
    y, u, v = (
        (a * m[0] + b * m[1] + c * m[2] + (m[3] + 0.5)).clamp(0, 255).to(torch.uint8)
        for (a, b, c), m in zip((full, half, half), to_yuv.tolist(), strict=True)
    )
    return Picture(
        torch.cat([y, torch.stack([u, v], 2).flatten(1)]), "nv12", Size(width, height), yuv
    )
