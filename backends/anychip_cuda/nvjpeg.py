"""nvJPEG, by way of torchcodec. Use it inside `gpu.work`.

torchcodec works on the current stream, and waits for that stream before it returns.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch

from anychip.hal import Encoded, Refused, Unsupported, first_line
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import GpuSurface

_SAMPLINGS = {"4:4:4", "4:2:2", "4:2:0", "4:4:0", "4:1:1", "gray"}
_INSTALL = "Install the build for torch's CUDA version: pip install 'torchcodec>=1'"
_NOT_BUILT_IN = "not compiled with nvJPEG"
# torch's stable ABI names the call that failed, and drops the cause.
_NOT_ALLOCATED = re.compile('"aten::empty".*API call failed')
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SCAN, _EXIF, _COMMENT = b"\xda", b"\xe1", 0xFE


class NvJpeg:
    def __init__(self, gpu: Gpu, decodes: bool) -> None:
        self._gpu = gpu
        self._decodes = decodes

    def check(self, encoded: Encoded) -> None:
        if not self._decodes:
            raise Unsupported("the device was opened with decoder=host")
        header = encoded.jpeg_header
        if header.coding not in ("baseline", "progressive"):
            raise Unsupported("nvJPEG takes only baseline and progressive Huffman coding")
        if header.colours not in ("ycbcr", "gray") or header.sampling not in _SAMPLINGS:
            raise Unsupported("nvJPEG takes only gray and YCbCr, in the usual subsamplings")
        if not header.complete:  # nvJPEG may decode such a file and say nothing.
            raise encoded.damaged("it has no end marker")
        self._codecs()

    def decode(self, files: Sequence[Encoded]) -> list[GpuSurface]:
        """In one call, which lets a GPU with a hardware decoder take them together."""
        decode_jpeg = self._codecs().decoders.decode_jpeg
        data = [_without_exif(file.data) for file in files]
        try:
            planes = decode_jpeg(data, mode="RGB", device=self._gpu.device)
        except RuntimeError as error:
            raise self._failure(error, "nvJPEG refused a file") from error
        if [tensor.shape for tensor in planes] != [(3, *file.stored_size[::-1]) for file in files]:
            raise Refused("nvJPEG read another size from a file's header")
        return [
            GpuSurface(tensor.permute(1, 2, 0), "rgb", file.size, orientation=file.orientation)
            for tensor, file in zip(planes, files, strict=True)
        ]

    def encode(self, planes: torch.Tensor, quality: int) -> bytes:
        encoder = self._codecs().encoders.JpegEncoder(planes)
        try:
            file = encoder.to_tensor(quality=quality)
        except RuntimeError as error:
            raise self._failure(error, "nvJPEG refused the image") from error
        data: bytes = file.cpu().numpy().tobytes()
        return data

    def _failure(self, error: RuntimeError, refusal: str) -> Exception:
        if _NOT_ALLOCATED.search(str(error)):
            error = torch.OutOfMemoryError("torchcodec could not allocate its result")
        if _NOT_BUILT_IN in str(error):  # Only a call shows that a build is for the CPU.
            self._loaded = refusal = f"this build of torchcodec has no nvJPEG. {_INSTALL}"
        return self._gpu.failure(error) or Refused(refusal)

    def _codecs(self) -> Any:
        if isinstance(self._loaded, str):
            raise Unsupported(self._loaded)
        return self._loaded

    @functools.cached_property
    def _loaded(self) -> Any:
        """torchcodec, or the reason that it cannot be used."""
        try:
            codecs = self._gpu.libraries.codecs()
        except Exception as error:  # A torchcodec made for another torch fails in many ways.
            cause = first_line(error)
            return f"nvJPEG comes with torchcodec, which does not import ({cause}). {_INSTALL}"
        # 0.16 and 0.17 have nvJPEG, but may overwrite a buffer that an earlier image still needs.
        version = getattr(codecs, "__version__", "0")
        if version.partition(".")[0] == "0":
            return f"torchcodec {version} is too old to decode a batch safely. {_INSTALL}"
        return codecs


def _without_exif(file: bytes) -> torch.Tensor:
    """A copy whose EXIF segments are comments.

    torchcodec would turn the image, with a copy and by rules that are not quite Pillow's. The
    kernel turns it as it reads.
    """
    data = bytearray(file)
    position = 2
    while (match := _MARKER.search(file, position)) and match[1] != _SCAN:
        if match[1] == _EXIF:
            data[match.start(1)] = _COMMENT
        position = match.start(2) + max(2, int.from_bytes(match[2]))
    return torch.frombuffer(data, dtype=torch.uint8)
