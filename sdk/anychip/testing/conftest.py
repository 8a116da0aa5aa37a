from collections.abc import Iterator

import attrs
import pytest

import anychip
from anychip._support.device_spec import DeviceSpec
from anychip.testing.tolerances import Tolerances

pytest.importorskip("cv2", reason="OpenCV is an oracle: pip install opencv-python-headless")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """The compiler is under test too, so nothing may come from an earlier run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYCHIP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def device(anychip_device: anychip.Device) -> anychip.Device:
    return anychip_device


@pytest.fixture
def strict_device(anychip_backend: str) -> Iterator[anychip.Device]:
    """One that does nothing on the host."""
    spec = DeviceSpec.parse(anychip_backend)
    with anychip.open(attrs.evolve(spec, options={**spec.options, "fallback": "error"})) as opened:
        yield opened


@pytest.fixture
def model_device(device: anychip.Device) -> anychip.Device:
    if not device.capabilities.float_models:
        pytest.skip("the chip runs no float models")
    return device


@pytest.fixture
def tolerances(device: anychip.Device) -> Tolerances:
    return Tolerances.of(device.capabilities)
