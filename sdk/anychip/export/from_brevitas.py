"""A Brevitas module to QONNX."""

import contextlib
import importlib.util
import io
import warnings
from typing import Any

import onnx
import torch
from brevitas.quant_tensor import QuantTensor

from anychip._support.explaining import explaining
from anychip.errors import ModelError
from anychip.export.from_torch import tracing
from anychip.export.result import Arrays, Export, numbered_names
from anychip.export.torch_example import Example, arrays_in, output_names, tensors_in


def export(module: torch.nn.Module, example: object) -> Export:
    if not all(map(importlib.util.find_spec, ("onnxoptimizer", "qonnx"))):
        raise ModelError("Exporting a Brevitas module needs: pip install qonnx onnxoptimizer")
    with warnings.catch_warnings(action="ignore"):  # of its own deprecations and optional packages
        from brevitas.export import export_qonnx
    # FINN builds for one row. Exported with it, a `view(1, -1)` and the batch mean the same.
    arguments = _float_example(example)
    first_row = _first_row(arguments)
    advice = "Check that it does not branch on a tensor's values."
    with tracing(module), contextlib.redirect_stdout(io.StringIO()):
        result = first_row.run(module)
        names = output_names(result) or numbered_names("output", len(_plain_tensors(result)))
        with explaining(f"Brevitas cannot export {type(module).__name__}", advice):
            model: onnx.ModelProto = export_qonnx(
                _PlainOutputs(module),
                args=first_row.args if len(first_row.args) > 1 else first_row.args[0],
                dynamo=False,  # The older exporter gives FINN the same graph twenty times sooner.
                input_names=numbered_names("input", len(list(tensors_in(first_row.args)))),
                output_names=names,
            )
    for node in model.graph.node:
        node.ClearField("doc_string")  # stack traces, with the paths of this machine

    def original(inputs: Arrays) -> Arrays:
        with tracing(module):
            return arrays_in(_plain_tensors(first_row.with_tensors(inputs).run(module)))

    return Export(model, arrays_in(arguments.tensors), original, is_quantised=True)


class _PlainOutputs(torch.nn.Module):
    """The exporter would make outputs of a QuantTensor's scale and bit width too."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any) -> tuple[torch.Tensor, ...]:
        return tuple(_plain_tensors(self.module(*inputs)))


def _float_example(example: object) -> Example:
    arguments = Example.of(example).map(lambda x: x.float() if torch.is_tensor(x) else x)
    if arguments.kwargs:
        raise ModelError("Brevitas exports inputs by position. Give the example as a tuple.")
    return arguments


def _first_row(example: Example) -> Example:
    batched = {id(tensor) for tensor in example.batched if tensor.ndim > 1}
    return example.map(lambda x: x[:1] if id(x) in batched else x)


def _plain_tensors(result: Any) -> list[torch.Tensor]:
    if isinstance(result, QuantTensor):
        return [result.value]
    if isinstance(result, dict | list | tuple):
        parts = result.values() if isinstance(result, dict) else result
        return [tensor for part in parts for tensor in _plain_tensors(part)]
    return list(tensors_in(result))
