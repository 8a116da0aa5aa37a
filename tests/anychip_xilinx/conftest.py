import pytest

import anychip
from tests.anychip_xilinx.finn.stand_ins import stand_in_vivado  # noqa: F401


@pytest.fixture
def fpga():
    """A finding of the simulator's fails the test."""
    with anychip.open("xilinx-sim,strict=true") as device:
        yield device
