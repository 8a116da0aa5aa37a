import os
from typing import Any

import click

import anychip
from anychip.bundle import is_bundle
from anychip.cli._shared import (
    backend_option,
    compile_option,
    console,
    preprocess_option,
    printable,
    showing_steps,
)


@click.command()
@click.argument("model")
@click.option("--output", "-o", required=True, metavar="BUNDLE", help="The file to write.")
@backend_option
@preprocess_option
@compile_option
def command(
    model: str, output: str, backend: str | None, preprocess: str | None, options: dict[str, Any]
) -> None:
    """Compile an ONNX or QONNX file, retarget a bundle, or import a FINN package."""
    if os.path.realpath(model) == os.path.realpath(output) and not is_bundle(model):
        raise click.UsageError(f"That would replace {model}. Give the bundle another name.")
    with showing_steps(), console(stderr=True).status("Compiling"):
        bundle = anychip.compile(model, backend=backend, preprocess=preprocess, **options)
        bundle.save(output)
    click.echo(printable(f"Wrote {output} for {bundle.target}"))
