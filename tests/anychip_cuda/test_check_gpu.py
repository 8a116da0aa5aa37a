"""`make test-gpu` never reports as a pass what did not run on a card."""

import getpass
import json
import os
import platform
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, python
from tools.check_gpu import parts, runner
from tools.check_gpu.__main__ import main
from tools.check_gpu.parts import Record
from tools.check_gpu.privacy import scrub
from tools.check_gpu.report import Report

CARD = {"name": "NVIDIA H100", "simulated": False}


def check_gpu(folder, *arguments, backend="cuda-sim"):
    file = folder / "report.json"
    options = "--installed", f"--backend={backend}", f"--report={file}"
    done = python("-m", "tools.check_gpu", *options, *arguments, cwd=ROOT)
    report = json.loads(file.read_text())
    assert report["exit_status"] == done.returncode
    return done, report


def outcomes(report, part):
    tests = report["parts"][part]["tests"]
    return {t["name"].rpartition("::")[2]: (t["outcome"], t.get("reason", "")) for t in tests}


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


@pytest.fixture
def hide(add_module):
    return lambda *names: add_module(
        "sitecustomize", f"import sys; sys.modules.update(dict.fromkeys({names}))"
    )


@pytest.mark.parametrize(
    ("video", "device", "verdict", "status"),
    [
        (["passed", "not applicable"], CARD, "passed", 0),
        (["passed"], {**CARD, "simulated": True}, "SIMULATED", 3),
        (["passed", "not run"], CARD, "INCOMPLETE", 3),
        (["passed", "on the host"], CARD, "INCOMPLETE", 3),
        (["on the host", "not run"], CARD, "NOT RUN", 3),
        (["not applicable"], CARD, "NOT RUN", 3),
        ([], CARD, "NOT RUN", 3),
        (["passed", "not run", "failed"], CARD, "FAILED", 1),
    ],
)
def test_only_a_whole_run_on_a_card_passes(video, device, verdict, status):
    records = {part: [Record("test", "passed")] for part in parts.TITLES}
    report = Report(device, records | {"video": [Record("test", each) for each in video]})
    assert (report.verdicts["video"], report.exit_status) == (verdict, status)
    text = report.as_text()
    assert f"Video          {verdict} " in text
    assert ("PASSED" in text) == (status == 0)


def test_a_missing_provider_or_package_has_not_run(tmp_path, add_module):
    add_module(
        "sitecustomize",
        """
import sys
sys.modules["av"] = None
if any(argument.startswith("--part=t") for argument in sys.orig_argv):
    from anychip_sim.cuda import providers
    providers.get_available_providers = lambda: ["CPUExecutionProvider"]
""",
    )
    done, report = check_gpu(tmp_path, "--part=tensorrt", "--part=video")
    assert done.returncode == 3, done.stdout
    assert {part["result"] for part in report["parts"].values()} == {"NOT RUN"}
    assert "pip install av" in outcomes(report, "video")["test_video.py"][1]
    reasons = [reason for _, reason in outcomes(report, "tensorrt").values()]
    assert ["pip install onnxruntime-gpu" in reason for reason in reasons] == [True, True]


@pytest.mark.parametrize("module", ["cv2", "pytest", "torch", "attrs"])
def test_it_reports_where_no_test_can_start(tmp_path, hide, module):
    hide(module)
    done, report = check_gpu(tmp_path)
    assert done.returncode == 3, done.stdout
    for part in report["parts"].values():
        assert part["result"] == "NOT RUN"
        assert module.replace("cv2", "opencv") in part["tests"][0]["reason"]


