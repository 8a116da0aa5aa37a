"""Options and output that several commands have in common."""

import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from anychip._support.checks import as_switch
from anychip._support.documents import read_value
from anychip._support.progress import progress

backend_option = click.option(
    "--backend",
    "-b",
    metavar="SPEC",
    help="NAME[:INDEX][,key=value...].  [default: ANYCHIP_BACKEND, or cpu]",
)
preprocess_option = click.option(
    "--preprocess",
    metavar="FILE",
    help="A recipe in YAML or JSON, a Hugging Face preprocessor_config.json or a timm config.json.",
)
task_option = click.option(
    "--task",
    metavar="TASK",
    help="What the outputs mean: a format such as yolov8 or classify, auto, or a task file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# Control characters, which a terminal would obey, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def key_values(pairs: tuple[str, ...]) -> dict[str, Any]:
    """The values are read as YAML, where they are that."""
    options = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise click.BadParameter(f"write {pair!r} as key=value")
        options[key] = read_value(value)
    return options


def _compile_options(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    options = {key: as_switch(value) for key, value in key_values(pairs).items()}
    if taken := options.keys() & {"model", "backend", "preprocess", "task", "example"}:
        raise click.BadParameter(f"{min(taken)} is not a compile option; see --help")
    return options


compile_option = click.option(
    "--option",
    "-O",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_compile_options,
    help="A compile option, such as source=false. Repeat it for more.",
)


def share(text: str | float) -> float:
    """From 0.05 or 5%. As a click type, its ValueError is a wrong call."""
    text = str(text).strip()
    value = float(text.removesuffix("%"))
    if text.endswith("%"):
        value /= 100
    if value < 0 or math.isnan(value):
        raise ValueError(f"{text} is not 0 or more")
    return value


def backends_option(text: str) -> Callable[[Any], Any]:
    return click.option("--backend", "-b", "backends", metavar="SPEC", multiple=True, help=text)


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def console(*, stderr: bool = False) -> Console:
    """With no markup, so that a name in brackets stays as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def report(error: object) -> None:
    note(f"Error: {error}", style="red")


def note(text: object, style: str | None = None) -> None:
    errors = console(stderr=True)
    with errors.capture() as line:
        errors.print(printable(text), style=style, soft_wrap=True)
    # A progress bar catches what goes to sys.stderr, and puts it above itself. A console goes past.
    sys.stderr.write(line.get())


@contextmanager
def showing_steps() -> Iterator[None]:
    """A line for each step that a job reports."""

    class LineHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(printable(record.getMessage()), file=sys.stderr)  # above any spinner

    handler = LineHandler()
    level = progress.level
    progress.addHandler(handler)
    progress.setLevel(logging.INFO)
    try:
        yield
    finally:
        progress.removeHandler(handler)
        progress.setLevel(level)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[object]], *headers: str) -> None:
    table = Table(*headers, show_header=bool(headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    for column in table.columns:
        column.overflow = "fold"
    out = console()
    if out.is_terminal:
        out.print(table)
        return
    out.width = 10_000  # A program that reads the table wants whole lines.
    with out.capture() as text:
        out.print(table)
    click.echo("\n".join(line.rstrip() for line in text.get().splitlines()))
