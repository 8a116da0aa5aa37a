"""A report as three charts."""

import os
from typing import Any

from anychip._support.plots import plotting
from anychip.bench.measuring import stage_order
from anychip.bench.report import Report


def plot(report: Report, path: str) -> None:
    results = report["results"]
    names = [_label(result) for result in results]
    with plotting(path, os.path.basename(report["model"]), (14, 4.2)) as figure:
        latency, throughput, stages = figure.subplots(1, 3)
        first_batches = [result["batches"][0] for result in results]
        _plot_latency(latency, names, first_batches)
        _plot_stages(stages, names, first_batches)
        for name, result in zip(names, results, strict=True):
            sizes = [batch["batch_size"] for batch in result["batches"]]
            rates = [batch["throughput"] for batch in result["batches"]]
            throughput.plot(sizes, rates, "o-", label=name.replace("\n", " "))
            throughput.set_xticks(sizes)
        throughput.set(title="Throughput", xlabel="batch size", ylabel="items a second", ylim=0)
        throughput.legend()


def _label(result: dict[str, Any]) -> str:
    backend: str = result["backend"]
    return f"{backend}\n(the host's time)" if result["simulated"] else backend


def _plot_latency(chart: Any, names: list[str], batches: list[Any]) -> None:
    for index, (key, shade) in enumerate((("p50", "0.25"), ("p90", "0.5"), ("p99", "0.75"))):
        places = [place + 0.27 * (index - 1) for place in range(len(names))]
        chart.bar(places, [1e3 * batch[key] for batch in batches], 0.27, color=shade, label=key)
    chart.set_xticks(range(len(names)), names)
    chart.set(title=f"Latency at batch {batches[0]['batch_size']}", ylabel="ms")
    chart.legend()


def _plot_stages(chart: Any, names: list[str], batches: list[Any]) -> None:
    by_backend = [batch["stages"] for batch in batches]
    stage_names = {name for stages in by_backend for name in stages}
    parts = {
        name: [stages.get(name, {}).get("without_copies", 0) for stages in by_backend]
        for name in sorted(stage_names, key=stage_order)
    }
    parts["copies"] = [
        sum(stage["seconds"] - stage["without_copies"] for stage in stages.values())
        for stages in by_backend
    ]
    tops = [0.0] * len(names)
    for (name, seconds), colour in zip(parts.items(), ["C4", "C5", "C7", "C8", "C9"], strict=False):
        heights = [1e3 * duration for duration in seconds]
        chart.bar(range(len(names)), heights, 0.6, bottom=tops, color=colour, label=name)
        tops = [below + height for below, height in zip(tops, heights, strict=True)]
    chart.set_xticks(range(len(names)), names)
    chart.set(title="Time by stage", ylabel="ms", ylim=(0, 1.05 * max(tops)))
    chart.legend()
