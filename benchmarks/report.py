"""Results as a table and as JSON, with the machine that gave them."""

import os
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs
from rich import box
from rich.table import Table

import anychip
from anychip_cpu import int8
from benchmarks.harness import Result

_PEERS = ("numpy", "pillow", "opencv-python-headless", "simplejpeg", "onnxruntime")
HEADERS = ("Case", "Peer", "Ours", "Theirs", "Result", "Quartiles", "Target")
# How each measure's figure and its target are written.
_FORMS = {
    "speedup": ("{:.2f}x its speed", "≥ {:.3g}x"),
    "ratio": ("{:.3f}x theirs", "≤ {:.3g}x"),
    "added": ("{:+.1f} µs", "≤ {:g} µs"),
    "count": ("{:g}", "≤ {:g}"),
}


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    with anychip.open("cpu") as device:
        return {
            "processor": model[1] if model else platform.processor(),
            "cores": os.cpu_count(),
            "device": device.description,
            "vnni": platform.machine() == "x86_64" and not int8.saturates(),
            "system": platform.system(),
            "python": platform.python_version(),
            "versions": {name: metadata.version(name) for name in ("anychip", *_PEERS)},
        }


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    return {"machine": machine(), "results": [attrs.asdict(r) | {"met": r.met} for r in results]}


def as_table(results: Sequence[Result]) -> Table:
    table = Table(*HEADERS, box=box.MARKDOWN)
    for result in results:
        table.add_row(*cells(result))
    return table


def cells(result: Result) -> list[str]:
    measure, bound = result.target.measure, result.target.bound
    figure, limit = _FORMS[measure]
    times, quartiles = ["", ""], ""
    if measure != "count":
        times = [amount(value, result.unit) for value in (result.ours, result.theirs)]
        quartiles = "{:.2f} to {:.2f}".format(*result.spread)
    target = "" if bound is None else limit.format(bound)
    if result.met is False:
        target += ", missed"
    return [result.case, result.peer, *times, figure.format(result.figure), quartiles, target]


def amount(value: float, unit: str) -> str:
    if unit == "bytes":
        return f"{value / 2**20:.0f} MiB"
    return f"{value * 1e6:.1f} µs" if value < 1e-4 else f"{value * 1e3:.2f} ms"
