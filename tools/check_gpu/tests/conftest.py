from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
from torch.utils.dlpack import from_dlpack

import anychip
from anychip.hal import DeviceSpec


@pytest.fixture
def device(
    anychip_backend: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[anychip.Device]:
    """One that does nothing on the host, and takes nothing from an earlier run."""
    monkeypatch.setenv("ANYCHIP_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)
    spec = DeviceSpec.parse(anychip_backend)
    with anychip.open(attrs.evolve(spec, options={**spec.options, "fallback": "error"})) as opened:
        yield opened


@pytest.fixture
def card(device: anychip.Device) -> torch.device:
    """Where the device keeps its tensors."""
    place = from_dlpack(device.image(np.zeros((1, 1, 3), np.uint8))).device
    assert (place.type == "cuda") != device.backend.is_simulated()
    return place
