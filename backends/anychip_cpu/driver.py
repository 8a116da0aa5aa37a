"""The open cpu device."""

import platform
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip.hal import (
    Bundle,
    Capabilities,
    Codec,
    Driver,
    Encoded,
    Executable,
    Format,
    Job,
    Pixels,
    Placement,
    Preprocess,
    Resampling,
    Rgb,
    Yuv,
)
from anychip_cpu import _native, codecs
from anychip_cpu.kernels import Canvas, Kernels
from anychip_cpu.workers import Workers, usable_cores


class CpuDriver(Driver[Pixels]):
    """Accelerator backends may use one for their host work."""

    def __init__(self, threads: int | None = None, simd: str | None = None) -> None:
        self._threads = threads
        count = threads or usable_cores()
        self._kernels = Kernels(simd or _native.instruction_sets()[0])
        self._workers = Workers(count)
        self._scratch = threading.local()
        self.capabilities = Capabilities(batch_size=max(8, count))
        self.description = (
            f"{platform.machine()}, {count} thread{'s' * (count > 1)}, "
            f"{self._kernels.instruction_set} kernels"
        )

    def close(self) -> None:
        self._workers.close()
        del self._scratch

    def load(self, bundle: Bundle) -> Executable:
        from anychip_cpu.session import Session  # ONNX Runtime is slow to import.

        return Session(bundle.files, bundle.name, bundle.manifest.options, self._threads)

    def upload(self, pixels: Pixels) -> Pixels:
        return pixels

    def download(self, surface: Pixels) -> Pixels:
        return surface

    def decode(self, encoded: Encoded) -> Pixels:
        return self._kernels.convert(codecs.decode(encoded).pixels, "rgb")

    def place(
        self, surface: Pixels, placement: Placement, resampling: Resampling, fill: Rgb
    ) -> Pixels:
        return self._kernels.place(surface, placement, resampling, fill)

    def paste(self, base: Pixels, patch: Pixels, x: int, y: int) -> Pixels:
        return self._kernels.paste(base, patch, x, y)

    def convert(self, surface: Pixels, format: Format, yuv: Yuv | None) -> Pixels:
        return self._kernels.convert(surface, format, yuv)

    def encode(self, surface: Pixels, codec: Codec, quality: int) -> bytes:
        plain = surface if surface.format == "gray" else self._kernels.convert(surface, "rgb")
        return codecs.encode(plain, codec, quality)

    def preprocess(self, jobs: Sequence[Job[Pixels]], recipe: Preprocess) -> NDArray[Any]:
        batch = np.empty((len(jobs), *recipe.shape), recipe.dtype)
        canvas, resampling = Canvas.for_recipe(recipe), Resampling(recipe.filter, recipe.antialias)

        def fill_in(index: int) -> None:
            picture, placement, extents = jobs[index].picture, jobs[index].placement, None
            if isinstance(picture, Encoded):
                at_least = placement.resized if recipe.decode == "fast" else None
                decoded = codecs.decode(picture, at_least, self._decode_buffer)
                picture, extents = decoded.pixels, decoded.extents
            self._kernels.render(picture, placement, resampling, canvas, batch[index], extents)

        self._workers.each(fill_in, len(jobs))
        return batch

    def _decode_buffer(self, size: int) -> NDArray[np.uint8]:
        """This thread's. Fresh memory for each photo would cost a page fault every 4 KiB."""
        buffer: NDArray[np.uint8] | None = getattr(self._scratch, "buffer", None)
        if buffer is None or buffer.size < size:
            buffer = self._scratch.buffer = np.empty(size, np.uint8)
        return buffer
