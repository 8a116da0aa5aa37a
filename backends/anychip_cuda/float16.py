"""An ONNX graph that computes in float16. Its inputs and outputs keep their types."""

import math
from collections.abc import Callable

import numpy as np
import onnx
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

from anychip import ModelError
from anychip.hal import MODEL_FILE, WEIGHTS_FILE, Graph, first_line, graphs_in, subgraphs
from anychip_cpu import Session
from anychip_cuda.graph_walk import name_nodes, nodes_in, opset_of
from anychip_cuda.opsets import at_opset
from anychip_cuda.shapes import shapes_in

_LARGEST = 65504
_FAILURES = (ModelError, LookupError, RuntimeError, ValueError, onnx.shape_inference.InferenceError)
# Saturating these changes the scale of a result. Elsewhere a large constant is a mask or a limit.
_SCALING = {"BatchNormalization", "Conv", "ConvTranspose", "Div", "Gemm", "MatMul"}
# The opset from which the CUDA provider has each of these in float16.
_IN_FLOAT16_FROM = {
    "Clip": 12,
    "DequantizeLinear": 19,
    "EyeLike": math.inf,
    "GridSample": math.inf,
    "IsInf": 20,
    "QuantizeLinear": 19,
}


def convert_to_float16(graph: Graph) -> bytes:
    if WEIGHTS_FILE in graph.files:
        raise ModelError(f"{graph.name} is too large to convert to fp16. Export it in float16.")
    model = onnx.load_model_from_string(graph.files[MODEL_FILE])
    if opset_of(model) == 11 and any(node.op_type == "Clip" for node in nodes_in(model.graph)):
        model = at_opset(model, 12) or model  # That saves two casts for each ReLU6.
    lacking = [name for name, first in _IN_FLOAT16_FROM.items() if opset_of(model) < first]
    for attribute in (a for n in model.graph.node if n.op_type == "Constant" for a in n.attribute):
        if attribute.name in ("value_float", "value_floats"):  # The converter sees only tensors.
            values = np.array(onnx.helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(
                onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(values))
            )
    name_nodes(model.graph)
    names = {node.name for node in model.graph.node}
    wide = [*_too_large(model.graph), *_on_shapes(model.graph)]
    try:
        # The converter's defaults would turn a large constant into 10000, and a tiny one into 1e-7.
        converted = convert_float_to_float16(
            model,
            6e-8,
            _LARGEST,
            keep_io_types=True,
            op_block_list=[*DEFAULT_OP_BLOCK_LIST, *lacking],
            node_block_list=wide,
        )
        _skip_round_trips(converted.graph, names)
        data: bytes = converted.SerializeToString(deterministic=True)
        Session({MODEL_FILE: data}, "it", {"optimization": "none"}, threads=1)
    except _FAILURES as error:
        cause = first_line(error.__cause__ or error)
        raise ModelError(f"{graph.name} does not convert to fp16 ({cause}). Use fp32.") from error
    return data


def _too_large(graph: onnx.GraphProto) -> list[str]:
    """The nodes that stay in float32 because their weights do not fit."""
    _make_initializers(graph, lambda node: _overflows(node.attribute[0].t))
    large = {tensor.name for tensor in graph.initializer if _overflows(tensor)}
    return [n.name for n in graph.node if n.op_type in _SCALING and large.intersection(n.input)]


def _on_shapes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that stay in float32 because float16 would round a size of over 2,048."""
    shapes = shapes_in(graph)
    nodes = [n for n in graph.node if shapes.intersection(n.output) and not subgraphs(n)]
    nodes = [node for node in nodes if node.op_type not in ("Shape", "Size")]
    operands = {name for node in nodes for name in node.input}
    _make_initializers(graph, lambda node: node.output[0] in operands)
    return [node.name for node in nodes]


def _make_initializers(graph: onnx.GraphProto, wanted: Callable[[onnx.NodeProto], bool]) -> None:
    """The converter narrows every Constant node, but only the initializers that need it."""
    for node in [node for node in graph.node if node.op_type == "Constant" and node.attribute]:
        if node.attribute[0].t.data_type == onnx.TensorProto.FLOAT and wanted(node):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)


def _skip_round_trips(graph: onnx.GraphProto, original: set[str]) -> None:
    """The converter passes a value through float16 even between two nodes that stay in float32."""
    casts = [node for node in graph.node if node.op_type == "Cast" and node.name not in original]
    half = onnx.TensorProto.FLOAT16
    narrowed = {node.output[0]: node.input[0] for node in casts if node.attribute[0].i == half}
    for node in casts:
        node.input[0] = narrowed.get(node.input[0], node.input[0])
    used = {name for node in nodes_in(graph) for name in node.input}
    used |= {value.name for each in graphs_in(graph) for value in each.output}
    for node in casts:
        if node.output[0] not in used:
            graph.node.remove(node)


def _overflows(tensor: onnx.TensorProto) -> bool:
    if tensor.data_type != tensor.FLOAT:
        return False
    return bool(np.abs(onnx.numpy_helper.to_array(tensor)).max(initial=0) > _LARGEST)
