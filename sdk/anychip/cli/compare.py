import os
import sys
from typing import TYPE_CHECKING, Any

import click

import anychip
from anychip._support.command_line import (
    backends_option,
    compile_option,
    json_option,
    print_json,
    print_table,
    printable,
    report,
    share,
    showing_steps,
    task_option,
)
from anychip._support.output_files import check_output

if TYPE_CHECKING:
    from anychip.comparison import Difference

_MAX_FAILURES_SHOWN = 20
_MAX_FINDINGS_SHOWN = 20


def _tolerances(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, float]:
    tolerances = {}
    for pair in pairs:
        name, _, text = (part.strip().lower() for part in pair.partition("="))
        try:
            tolerances[name.replace("-", "_")] = share(text)
        except ValueError:
            raise click.BadParameter(f"write {pair!r} as tensor=2 or model=5%") from None
    return tolerances


@click.command()
@click.argument("model", required=False)
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@backends_option("Repeat it for each. The first is the reference.")
@click.option(
    "--preprocess", metavar="FILE", multiple=True, help="A recipe, or one for each backend."
)
@task_option
@compile_option
@click.option("--labels", metavar="FILE", help="Class names, which the inputs' folders have.")
@click.option("--layers", is_flag=True, help="Find the first layer that diverges.")
@click.option(
    "--tolerance",
    "-t",
    "tolerances",
    multiple=True,
    metavar="STAGE=VALUE",
    callback=_tolerances,
    help="decoded or tensor, in levels; regions, in pixels; any other stage, or layers, as 5%.",
)
@click.option("--save", metavar="FILE", help="Keep what the backends gave.")
@click.option("--load", metavar="FILE", multiple=True, help="Add the sides of a saved file.")
@click.option("--html", metavar="FILE", help="Write one page, with images and a plot.")
@json_option
def command(
    model: str | None,
    inputs: tuple[str, ...],
    preprocess: tuple[str, ...],
    labels: str | None,
    html: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a model on two or more backends, and find where their results part.

    An INPUT is an image, a video file, a folder, or an .npy or .npz file. A model with a task is
    judged by its results, such as its boxes. The exit status is 1 if a stage or an input fails.
    """
    if html:
        from anychip.comparison.page import is_page

        check_output(html, "a comparison's page", is_page, [model, *inputs, *preprocess, labels])
        if options["save"] and os.path.realpath(html) == os.path.realpath(options["save"]):
            raise click.UsageError("--html and --save name the same file. Give each its own.")
    names = anychip.read_labels(labels) if labels else None
    with showing_steps():
        comparison = anychip.compare(
            model, inputs or None, preprocess=preprocess or None, class_names=names, **options
        )
    if as_json:
        print_json(comparison.to_dict())
    else:
        for difference in comparison.differences:
            _print_difference(difference)
    for failure in comparison.failures[:_MAX_FAILURES_SHOWN]:
        report(failure)
    if rest := comparison.failures[_MAX_FAILURES_SHOWN:]:
        report(f"{len(rest)} more inputs fail. --json lists them all.")
    if html:
        comparison.save_html(html)
    for path in filter(None, (options["save"], html)):
        click.echo(printable(f"Wrote {path}"), err=True)
    sys.exit(0 if comparison.passed else 1)


def _print_difference(difference: "Difference") -> None:
    from anychip.comparison.results import percent

    stages = list(difference.stages.values())
    click.echo(printable(f"{difference.backend} against {difference.reference}"))
    print_table([stage.cells() for stage in stages], *stages[0].HEADERS)
    lines = list(map(str, difference.findings[:_MAX_FINDINGS_SHOWN]))
    if rest := difference.findings[_MAX_FINDINGS_SHOWN:]:
        lines.append(f"There are {len(rest):,} more findings. --json lists them all.")
    if layers := difference.layers:
        worst = max(layers, key=lambda layer: layer.error)
        lines.append(f"Of {len(layers)} layers, the worst is {worst}: {percent(worst.error)}.")
    first = difference.first_layer
    if first and "model" not in difference.blame:
        lines.append(f"{first} diverges, but the model's outputs bear it. {first.overflow}".strip())
    click.echo("\n".join(map(printable, [*lines, difference.verdict, ""])))
