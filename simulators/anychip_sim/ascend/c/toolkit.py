"""A folder laid out like CANN's toolkit, and the variables by which builds and programs find it."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import sys
import sysconfig
from pathlib import Path

import click
import platformdirs

from anychip_sim.ascend.c import table

# One file has every function, so that there is one machine however a program links.
_LIBRARIES = ("ascendcl", "acl_dvpp", "acl_cblas", "acl_op_compiler", "runtime")
# Each release has put the same two folders under other parents.
_PARENTS = ("runtime", "acllib", "fwkacllib", f"{platform.machine()}-linux")


def toolkit_environment(fallback: Path) -> dict[str, str]:
    """It is empty where there is no library, which is built on Linux alone."""
    spec = importlib.util.find_spec(f"{__package__}._ascendcl")
    if not spec or not spec.origin:
        return {}
    library = Path(spec.origin)
    try:
        root = _lay_out(_lasting_folder(library), library)
    except OSError:  # The cache is read-only or full.
        try:
            root = _lay_out(fallback, library)
        except OSError as error:
            raise click.ClickException(
                f"Cannot write AscendCL's headers: {error.strerror}. Set TMPDIR to a roomy folder."
            ) from error
    searched = {
        "CPATH": [root / "include", root / "include/acl"],
        "LIBRARY_PATH": [root / "lib64"],
        "LD_LIBRARY_PATH": [root / "lib64"],
        "CMAKE_INCLUDE_PATH": [root / "include"],
        "CMAKE_LIBRARY_PATH": [root / "lib64"],
    }
    homes = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "CANN_PATH", "DDK_PATH")
    return {
        **{
            name: os.pathsep.join(map(str, filter(None, [*folders, os.environ.get(name)])))
            for name, folders in searched.items()
        },
        **dict.fromkeys(homes, str(root)),
        "NPU_HOST_LIB": str(root / "runtime/lib64/stub"),
        # These two names are so common that they may mean something else to the program.
        "INSTALL_DIR": os.environ.get("INSTALL_DIR") or str(root),
        "CPU_ARCH": os.environ.get("CPU_ARCH") or platform.machine(),
        "ANYCHIP_SIM_PYTHON": sys.executable,
        "ANYCHIP_SIM_LIBPYTHON": _shared_python(),
    }


def _lasting_folder(library: Path) -> Path:
    """CMake keeps the paths that it has found, so they must stay the same from run to run."""
    cache = os.environ.get("ANYCHIP_CACHE_DIR") or platformdirs.user_cache_dir("anychip")
    installation = hashlib.sha256(os.fsencode(library)).hexdigest()[:12]
    return Path(cache).expanduser().absolute() / "ascend-toolkit" / installation


def _lay_out(root: Path, library: Path) -> Path:
    """Other commands may be doing the same, or be building against it."""
    for name, text in table.headers().items():
        header = root / "include" / name
        if not header.is_file() or header.read_text() != text:  # A newer one would mean a rebuild.
            header.parent.mkdir(parents=True, exist_ok=True)
            partial = header.with_suffix(f".{os.getpid()}")
            try:
                partial.write_text(text)
                partial.replace(header)
            finally:
                partial.unlink(missing_ok=True)
    links = {f"lib64/lib{name}.so": str(library) for name in _LIBRARIES}
    links |= {"lib64/stub": ".", "devlib": "lib64"} | dict.fromkeys(_PARENTS, ".")
    (root / "lib64").mkdir(exist_ok=True)
    for name, target in links.items():
        with contextlib.suppress(FileExistsError):
            (root / name).symlink_to(target)
    return root


def _shared_python() -> str:
    """A Python that is linked statically may still have the library beside it, as Debian's has."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for folder in (Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR") or "/")):
        for path in (folder / name, folder / (sysconfig.get_config_var("MULTIARCH") or "") / name):
            if path.is_file():
                return str(path)
    return ""
