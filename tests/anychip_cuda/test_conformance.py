import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo
from tests.anychip_cuda.test_check_gpu import check_gpu


def test_cuda_sim_conforms(tmp_path):
    """By way of `make test-gpu`, which runs the conformance suite and the tests beside it."""
    done, report = check_gpu(tmp_path)
    assert done.returncode == 3, done.stdout
    assert "No card was used: these tests ran on the simulator." in done.stdout
    tests = [test for part in report["parts"].values() for test in part["tests"]]
    passed = [test for test in tests if test["outcome"] == "passed"]
    assert len({test["name"] for test in tests}) == len(tests)
    assert len(passed) > 300
    assert {test["reason"] for test in tests if test not in passed} == {
        "the chip does this step itself",
        "The simulator's streams are never busy.",
        "A simulator's times would say nothing.",
    }
    results = {name: part["result"] for name, part in report["parts"].items()}
    assert (results.pop("streams"), results.pop("benchmarks")) == ("INCOMPLETE", "NOT RUN")
    assert set(results.values()) == {"SIMULATED"}


def test_a_sound_model_compares_well_on_three_backends():
    found = anychip.compare(
        networks.classifier(),
        [encode(photo(200, 150), "jpeg")],
        ["cpu", "cuda-sim", "ascend-sim"],
        preprocess=anychip.Preprocess(64, 64),
        layers=True,
    )
    assert found.passed, str(found)
    assert [side.simulated for side in found.sides] == [False, True, True]
    assert [len(each.layers) for each in found.differences] == [3, 3]
