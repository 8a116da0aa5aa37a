"""A whole model: the host's layers, the accelerator, and the host's layers again."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import json
import os
import weakref
import zipfile
import zlib
from typing import TYPE_CHECKING, Any, Iterator, Mapping

import numpy as np

from .accelerator import Accelerator, Span, untimed
from .classes import TOP, Classifier, Result
from .errors import BadInput, BoardError
from .fpga_lock import FpgaLock
from .host import load_stage
from .packing import Packer
from .schema import DESIGN, check_types

if TYPE_CHECKING:
    from numpy.typing import NDArray

DESIGN_FILE = "design.json"
FORMAT_VERSION = 2
DEFAULT_TIMEOUT = 10.0

_CORRUPTION_ERRORS = (
    ArithmeticError,
    EOFError,
    LookupError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
BOARD_LOCK = FpgaLock()
os.register_at_fork(after_in_child=BOARD_LOCK.reset)


@contextlib.contextmanager
def _blame_files() -> Iterator[None]:
    """design.json steers every step, so a wrong name or size in it can show anywhere."""
    try:
        yield
    except BoardError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise BoardError(
            f"The model does not run as its {DESIGN_FILE} says ({type(error).__name__}: {error}). "
            "Compile it again."
        ) from error


@_blame_files()
def read_design(folder: str) -> dict[str, Any]:
    try:
        with open(os.path.join(folder, DESIGN_FILE), "rb") as file:
            design: dict[str, Any] = json.load(file)
    except (OSError, RecursionError, ValueError) as error:
        raise BoardError(f"{folder} holds no deployed model: {error}. Deploy it again.") from error
    check_types(design, {"format_version": int}, DESIGN_FILE)
    if design["format_version"] > FORMAT_VERSION:
        raise BoardError("The model comes from a newer release. Upgrade anychip.")
    check_types(design, DESIGN, DESIGN_FILE)
    for output in design["outputs"]:
        check_types(output["shape"][1:], [int], f"the shape of {output['name']}")
    fpga = design["accelerator"]
    parts = design["before"] + design["after"] + fpga["external_weights"]
    for name in (fpga["bitfile"], *fpga["runtime_weights"], *(part["file"] for part in parts)):
        if os.path.isabs(name) or ".." in name.split("/"):
            raise BoardError(f"The model names {name!r}, outside its folder. Compile it again.")
    return design


class Model:
    """Programs the FPGA with the model in `folder`: by default, the one deployed with this code.

    Call it with its inputs, each with a batch axis of any length. It gives a list of outputs.
    `predict` gives a classifier's top classes instead.
    `timeout` is the seconds that a wait may last beyond what the design should take.
    """

    @_blame_files()
    def __init__(
        self,
        folder: str = _HOME,
        timeout: float = DEFAULT_TIMEOUT,
        pynq: Any = None,
        lock: FpgaLock = BOARD_LOCK,
        span: Span = untimed,
        packer: type[Packer] = Packer,
    ) -> None:
        folder = os.path.realpath(folder)  # A later deploy moves the link, not these files.
        design = read_design(folder)
        # Each switch of model reads the bitfile again. No deploy prunes a folder that is locked.
        descriptor = os.open(folder, os.O_RDONLY)
        self._release_folder = weakref.finalize(self, os.close, descriptor)
        with contextlib.suppress(OSError):  # Where there are no locks, nothing is pruned.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self.inputs, self.outputs = design["inputs"], design["outputs"]
        self._before = [load_stage(folder, stage) for stage in design["before"]]
        self._after = [load_stage(folder, stage) for stage in design["after"]]
        self._streams = len(design["accelerator"]["inputs"])
        self._classifier = Classifier.read(folder)
        self.is_classifier = self._classifier is not None
        self._lock = lock
        self._closed = False

        def program() -> Accelerator:
            module = pynq or importlib.import_module("pynq")
            return Accelerator(module, folder, design["accelerator"], timeout, lock, span, packer)

        self._accelerator = lock.hold(program)

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @_blame_files()
    def __call__(self, *inputs: Any) -> list[NDArray[Any]]:
        if len(inputs) != len(self.inputs):
            raise BadInput(f"The model takes {len(self.inputs)} inputs, not {len(inputs)}.")
        arrays: Any = [_check_input(x, spec) for x, spec in zip(inputs, self.inputs)]
        if len({len(array) for array in arrays}) > 1:
            raise BadInput("The inputs differ in their number of rows. Give each the same.")
        if not len(arrays[0]):
            return [np.empty((0, *spec["shape"][1:]), spec["dtype"]) for spec in self.outputs]
        for stage in self._before:
            arrays = stage(arrays)
        sent, kept = arrays[: self._streams], arrays[self._streams :]  # Those go around the FPGA.
        arrays = [*self._lock.hold(lambda: self._if_open().run(sent)), *kept]
        for stage in self._after:
            arrays = stage(arrays)
        return [
            np.ascontiguousarray(a, spec["dtype"]).reshape(-1, *spec["shape"][1:])
            for a, spec in zip(arrays, self.outputs)
        ]

    def predict(self, *inputs: Any, top: int = TOP) -> list[Result]:
        """Run the model as a call does, and give the top classes of each row of the batch."""
        if self._classifier is None:
            raise BoardError(
                "The model was not deployed as a classifier. Compile it with --task classify, and "
                "deploy it again."
            )
        if not isinstance(top, (int, np.integer)) or top < 1:
            raise BadInput(f"top must be a whole number from 1, not {top!r}.")
        return self._classifier.results(self(*inputs), top)

    def write_weights(self, layer: str, words: NDArray[np.uint32]) -> None:
        """Replace a layer's runtime weights with 32-bit words, as FINN's .dat files list them."""
        self._lock.hold(lambda: self._if_open().write_weights(layer, words))

    def close(self) -> None:
        self._closed = True
        self._lock.hold(self._accelerator.close)
        self._release_folder()

    def _if_open(self) -> Accelerator:
        if self._closed:
            raise BoardError("The model is closed. Make another.")
        return self._accelerator


def _check_input(value: Any, spec: Mapping[str, Any]) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise BadInput(f"Input {spec['name']!r} takes an array: {error}") from error
    if (
        array.ndim == 0
        or list(array.shape[1:]) != spec["shape"][1:]
        or array.dtype.kind not in "biuf"
    ):
        raise BadInput(
            f"Input {spec['name']!r} takes numbers of shape {['N', *spec['shape'][1:]]}, not "
            f"{array.dtype} of shape {list(array.shape)}."
        )
    if "gain" not in spec or array.dtype.kind != "f":
        return array
    # The recipe's scaling is in the FPGA, so a prepared tensor goes back to being pixels.
    levels = (array - np.array(spec["bias"], np.float32)) / np.array(spec["gain"], np.float32)
    with np.errstate(invalid="ignore"):
        pixels = np.rint(levels).astype(np.uint8)
    if not np.abs(levels - pixels).max(initial=0) < 0.25:
        raise BadInput(
            f"Input {spec['name']!r} takes uint8 pixels, or what the model's recipe makes of "
            "them. These floats are neither."
        )
    return pixels  # type: ignore[no-any-return]
