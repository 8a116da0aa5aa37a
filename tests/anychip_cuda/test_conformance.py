import os

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo


def test_cuda_sim_conforms(suite):
    done, outcomes = suite("cuda-sim")
    assert done.returncode == 0, done.stdout
    assert outcomes["skipped"] == {"test_a_step_past_the_limits_is_counted_or_refused"}
    assert len(outcomes["passed"]) > 200


def test_a_test_that_needs_a_missing_package_can_be_skipped_by_name(suite, tmp_path, monkeypatch):
    (tmp_path / "simplejpeg.py").write_text("import a_package_that_is_missing")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    chosen = ["-k", "test_decodes_as_pillow and (cmyk or alpha)"]
    assert suite("cpu", *chosen)[1]["failure"] == {"test_decodes_as_pillow[jpeg-cmyk]"}
    monkeypatch.setenv("ANYCHIP_SKIP_MISSING", "1")
    done, outcomes = suite("cpu", "-rs", *chosen)
    assert outcomes["passed"] == {"test_decodes_as_pillow[png-alpha]"}
    assert "No module named 'a_package_that_is_missing'" in done.stdout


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
