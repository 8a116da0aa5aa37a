import os
from typing import Any

import click

import anychip
from anychip.bundle import is_bundle
from anychip.cli._shared import (
    backend_option,
    console,
    key_values,
    preprocess_option,
    printable,
    showing_steps,
)


def _options(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    options = key_values(pairs)
    if taken := options.keys() & {"model", "backend", "preprocess", "example"}:
        raise click.BadParameter(f"{min(taken)} is not a compile option; see --help")
    return options


@click.command()
@click.argument("model")
@click.option("--output", "-o", required=True, metavar="BUNDLE", help="The file to write.")
@backend_option
@preprocess_option
@click.option(
    "--option",
    "-O",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_options,
    help="A compile option, such as source=false. Repeat it for more.",
)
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
