"""One build, in FINN's process."""

import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from anychip import ModelError
from anychip.hal import progress, running_tool
from anychip_xilinx.finn.locate import environment, python

_WORKER = "finn_worker"  # the name of its copy, which FINN's Python runs
_MARK = "@anychip "
_MOST_ERROR_LINES = 8


def build(
    folder: pathlib.Path, job: Mapping[str, Any], answers: Mapping[str, Callable[[Any], Any]]
) -> None:
    """Build folder/model.onnx. Each of `answers` gets the facts of one of the worker's questions.

    If it raises, the build ends there.
    """
    (folder / "job.json").write_text(json.dumps(job))
    worker = pathlib.Path(__file__).with_name("worker")
    shutil.copytree(worker, folder / _WORKER, ignore=shutil.ignore_patterns("__pycache__"))
    events: dict[str, str] = {}  # the last text of each event
    progress.info("Starting FINN")
    with (
        open(folder / "console.log", "w", buffering=1) as log,
        running_tool(
            [*python(), "-u", "-m", _WORKER],
            cwd=folder,
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
        _time_limit(process.pid, job["timeout"]),
    ):
        assert process.stdin
        assert process.stdout
        for line in process.stdout:
            log.write(line)
            if not line.startswith(_MARK):
                events["last"] = line.strip() or events.get("last", "")
                continue
            event, text = json.loads(line.removeprefix(_MARK))
            events[event] = text
            if event == "step":
                progress.info(f"FINN step {text}")
            elif event == "question":
                answer = answers[text](json.loads((folder / f"{text}.json").read_bytes()))
                print(json.dumps(answer), file=process.stdin, flush=True)
        process.wait()
    if "refused" in events:
        raise ModelError(f"Cannot build this for an FPGA: {events['refused']}")
    if process.returncode:
        raise BuildFailed(_failure(folder, events))


@contextlib.contextmanager
def _time_limit(group: int, seconds: int) -> Iterator[None]:
    """Ending FINN and all that it has started also ends the reading of its output."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
    if expired.is_set():
        raise ModelError(f"FINN did not finish in {seconds:,} s. Raise the timeout option.")


class BuildFailed(ModelError):
    """FINN or Vivado itself failed, so the build folder is worth keeping."""


def _failure(folder: pathlib.Path, events: Mapping[str, str]) -> str:
    where = f"in step {events['step']}" if "step" in events else "to start"
    cause = " ".join((events.get("failed") or events.get("last", "")).split()).rstrip(".")
    lines = (
        line.strip()
        for log in sorted(folder.glob("scratch/**/*.log"))
        for line in log.read_text(errors="replace").splitlines()
        if line.startswith("ERROR:")
    )
    errors = list(dict.fromkeys(lines))[:_MOST_ERROR_LINES]
    tools = f" Vivado says: {' '.join(errors)}" if errors else ""
    return f"FINN failed {where}: {cause}.{tools} The logs are in {folder}."
