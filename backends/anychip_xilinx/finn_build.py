"""One build, in FINN's process."""

import json
import pathlib
import shutil
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

from anychip import ModelError
from anychip.hal import progress, running_tool
from anychip_xilinx.finn import environment, python

_MARK = "@anychip "
_MOST_ERROR_LINES = 8


def build(
    folder: pathlib.Path, job: Mapping[str, Any], check_estimates: Callable[[], None]
) -> None:
    """Build folder/model.onnx. If `check_estimates` raises, the long steps never start."""
    (folder / "job.json").write_text(json.dumps(job))
    worker = pathlib.Path(__file__).with_name("finn_worker")
    shutil.copytree(worker, folder / worker.name, ignore=shutil.ignore_patterns("__pycache__"))
    said: dict[str, str] = {}
    progress.info("Starting FINN")
    with (
        open(folder / "console.log", "w", buffering=1) as log,
        running_tool(
            [*python(), "-u", "-m", worker.name],
            cwd=folder,
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
    ):
        assert process.stdin
        for line in process.stdout or ():
            log.write(line)
            if not line.startswith(_MARK):
                said["last"] = line.strip() or said.get("last", "")
                continue
            event, said[event] = json.loads(line.removeprefix(_MARK))
            if event == "step":
                progress.info(f"FINN step {said[event]}")
            elif event == "estimated":
                check_estimates()
                print("go on", file=process.stdin, flush=True)
        process.wait()
    if "refused" in said:
        raise ModelError(f"Cannot build this for an FPGA: {said['refused']}")
    if process.returncode:
        raise BuildFailed(_failure(folder, said))


class BuildFailed(ModelError):
    """FINN or Vivado itself failed, so the build folder is worth keeping."""


def _failure(folder: pathlib.Path, said: Mapping[str, str]) -> str:
    where = f"in step {said['step']}" if "step" in said else "to start"
    cause = " ".join((said.get("failed") or said.get("last", "")).split()).rstrip(".")
    lines = (
        line.strip()
        for log in sorted(folder.glob("scratch/**/*.log"))
        for line in log.read_text(errors="replace").splitlines()
        if line.startswith("ERROR:")
    )
    errors = list(dict.fromkeys(lines))[:_MOST_ERROR_LINES]
    tools = f" Vivado says: {' '.join(errors)}" * bool(errors)
    return f"FINN failed {where}: {cause}.{tools} The logs are in {folder}."
