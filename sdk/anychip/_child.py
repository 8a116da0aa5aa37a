"""A function call in a fresh process, where nothing is loaded yet and a crash spares the caller."""

import json
import pathlib
import pkgutil
import signal
import subprocess
import sys
import tempfile
from typing import Any

from anychip import errors


def call_apart(function: str, **arguments: Any) -> Any:
    """`function` is module:name. Its arguments and its result are JSON values."""
    with tempfile.TemporaryDirectory(prefix="anychip-") as folder:
        (file := pathlib.Path(folder, "call.json")).write_text(json.dumps(arguments))
        # Standard input stays the terminal's, for a password. -P keeps the working folder out.
        command = [sys.executable, "-P", "-m", __name__, function, str(file)]
        if status := subprocess.run(command, stdout=sys.__stderr__).returncode:
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise errors.DeviceError(f"Its process ended ({how}). See what it printed above.")
        answer = json.loads(file.read_text())
    if "error" in answer:
        raise errors.from_keys(answer)
    return answer["result"]


def _answer(function: str, file: pathlib.Path) -> None:
    call = pkgutil.resolve_name(function)
    try:
        answer = {"result": call(**json.loads(file.read_text()))}
    except errors.Error as error:
        answer = errors.to_keys(error)
    file.write_text(json.dumps(answer))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))  # The parent reports Ctrl-C.
    _answer(sys.argv[1], pathlib.Path(sys.argv[2]))