def test_without_a_card_nothing_has_run(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done, report = check_gpu(tmp_path, backend="cuda")
    assert (done.returncode, report["on_card"]) == (3, False)
    assert "No card was used: the device did not open." in done.stdout


def test_work_on_the_host_has_not_run(tmp_path):
    done, report = check_gpu(tmp_path, "--part=video", backend="cuda-sim,video=host")
    assert done.returncode == 3, done.stdout
    found = outcomes(report, "video")
    passed = {name for name, (outcome, _) in found.items() if outcome == "passed"}
    assert all(name.startswith("test_writes_images") for name in passed)
    outcome, reason = found["test_starts_between_key_frames[h264]"]
    assert (outcome, "video=host" in reason) == ("on the host", True)


def test_a_failure_and_a_crash_are_reported_with_nothing_private(tmp_path, add_module, monkeypatch):
    add_module(
        "faults",
        """
import os, pathlib, platform

def pytest_runtest_call(item):
    if "fp32" in item.name:
        raise OSError(pathlib.Path.home() / "x", os.environ["HF_TOKEN"], platform.node())
    if "fp16" in item.name:
        import anychip_not_built
    os._exit(1)
""",
    )
    monkeypatch.setenv("PYTEST_PLUGINS", "faults")
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_for_this_test")
    done, report = check_gpu(tmp_path, "--part=training")
    assert (done.returncode, report["parts"]["training"]["result"]) == (1, "FAILED")
    found = list(outcomes(report, "training").values())
    assert [outcome for outcome, _ in found] == ["failed", "failed", "failed", "not run"]
    assert "The process ended in this test." in found[2]
    assert "faults.py" in report["parts"]["training"]["tests"][0]["traceback"]
    assert report["versions"]["triton"]
    sent = (tmp_path / "report.json").read_text()
    for private in ("hf_made_up", Path.home() / "x", ROOT, tmp_path, f"'{platform.node()}'"):
        assert str(private) not in sent


def test_a_step_that_hangs_is_a_failure(tmp_path, add_module):
    add_module("torch", "import threading; threading.Event().wait()")
    done, _ = check_gpu(tmp_path, "--timeout=1")
    assert (done.returncode, "took too long" in done.stdout) == (1, True)


def test_a_build_that_fails_is_a_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "ROOT", tmp_path)  # which has no project in it
    monkeypatch.setattr(runner, "_BUILT", tmp_path / "built")
    assert main([f"--report={tmp_path / 'report.json'}"]) == 1
    assert "the build ended with status" in capsys.readouterr().out


def test_every_missing_requirement_is_named_at_once(tmp_path, monkeypatch):
    assert runner.missing_requirements() == []
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    requirements = "".join(f"\n  {name}" for name in ("absent-a>=1", "ruamel.yaml", "absent-b"))
    (tmp_path / "setup.cfg").write_text(f"[options]\ninstall_requires ={requirements}")
    assert runner.missing_requirements() == ["absent-a", "absent-b"]


def test_another_backend_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--backend=cpu"])
    assert "must be cuda or cuda-sim" in capsys.readouterr().err


def test_figures_reach_the_table_and_the_file():
    figure = {"case": "JPEG", "peer": "torchcodec", "figure": 1.5, "target": {"bound": 1.3}}
    records = {part: [Record("test", "passed", figures=[figure])] for part in parts.TITLES}
    report = Report(CARD, records)
    assert "JPEG: 1.50x the speed of torchcodec (target 1.3x)" in report.as_text()
    assert report.as_json(sys.path)["parts"]["benchmarks"]["tests"][0]["figures"] == [figure]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/Ada L/work/a.py", line 3', 'File ".../a.py", line 3'),
        ("../../home/other/lib/b.so: no such file", ".../b.so: no such file"),
        ("in /tmp/pytest-of-ada", "in .../pytest-of-<user>"),
        ("ada@lab-7 cannot adapt", "<user>@<host> cannot adapt"),
        ("from https://me:word@index.example/simple", "from <url>"),
        ("4:2:0 at 1/255, and/or (a + b)/2", "4:2:0 at 1/255, and/or (a + b)/2"),
    ],
)
def test_a_message_loses_only_what_is_private(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/Ada L")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(platform, "node", lambda: "lab-7")
    assert scrub(text) == expected
