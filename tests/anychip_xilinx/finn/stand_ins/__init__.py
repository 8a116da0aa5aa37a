"""Stand-ins for Vivado and Vitis HLS, with which real finn-plus goes through a whole real build.

They synthesise nothing. They check that the files which FINN's scripts name exist, and leave the
files that FINN then looks for. FIFO sizing needs Vivado's simulator, so FINN keeps minimal FIFOs.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

import attrs
import pytest

from anychip_xilinx.finn import locate

HERE = Path(__file__).parent
VERSION = "2024.2"


@attrs.frozen
class StandIns:
    root: Path
    _monkeypatch: pytest.MonkeyPatch

    @property
    def programs(self):
        return self.root / "Vivado" / VERSION / "bin"

    @property
    def calls(self):
        """What has run so far: `hls LAYER`, `stitch` or `link`."""
        path = self.root / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def report_slack(self, nanoseconds):
        self._monkeypatch.setenv("STAND_IN_SLACK", str(nanoseconds))

    def fail(self, job, line):
        """`hls`, `stitch` or `link` logs this line and makes nothing."""
        self._monkeypatch.setenv(f"STAND_IN_{job.upper()}_ERROR", line)

    def break_finn(self, method):
        """FINN's method of this full name then raises."""
        self._monkeypatch.setenv("STAND_IN_FAULT", method)
        with open(self.root / "python" / "sitecustomize.py", "a") as file:
            file.write((HERE / "planted_fault.py").read_text())

    def size_fifos(self):
        """Leaves FINN at its default, which no build with the stand-ins can get through."""
        (self.root / "python" / "sitecustomize.py").unlink()


@pytest.fixture
def stand_in_vivado(monkeypatch, tmp_path_factory):
    """Compiling for `xilinx,board=NAME` then gives a bitfile that has only a header."""
    tools = StandIns(root := tmp_path_factory.mktemp("tools"), monkeypatch)
    for folder in (tools.programs, root / "deps/finn-hlslib", root / "xsi/xsi", root / "python"):
        folder.mkdir(parents=True)
    for name in ("vivado", "vitis_hls"):
        command = shlex.join([sys.executable, "-IS", str(HERE / "tools.py"), str(root), name])
        (tools.programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tools.programs / name).chmod(0o755)
    # Python prefers a package to the library beside it, so the binding needs no compiler.
    (root / "xsi/xsi/__init__.py").write_text("Design = Kernel = Port = object\n")
    (root / "xsi/xsi.so").touch()
    (root / "xsi/VERSION").write_text(f"Vivado {VERSION}")
    shutil.copy(HERE / "minimal_fifos.py", root / "python" / "sitecustomize.py")
    variables = {
        "ANYCHIP_FINN": shlex.join(locate.python()),  # Only a user's own FINN gets PYTHONPATH.
        "PYTHONPATH": root / "python",
        "XILINX_VIVADO": tools.programs.parent,
        "FINN_DEPS": root / "deps",
        "FINN_XSI": root / "xsi",
        "FINN_SETTINGS": root / "none.yaml",
        "NUM_DEFAULT_WORKERS": 1,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    for name in ("XILINX_HLS", "XILINX_VITIS", "FINN_TOOL_DIR_OVERRIDE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tools.programs), prepend=os.pathsep)
    return tools
