from typing import Any

import attrs
import click

import anychip
from anychip._support.command_line import (
    backend_option,
    compile_option,
    json_option,
    preprocess_option,
    print_json,
    print_table,
    printable,
    share,
    showing_steps,
    task_option,
)
from anychip._support.output_files import check_output
from anychip.cli._models import ModelArgument
from anychip.cli.compile import is_bundle_file


@click.command()
@click.argument("model")
@click.argument("calibration", nargs=-1, required=True)
@click.option("--output", "-o", required=True, metavar="BUNDLE", help="The file to write.")
@backend_option
@preprocess_option
@task_option
@click.option("--labels", metavar="FILE", help="The task's class names.  [default: the model's]")
@click.option("--bits", default=8, show_default=True, help="The width of the integers.")
@click.option("--data", metavar="PATH", help="Labelled data, on which to measure the drop.")
@click.option(
    "--max-drop",
    type=share,
    default=0.01,
    show_default=True,
    metavar="SHARE",
    help="How much top-1, mAP or mIoU may be lost, as 0.02 or 2%.",
)
@compile_option
@json_option
def command(
    model: str,
    calibration: tuple[str, ...],
    output: str,
    backend: str | None,
    preprocess: str | None,
    task: str | None,
    labels: str | None,
    bits: int,
    data: str | None,
    max_drop: float,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Quantise a float model, and verify that it is still good.

    CALIBRATION is 50 to 200 inputs like those that the model will meet: folders, images, videos, or
    .npy or .npz files. If no quantisation is within --max-drop, nothing is written, and the exit
    status is 1.
    """
    from anychip.quantizing import quantize_with_summary

    inputs = [model, *calibration, preprocess, task, labels, data]
    check_output(output, "a bundle", is_bundle_file, inputs)
    names = anychip.read_labels(labels) if labels else None
    argument = ModelArgument.read(model)
    if names and task is None and not argument.has_task:
        argument.require_metadata(
            f"--labels is for a task, and {model} has none. Pass --task FORMAT."
        )
    arguments = {"preprocess": preprocess, "task": argument.task(task, names)}
    with showing_steps():
        bundle, summary = quantize_with_summary(
            argument.source, list(calibration), backend, bits, data, max_drop, arguments, options
        )
        bundle.save(output)
    if as_json:
        print_json({"target": str(bundle.target), **attrs.asdict(summary), "notes": bundle.notes})
    else:
        changes, details = summary.tables
        print_table(changes.rows, *changes.columns)
        click.echo()
        print_table(details.rows)
    click.echo(printable(f"Wrote {output} for {bundle.target}"), err=as_json)
