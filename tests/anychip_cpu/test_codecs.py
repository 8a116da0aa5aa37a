import numpy as np
import pytest
from PIL import Image, ImageFile

import anychip
from anychip.hal import Encoded, Size
from anychip.testing import oracles
from anychip.testing.pictures import encode, photo, tagged
from anychip_cpu import codecs
from anychip_cpu.memory import Pool

JPEG = encode(photo(200, 150), "jpeg")


@pytest.mark.parametrize(
    ("at_least", "size"),
    [
        ((801, 1), (801, 609)),
        ((401, 300), (801, 609)),
        ((400, 300), (401, 305)),
        ((9, 9), (101, 77)),
    ],
)
def test_reduces_by_halves_but_never_below_what_is_needed(at_least, size):
    encoded = Encoded.read(encode(photo(801, 609), "jpeg"))
    assert codecs.decode(encoded, Pool(1), Size(*at_least)).pixels.size == size


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_picture_is_not_shifted(device, orientation):
    """801 / 8 rounds up to 101 pixels, of which the last is an eighth picture."""
    y, x = np.mgrid[:609, :801]
    waves = (128 + 60 * np.sin(x / 25) + 60 * np.sin(y / 25)).astype(np.uint8)
    jpeg = encode(waves, "jpeg", quality=98, exif=tagged(orientation))
    recipes = [
        anychip.Preprocess(64, 64, antialias=True, scale=1, decode=d) for d in ("exact", "fast")
    ]
    exact, fast = (device.preprocess(jpeg, recipe).numpy() for recipe in recipes)
    assert 0 < np.abs(exact - fast).mean() < 1


def test_harmless_flaws_are_forgiven(device):
    start_of_scan = JPEG.index(b"\xff\xda")
    for flawed in (JPEG + b"trailing bytes", JPEG[:start_of_scan] + b"\0\0" + JPEG[start_of_scan:]):
        np.testing.assert_array_equal(device.decode(flawed).numpy(), oracles.decode(JPEG))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_cut_jpeg_with_an_end_marker_is_not_painted_grey(device, mode):
    jpeg = encode(Image.fromarray(photo(200, 150)).convert(mode), "jpeg")
    with pytest.raises(anychip.ImageError, match="truncated or damaged"):
        device.decode(jpeg[: len(jpeg) // 2] + b"\xff\xd9")


def test_a_cut_jpeg_is_refused_whatever_pillow_is_told(device, mocker):
    mocker.patch.object(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(anychip.ImageError, match="truncated or damaged"):
        device.decode(JPEG[: len(JPEG) // 2])


def test_a_palette_with_transparency_decodes_with_no_warning(device):
    indexed = Image.fromarray(photo(40, 30)).quantize(16)
    data = encode(indexed, "png", transparency=bytes(range(16)))
    np.testing.assert_array_equal(device.decode(data).numpy(), indexed.convert("RGB"))
