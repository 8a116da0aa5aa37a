"""python -m benchmarks.plot build/benchmarks.json docs/images/performance.svg"""

import json
from pathlib import Path
from typing import Any

import click
import matplotlib
from matplotlib.figure import Figure

_COLOURS = {True: "#2a6f97", False: "#c1121f"}


def margin(figure: float, target: dict[str, Any]) -> float:
    """Above 1 where the target is met, whichever way it points."""
    bound: float = target["bound"]
    return figure / bound if target["measure"] == "speedup" else bound / figure


def chart(results: list[dict[str, Any]]) -> Figure:
    rows = [row for row in results if row["met"] is not None and row["unit"] != "count"]
    rows = [row for row in rows if min(row["spread"]) > 0]  # A log scale has no place for these.
    figure = Figure((10, 0.8 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        colour, target = _COLOURS[row["met"]], row["target"]
        axes.plot([margin(end, target) for end in row["spread"]], [place] * 2, color=colour)
        axes.plot(margin(row["figure"], target), place, "o", color=colour, markersize=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [f"{r['case']} / {r['peer']}" for r in rows], fontsize=7)
    axes.set(
        xscale="log", ylim=(len(rows), -1), xlabel="Result over target: further right is better"
    )
    axes.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10], [f"{tick:g}x" for tick in ticks])
    axes.grid(color="0.92")
    return figure


@click.command()
@click.argument("results", type=click.Path(exists=True, path_type=Path))
@click.argument("image", type=click.Path(path_type=Path))
def main(results: Path, image: Path) -> None:
    """Draw each result of a benchmark run against its target, with its quartiles."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anychip"}):
        chart(json.loads(results.read_bytes())["results"]).savefig(image)


if __name__ == "__main__":
    main()
