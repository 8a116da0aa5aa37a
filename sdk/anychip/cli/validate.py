import math
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import click

import anychip
from anychip._support.command_line import (
    backends_option,
    json_option,
    preprocess_option,
    print_json,
    print_table,
    printable,
    showing_steps,
    task_option,
)

_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "map": "mAP",
    "map50": "mAP50",
    "miou": "mIoU",
    "iou": "IoU",
}
_MOST_CLASSES = 100  # that are listed unasked


def _renames(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str | None]:
    renames = {}
    for pair in pairs:
        old, sign, new = (part.strip() for part in pair.rpartition("="))
        if not (old and sign):
            raise click.BadParameter(f"write {pair!r} as THEIRS=MODELS")
        renames[old] = new or None
    return renames


@click.command()
@click.argument("bundle")
@click.argument("data")
@backends_option("Repeat it for a table side by side.  [default: ANYCHIP_BACKEND, or the bundle's]")
@task_option
@preprocess_option
@click.option("--split", metavar="NAME", help="[default: val, or test, or all with no splits]")
@click.option("--format", metavar="NAME", help="folders, voc, coco, yolo or masks, if ambiguous.")
@click.option("--labels", "names", metavar="FILE", help="The model's class names.")
@click.option(
    "--rename",
    multiple=True,
    metavar="THEIRS=MODELS",
    callback=_renames,
    help="Match a dataset's class to the model's. THEIRS= leaves it out. Repeat it for more.",
)
@click.option("--confidence", default=0.001, show_default=True, help="A box's lowest score.")
@click.option("--iou", type=float, help="The overlap that suppresses a box.  [default: the task's]")
@click.option("--max-boxes", type=int, metavar="N", help="For each image.  [default: the task's]")
@click.option(
    "--by-class/--no-by-class",
    default=None,
    help=f"List each class's scores.  [default: for images of up to {_MOST_CLASSES} classes]",
)
@click.option("--batch-size", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--limit-batches", type=click.IntRange(1), metavar="N", help="Stop after so many.")
@json_option
def command(
    bundle: str,
    data: str,
    backends: tuple[str, ...],
    by_class: bool | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Score a model against labels: top-1 and top-5, mAP or mIoU.

    DATA is a folder of class folders, a VOC, COCO or YOLO dataset, a folder with images and masks,
    or an .npz file with `inputs` and `labels`. On an .npz file the outputs are checked against
    cpu's, and the exit status is 1 if they differ by more than the chip's own rounding.
    """

    def print_counts(now: anychip.Validation) -> None:
        device = f"{now.device}: " if len(backends) > 1 else ""
        counts = f"{now.rows} images" if now.top1 is None else f"OK {now.ok} NOK {now.nok}"
        line = f"{device}batch {now.batches} / {now.total_batches} : total {counts}"
        click.echo(printable(line), err=True)

    options["on_batch"] = print_counts
    with showing_steps():
        if len(backends) > 1:
            results = anychip.validate(bundle, data, backend=backends, **options)
        else:
            results = [
                anychip.validate(bundle, data, backend=next(iter(backends), None), **options)
            ]
    first = results[0]
    if by_class is None:
        by_class = first.format != "npz" and len(first.classes) <= _MOST_CLASSES
    if as_json:
        print_json(list(map(_as_json, results)) if len(results) > 1 else _as_json(first))
    else:
        if by_class:
            _print_classes(results)
        if first.format == "npz" and len(results) == 1:
            _print_result(first)
        else:
            _print_summary(results)
    sys.exit(1 if any(result.different for result in results) else 0)


def _as_json(result: anychip.Validation) -> dict[str, Any]:
    derived = {name: getattr(result, name) for name in ("accuracy", "throughput", "score")}
    return attrs.asdict(result) | {k: None if math.isnan(v) else v for k, v in derived.items()}


def _figures(scores: object) -> list[str]:
    """The names of those that its task has."""
    return [name for name in _TITLES if getattr(scores, name, None) is not None]


def _cell(scores: object, figure: str) -> str:
    value = getattr(scores, figure, None)
    return "-" if value is None else f"{value:.3f}"


def _print_classes(results: Sequence[anychip.Validation]) -> None:
    classes = {name: scores for result in results for name, scores in result.classes.items()}
    figures = _figures(next(iter(classes.values()), None))
    columns = [(figure, result) for figure in figures for result in results]
    titles = [
        _TITLES[figure] + (f" {result.device}" if len(results) > 1 else "")
        for figure, result in columns
    ]
    rows = [
        [name, f"{scores.count:,}", *(_cell(r.classes.get(name), figure) for figure, r in columns)]
        for name, scores in classes.items()
    ]
    counted = "Boxes" if "map" in figures else "Pixels" if "iou" in figures else "Rows"
    print_table(rows, "Class", counted, *map(printable, titles))
    click.echo()


def _print_summary(results: Sequence[anychip.Validation]) -> None:
    first = results[0]
    split = f", the {first.split} split" if first.split else ""
    unit = "rows" if first.format == "npz" else "images"
    size = f"{first.rows:,} {unit} of {len(first.classes):,} classes"
    click.echo(printable(f"Data: {first.format}{split}, {size}"))
    rows = [[_TITLES[name], *(_cell(r, name) for r in results)] for name in _figures(first)]
    if first.miou is not None:
        rows.append(["Pixel accuracy", *(_cell(result, "accuracy") for result in results)])
    speeds = (f"{r.throughput:,.1f}" + (" (simulator)" if r.simulated else "") for r in results)
    rows.append([f"{unit.capitalize()} a second", *speeds])
    if first.format == "npz":
        rows.append(["Reference", *map(_verdict, results)])
    print_table(rows, "", *(printable(result.device) for result in results))


def _print_result(result: anychip.Validation) -> None:
    rows = result.rows
    click.echo(printable(f"Device: {result.device}"))
    click.echo(f"Final accuracy: {100 * result.accuracy:f}% (OK {result.ok} NOK {result.nok})")
    caveat = " (the simulator's speed on its host, not a chip's)" if result.simulated else ""
    click.echo(f"Throughput: {result.throughput:,.0f} a second{caveat}")
    if result.modelled_seconds:
        click.echo(
            f"Modelled: {rows / result.modelled_seconds:,.0f} a second on the chip (an estimate)"
        )
    click.echo(f"Reference: {_verdict(result)}")


def _verdict(result: anychip.Validation) -> str:
    rows = result.rows
    if result.unequal is None:
        return "none, as the bundle has no source graph"
    if result.different:
        return f"{result.different:,} of {rows:,} rows DIFFER from cpu"
    if result.unequal:
        return f"not bit for bit: {result.unequal:,} of {rows:,} rows are off cpu's by rounding"
    return f"all {rows:,} rows equal cpu bit for bit"
