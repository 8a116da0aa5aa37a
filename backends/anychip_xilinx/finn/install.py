"""Installs FINN in its own environment, as its pins clash with torch's and TensorFlow's."""

import contextlib
import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Iterator

import click
import filelock

from anychip import UnavailableError
from anychip.hal import running_tool
from anychip_xilinx.finn import locate
from anychip_xilinx.finn.worker import prerequisites

# Without their own requirements, which would bring Brevitas, torch and a 640 MB solver. A build
# imports none of the three.
_ALONE = (f"finn-plus=={locate.VERSION}", "mip==1.17.0")
_REQUIREMENTS = (
    *("bitstring>=4.3.1,<4.4", "click>=8.1.8,<9", "mashumaro[yaml]>=3.15,<4", "numpy>=2.4.6,<2.5"),
    *("onnx==1.21.0", "onnx-ir>=0.1.15", "onnx-passes>=0.4", "onnxoptimizer>=0.4.2,<0.5"),
    *("onnxruntime==1.25.1", "onnxscript>=0.7", "pandas>=2.3.1,<2.4", "protobuf==5.29.6"),
    *("pydantic>2", "pyyaml>=6.0.2,<6.1", "qonnx==1.0.0", "rich>=13.9.4,<14"),
    *("scikit-learn>=1.7.2,<1.8", "scipy>=1.17,<1.18", "termcolor>=2.5,<3"),
    *("cffi", "jinja2", "psutil"),  # which they import but do not all declare
    "ml-dtypes<0.7",  # 0.7 adds a second to every start.
)
_FOR_SYNTHESIS = ("cmake>=4.0.3,<4.1", "matplotlib>=3.10.9,<3.11", "pybind11==3.0.1")
_LOCK_SECONDS = 3600


@click.command()
@click.option("--synthesis", is_flag=True, help="Also fetch what a build with Vivado needs.")
def install(synthesis: bool) -> None:
    """Install finn-plus in an environment of its own. Safe to run more than once."""
    home = locate.home()
    wanted = "\n".join([*_REQUIREMENTS, *_ALONE])
    python = str(home / "bin" / "python")
    stamp = home / "installed"
    pip = python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
    _check_machine(home, synthesis)
    home.parent.mkdir(parents=True, exist_ok=True)
    with _install_lock(home.parent / "finn.lock"):
        if not (stamp.exists() and stamp.read_text() == wanted):
            click.echo(f"Installing finn-plus {locate.VERSION}, about 600 MB", err=True)
            shutil.rmtree(home, ignore_errors=True)
            _run(sys.executable, "-m", "venv", str(home))
            _run(*pip, *_REQUIREMENTS)
            _run(*pip, "--no-deps", *_ALONE)
            stamp.write_text(wanted)
        if synthesis:
            _run(*pip, "--no-warn-conflicts", *_FOR_SYNTHESIS)
            if not _has_binding(home):
                _build_binding(python)
            _run(str(home / "bin" / "finn"), "deps", "update", "--accept-defaults", "--batch")
    click.echo(f"FINN is in {home}")


def _check_machine(home: pathlib.Path, synthesis: bool) -> None:
    """Before any download, so that a later failure can fairly be laid on the network."""
    needs = [] if (home / "installed").exists() else list(prerequisites.for_environments())
    if synthesis:
        needs += [*prerequisites.for_vivado(), *prerequisites.programs("git", "wget", "unzip")]
        if not _has_binding(home):
            needs += prerequisites.for_binding()
    if needs:
        raise UnavailableError(prerequisites.describe(needs))


def _has_binding(home: pathlib.Path) -> bool:
    if folder := os.environ.get("FINN_XSI"):
        return prerequisites.has_binding(pathlib.Path(folder))
    return any(map(prerequisites.has_binding, home.glob("lib/python*/site-packages/finn_xsi")))


def _build_binding(python: str) -> None:
    """`finn deps update` would do it, and then fail in the same way as for a download."""
    with tempfile.TemporaryDirectory(prefix="anychip-finn-") as folder:
        # finn-plus has no settings until it has a build folder.
        if not _succeeds(python, "-m", "finn.xsi.setup", "--quiet", FINN_BUILD_DIR=folder):
            raise UnavailableError(
                "FINN's binding to Vivado's simulator did not compile, as shown above. Check the "
                "C++ compiler, and that Vivado is 2022.2 or 2024.2."
            )


@contextlib.contextmanager
def _install_lock(path: pathlib.Path) -> Iterator[None]:
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        click.echo("Waiting for another `anychip finn install`", err=True)
        try:
            lock.acquire(timeout=_LOCK_SECONDS)
        except filelock.Timeout:
            raise UnavailableError(f"Another install still holds {path}. End it first.") from None
    try:
        yield
    finally:
        lock.release()


def _run(*words: str) -> None:
    if not _succeeds(*words):
        raise UnavailableError(
            "Installing FINN failed, as shown above. Check the network, and try again."
        )


def _succeeds(*words: str, **variables: str) -> bool:
    with running_tool(words, stdout=2, env=locate.environment() | variables) as tool:
        return tool.wait() == 0
