"""anychip finn."""

import click

from anychip_xilinx.cli.sweep import sweep
from anychip_xilinx.finn.install import install


@click.group(commands=[install, sweep])
def command() -> None:
    """Set up FINN, the compiler for Xilinx FPGAs, and weigh a model's rate against resources."""
