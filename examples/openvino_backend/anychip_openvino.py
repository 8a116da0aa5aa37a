"""Intel's OpenVINO as an anychip backend: openvino[,device=CPU|GPU|NPU].

It only runs models. anychip does the image work on the host, and counts it as fallbacks.
"""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import anychip
from anychip import hal

_PRECISIONS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


class OpenVinoBackend(hal.Backend):
    device_options = frozenset({"device"})
    # Left to itself, OpenVINO takes bfloat16 on a processor that has it.
    compile_options: ClassVar[Mapping[str, Any]] = {"precision": "fp32"}
    packages = ("openvino",)

    def target(self) -> hal.Target:
        """The artifact is ONNX, which suits every device. OpenVINO compiles it as it loads."""
        return hal.Target("openvino")

    def toolchain(self) -> Mapping[str, str]:
        return {"openvino": _openvino().__version__}

    def settle_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"precision": hal.choice("precision", options["precision"], _PRECISIONS)}

    def compile(
        self, graph: hal.Graph, recipe: anychip.Preprocess | None, options: Mapping[str, Any]
    ) -> hal.Artifact:
        if hal.WEIGHTS_FILE in graph.files:
            raise anychip.ModelError(f"{graph.name} is past this backend's 2 GiB. Use cpu.")
        _read(_openvino().Core(), graph.files, graph.name)  # to fail now, and not on the device
        return hal.Artifact(graph.files, hal.MODEL_FILE)

    def open(self) -> "OpenVinoDriver":
        return OpenVinoDriver(_openvino().Core(), self.spec.options.get("device", "CPU").upper())


class OpenVinoDriver(hal.Driver[hal.Pixels]):
    capabilities = hal.Capabilities(operations=frozenset())

    def __init__(self, core: Any, device: str) -> None:
        try:
            self.description = core.get_property(device, "FULL_DEVICE_NAME").strip()
        except RuntimeError as error:
            raise anychip.UnavailableError(
                f"OpenVINO has no {device} here. Install its driver, or name one of "
                f"{', '.join(core.available_devices)}."
            ) from error
        self._core, self._device = core, device

    def load(self, bundle: hal.Bundle) -> hal.Executable:
        hints = {"INFERENCE_PRECISION_HINT": _PRECISIONS[bundle.manifest.options["precision"]]}
        model = _read(self._core, bundle.files, bundle.name)
        try:
            return OpenVinoModel(self._core.compile_model(model, self._device, hints))
        except RuntimeError as error:
            raise _refusal(f"load {bundle.name} on {self._device}", error) from error

    def close(self) -> None:
        """OpenVINO frees each model with its last reference, and the SDK has dropped them."""


class OpenVinoModel(hal.Executable):
    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def run(self, inputs: Mapping[str, hal.Tensor]) -> Sequence[NDArray[Any]]:
        request = self._compiled.create_infer_request()  # its own, as any thread may call
        try:
            return request.infer({name: np.asarray(x) for name, x in inputs.items()}).to_tuple()  # type: ignore[no-any-return]
        except RuntimeError as error:
            raise _refusal("run the model", error) from error


def _openvino() -> Any:
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise anychip.UnavailableError(f"{error}. Run: pip install openvino") from error


def _read(core: Any, files: Mapping[str, bytes], name: str) -> Any:
    try:
        return core.read_model(files[hal.MODEL_FILE])
    except RuntimeError as error:
        raise _refusal(f"read {name}", error) from error


def _refusal(action: str, error: Exception) -> anychip.ModelError:
    cause = " ".join(str(error).split())[-300:]  # Its own source lines come first.
    return anychip.ModelError(f"OpenVINO cannot {action}: {cause} Try it on cpu.")
