"""Brings a float graph into the one form that calibration and the writer work on."""

import attrs
import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, helper, numpy_helper

from anychip._support.checks import first_line
from anychip.errors import ModelError
from anychip.graphs.graph import Graph
from anychip.graphs.onnx_import import from_message
from anychip.graphs.qonnx import is_qonnx
from anychip.graphs.quantization.constants import fold_constants
from anychip.graphs.quantization.editing import (
    Editor,
    load_model,
    operator_of,
    set_attribute,
    sort_nodes,
)
from anychip.graphs.quantization.layers import layers_by_name
from anychip.graphs.quantization.layouts import keep_channels_first
from anychip.graphs.quantization.rewrites import simplify
from anychip.graphs.walking import graphs_in

_OPSET = 13  # the first with a scale for each channel
_IR_VERSION = 7  # the one that came with that opset
# The name of every quantised operator holds one of these.
_QUANTISED = ("Quant", "Dequant", "Integer", "QLinear", "QGemm", "QAttention", "NBits")


def prepare(graph: Graph) -> Graph:
    """The same function in float32, with constants and batch norms folded into the layers.

    Raises:
        ModelError: The model is quantised already, or has no layer to quantise.
    """
    model = load_model(graph)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    _check_is_float(model, graph.name)
    sort_nodes(model.graph)
    _widen_float16(model)
    editor = Editor(_with_recent_opset(model, graph.name))
    fold_constants(editor)
    editor = Editor(editor.finish())
    keep_channels_first(editor)
    simplify(editor)
    _check_layers(editor, graph.name)
    return attrs.evolve(from_message(editor.finish(), graph.name), signature=graph.signature)


def _check_is_float(model: onnx.ModelProto, name: str) -> None:
    operators = {node.op_type for body in graphs_in(model.graph) for node in body.node}
    found = sorted(op for op in operators if any(word in op for word in _QUANTISED))
    if found or is_qonnx(model):
        evidence = f"it has {found[0]} nodes" if found else "it is QONNX"
        raise ModelError(
            f"{name} is quantised already: {evidence}. Compile it as it is, or quantise the float "
            "model that it came from."
        )


def _check_layers(editor: Editor, name: str) -> None:
    layers = layers_by_name(editor).values()
    if not layers:
        raise ModelError(
            f"{name} has nothing to quantise: no convolution or matrix product with constant "
            "float weights, outside of a loop or a branch. Compile it as it is."
        )
    for layer in layers:
        stored = [
            editor.array(source) for source in editor.producers[layer.name].input[1:] if source
        ]
        if not all(np.isfinite(array).all() for array in stored):
            raise ModelError(
                f"The layer {layer.name!r} of {name} has weights that are NaN or infinite. Export "
                "the model from a sound checkpoint."
            )


def _with_recent_opset(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    model.ir_version = max(model.ir_version, _IR_VERSION)
    model.graph.ClearField("value_info")  # It goes stale when someone edits a model's input.
    if not versions or versions[0] >= _OPSET:
        return model
    try:
        converted = onnx.version_converter.convert_version(model, _OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ModelError(
            f"{name} has opset {versions[0]}, and cannot be converted to the {_OPSET} that "
            f"quantising needs ({first_line(error)}). Export it with a newer opset."
        ) from error
    converted.graph.ClearField("value_info")
    if versions[0] < 11:
        _keep_old_resizing(converted)
    return converted


def _keep_old_resizing(model: onnx.ModelProto) -> None:
    """Opset 11 changed where Resize takes its samples, and onnx's converter overlooks that."""
    editor = Editor(model)
    fold_constants(editor)
    for node in (node for body in graphs_in(model.graph) for node in body.node):
        if operator_of(node) != "Resize":
            continue
        set_attribute(node, "coordinate_transformation_mode", "asymmetric")
        scales = editor.constant(node.input[2])
        shrinks = scales is not None and scales.min() < 1
        set_attribute(node, "nearest_mode", "ceil" if shrinks else "floor")


def _widen_float16(model: onnx.ModelProto) -> None:
    """Scales are float32. The model's own inputs and outputs keep their type, through a Cast."""
    graph = model.graph
    for body in graphs_in(graph):
        attributes = [entry for node in body.node for entry in node.attribute]
        for tensor in (*body.initializer, *(entry.t for entry in attributes)):
            if tensor.data_type == TensorProto.FLOAT16:
                wide = numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
        for entry in attributes:
            if entry.name in ("to", "dtype") and entry.i == TensorProto.FLOAT16:
                entry.i = TensorProto.FLOAT
        if body is not graph:
            for value in filter(_is_float16, (*body.input, *body.output, *body.value_info)):
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name for value in graph.input}
    for value in filter(_is_float16, graph.input):
        if value.name in weights:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
        else:
            wide_name = _rename_inside(graph, value.name)
            cast = helper.make_node("Cast", [value.name], [wide_name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)
    for value in filter(_is_float16, graph.output):
        if value.name not in inputs:
            wide_name = _rename_inside(graph, value.name)
            cast = helper.make_node("Cast", [wide_name], [value.name], to=TensorProto.FLOAT16)
            graph.node.append(cast)


def _is_float16(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == TensorProto.FLOAT16


def _rename_inside(graph: onnx.GraphProto, name: str) -> str:
    new_name = f"{name}_as_float32"
    for body in graphs_in(graph):
        for tensor in body.initializer:
            if tensor.name == name:
                tensor.name = new_name
        for node in body.node:
            for names in (node.input, node.output):
                names[:] = [new_name if each == name else each for each in names]
    return new_name
