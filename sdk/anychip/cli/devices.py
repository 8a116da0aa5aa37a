import click

import anychip
from anychip.cli._shared import json_option, print_json, print_table
from anychip.registry import backend_names


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the backends that work here, and why the others do not."""
    found = [(name, *_probe(name)) for name in backend_names()]
    if as_json:
        print_json([{"name": n, "available": works, "detail": text} for n, works, text in found])
    else:
        rows = [(n, "ready" if works else "unavailable", text) for n, works, text in found]
        print_table([*rows], "Backend", "Status", "Detail")


def _probe(name: str) -> tuple[bool, str]:
    try:
        with anychip.open(name) as device:
            return True, device.description
    except anychip.Error as error:
        return False, str(error)
