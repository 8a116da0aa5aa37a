import sys
from typing import Any

import click

from anychip._support.command_line import (
    backends_option,
    compile_option,
    json_option,
    preprocess_option,
    print_json,
    print_table,
    printable,
    report,
    share,
    showing_steps,
    task_option,
)
from anychip._support.device_spec import DeviceSpec
from anychip._support.numbers import whole_numbers
from anychip._support.plots import check_plot
from anychip.imaging.recipe import as_recipe

_MAX_BATCH_SIZE = 1 << 20


def _sizes(_ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    return list(whole_numbers("--batch-size", texts, high=_MAX_BATCH_SIZE))


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@backends_option("Repeat it for more.  [default: ANYCHIP_BACKEND, or cpu]")
@preprocess_option
@task_option
@compile_option
@click.option(
    "--batch-size",
    "sizes",
    multiple=True,
    metavar="N,...",
    callback=_sizes,
    help="Where the model leaves it open.  [default: 1,4,16]",
)
@click.option(
    "--seconds", type=click.FloatRange(0), default=2, show_default=True, help="For each size."
)
@click.option("--plot", metavar="FILE", help="Draw it as a PNG, SVG or PDF.")
@click.option("--baseline", metavar="FILE", help="What --json printed before. Fail if now worse.")
@click.option(
    "--tolerance",
    type=share,
    default="15%",
    metavar="SHARE",
    show_default=True,
    help="How much worse.",
)
@json_option
def command(
    model: str,
    inputs: tuple[str, ...],
    backends: tuple[str, ...],
    preprocess: str | None,
    task: str | None,
    options: dict[str, Any],
    plot: str | None,
    baseline: str | None,
    tolerance: float,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure a model's cold start, latency, throughput, stages and memory on each backend.

    An INPUT is an image, a video file, a folder, or an .npy or .npz file. With none, one is made
    up. With a task, each call also decodes its results.
    """
    from anychip.bench import plot as plotting
    from anychip.bench.report import changes, read_baseline, regressions, run_bench
    from anychip.evaluation import input_files
    from anychip.tasks.task import as_task

    specs = list(map(DeviceSpec.parse, backends)) or [DeviceSpec.parse()]
    earlier = read_baseline(baseline, specs) if baseline else None
    if plot:
        check_plot(plot, [model, *input_files.expand(inputs)])
    with showing_steps():
        recipe = as_recipe(preprocess) if preprocess else None
        settings["task"] = as_task(task) if task else None
        measured = run_bench(model, inputs, specs, recipe, options, **settings)
    worse = list(regressions(measured, earlier, tolerance)) if earlier else []
    if as_json:
        print_json({**measured, "regressions": worse} if earlier else measured)
    else:
        click.echo(printable(f"{model}, on {measured['inputs']}"))
        for result in measured["results"]:
            _print_result(result)
    if plot:
        plotting.plot(measured, plot)
    if earlier:
        for change in changes(measured, earlier):
            click.echo(printable(change), err=True)
        for regression in worse:
            report(regression)
        if not worse:
            click.echo(printable(f"Nothing is worse than in {baseline}."), err=True)
    sys.exit(1 if worse else 0)


def _print_result(result: dict[str, Any]) -> None:
    cold = result["cold_start"]
    batches = result["batches"]
    lines = [f"{result['backend']} ({result['device']})"]
    if result["simulated"]:
        lines.append("This is a simulator: the times are the host's, and say nothing of a chip's.")
    steps = ", ".join(
        f"{name.replace('_', ' ')} {_format_time(seconds)}" for name, seconds in cold.items()
    )
    lines.append(f"Cold start: {_format_time(sum(cold.values()))} ({steps})")
    peaks = [
        f"{size / 2**20:,.0f} MiB on the {place}"
        for place, size in result["peak_memory"].items()
        if size
    ]
    if peaks:
        lines.append(f"Peak memory: {', '.join(peaks)}")
    for path, seconds in result.get("video_decoding", {}).items():
        lines.append(
            f"Decoding {path} alone: {_format_time(seconds)} a frame, {1 / seconds:,.0f}/s"
        )
    fallbacks = {  # A larger batch has more of the inputs, and so may have other reasons.
        reason: f"Fallback, {count:.3g} for each item at batch {batch['batch_size']}: {reason}"
        for batch in batches
        for reason, count in batch["fallbacks"].items()
    }
    lines += fallbacks.values() or ["No fallbacks"]
    click.echo("\n".join(["", *map(printable, lines)]))
    rows = list(map(_cells, batches))
    print_table([list(row.values()) for row in rows], *rows[0])


def _cells(batch: dict[str, Any]) -> dict[str, str]:
    cells = {"Batch": str(batch["batch_size"]), "Calls": f"{batch['calls']:,}"}
    cells |= {key: _format_time(batch[key]) for key in ("p50", "p90", "p99")}
    cells["Items/s"] = f"{batch['throughput']:,.1f}"
    if batch["modelled_throughput"]:
        cells["On the chip (an estimate)"] = f"{batch['modelled_throughput']:,.0f}"
    for name, stage in batch["stages"].items():
        title = name.replace("_", " ").capitalize()
        cells[title] = _format_time(stage["seconds"])
        if stage["without_copies"] < stage["seconds"]:
            cells[title] += f" ({_format_time(stage['without_copies'])} without copies)"
    return cells


def _format_time(seconds: float) -> str:
    if seconds >= 0.9995:  # Three digits would round it to 1e+03.
        return f"{seconds:.2f} s"
    return f"{1e3 * seconds:.3g} ms" if seconds >= 0.9995e-3 else f"{1e6 * seconds:.3g} us"
