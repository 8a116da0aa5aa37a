import pytest

import anychip


@pytest.fixture
def fpga():
    """A finding of the simulator's fails the test."""
    with anychip.open("xilinx-sim,strict=true") as device:
        yield device
