import pytest

from tests.stress.trials import Trials, finish, start

SPECS = {
    "cpu": "cpu,threads=2",
    "ascend-sim": "ascend-sim,strict=true",
    "xilinx-sim": "xilinx-sim,strict=true",
}


@pytest.fixture(params=SPECS)
def spec(request):
    return SPECS[request.param]


class TestBackend(Trials):
    @pytest.mark.parametrize("spec", ["cpu", "xilinx-sim"], indirect=True)
    def test_ctrl_c_leaves_no_lock_held(self, spec, bundle):
        finish(start("interrupted_at_every_lock", spec, bundle))
