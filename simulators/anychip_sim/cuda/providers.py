"""Simulates `onnxruntime-gpu`: it takes the GPU's providers, and runs the CPU's."""

import pathlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import onnx
import onnxruntime
from onnxruntime import GraphOptimizationLevel, OrtValue, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from anychip_cpu import int8
from anychip_sim.cuda import kernels, tensorrt

__all__ = [
    "GraphOptimizationLevel",
    "InferenceSession",
    "OrtValue",
    "SessionOptions",
    "get_available_providers",
]

_CPU = "CPUExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_OPTIONS = {
    _TENSORRT: {"device_id", "trt_fp16_enable", "trt_int8_enable"},
    "CUDAExecutionProvider": {"device_id"},
}


def get_available_providers() -> list[str]:
    return [*_OPTIONS, _CPU]


class InferenceSession:
    def __init__(
        self,
        model: Any,
        settings: Any,
        providers: Sequence[tuple[str, Any]],
        disabled_optimizers: frozenset[str] = frozenset(),
        **keywords: Any,
    ) -> None:
        for name, options in providers:
            if unknown := options.keys() - _OPTIONS[name]:
                raise ValueError(f"the simulator does not model {name}'s {min(unknown)}")
        self._providers = [name for name, _ in providers]
        data = model if isinstance(model, bytes) else pathlib.Path(model).read_bytes()
        if _TENSORRT in self._providers:
            self._parse_for_tensorrt(data, settings, dict(providers)[_TENSORRT])
        else:
            self._on_the_cpu = kernels.missing(onnx.load_model_from_string(data))
        exact = int8.exact(data)  # A GPU's sums do not saturate, so the simulator's must not.
        if isinstance(model, bytes):
            model = exact.model
        else:
            model = f"{model}.exact"  # beside its weights
            pathlib.Path(model).write_bytes(exact.model)
        self._session = onnxruntime.InferenceSession(
            model,
            settings,
            [_CPU],
            disabled_optimizers=disabled_optimizers | exact.disabled_optimizers,
            **keywords,
        )
        self.io_binding = self._session.io_binding
        self.run_with_iobinding = self._session.run_with_iobinding

    def _parse_for_tensorrt(self, data: bytes, settings: Any, options: dict[str, Any]) -> None:
        model = onnx.load_model_from_string(data)
        is_optimised = settings.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        has_int8 = options.get("trt_int8_enable", False)
        if refusal := tensorrt.refusal(model, has_int8=has_int8, is_optimised=is_optimised):
            raise EPFail(refusal)
        self._on_the_cpu = [n for n in model.graph.node if n.op_type in tensorrt.LEFT_TO_THE_CPU]

    def get_providers(self) -> list[str]:
        return [*self._providers, _CPU]

    def get_provider_graph_assignment_info(self) -> list[SimpleNamespace]:
        """Only nodes that lack a kernel are on the CPU. A real provider adds work on shapes."""
        parts = self._session.get_provider_graph_assignment_info()
        found = [SimpleNamespace(ep_name=self._providers[0], get_nodes=p.get_nodes) for p in parts]
        return [*found, SimpleNamespace(ep_name=_CPU, get_nodes=lambda: self._on_the_cpu)]
