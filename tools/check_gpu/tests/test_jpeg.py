"""Whole batches through nvJPEG, where its decoders share buffers between images."""

import numpy as np
import pytest

import anychip
from anychip import Device
from anychip.testing import oracles
from anychip.testing.pictures import encode, photo, tagged
from anychip.testing.tolerances import NV12

RECIPE = anychip.Preprocess(64, 64, layout="nhwc", dtype="uint8")


@pytest.mark.parametrize("progressive", ["none", "some", "all"])
def test_each_image_of_a_batch_is_its_own(device: Device, progressive: str) -> None:
    """A card's hardware decoder takes baseline files, and kernels take the others."""
    files = [
        encode(
            photo(640 - 16 * (seed % 3), 480, seed),
            "jpeg",
            progressive={"none": False, "some": seed % 2 == 0, "all": True}[progressive],
            exif=tagged(seed % 8 + 1),
        )
        for seed in range(16)
    ]
    batch = device.preprocess(files, RECIPE).numpy()
    for prepared, file in zip(batch, files, strict=True):
        NV12.check(prepared, oracles.levels(oracles.decode(file), RECIPE))
    np.testing.assert_array_equal(device.preprocess(files, RECIPE).numpy(), batch)
