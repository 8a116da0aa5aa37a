"""A torch module to ONNX."""

import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from anychip._support.explaining import explaining
from anychip._support.torch_lock import torch_lock
from anychip.errors import ModelError
from anychip.export.result import Arrays, Export
from anychip.export.torch_example import Example, arrays_in, as_array, output_names, tensors_in
from anychip.export.torch_state import state_of
from anychip.graphs.signature import BATCH

OpenAxes = Mapping[str, Sequence[int]]  # by the name of the argument

_OPSET = 18  # the oldest that torch's exporter writes directly, and so the most portable
_POOLED_AXES: dict[Callable[..., Any], tuple[int, ...]] = {
    functional.adaptive_avg_pool1d: (-1,),
    functional.adaptive_avg_pool2d: (-1, -2),
}


def export(module: torch.nn.Module, example: object) -> Export:
    """Export in evaluation mode, with an open batch axis wherever the module allows one."""
    if importlib.util.find_spec("onnxscript") is None:
        raise ModelError("Exporting a torch module needs onnxscript: pip install onnxscript")
    arguments = Example.of(example)
    with tracing(module):
        if state := state_of(module, arguments):
            raise ModelError(
                f"{type(module).__name__} {state}, so no export can equal it. Pass such values to "
                "forward as inputs, and return any new state as an output."
            )
    return export_stateless(module, example)


def export_stateless(
    module: torch.nn.Module, example: object, open_axes: OpenAxes | None = None
) -> Export:
    """For a module that is known to keep no state, which takes several runs to find out.

    With `open_axes`, those are open and the batch is not.
    """
    arguments = Example.of(example)
    with tracing(module):
        result = arguments.run(module)
        names = output_names(result)
        doubled = arguments.run_doubled(module) if open_axes is None else None
        program = _trace(module, arguments, names, doubled is not None, open_axes or {})
        if doubled is not None and _has_lost_the_batch(program, result, doubled):
            program = _trace(module, arguments.doubled(), names, True, {})
    first = next((value.shape for value in program.model.graph.inputs if value.shape), None)
    if first and not isinstance(first[0], int):
        program.rename_axes({first[0]: BATCH})
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine

    def original(inputs: Arrays) -> Arrays:
        with tracing(module):
            leaves = tree_leaves(arguments.with_tensors(inputs).run(module))
        # The exporter makes an output of a size such as len(x), and drops None.
        kept = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | int | float)]
        return [as_array(leaf) if torch.is_tensor(leaf) else np.array(leaf) for leaf in kept]

    is_on_accelerator = any(tensor.device.type != "cpu" for tensor in arguments.tensors)
    return Export(
        model, arrays_in(arguments.tensors), original, is_on_accelerator=is_on_accelerator
    )


def _trace(
    module: torch.nn.Module,
    example: Example,
    names: list[str] | None,
    is_open: bool,
    open_axes: OpenAxes,
) -> Any:
    """Left to itself, the exporter would call the batch open even after `x.view(1, 512)`."""
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in example.batched if is_open else ():
        shapes[tensor] = {0: torch.export.Dim.AUTO}
    for name, axes in open_axes.items():
        shapes[example.kwargs[name]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    advice = "Check that it does not branch on a tensor's values."
    with explaining(f"torch cannot export {type(module).__name__}", advice), _PoolingAsMean():
        arguments = module, example.args, example.kwargs
        return torch.onnx.export(
            module,
            example.args,
            kwargs=example.kwargs,
            dynamo=True,
            dynamic_shapes=shapes.dynamic_shapes(*arguments) if len(shapes) else None,  # type: ignore[no-untyped-call]
            output_names=names,
            opset_version=_OPSET,
            verbose=False,
        )


class _PoolingAsMean(TorchFunctionMode):
    """Trace a global average pool as the mean that it is.

    On a channels-last tensor, torch follows the mean with `as_strided`. That is exported as a
    gather from the flattened batch, which hides that the batch's rows are independent.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        axes = _POOLED_AXES.get(func)
        if axes and len(args) == 2:
            tensor, size = args
            sides = size if isinstance(size, Sequence) else [size]
            if all(isinstance(side, int) and side == 1 for side in sides):
                return tensor.mean(axes, keepdim=True)
        return func(*args, **(kwargs or {}))


def _has_lost_the_batch(program: Any, result: Any, doubled: Any) -> bool:
    """Given one row, the exporter may bake that size in, as it does for torch's own attention."""
    outputs = zip(
        program.model.graph.outputs, tensors_in(result), tensors_in(doubled), strict=False
    )
    return any(
        value.shape and isinstance(value.shape[0], int) and (len(once), len(twice)) == (1, 2)
        for value, once, twice in outputs
        if once.ndim == twice.ndim > 0
    )


@contextmanager
def tracing(module: torch.nn.Module) -> Iterator[None]:
    with torch_lock(), _evaluating(module), _quietly():
        yield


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
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
