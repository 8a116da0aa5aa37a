"""A Keras model on TensorFlow to ONNX."""

import logging
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from anychip.errors import ArgumentError, ModelError
from anychip.export.result import Export, explaining, numbered
from anychip.frameworks import tensorflow_under
from anychip.recipe import Preprocess

_OPSET = 15  # tf2onnx's own choice, which every backend's compiler takes
_OPEN_SIDE = 32  # for the trial, where the model leaves a side open


def export(model: Any, example: object, recipe: Preprocess | None) -> Export:
    """For inference, with an open batch axis. An NCHW recipe gets an NCHW input."""
    keras, name = sys.modules["keras"], model.name
    tf = tensorflow_under(keras)
    try:
        with warnings.catch_warnings(action="ignore"):
            import tf2onnx
    except ImportError as error:
        raise ModelError("Exporting a Keras model needs tf2onnx: pip install tf2onnx") from error

    nest, shapes = _inputs(keras, model, example, recipe)
    arrays = keras.tree.flatten(nest)
    names = sorted(nest) if isinstance(nest, Mapping) else numbered("input", len(arrays))

    def call(*tensors: Any) -> dict[str, Any]:
        result = model(keras.tree.pack_sequence_as(nest, list(tensors)), training=False)
        values = keras.tree.flatten(result)
        is_keyed = isinstance(result, Mapping) and len(result) == len(values)
        return (
            dict(result)
            if is_keyed
            else dict(zip(numbered("output", len(values)), values, strict=True))
        )

    with explaining(f"{name} does not run on the example", "Check its shape and dtype."):
        expected = {key: np.asarray(value) for key, value in call(*arrays).items()}
    planar = recipe and recipe.layout == "nchw" and (*recipe.shape[1:], recipe.shape[0])
    turned = [n for n, array in zip(names, arrays, strict=True) if array.shape[1:] == planar][:1]
    specs = [tf.TensorSpec(s, a.dtype, n) for s, a, n in zip(shapes, arrays, names, strict=True)]
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # What matters is raised below.
    with explaining(f"tf2onnx cannot export {name}", "Check that it traces with tf.function."):
        function = tf.function(call, autograph=True)
        graph, _ = tf2onnx.convert.from_function(function, specs, _OPSET, inputs_as_nchw=turned)
    if lacking := {node.op_type for node in graph.graph.node if not onnx.defs.has(node.op_type)}:
        raise ModelError(
            f"ONNX has no {', '.join(sorted(lacking))}, which {name} uses. Replace that layer."
        )
    _tidy(graph, list(expected))
    inputs = [
        a.transpose(0, 3, 1, 2) if n in turned else a for n, a in zip(names, arrays, strict=True)
    ]
    return Export(graph, [(inputs, list(expected.values()))])


def _inputs(
    keras: Any, model: Any, example: object, recipe: Preprocess | None
) -> tuple[Any, list[Any]]:
    """Arrays in the structure that the model takes, and each one's shape in the export."""
    if example is not None:
        listed = list(example) if isinstance(example, tuple) else example
        nest = keras.tree.map_structure(keras.ops.convert_to_numpy, listed)
        nest = keras.tree.map_structure(lambda a: a.astype("f4") if a.dtype == float else a, nest)
        return nest, [(None, *array.shape[1:]) for array in keras.tree.flatten(nest)]
    try:
        declared = model.input if isinstance(model.input, Mapping) else model.inputs
        declared = declared[0] if isinstance(declared, list) and len(declared) == 1 else declared
    except (AttributeError, ValueError):  # Only a functional model knows its inputs.
        declared = getattr(model, "inputs", None) and model.inputs[0]
    if declared is None or declared == []:
        if recipe is None:
            raise ArgumentError(
                f"{model.name} needs an input to trace it with. "
                "Pass example=..., or a preprocess recipe."
            )
        declared = keras.Input(
            (None, None, 1 if recipe.channels == "gray" else 3), dtype=recipe.dtype
        )
    shapes = [_sized(tuple(each.shape), recipe) for each in keras.tree.flatten(declared)]
    drawn = [
        _drawn(s, each.dtype) for s, each in zip(shapes, keras.tree.flatten(declared), strict=True)
    ]
    return keras.tree.pack_sequence_as(declared, drawn), shapes


def _sized(shape: tuple[int | None, ...], recipe: Preprocess | None) -> tuple[int | None, ...]:
    if recipe and len(shape) == 4 and shape[1:3] == (None, None):
        return shape[0], recipe.height, recipe.width, shape[3]
    return shape


def _drawn(shape: tuple[int | None, ...], dtype: str) -> NDArray[Any]:
    sides = [side or (_OPEN_SIDE if axis else 2) for axis, side in enumerate(shape)]
    return np.random.default_rng(0).uniform(0, 2, sides).astype(dtype)


def _tidy(model: onnx.ModelProto, outputs: list[str]) -> None:
    """tf2onnx sorts the outputs by name, and names each open batch axis afresh."""
    graph = model.graph
    by_name = {value.name: value for value in graph.output}
    in_order = [by_name[name] for name in outputs]
    graph.ClearField("output")
    graph.output.extend(in_order)
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            if dim.dim_param:
                dim.dim_param = "batch"
    graph.ClearField("doc_string")
