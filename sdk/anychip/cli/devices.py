import sys
from typing import Any

import click

import anychip
from anychip._support.command_line import backends_option, json_option, print_json, print_table
from anychip._support.processes import call_in_subprocess
from anychip._support.progress_bar import bar
from anychip.registry import backend_names

_CHECK_SECONDS = 1800  # It compiles twice, and atc is slow on a small board.


@click.command()
@backends_option("Only this one, which may have options. Repeat it for more.")
@click.option("--check", is_flag=True, help="Run a small job on each, and print the versions.")
@json_option
def command(backends: tuple[str, ...], check: bool, as_json: bool) -> None:
    """List the backends that work here, and why the others do not.

    With --check the exit status is 1 if a job fails, or a backend that was named is unavailable.
    """
    examine = _check if check else _probe
    with bar() as progress:
        names = progress.track(backends or backend_names(), description="Trying")
        results = [{"name": name} | examine(name) for name in names]
    if as_json:
        print_json(results)
    else:
        print_table(
            [row for result in results for row in _rows(result)], "Backend", "Status", "Detail"
        )
    failing = {"failed", "unavailable"} if backends else {"failed"}
    has_failed = any(result.get("status") in failing for result in results)
    sys.exit(1 if has_failed else 0)


def _probe(name: str) -> dict[str, Any]:
    try:
        with anychip.open(name) as device:
            return {"available": True, "detail": device.description}
    except anychip.Error as error:
        return {"available": False, "detail": str(error)}


def _check(name: str) -> dict[str, Any]:
    try:  # in a subprocess, since a vendor's library may crash or hang
        result: dict[str, Any] = call_in_subprocess(
            "anychip.testing.checkup:check_up", _CHECK_SECONDS, spec=name
        )
    except anychip.DeviceError as error:
        result = {"status": "failed", "detail": str(error), "versions": {}}
    return {"available": "device" in result} | result


def _rows(result: dict[str, Any]) -> list[tuple[str, ...]]:
    status = result.get("status") or ("ready" if result["available"] else "unavailable")
    lines = [result["device"]] if "device" in result else []
    lines.append(f"It {result['detail']}." if status == "passed" else result["detail"])
    if versions := result.get("versions"):
        lines.append(
            "Found: " + ", ".join(f"{name} {version}" for name, version in versions.items())
        )
    return [(result["name"], status, lines[0]), *(("", "", line) for line in lines[1:])]
