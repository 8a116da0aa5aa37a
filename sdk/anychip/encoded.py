"""An image file that is not decoded yet, and what its header says."""

from __future__ import annotations

import functools
import io
import os
from typing import BinaryIO, Literal, get_args

import attrs
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from anychip import limits
from anychip._files import Path, path_text, reading
from anychip.errors import ArgumentError, FileError, ImageError
from anychip.geometry import Size, checked_size
from anychip.jpeg_header import JpegHeader
from anychip.pixels import PILLOW_ERRORS

Codec = Literal["jpeg", "png", "webp", "bmp"]
CODECS: tuple[Codec, ...] = get_args(Codec)
EncodedSource = Path | bytes | bytearray | memoryview | BinaryIO

# The plugins themselves, because Image.open has a pixel limit of its own that is process-wide.
_READERS: dict[Codec, type[ImageFile.ImageFile]] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
}
# Formats that cannot be decoded are listed too, so that a photo is reported and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp"}
    | {".gif", ".tif", ".tiff", ".heic", ".heif", ".avif"}
)
# For each EXIF orientation: whether to swap the axes, then flip left to right, then top to bottom.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_SIGNATURE_BYTES = 12


@attrs.frozen(eq=False)
class Encoded:
    data: bytes = attrs.field(repr=False)
    name: str  # for messages
    codec: Codec
    stored_size: Size
    orientation: int  # EXIF's 1 to 8
    components: int  # as stored: 1 for gray or a palette, 4 for CMYK or RGBA
    progressive: bool

    @property
    def size(self) -> Size:
        """The size once upright."""
        return Size(*self.stored_size[::-1]) if self.orientation > 4 else self.stored_size

    @functools.cached_property
    def jpeg_header(self) -> JpegHeader:
        return JpegHeader.read(self)

    @classmethod
    def read(cls, source: EncodedSource | Encoded) -> Encoded:
        """Read a path, bytes or a binary file. The content decides the codec, never the name."""
        if isinstance(source, Encoded):
            return source
        name, data = _content(source)
        codec = _codec(name, data)
        try:
            header = _READERS[codec](io.BytesIO(data))
        except Image.DecompressionBombError as error:  # Only WebP's reader checks this.
            raise ImageError(
                f"{name} is past Pillow's limit for WebP ({error}). Scale it down, or raise "
                "PIL.Image.MAX_IMAGE_PIXELS."
            ) from error
        except PILLOW_ERRORS as error:
            if "12-bit" in str(error):
                raise ImageError(
                    f"{name} is a 12-bit JPEG, which is not supported. Convert it to 8 bits."
                ) from error
            raise _damaged(name, codec, error) from error
        size = checked_size(*header.size, name, ImageError)
        progressive = bool(header.info.get("progressive") or header.info.get("interlace"))
        return cls(
            data, name, codec, size, orientation_of(header), len(header.getbands()), progressive
        )

    def in_pillow(self) -> ImageFile.ImageFile:
        return _READERS[self.codec](io.BytesIO(self.data))

    def damaged(self, cause: object) -> ImageError:
        """The error for a decoder to raise."""
        return _damaged(self.name, self.codec, cause)


def _damaged(name: str, codec: Codec, cause: object) -> ImageError:
    return ImageError(
        f"{name} is a truncated or damaged {codec.upper()} file ({cause}). "
        "Copy or download it again."
    )


def _content(source: EncodedSource) -> tuple[str, bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        return f"The data ({len(data):,} bytes)", data
    if isinstance(source, str | os.PathLike):
        name = path_text(source)
        with reading(source, limits.IMAGE_FILE_BYTES) as file:
            # A video among the photos is refused without reading it all.
            _codec(name, file.peek(_SIGNATURE_BYTES))  # type: ignore[attr-defined]
            return name, file.read()
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise ArgumentError(
            f"An image file must be a path, bytes or a file opened with 'rb', not "
            f"{type(source).__name__}. For an array of pixels, use device.image."
        )
    name = str(getattr(source, "name", "The file"))
    try:
        data = source.read()
    except (OSError, ValueError) as error:
        raise FileError(f"Cannot read {name}: {error}. Keep it open until then.") from error
    if not isinstance(data, bytes):
        raise ArgumentError(f"{name} gives {type(data).__name__}, not bytes. Open it with 'rb'.")
    if not data:
        raise ImageError(f"{name} is empty, or has been read already. Try seek(0) first.")
    return name, data


def _codec(name: str, head: bytes) -> Codec:
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "webp"
    if head.startswith(b"BM"):
        return "bmp"
    if not head:
        raise ImageError(f"{name} is empty. Copy or download the image again.")
    raise ImageError(
        f"{name} is not a JPEG, PNG, WebP or BMP image: it starts with "
        f"{head[:_SIGNATURE_BYTES]!r}. Convert it to one of those."
    )


def orientation_of(header: Image.Image) -> int:
    if header.format == "JPEG" and not header.info.keys() & {"exif", "xmp"}:
        return 1
    try:
        # The base method, because PNG's decodes the whole picture to look for a late tag.
        tag = Image.Image.getexif(header).get(ExifTags.Base.Orientation)
    except PILLOW_ERRORS:
        return 1  # Viewers, too, show a picture whose EXIF data is damaged as it is stored.
    return int(tag) if tag is not None and tag in range(1, 9) else 1
