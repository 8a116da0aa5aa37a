"""Simulates nvJPEG in torchcodec 1.0. It has that contract, and libjpeg's pixels.

It follows `decoders/_image_decoders.py`, `encoders/_image_encoders.py` and
`_core/{De,En}codeJpegCuda.cpp`. It refuses what it does not model.
"""

import io
import sys
from typing import Any

import numpy as np
import simplejpeg
import torch
from PIL import ExifTags, Image

__version__ = "1.0.0"
decoders = encoders = sys.modules[__name__]

_BAD_JPEG = 3  # nvjpegStatus_t
# By EXIF orientation: whether to swap the axes, and then which to flip.
_TURNS = {
    2: (False, [2]),
    3: (False, [1, 2]),
    4: (False, [1]),
    5: (True, []),
    6: (True, [2]),
    7: (True, [1, 2]),
    8: (True, [1]),
}


class NotModelled(Exception):
    """Unlike NotImplementedError, it is no RuntimeError, and so cannot pass for a refusal."""


def decode_jpeg(
    source: Any, *, mode: Any = "RGB", output_dtype: Any = torch.uint8, device: Any = "cpu"
) -> Any:
    """Channels first, and turned by EXIF. One bad file fails them all."""
    if (mode, output_dtype) != ("RGB", torch.uint8):
        raise NotModelled("The simulator decodes only to RGB in uint8.")
    if not isinstance(device, torch.device):  # The default would decode on the host.
        raise NotModelled("The simulator needs the GPU as a torch.device.")
    if not isinstance(source, list | tuple):
        return _decode(source)
    if not source:
        raise RuntimeError("Expected at least one image to decode")
    return [_decode(file) for file in source]


class JpegEncoder:
    def __init__(self, img: torch.Tensor) -> None:
        self._planes = img

    def to_tensor(self, *, quality: int = 75) -> torch.Tensor:
        planes = self._planes
        if not 1 <= quality <= 100:
            raise ValueError("Image quality should be a positive number between 1 and 100")
        if planes.dtype != torch.uint8 or planes.ndim != 3 or len(planes) != 3:
            raise RuntimeError("The input should be three channels of uint8")
        pixels = planes.permute(1, 2, 0).contiguous().numpy()
        file = simplejpeg.encode_jpeg(pixels, quality, "RGB", "444", fastdct=False)
        return torch.frombuffer(bytearray(file), dtype=torch.uint8)


def _decode(data: Any) -> torch.Tensor:
    if not isinstance(data, torch.Tensor):
        raise NotModelled("The simulator takes a file only as a tensor.")
    if data.dtype != torch.uint8 or data.ndim != 1 or not len(data):
        raise RuntimeError("Input tensor must be uint8, 1-dimensional and non-empty")
    file = data.numpy().tobytes()
    try:
        if simplejpeg.decode_jpeg_header(file)[2] not in ("YCbCr", "Gray"):
            raise RuntimeError("Unknown chroma subsampling")
        pixels = simplejpeg.decode_jpeg(file, "RGB")
    except ValueError as error:
        raise RuntimeError(f"Failed to decode batch: {_BAD_JPEG}") from error
    planes = torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))
    swaps, flips = _TURNS.get(_orientation(file), (False, []))
    if swaps:
        planes = planes.transpose(1, 2)
    return planes.flip(flips) if flips else planes


def _orientation(file: bytes) -> Any:
    """From EXIF alone, where Pillow would also read XMP."""
    exif = Image.Exif()
    exif.load(Image.open(io.BytesIO(file)).info.get("exif", b""))
    return exif.get(ExifTags.Base.Orientation)
