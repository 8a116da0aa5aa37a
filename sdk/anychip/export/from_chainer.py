"""A Chainer link to ONNX."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from anychip.compat import import_chainer, import_onnx_chainer
from anychip.export.result import Export, Trial, explaining, numbered
from anychip.qonnx.tidying import drop_weights_from_inputs, with_open_batch

_IR_VERSION = 7  # It stamps ONNX's newest, which runtimes lag behind.


def export(link: Any, example: object) -> Export:
    """For inference, at opset 11, with an open batch axis wherever the link allows one."""
    chainer, name = import_chainer(), type(link).__name__
    is_named = isinstance(example, Mapping)
    given = _parts(example)
    arrays = [chainer.backend.CpuDevice().send(chainer.as_array(each)) for each in given]
    names = list(example) if isinstance(example, Mapping) else numbered("input", len(arrays))

    def call(inputs: list[Any]) -> Any:
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            variables = list(map(chainer.Variable, inputs))
            return (
                link(**dict(zip(names, variables, strict=True))) if is_named else link(*variables)
            )

    with explaining(f"{name} does not run on the example", "Check its shape and dtype."):
        result = call(arrays)
        trials = [_trial(arrays, result)]
    outputs = list(result) if isinstance(result, Mapping) else numbered("output", len(trials[0][1]))
    with (
        explaining(f"onnx_chainer cannot export {name}", "Replace that function."),
        warnings.catch_warnings(action="ignore"),
    ):
        model = import_onnx_chainer().export(
            link,
            dict(zip(names, arrays, strict=True)) if is_named else list(arrays),
            input_names=dict(zip(names, names, strict=True)) if is_named else names,
            output_names=dict(zip(outputs, outputs, strict=True))
            if isinstance(result, Mapping)
            else outputs,
        )
    model.ir_version = _IR_VERSION
    drop_weights_from_inputs(model.graph)
    try:
        longer = [np.concatenate([each, each[:1]]) for each in arrays]
        more = _trial(longer, call(longer))
    except Exception:  # It takes no other batch size.
        return Export(model, trials)
    opened = with_open_batch(model, name)
    return Export(opened, trials if opened is model else [*trials, more])


def _trial(inputs: list[Any], result: object) -> Trial:
    return inputs, [each.array for each in _parts(result)]


def _parts(values: object) -> list[Any]:
    if isinstance(values, Mapping):
        return list(values.values())
    return list(values) if isinstance(values, list | tuple) else [values]
