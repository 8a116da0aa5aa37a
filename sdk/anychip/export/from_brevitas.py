"""A Brevitas module to QONNX."""

import contextlib
import importlib.util
import io
import warnings
from typing import Any

import onnx
import torch
from brevitas.quant_tensor import QuantTensor

from anychip.errors import ModelError
from anychip.export.from_torch import tracing
from anychip.export.torch_example import Example, explaining, tensors_in


def export(module: torch.nn.Module, example: object) -> onnx.ModelProto:
    if not all(map(importlib.util.find_spec, ("onnxoptimizer", "qonnx"))):
        raise ModelError("Exporting a Brevitas module needs: pip install qonnx onnxoptimizer")
    with warnings.catch_warnings(action="ignore"):  # of its own deprecations and optional packages
        from brevitas.export import export_qonnx
    given = Example.of(example)
    if given.named:
        raise ModelError("Brevitas exports inputs by position. Give the example as a tuple.")
    # FINN builds for one row. Exported with it, a `view(1, -1)` and the batch mean the same.
    batched = set(map(id, given.batched))
    given = given.map(lambda x: x[:1] if id(x) in batched and x.ndim > 1 else x)
    given = given.map(lambda x: x.float() if torch.is_tensor(x) else x)
    advice = "Check that it does not branch on a tensor's values."
    with tracing(module), contextlib.redirect_stdout(io.StringIO()):
        outputs = len(list(tensors_in(_plain(given.run(module)))))
        with explaining(f"Brevitas cannot export {type(module).__name__}", advice):
            # The older exporter gives FINN the same graph twenty times sooner.
            arguments = given.listed if len(given.listed) > 1 else given.listed[0]
            model: onnx.ModelProto = export_qonnx(
                module,
                args=arguments,
                dynamo=False,
                input_names=_names("input", len(list(tensors_in(given.listed)))),
                output_names=_names("output", outputs),
            )
    for node in model.graph.node:
        node.ClearField("doc_string")  # stack traces, with the paths of this machine
    return model


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


def _plain(result: Any) -> Any:
    """A QuantTensor is exported as its value alone."""
    if isinstance(result, QuantTensor):
        return result.value
    parts = result.values() if isinstance(result, dict) else result
    return list(map(_plain, parts)) if isinstance(result, dict | list | tuple) else result
