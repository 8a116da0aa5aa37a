"""A torch module to ONNX."""

import importlib.util
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch

from anychip.errors import ModelError

_OPSET = 18  # the oldest that torch's exporter writes directly, and so the most portable
_one_at_a_time = threading.Lock()  # Tracing changes state that all of torch shares.


def export(module: torch.nn.Module, example: tuple[Any, ...]) -> onnx.ModelProto:
    """Export in evaluation mode, with an open batch axis wherever the module allows one."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ModelError("Exporting a torch module needs onnxscript: pip install onnxscript")
    inputs = tuple(map(_own_tensor, example))
    try:
        with _one_at_a_time, _evaluating(module), _quietly():
            program = torch.onnx.export(
                module,
                inputs,
                dynamo=True,
                dynamic_shapes=_open_batch(module, inputs),
                opset_version=_OPSET,
                verbose=False,
            )
    except Exception as error:  # Tracing runs the user's code, which can raise anything.
        cause = error.__cause__ or error
        raise ModelError(
            f"torch cannot export {type(module).__name__} ({type(cause).__name__}: "
            f"{str(cause).strip().partition(chr(10))[0]}). Check that it runs on the example, "
            "and does not branch on a tensor's values."
        ) from error
    assert program is not None
    first = next((value.shape for value in program.model.graph.inputs if value.shape), None)
    if first and not isinstance(first[0], int):
        program.rename_axes({first[0]: "batch"})
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return model


def _own_tensor(value: Any) -> Any:
    """A copy, because the tracer takes a tensor that is passed twice for one input."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return torch.tensor(np.array(value)) if hasattr(value, "__array__") else value


def _open_batch(module: torch.nn.Module, inputs: tuple[Any, ...]) -> Any:
    """The exporter's `dynamic_shapes`: None unless the module is seen to take another batch size.

    Given one row, the exporter itself would call the axis open even after `x.view(1, 512)`.
    """
    tensors = [x for x in inputs if isinstance(x, torch.Tensor) and x.ndim]
    batched = {id(x): x for x in tensors if len(x) == len(tensors[0])}
    try:
        with torch.no_grad():
            module(*(torch.cat([x, x]) if id(x) in batched else x for x in inputs))
    except Exception:
        return None
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in batched.values():
        shapes[tensor] = {0: torch.export.Dim.AUTO}
    return shapes.dynamic_shapes(module, inputs)  # type: ignore[no-untyped-call]


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of optional packages that are absent."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        log.setLevel(level)
