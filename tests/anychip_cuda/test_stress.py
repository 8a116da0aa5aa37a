import pytest

from tests.stress.trials import Trials


@pytest.fixture
def spec():
    return "cuda-sim"


class TestBackend(Trials):
    frames = 40  # The kernel is interpreted.
