"""The table that ends a run, and the file that a user can send."""

import collections
import dataclasses
import datetime
import platform
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from tools.check_gpu import parts
from tools.check_gpu.parts import Record, Verdict
from tools.check_gpu.privacy import scrub

_PACKAGES = (
    *("anychip", "torch", "triton", "torchcodec", "torchvision", "av", "numpy", "pillow"),
    *("onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu", "tensorrt", "simplejpeg", "pytest"),
    *("opencv-python-headless", "nvidia-nvimgcodec-cu12", "nvidia-nvimgcodec-cu13"),
)
_COLUMNS: tuple[parts.Outcome, ...] = ("passed", "failed", "on the host", "not run")
_REASONS_SHOWN = 3
_TRACEBACK_CHARACTERS = 3000
_CONCLUSIONS = {
    parts.EXIT_PASSED: "PASSED: every part ran on the card, and passed.",
    parts.EXIT_FAILED: "FAILED: at least one part failed.",
    parts.EXIT_INCOMPLETE: "INCOMPLETE: nothing failed, but not every part ran on a card.",
}


@dataclasses.dataclass
class Report:
    device: Mapping[str, Any]  # as the probe describes it
    records: Mapping[str, Sequence[Record]]  # by part

    @property
    def on_card(self) -> bool:
        return self.device.get("simulated") is False

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {part: parts.verdict_of(self.records[part], self.on_card) for part in parts.TITLES}

    @property
    def exit_status(self) -> int:
        return parts.exit_status(self.verdicts.values())

    def as_text(self) -> str:
        """The reasons come first, so that the table is what stays on the screen."""
        row = "{:<15}{:<12}{:>7}{:>8}{:>13}{:>9}".format
        table = [row("Part", "Result", *(column.capitalize() for column in _COLUMNS))]
        for part, verdict in self.verdicts.items():
            counts = collections.Counter(record.outcome for record in self.records[part])
            table.append(row(parts.TITLES[part], verdict, *(counts[c] for c in _COLUMNS)))
        return "\n".join([*self._figures(), *self._reasons(), "", *table, "", *self._conclusion()])

    def as_json(self, search_path: list[str]) -> dict[str, Any]:
        """`search_path` is where the tests found their packages."""
        return {
            "conclusion": " ".join(self._conclusion()),
            "exit_status": self.exit_status,
            "on_card": self.on_card,
            "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
            "device": {k: scrub(v) if k == "unavailable" else v for k, v in self.device.items()},
            "driver": _first_line_of("nvidia-smi --query-gpu=driver_version --format=csv,noheader"),
            "system": f"{platform.system()} {platform.machine()}",
            "python": platform.python_version(),
            "commit": _first_line_of("git rev-parse HEAD"),
            "versions": {name: _version(name, search_path) for name in _PACKAGES},
            "parts": {
                part: {"result": verdict, "tests": [_entry(r) for r in self.records[part]]}
                for part, verdict in self.verdicts.items()
            },
        }

    def _conclusion(self) -> list[str]:
        if self.on_card:
            card = f"The card: {self.device['name']}."
        elif self.device.get("simulated"):
            card = "No card was used: these tests ran on the simulator."
        else:
            card = "No card was used: the device did not open."
        return [card, _CONCLUSIONS[self.exit_status]]

    def _figures(self) -> list[str]:
        form = "{case}: {figure:.2f}x the speed of {peer} (target {target[bound]}x)"
        return [form.format(**f) for record in self.records["benchmarks"] for f in record.figures]

    def _reasons(self) -> list[str]:
        """Each reason once, with the parts that have it. Failures are first in a part."""
        titles = collections.defaultdict(list)
        for part, title in parts.TITLES.items():
            records = sorted(self.records[part], key=lambda record: record.outcome != "failed")
            reasons = [f"{r.outcome}: {r.reason}" for r in records if r.outcome in _COLUMNS[1:]]
            for reason in list(dict.fromkeys(reasons))[:_REASONS_SHOWN]:
                titles[reason].append(title)
        return [
            textwrap.fill(f"{', '.join(names)} - {reason}", 100, subsequent_indent="    ")
            for reason, names in titles.items()
        ]


def _entry(record: Record) -> dict[str, Any]:
    scrubbed = dataclasses.replace(
        record,
        reason=scrub(record.reason),
        traceback=scrub(record.traceback)[-_TRACEBACK_CHARACTERS:],
        fallbacks=[scrub(reason) for reason in record.fallbacks],
    )
    return {key: value for key, value in dataclasses.asdict(scrubbed).items() if value}


def _version(name: str, search_path: list[str]) -> str | None:
    found = metadata.distributions(name=name, path=search_path)
    return next((distribution.version for distribution in found), None)


def _first_line_of(command: str) -> str | None:
    try:
        done = subprocess.run(command.split(), capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.partition("\n")[0]
