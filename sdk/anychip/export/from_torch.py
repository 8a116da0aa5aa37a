"""A torch module to ONNX."""

import importlib.util
import logging
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch

from anychip.errors import ModelError

_OPSET = 18  # the oldest that torch's exporter writes directly, and so the most portable
_one_at_a_time = threading.Lock()  # Tracing changes state that all of torch shares.


def export(module: torch.nn.Module, example: object) -> onnx.ModelProto:
    """Export in evaluation mode, with an open batch axis wherever the module allows one."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ModelError("Exporting a torch module needs onnxscript: pip install onnxscript")
    named = {k: _own_tensor(v) for k, v in example.items()} if isinstance(example, Mapping) else {}
    listed = example if isinstance(example, tuple) else (example,)
    inputs = () if named else tuple(map(_own_tensor, listed))
    with _one_at_a_time, _evaluating(module), _quietly():
        advice = "Check its shape and dtype. Several inputs go in a tuple, or by name in a dict."
        with _explaining(f"{type(module).__name__} does not run on the example", advice):
            result = _run(module, inputs, named)
        keyed = isinstance(result, Mapping) and all(map(torch.is_tensor, result.values()))
        advice = "Check that it does not branch on a tensor's values."
        with _explaining(f"torch cannot export {type(module).__name__}", advice):
            program = torch.onnx.export(
                module,
                inputs,
                kwargs=named,
                dynamo=True,
                dynamic_shapes=_open_batch(module, inputs, named),
                output_names=list(map(str, result)) if keyed else None,
                opset_version=_OPSET,
                verbose=False,
            )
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


def _run(module: torch.nn.Module, inputs: Iterable[Any], named: Mapping[str, Any]) -> Any:
    with torch.no_grad():
        return module(*inputs, **named)


def _open_batch(module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """The exporter's `dynamic_shapes`: None unless the module is seen to take another batch size.

    Given one row, the exporter itself would call the axis open even after `x.view(1, 512)`.
    """
    tensors = [x for x in (*inputs, *named.values()) if isinstance(x, torch.Tensor) and x.ndim]
    batched = {id(x): x for x in tensors if len(x) == len(tensors[0])}

    def doubled(value: Any) -> Any:
        return torch.cat([value, value]) if id(value) in batched else value

    try:
        _run(module, map(doubled, inputs), {name: doubled(x) for name, x in named.items()})
    except Exception:
        return None
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in batched.values():
        shapes[tensor] = {0: torch.export.Dim.AUTO}
    return shapes.dynamic_shapes(module, inputs, named)  # type: ignore[no-untyped-call]


@contextmanager
def _explaining(failure: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code can raise anything.
        cause = error.__cause__ or error
        first_line = str(cause).strip().partition("\n")[0]
        raise ModelError(f"{failure} ({type(cause).__name__}: {first_line}). {advice}") from error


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
