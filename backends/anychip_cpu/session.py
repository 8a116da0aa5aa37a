"""Models on ONNX Runtime."""

import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from anychip import ModelError
from anychip.hal import (
    MODEL_FILE,
    WEIGHTS_FILE,
    Executable,
    Tensor,
    choice,
    scratch_folder,
    using_scratch,
)
from anychip_cpu import int8
from anychip_cpu.runtime_errors import RUNTIME_ERRORS, is_out_of_memory

_LEVELS = {
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
}
_FATAL_ONLY = 4  # Anything less grave that matters reaches the user as an exception.
# A ValueError means that the manifest names other inputs than the graph has.
_RUN_ERRORS: tuple[type[Exception], ...] = (*RUNTIME_ERRORS, ValueError)


class Session(Executable):
    """An ONNX model that is loaded into ONNX Runtime's CPU provider.

    With `threads=None`, ONNX Runtime uses one thread for each physical core.
    """

    def __init__(
        self, files: Mapping[str, bytes], name: str, options: Mapping[str, Any], threads: int | None
    ) -> None:
        settings = onnxruntime.SessionOptions()
        level = choice("optimization", options.get("optimization", "all"), _LEVELS)
        settings.graph_optimization_level = _LEVELS[level]
        settings.intra_op_num_threads = threads or 0
        # By default an idle worker spins for so long that it takes a core from a video's decoder.
        settings.add_session_config_entry("session.intra_op.spin_duration_us", "50")
        settings.log_severity_level = _FATAL_ONLY
        exact = int8.exact(files[MODEL_FILE])
        try:
            self._session = open_session(
                onnxruntime,
                {**files, MODEL_FILE: exact.model},
                settings,
                ["CPUExecutionProvider"],
                disabled_optimizers=exact.disabled_optimizers,
            )
        except RUNTIME_ERRORS as error:
            if is_out_of_memory(error):
                raise ModelError(f"There is not enough memory to load {name}.") from error
            raise ModelError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {name}: {_cause(error)} "
                "Export it with standard operators and an older opset, or upgrade onnxruntime."
            ) from error
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Tensor]) -> Sequence[NDArray[Any]]:
        try:
            outputs: list[NDArray[Any]] = self._session.run(self._names, inputs)
        except _RUN_ERRORS as error:
            shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in inputs.items())
            if is_out_of_memory(error):
                raise ModelError(
                    f"There is not enough memory to run the model on {shapes}. "
                    "Use a smaller batch or smaller inputs."
                ) from error
            raise ModelError(
                f"The model failed on {shapes}: {_cause(error)} Check those shapes and values."
            ) from error
        return outputs


def open_session(
    runtime: Any, files: Mapping[str, bytes], settings: Any, providers: Sequence[Any], **more: Any
) -> Any:
    """Make an `InferenceSession` of a bundle's files, with `runtime` as the onnxruntime module.

    The session never falls back to another provider, and reads no file from outside the bundle.
    """
    if WEIGHTS_FILE not in files:
        # Otherwise a graph could name files in the working folder as its weights.
        folder_key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(folder_key, os.devnull)
        return runtime.InferenceSession(
            files[MODEL_FILE], settings, providers, enable_fallback=0, **more
        )
    with using_scratch("load the model"), scratch_folder("cpu") as folder:
        for name in (MODEL_FILE, WEIGHTS_FILE):
            pathlib.Path(folder, name).write_bytes(files[name])
        path = os.path.join(folder, MODEL_FILE)
        return runtime.InferenceSession(path, settings, providers, enable_fallback=0, **more)


def _cause(error: Exception) -> str:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return " ".join(text.split()).rstrip(".") + "."
