"""Writes a run's figures into the manual: python -m benchmarks.pages build/benchmarks.json"""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cattrs
import click
import matplotlib
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.harness import Result

_DOCS = Path(__file__).parents[1] / "docs"
_TABLE = re.compile(r"(?<=<!-- headlines -->\n).*(?=<!-- end -->)", re.DOTALL)
_LETTERBOX = "1920x1080 to 640 letterbox: "
# Each job with its case. A case with several peers is shown against the fastest.
HEADLINES = {
    "A 1080p JPEG to ResNet-18's classes, in int8": "1080p JPEG to ResNet-18, int8",
    "A 1080p JPEG to MobileNetV2's classes, in int8": "1080p JPEG to MobileNetV2, int8",
    "A 1080p JPEG to a 640x640 tensor": f"{_LETTERBOX}JPEG, exact",
    "1080p RGB to a 640x640 tensor, antialiased": f"{_LETTERBOX}RGB, antialiased",
    "1080p NV12 to a 640x640 tensor": f"{_LETTERBOX}NV12, in place",
    "500x375 RGB to a 224x224 bicubic crop": "500x375 to 224 crop: RGB, antialiased bicubic",
    "1080p H.264 to 640x640 tensors": "Video: a road at 4 Mbit/s, 1080p H.264 to 640x640",
    "A video to YOLOX's boxes, on two cores": "Streams: video to YOLOX results, on two cores",
    "A YOLOv8 output to boxes": "Results: an 84x8400 output to boxes, at confidence 0.25",
    "A 2-bit CNN on the FPGA simulator": "Simulated FPGA: CNV W2A2, 96 images through model(x)",
    "Augmented training batches": (
        "Training: augmented loader, 640x480 JPEGs to a 416x416 letterbox"
    ),
    "Panoptic video to TFRecords": "DVPS: convert 20 pairs of 2048x1024 on one thread",
}


def headlines(results: Sequence[Result]) -> dict[str, Result]:
    chosen = {}
    for job, case in HEADLINES.items():
        # The other rows of a case time only a part of its job, such as decoding.
        races = [r for r in results if r.case == case and r.target.measure == "speedup"]
        if not races:
            raise click.ClickException(f"The run lacks {case!r}. Run every case.")
        chosen[job] = min(races, key=lambda result: result.figure)
    return chosen


def headline_table(chosen: dict[str, Result]) -> str:
    rows = [
        (job, report.amount(result.ours, result.unit), result.peer, f"{result.figure:.2f}x")
        for job, result in chosen.items()
    ]
    return _markdown(("Job", "Our time", "The fastest peer", "Our speed"), rows)


def full_page(results: Sequence[Result], machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    processor = f"{machine['cores']} cores of an {machine['processor']}"
    return (
        "# All benchmarks\n\n"
        "`python -m benchmarks.pages` writes this page from a run of `make bench`. "
        "[Performance](performance.md) gives the method and describes the cases.\n\n"
        f"The run was on {processor}{' with VNNI' if machine['vnni'] else ''}, with Python "
        f"{machine['python']}, {versions}.\n\n"
    ) + _markdown(report.HEADERS, map(report.cells, results))


def chart(chosen: dict[str, Result]) -> Figure:
    figure = Figure((8, 0.8 + 0.3 * len(chosen)), layout="constrained")
    axes = figure.subplots()
    speeds = [result.figure for result in chosen.values()]
    bars = axes.barh(list(chosen), speeds, color="#2a6f97")
    axes.bar_label(bars, fmt="{:.2f}x", padding=6, fontsize=9, backgroundcolor="white")
    axes.axvline(1, color="#c1121f", linewidth=1)
    axes.set(xlabel="Our speed, where the fastest peer's is 1", xlim=(0, 1.12 * max(speeds)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


@click.command()
@click.argument("run", type=click.Path(exists=True, path_type=Path))
def main(run: Path) -> None:
    """Write the performance page's first table, its picture and the page of all benchmarks."""
    document = json.loads(run.read_bytes())
    results = cattrs.structure(document["results"], list[Result])
    chosen = headlines(results)
    page = _DOCS / "reference/performance.md"
    page.write_text(_TABLE.sub(f"\n{headline_table(chosen)}\n", page.read_text()))
    (_DOCS / "reference/benchmarks.md").write_text(full_page(results, document["machine"]))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anychip"}):
        chart(chosen).savefig(_DOCS / "images/performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
