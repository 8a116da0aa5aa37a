"""What FINN's own launchers set up, without their wizard and their downloads."""

import importlib.util
import multiprocessing
import os
import sys
import types

from . import prerequisites


def is_finn_plus() -> bool:
    return importlib.util.find_spec("finn.interface") is not None


def prepare(synthesise: bool) -> None:
    os.makedirs("scratch", exist_ok=True)
    os.environ["FINN_BUILD_DIR"] = os.path.abspath("scratch")
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # finn-plus then raises instead of reporting.
    if is_finn_plus():
        if synthesise:
            _prepare_tools()
        else:
            _prepare_without_tools()
        _leave_out_torch()
    elif synthesise:
        prerequisites.refuse(prerequisites.for_synthesis())


def _leave_out_torch() -> None:
    """finn-plus imports it only to run LayerNorm in Python, which no build does."""
    if importlib.util.find_spec("torch"):
        return
    multiprocessing.set_start_method("fork", force=True)  # A fresh worker would import it again.
    names = ("torch", "torch.nn", "torch.nn.functional")
    sys.modules.update({name: types.ModuleType(name) for name in names})
    importlib.import_module("finn.custom_op.fpgadataflow.layernorm")
    for name in names:  # SciPy looks for the real one.
        del sys.modules[name]


def _prepare_without_tools() -> None:
    os.environ["FINN_SETTINGS"] = os.path.abspath("none.yaml")  # or it would make ~/.finn
    import finn.xsi

    os.environ["XILINX_VIVADO"] = "none"  # Its last part is recorded as the tool's version.
    finn.xsi.SimEngine = type("SimEngine", (), {})  # Reading this name would load Vivado.


def _prepare_tools() -> None:
    import finn.xsi
    from finn.builder.build_dataflow_config import DataflowBuildConfig
    from finn.interface import run_finn as tools
    from finn.util.settings import get_settings

    if tools.prepend_ld_library_paths(tools.xilinx_ld_library_paths()):  # read only at a start
        os.execv(sys.executable, [sys.executable, "-u", "-m", str(__package__)])
    tools.set_synthesis_tools_paths()
    # The builder cannot be imported without the tools, and it leaves FIFO sizing at its default.
    prerequisites.check_build(DataflowBuildConfig())
    os.environ.setdefault("XILINX_LOCAL_USER_DATA", "no")
    os.environ.setdefault("PYTHONPATH", "")
    os.environ.setdefault("NUM_DEFAULT_WORKERS", str(get_settings().num_default_workers))
    os.environ["FINN_DEPS"] = str(get_settings().finn_deps)
    os.environ["FINN_RTLLIB"] = tools.resolve_module_path("finn-rtllib")
    os.environ["FINN_CUSTOM_HLS"] = tools.resolve_module_path("custom_hls")
    finn.xsi.ensure_available()
