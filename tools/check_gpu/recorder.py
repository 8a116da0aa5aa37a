"""A pytest plugin that runs one part, and logs what becomes of each test as it happens.

The log has a JSON record on each line, and a test's last record counts. So a crash loses nothing.
"""

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import anychip
from tools.check_gpu.parts import NOT_APPLICABLE, Outcome, Record, is_meant_for_the_host, part_of


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--part")
    parser.addoption("--log", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(config.getoption("part"), config.getoption("log")))


class Recorder:
    def __init__(self, part: str, log: Path) -> None:
        self._part = part
        self._log = log
        self._record = Record("", "not run")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._write_uncollected(report.nodeid, "not run", _skip_reason(report))

    def pytest_exception_interact(self, node: Any, call: pytest.CallInfo[Any]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            error = call.excinfo.value
            self._write_uncollected(node.nodeid, *_judge(error.__cause__ or error))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if part_of(_name(item)) == self._part]
        for item in items:
            self._write(Record(_name(item), "not run", "The process ended before this test."))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Watch every device that the test opens, for what it leaves to the host."""
        name = _name(item)
        self._write(Record(name, "failed", "The process ended in this test."))
        self._record = record = Record(name, "passed")
        devices = []
        original = anychip.Device.__init__

        def watched(device: anychip.Device, *arguments: Any, **options: Any) -> None:
            original(device, *arguments, **options)
            devices.append(device)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(anychip.Device, "__init__", watched)
            result = yield
        record.fallbacks = sorted({r for device in devices for r in device.stats.fallback_reasons})
        unmeant = [reason for reason in record.fallbacks if not is_meant_for_the_host(name, reason)]
        if unmeant and record.outcome == "passed":
            record.outcome, record.reason = "on the host", unmeant[0]
        figures: list[Any] = [value for key, value in item.user_properties if key == "figure"]
        record.figures = figures
        self._write(record)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        record = self._record
        if not call.excinfo or record.outcome == "failed":
            return report
        if report.skipped:
            record.outcome = "not applicable" if record.name == NOT_APPLICABLE else "not run"
            record.reason = _skip_reason(report)
            return report
        record.outcome, record.reason = _judge(call.excinfo.value)
        if record.outcome == "failed":
            record.traceback = report.longreprtext
        else:  # so that pytest's own output agrees with the table
            report.outcome = "skipped"
            report.longrepr = record.name, 0, record.reason
        return report

    def _write_uncollected(self, node: str, outcome: Outcome, reason: str) -> None:
        """A file's tests are lost to its own part, and a folder's to every part."""
        name = Path(node).name
        if not name.endswith(".py") or part_of(name) == self._part:
            self._write(Record(name or "the suite", outcome, reason))

    def _write(self, record: Record) -> None:
        with self._log.open("a") as log:
            print(json.dumps(dataclasses.asdict(record)), file=log)


def _name(item: pytest.Item) -> str:
    return f"{item.path.name}::{item.name}"


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


def _judge(error: BaseException) -> tuple[Outcome, str]:
    """What the machine lacks is no failure of ours, and no pass."""
    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, anychip.FallbackError):
        return "on the host", reason
    if isinstance(error, anychip.UnavailableError):
        return "not run", reason
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("anychip"):
        return "not run", reason
    return "failed", f"{type(error).__name__}: {reason}"
