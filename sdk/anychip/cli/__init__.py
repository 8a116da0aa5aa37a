"""The `anychip` command. Its subcommands register in the entry-point group `anychip.commands`."""

import io
import sys
from importlib import metadata
from typing import Any

import click

from anychip._support.command_line import report
from anychip._version import VERSION
from anychip.cli._signals import unwinding_on_signals
from anychip.errors import ArgumentError, Error

# Exit statuses
_FAILED = 1
_WRONG_CALL = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(metadata.entry_points(group="anychip.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entries = metadata.entry_points(group="anychip.commands", name=cmd_name)
        return next((entry.load() for entry in entries), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with unwinding_on_signals():
                return super().invoke(ctx)
        except Error as error:
            report(error)
            ctx.exit(_WRONG_CALL if isinstance(error, ArgumentError) else _FAILED)
        except MemoryError:
            report(Error("This machine is out of memory. Use a smaller model, batch or input."))
            ctx.exit(_FAILED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly, as `anychip run ... | head` wants
        except OSError as error:  # such as a full disk under standard output
            report(error)
            ctx.exit(_FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="anychip")
def main() -> None:
    """Prepare images, and compile and run models, on the chip that ANYCHIP_BACKEND names."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
