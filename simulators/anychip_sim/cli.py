"""anychip sim."""

import click

from anychip_sim.ascend.command import ascend
from anychip_sim.xilinx.command import xilinx


@click.group(commands=[ascend, xilinx])
def command() -> None:
    """Run any program on a simulated chip."""
