"""Work in other processes: a vendor's tool, or a function whose crash must spare the caller."""

import json
import os
import pathlib
import pkgutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from anychip import errors, trace

# Its input ends when we do, even by SIGKILL, which no `finally` outlives.
_WATCH = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')


@contextmanager
def running_tool(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """As `subprocess.Popen`, but it and all that it starts end with the block, or with us."""
    with ExitStack() as stack:
        tool = stack.enter_context(subprocess.Popen(command, start_new_session=True, **options))
        stack.callback(_kill_group, tool.pid)
        watcher = stack.enter_context(
            subprocess.Popen(
                [*_WATCH, str(tool.pid)],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )
        stack.callback(watcher.kill)
        yield tool


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def call_apart(function: str, **arguments: Any) -> Any:
    """`function` is module:name. Its arguments and its result are JSON values."""
    with tempfile.TemporaryDirectory(prefix="anychip-") as folder:
        (file := pathlib.Path(folder, "call.json")).write_text(json.dumps(arguments))
        # Standard input stays the terminal's, for a password. -P keeps the working folder out.
        command = [sys.executable, "-P", "-m", __name__, function, str(file)]
        trace.follow_environment()  # While we hold the file, no child writes over another's.
        with trace.span("wait", "another process", function=function):
            status = subprocess.run(command, stdout=sys.__stderr__).returncode
        if status:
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
