import contextlib
import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Mapping

import click

from anychip_sim.commands import finish, ignore_option, starting, strict_option
from anychip_sim.launch import Outcome, SimulatedTools, launch, stand_in_variable
from anychip_sim.ssh import sudo
from anychip_sim.xilinx import dropin
from anychip_sim.xilinx.boards import DEFAULT_BOARD, board_named
from anychip_sim.xilinx.faults import Stall
from anychip_sim.xilinx.rules import RULES

_PASSWORD = "ANYCHIP_SSH_PASSWORD"
_MODULES = {"pynq": dropin.PYNQ_SOURCE}
# A board's shell knows nothing of the laptop's.
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "TMPDIR", "TERM")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--board", default=DEFAULT_BOARD, show_default=True, metavar="NAME")
@click.option("--memory", type=click.IntRange(1, 2048), metavar="MIB", help="Contiguous memory.")
@click.option("--no-overlay", is_flag=True, help="Be a board that loads no overlay at boot.")
@strict_option
@ignore_option(RULES)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="stall[:DMA][:N]",
    help="Stall a DMA at its Nth start in each process: stall:odma0:2.",
)
@click.option("--serve", is_flag=True, help="Be a board behind SSH on loopback, until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=pathlib.Path),
    help="Keep the served board's keys and home here.  [default: a temporary folder]",
)
@click.option("--disk", type=click.FloatRange(0), metavar="MIB", help="Its room for uploads.")
def xilinx(
    command: tuple[str, ...],
    board: str,
    memory: int | None,
    no_overlay: bool,
    strict: bool,
    ignore: tuple[str, ...],
    faults: tuple[str, ...],
    serve: bool,
    port: int,
    folder: pathlib.Path | None,
    disk: float | None,
) -> None:
    """Run COMMAND, and its children, on a simulated pynq. Or, with --serve, be a board.

    A served board prints the device name that reaches it. If ANYCHIP_SSH_PASSWORD is set, it
    also takes that password, and its sudo asks for it.
    """
    if serve == bool(command) or (not serve and (port or folder or disk is not None)):
        raise click.UsageError("Give either a COMMAND, or --serve with its options.")
    try:
        board = board_named(board).name
        for fault in faults:
            Stall.parse(fault)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    settings = {
        "board": board,
        "memory_mib": memory,
        "overlay": not no_overlay,
        "faults": faults,
        "needs_sudo": serve,
    }
    environment = {
        dropin.SETTINGS: json.dumps(settings),
        **stand_in_variable("xilinx"),
        "ANYCHIP_BOARD_LOCK": "",  # Each process has a board to itself.
        "BOARD": board,
    }
    if serve:
        outcome = _serve(board, environment, port, folder, disk)
    else:
        with starting(command):
            outcome = launch(command, _MODULES, {}, environment)
    finish(f"Simulated {board}", outcome, ignore, strict)


def _serve(
    board: str,
    environment: Mapping[str, str],
    port: int,
    folder: pathlib.Path | None,
    disk: float | None,
) -> Outcome:
    try:
        from anychip_sim.ssh.server import Server
    except ImportError:
        sys.exit("Error: --serve needs asyncssh: pip install asyncssh")
    with contextlib.ExitStack() as stack:
        root = folder or pathlib.Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="anychip-board-"))
        )
        tools = {"sudo": sudo.SUDO_COMMAND, "id": sudo.ID_COMMAND}
        fakes = stack.enter_context(SimulatedTools(_MODULES, tools))
        kept = {key: os.environ[key] for key in _KEPT_VARIABLES if key in os.environ}
        password = os.environ.get(_PASSWORD)

        def announce(options: Mapping[str, str]) -> None:
            click.echo(f"A simulated {board} is up. Try: ssh -F {root}/ssh_config board", err=True)
            click.echo(",".join(["xilinx", *(f"{key}={value}" for key, value in options.items())]))

        Server(
            folder=root,
            user="xilinx",
            port=port,
            environment={**kept, **environment, **fakes.environment},
            password_check=sudo.check_for(password) if password else None,
            disk_bytes=None if disk is None else round(disk * 2**20),
        ).serve(announce)
        return Outcome(0, fakes.findings())
