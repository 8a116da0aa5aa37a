"""anychip finn sweep."""

import json
import os
from collections.abc import Iterator
from typing import Any

import attrs
import click

import anychip
from anychip import hal
from anychip_xilinx.backend import XilinxBackend
from anychip_xilinx.boards import board_named
from anychip_xilinx.cli.sweep_plot import plot_sweep
from anychip_xilinx.cli.sweep_result import Sweep
from anychip_xilinx.compiler.options import DEFAULTS, settle


@click.command()
@click.argument("model")
@hal.compile_flags
@click.option("--plot", metavar="FILE", help="Draw it as a PNG, SVG or PDF.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def sweep(
    model: str,
    backend: str | None,
    preprocess: str | None,
    task: str | None,
    options: dict[str, Any],
    plot: str | None,
    as_json: bool,
) -> None:
    """Estimate a model's rate against resources, from the smallest design to the fastest.

    The fastest is the one that target_fps=max gives: it keeps to -O budget, or else leaves Vivado
    room to route. Name the board, as in -b xilinx,board=ZCU104. Vivado is not needed.
    """
    if "://" in model:  # It is not shown, since it may have a password.
        raise click.UsageError("MODEL is a URL. Name a model's file or a bundle.")
    if settle({**DEFAULTS, "target_fps": options.get("target_fps", "max")})["target_fps"] != "max":
        raise click.UsageError("A sweep covers every rate, so leave target_fps out.")
    if plot:
        hal.check_plot(plot, [model, preprocess, task, options.get("folding")])
    simulator = _without_vivado(hal.DeviceSpec.parse(backend))
    options["target_fps"] = "max"
    with hal.showing_progress("Sweeping"):
        bundle = anychip.compile(
            model, backend=simulator, preprocess=preprocess, task=task, **options
        )
    result = Sweep.of(bundle, os.path.basename(model))
    if as_json:
        click.echo(json.dumps(result.as_json(), indent=2))
    else:
        hal.print_table(_table(result))
        click.echo("\n".join(["", *_remarks(result)]))
    if plot:
        plot_sweep(result, plot)


def _without_vivado(spec: hal.DeviceSpec) -> hal.DeviceSpec:
    """The estimates are FINN's, so they are the same for a real board and a simulated one."""
    if spec.name == "xilinx-sim":
        return spec
    if spec.name != "xilinx":
        raise click.UsageError(
            f"A sweep is for an FPGA, not {spec.name}. Name one, as in -b xilinx,board=ZCU104."
        )
    for key in spec.options:
        hal.choice("An option of xilinx", key, sorted({"fallback", *XilinxBackend.device_options}))
    real = XilinxBackend(spec)
    board = spec.options.get("board") or real.target().options["board"]
    return attrs.evolve(spec, name="xilinx-sim", options={"board": board_named(board).name})


def _table(result: Sweep) -> hal.Table:
    room, rows = result.board.room, []
    for point in result.points:
        cells = [f"{used:,} ({used / room[name]:.0%})" for name, used in point.resources.items()]
        rows.append([f"{point.fps:,}", *cells, f"{point.comparator_luts:,}"])
    columns = [result.rate_title, *result.points[0].resources, "Comparators' LUT"]
    return hal.Table(result.title, columns, rows)


def _remarks(result: Sweep) -> Iterator[str]:
    yield "Resources include the DMAs and interconnect. Comparators come on top of FINN's LUT."
    limits = ", ".join(f"{most:,} {name}" for name, most in result.limits.items())
    if result.is_within_limits:
        yield f"The sweep keeps to {limits}. -O budget sets other limits."
    else:
        yield f"No design keeps to {limits}, so the sweep goes past that."
    if result.has_folding:
        yield "Every design keeps the settings in `folding`."
    if result.part:
        yield (
            f"These are not the model's rates. The FPGA does only {result.part} of the work, and "
            "the host sets the model's rate."
        )
    else:
        yield "To build for one of these rates, compile with the same options and target_fps=RATE."
        yield "That keeps FINN's own folding where it does well enough, so resources may differ."
