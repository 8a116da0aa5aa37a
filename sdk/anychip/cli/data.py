import sys
from typing import TYPE_CHECKING, Any

import attrs
import click
from rich.filesize import decimal

import anychip
from anychip._support.command_line import json_option, print_json, print_table, printable, report
from anychip.cli._augment import augment

if TYPE_CHECKING:
    from anychip.data import Inspection

_MOST_PROBLEMS = 20


@click.group()
def command() -> None:
    """Convert and inspect datasets, and draw their augmented samples."""


command.add_command(augment)


@command.command()
@click.argument("paths", nargs=-1, metavar="ROOT OUTPUT")
@click.option("--split", "splits", multiple=True, help="Only this one. Repeat it for more.")
@click.option("--shards", default=1000, show_default=True, help="For each split.")
@click.option(
    "--divisor",
    type=int,
    help="An id is class x divisor + instance.  [default: 1000 for whole ids, else 65536]",
)
@click.option(
    "--rgb-labels",
    type=click.Choice(["deeplab2", "coco"], case_sensitive=False),
    help="deeplab2: R is the class, 256 G + B the instance. coco: the id is R + 256 G + 65536 B.",
)
@click.option(
    "--small-ids",
    type=click.Choice(["classes", "instances"], case_sensitive=False),
    help="What an id under the divisor is: a bare class, as in Cityscapes, or class 0's instance.",
)
@click.option("--workers", type=int, help="Threads.  [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
@click.option("--overwrite", is_flag=True, help="Replace another tool's or dataset's shards.")
@click.option("--dvps_root", metavar="ROOT", help="deeplab2's flag.")
@click.option("--output_dir", metavar="OUTPUT", help="deeplab2's flag.")
@click.option(
    "--panoptic_divisor",
    type=int,
    help="deeplab2's flag: --divisor, and unless it is 0, deeplab2's meaning for RGB labels.",
)
def dvps(
    paths: tuple[str, ...],
    dvps_root: str | None,
    output_dir: str | None,
    panoptic_divisor: int | None,
    divisor: int | None,
    **options: Any,
) -> None:
    """Convert depth-aware video panoptic data to deeplab2's TFRecords.

    ROOT holds the train, val and test folders. Run it again to resume.
    """
    places = [path for path in (dvps_root, *paths, output_dir) if path is not None]
    if len(places) != 2:
        raise click.UsageError("Give ROOT and OUTPUT, once each.")
    if panoptic_divisor is not None:
        if divisor is not None:
            raise click.UsageError("Give only one of --divisor and --panoptic_divisor.")
        divisor = panoptic_divisor
        if divisor and not options["rgb_labels"]:
            options["rgb_labels"] = "deeplab2"
    result = anychip.data.convert_dvps(*places, panoptic_divisor=divisor, **options)
    for name, split in result.splits.items():
        size = decimal(sum(shard.bytes for shard in split.shards.values()))
        ids = f"divisor {split.panoptic_divisor}" if split.panoptic_divisor else "images only"
        click.echo(f"{name}: {split.records:,} records of {split.images:,} frames, {size}, {ids}")
    shards = "1 shard" if result.written == 1 else f"{result.written} shards"
    click.echo(printable(f"{places[1]}: wrote {shards}, and kept {result.kept}"))


@command.command()
@click.argument("path")
@click.option("--split", help="Only this one.")
@click.option("--divisor", type=int, help="For shards that have no manifest.")
@click.option("--picture", metavar="FILE", help="Draw a frame with its labels and depth.")
@click.option("--record", default=0, type=click.IntRange(0), help="The one to draw.  [default: 0]")
@json_option
def inspect(
    path: str,
    split: str | None,
    divisor: int | None,
    picture: str | None,
    record: int,
    as_json: bool,
) -> None:
    """Check and count a folder of shards, or one shard.

    The exit status is 1 if any is damaged or missing.
    """
    from anychip.data.dvps.drawing import check_image_name

    if picture:
        check_image_name(picture)
    inspections = anychip.data.inspect_dvps(path, split, panoptic_divisor=divisor)
    if as_json:
        print_json({name: attrs.asdict(inspection) for name, inspection in inspections.items()})
    else:
        print_table(
            [row for name, inspection in inspections.items() for row in _rows(name, inspection)]
        )
    problems = [problem for inspection in inspections.values() for problem in inspection.problems]
    for problem in problems[:_MOST_PROBLEMS]:
        report(problem)
    if len(problems) > _MOST_PROBLEMS:
        report(f"There are {len(problems) - _MOST_PROBLEMS} more. --json lists them all.")
    if picture:
        best = max(
            inspections,
            key=lambda name: (not inspections[name].problems, inspections[name].labelled),
        )
        data = anychip.data.read_dvps(path, best, panoptic_divisor=divisor)
        if record >= len(data):
            raise click.UsageError(f"The records of {best} are 0 to {len(data) - 1}.")
        anychip.data.draw_sample(data[record], picture)
        click.echo(printable(f"Drew record {record} of {best} in {picture}"), err=True)
    sys.exit(1 if problems else 0)


def _rows(name: str, split: "Inspection") -> list[tuple[object, ...]]:
    state = f"{len(split.problems)} problems" if split.problems else "all sound"
    if not split.has_manifest:
        state += ". With no manifest, a shard that was cut between records passes."
    labelled, size = f"{split.labelled:,} labelled", decimal(split.bytes)
    rows = {
        "Records": f"{split.records:,} in {split.sequences:,} sequences, {labelled}",
        "Shards": f"{split.shards:,} ({split.empty_shards:,} empty), {size}, {state}",
        "Sizes": ", ".join(f"{size} ({count:,})" for size, count in split.sizes.items()),
    }
    if split.labelled:
        shares = ", ".join(
            f"{class_id}: {share:.2%}" for class_id, share in split.class_shares.items()
        )
        rows["Divisor"] = str(split.panoptic_divisor or "unknown. Give --divisor for the classes.")
        if shares:
            rows["Classes"] = shares
        rows["Depth"] = f"measured at {split.depth_share:.1%} of the pixels"
    return [("" if index else name, *row) for index, row in enumerate(rows.items())]
