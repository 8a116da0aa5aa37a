from typing import Any

import click

import anychip
from anychip._support.archives import names_in_zip
from anychip._support.command_line import printable
from anychip._support.output_files import check_output, head_of
from anychip.bundles.bundle import MANIFEST_FILE
from anychip.cli._models import ModelArgument
from anychip.hal import compile_flags, showing_progress


def is_bundle_file(path: str) -> bool:
    """A copy that was cut short has no list of files, but it starts with its manifest."""
    return MANIFEST_FILE in names_in_zip(path) or (
        head_of(path, 2) == b"PK" and MANIFEST_FILE.encode() in head_of(path, 64)
    )


@click.command()
@click.argument("model")
@click.option("--output", "-o", required=True, metavar="BUNDLE", help="The file to write.")
@compile_flags
@click.option("--labels", metavar="FILE", help="The task's class names.  [default: the model's]")
def command(
    model: str,
    output: str,
    backend: str | None,
    preprocess: str | None,
    task: str | None,
    labels: str | None,
    options: dict[str, Any],
) -> None:
    """Compile an ONNX or QONNX file, retarget a bundle, or import a FINN package."""
    check_output(output, "a bundle", is_bundle_file, [model, preprocess, task, labels])
    names = anychip.read_labels(labels) if labels else None
    argument = ModelArgument.read(model)
    if names and task is None and not argument.has_task:
        argument.require_metadata(
            f"--labels is for a task, and {model} has none. Pass --task FORMAT."
        )
    with showing_progress("Compiling"):
        bundle = anychip.compile(
            argument.source,
            backend=backend,
            preprocess=preprocess,
            task=argument.task(task, names),
            **options,
        )
        bundle.save(output)
    click.echo(printable(f"Wrote {output} for {bundle.target}"))
