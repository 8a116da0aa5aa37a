"""Builds anychip, and runs each part in a process of its own.

After an illegal access CUDA disables the whole process, and that must not fail the other parts.
"""

import configparser
import dataclasses
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from tools.check_gpu.parts import TITLES, Outcome, Record
from tools.check_gpu.report import Report

ROOT = Path(__file__).resolve().parents[2]
_BUILT = ROOT / "build" / "gpu"
_TESTS = ROOT / "tools" / "check_gpu" / "tests"
_NEEDS = {"pytest": "pytest", "cv2": "opencv-python-headless"}
_PYTEST_FINISHED = {0, 1, 5}  # All passed, some failed, or there were no tests.


def missing_requirements() -> list[str]:
    """Those of the base install, all at once. A test's reason names only the first that it met."""
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    lines = settings.get("options", "install_requires", fallback="").splitlines()
    names = {re.split("[<>=;]", line)[0] for line in lines if line}
    names.discard("onnxruntime")  # onnxruntime-gpu takes its place.
    return sorted(name for name in names if not any(metadata.distributions(name=name)))


class _Stop(Exception):
    """No part can run."""

    def __init__(self, record: Record) -> None:
        self.record = record


@dataclasses.dataclass
class Runner:
    backend: str
    builds: bool
    timeout_s: float  # for each process
    scratch: Path

    @property
    def search_path(self) -> list[str]:
        return [str(_BUILT), *sys.path] if self.builds else sys.path

    def run(self, chosen: Collection[str]) -> Report:
        device: dict[str, Any] = {}
        try:
            if self.builds:
                self._build()
            device = self._probe()
            if "unavailable" in device:
                raise _Stop(Record("the device", "not run", device["unavailable"]))
            for module, package in _NEEDS.items():
                if not importlib.util.find_spec(module):
                    raise _Stop(Record("the suite", "not run", f"pip install {package}"))
        except _Stop as stop:
            return Report(device, {part: [stop.record] for part in TITLES})
        records = {part: [Record("the part", "not run", "It was not chosen.")] for part in TITLES}
        for part in TITLES:
            if part in chosen:
                records[part] = self._run_part(part)
        return Report(device, records)

    def _build(self) -> None:
        print("== Building anychip into build/gpu", flush=True)
        shutil.rmtree(_BUILT, ignore_errors=True)
        offline = "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"
        self._step("the build", "pip", "install", "--quiet", *offline, f"--target={_BUILT}", ".")

    def _probe(self) -> dict[str, Any]:
        file = self.scratch / "device.json"
        self._step("opening the device", "tools.check_gpu.probe", str(file))
        device: dict[str, Any] = json.loads(file.read_text())
        return device

    def _step(self, name: str, *arguments: str) -> None:
        try:
            done = self._python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        except subprocess.TimeoutExpired:
            raise _Stop(Record(name, "failed", f"{name} took too long.")) from None
        if done.returncode:
            print(done.stdout, flush=True)
            reason = f"{name} ended with status {done.returncode}."
            raise _Stop(Record(name, "failed", reason, traceback=done.stdout))

    def _run_part(self, part: str) -> list[Record]:
        print(f"== {TITLES[part]}", flush=True)
        log = self.scratch / f"{part}.jsonl"
        log.touch()
        # The project's own settings make a vendor's every warning an error.
        arguments = ["-c", os.devnull, f"--rootdir={ROOT}", "-p", "no:cacheprovider"]
        arguments += ["-q", "--tb=short", "--disable-warnings", "--continue-on-collection-errors"]
        arguments += ["-p", "tools.check_gpu.recorder", f"--part={part}", f"--log={log}"]
        # Given no folder, pytest would load tests/conftest.py, which needs many more packages.
        arguments += [f"--confcutdir={ROOT}", "--pyargs", "anychip.testing", str(_TESTS)]
        outcome: Outcome = "failed"
        try:
            status = self._python("pytest", *arguments).returncode
            problem = "" if status in _PYTEST_FINISHED else f"pytest ended with status {status}."
        except subprocess.TimeoutExpired:
            status, problem = None, f"It was stopped after {self.timeout_s:g} seconds."
        logged = (Record(**json.loads(line)) for line in log.read_text().splitlines())
        records = list({record.name: record for record in logged}.values())
        if not records and status == 1:
            problem = "pytest did not start."
        elif not records and not problem:
            outcome, problem = "not run", "No test was found."
        return [*records, Record("the part", outcome, problem)] if problem else records

    def _python(self, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[str]":
        environment = {**os.environ, "ANYCHIP_BACKEND": self.backend}
        environment.pop("PYTEST_ADDOPTS", None)  # It could leave tests out, unseen.
        if self.builds:
            paths = str(_BUILT), environment.get("PYTHONPATH")
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return subprocess.run(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env=environment,
            timeout=self.timeout_s,
            text=True,
            errors="replace",
            **options,
        )
