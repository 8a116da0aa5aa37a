"""For a backend's own command, which registers in the entry-point group `anychip.commands`.

Each function imports click and rich itself, so that opening a device loads neither.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from anychip.bundles.tables import Table


def compile_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command the flags of `anychip compile` that are arguments of `compile`.

    They are --backend, --preprocess, --task and -O, whose values arrive as a dict in `options`.

    >>> import click
    >>> @click.command()
    ... @hal.compile_flags
    ... def show(backend, preprocess, task, options):
    ...     print(backend, options)
    >>> show(["-b", "cpu", "-O", "top1=yes"], standalone_mode=False)
    cpu {'top1': True}
    """
    from anychip._support import command_line as shared

    flags = [shared.backend_option, shared.preprocess_option, shared.task_option]
    for flag in reversed([*flags, shared.compile_option]):
        command = flag(command)
    return command


@contextlib.contextmanager
def showing_progress(status: str) -> Iterator[None]:
    """Print each step that `progress` reports to standard error, with a spinner on a terminal.

    >>> with hal.showing_progress("Compiling"):
    ...     bundle = anychip.compile("resnet18.onnx")
    """
    from anychip._support import command_line as shared

    with shared.showing_steps(), shared.console(stderr=True).status(status):
        yield


def print_table(table: Table) -> None:
    """Print a table under its title, as `anychip inspect` does. Control characters are escaped.

    >>> hal.print_table(hal.Table("Layers", ["Name", "Cycles"], [["dense", 64]]))
    Layers
    Name   Cycles
    dense  64
    """
    from anychip._support import command_line as shared

    print(shared.printable(table.title), flush=True)
    shared.print_table(table.rows, *map(shared.printable, table.columns))
