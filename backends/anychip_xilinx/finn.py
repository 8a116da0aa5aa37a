"""FINN as a tool: finding it, and running a build in its process."""

import contextlib
import functools
import json
import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

import platformdirs

from anychip import ModelError, UnavailableError
from anychip.hal import PASSWORD_VARIABLE, progress

VERSION = "1.6.1"
_MARK = "@anychip "
_MOST_ERROR_LINES = 8
_PROBE = """
import importlib.metadata as m, importlib.util as u, json, os
found = {d.name.lower().replace("_", "-"): d.version for d in m.distributions() if d.name}
tools = {name: found[name] for name in ("finn-plus", "finn", "qonnx") if name in found}
if os.environ.get("XILINX_VIVADO"):
    tools["vivado"] = "/".join(os.environ["XILINX_VIVADO"].rstrip("/").split("/")[-2:])
print(json.dumps(tools if u.find_spec("finn") and u.find_spec("finn.builder") else None))
"""


def home() -> pathlib.Path:
    """Where `anychip finn install` puts it: in this environment, or with the user's data."""
    shared = sys.prefix == sys.base_prefix
    root = (
        platformdirs.user_data_path("anychip")
        if shared
        else pathlib.Path(sys.prefix, "share", "anychip")
    )
    return root / f"finn-plus-{VERSION}"


def python() -> tuple[str, ...]:
    """The command that starts a Python which has FINN."""
    if own := os.environ.get("ANYCHIP_FINN", "").strip():
        path = os.path.abspath(os.path.expanduser(own))
        if os.path.isdir(path):
            return (f"{path}/bin/python",)
        return (path,) if os.path.isfile(path) else tuple(shlex.split(own))
    if not (home() / "installed").exists():
        raise UnavailableError(
            "Compiling for an FPGA needs FINN. Run `anychip finn install`, or set ANYCHIP_FINN to "
            "a Python that has it."
        )
    return (str(home() / "bin" / "python"),)


def versions() -> Mapping[str, str]:
    """With Vivado's, if FINN can see one."""
    return _versions(python(), os.environ.get("XILINX_VIVADO"))


@functools.cache
def _versions(command: tuple[str, ...], _vivado: str | None) -> Mapping[str, str]:
    try:
        done = subprocess.run(
            [*command, "-c", _PROBE],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=environment(),
            cwd="/",
        )
        found: dict[str, str] | None = json.loads(done.stdout.splitlines()[-1])
    except (OSError, IndexError, ValueError):
        found = None
    if found is None:
        raise UnavailableError(
            f"{shlex.join(command)} is not a Python that has FINN. Correct ANYCHIP_FINN, or unset "
            "it and run `anychip finn install`. The package `finn` on PyPI is not FINN."
        )
    return found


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
        subprocess.Popen(
            [*python(), "-u", "-m", worker.name],
            cwd=folder,
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that Vivado can be stopped with it
        ) as process,
    ):
        assert process.stdin
        try:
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
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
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


def environment() -> dict[str, str]:
    hidden = {PASSWORD_VARIABLE}
    if not os.environ.get("ANYCHIP_FINN"):  # Our own copy must see only its own packages.
        hidden |= {"PYTHONPATH", "PYTHONHOME"}
    return {key: value for key, value in os.environ.items() if key not in hidden}
