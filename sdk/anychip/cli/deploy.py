import click

import anychip
from anychip._support.command_line import printable, showing_steps


@click.command()
@click.argument("bundle")
@click.argument("host", metavar="USER@HOST[:PORT]")
@click.option(
    "--name",
    help="The folder under ~/anychip, which is replaced.  "
    "[default: the bundle's name, unless a model from another path has it]",
)
@click.option("--identity", "-i", metavar="FILE", help="A private key.")
@click.option("--known-hosts", metavar="FILE", help="In place of ~/.ssh/known_hosts.")
@click.option("--program", metavar="PATH", help="The anychip command there. A board needs none.")
def command(bundle: str, host: str, **options: str | None) -> None:
    """Copy a bundle to a machine over SSH, verify it, and switch to it.

    A password is asked for if one is needed, or is read from ANYCHIP_SSH_PASSWORD.
    """
    with showing_steps():
        folder = anychip.deploy(bundle, host, **options)
    click.echo(printable(f"Deployed {bundle} to {host} as {folder}"))
