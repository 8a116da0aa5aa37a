"""Tells a graph's work on shapes from its work on data.

ONNX Runtime keeps any operator on the CPU if its inputs are there, as a shape is. That costs
nothing. The same operator on data would copy whole tensors to the host and back.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import onnx
from onnx import TensorProto, helper

from anychip.hal import subgraphs
from anychip_cuda.graph_walk import fresh_name, nodes_in, opset_of

_MEASURING = {"Shape", "Size"}
# These give data even from constants: ONNX Runtime computes them anew on each call.
_MAKING_DATA = {
    *("Bernoulli", "DequantizeLinear", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
# Their GPU kernels want a shape on the host, so one does not draw them to the CPU.
_TAKING_SHAPES = {"Expand", "Pad", "Reshape", "Resize", "Slice", "Squeeze", "Tile", "Unsqueeze"}
_INDEX_TYPES = {TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64}
_LONGEST_SHAPE = 8
_RESHAPE_TAKES_A_TENSOR = 5  # from this opset on


def data_in(graph: onnx.GraphProto) -> set[str]:
    """The values that derive from more than shapes and constants."""
    nodes = nodes_in(graph)
    sources = [value.name for value in graph.input if not _is_like_a_shape(value)]
    constants = {tensor.name for tensor in graph.initializer}
    sources = [name for name in sources if name not in constants]
    sources += [name for node in nodes if node.op_type in _MAKING_DATA for name in node.output]
    return _derived(sources, nodes)


def shapes_in(graph: onnx.GraphProto) -> set[str]:
    """The values that derive from a shape, and otherwise only from constants."""
    nodes = nodes_in(graph)
    measured = [name for node in nodes if node.op_type in _MEASURING for name in node.output]
    return _derived(measured, nodes) - data_in(graph)


def works_on_data(node: onnx.NodeProto, data: set[str]) -> bool:
    return not data.isdisjoint(node.output)


def keep_inputs_on_the_gpu(model: onnx.ModelProto) -> None:
    """Puts a Reshape that changes nothing between an input and a node such as `input / width`.

    ONNX Runtime takes it that a model's inputs are on the host. So it would give the CPU that
    node, and those after it.
    """
    graph = model.graph
    if opset_of(model) < _RESHAPE_TAKES_A_TENSOR:
        return
    nodes, data, shapes = nodes_in(graph), data_in(graph), shapes_in(graph)
    inputs = data & {value.name for value in graph.input}
    taken = {name for node in nodes for name in (*node.input, *node.output)}
    kept: dict[str, str] = {}
    for node in graph.node:
        is_drawn = shapes.intersection(node.input) and data.intersection(node.input) <= inputs
        if not is_drawn or node.op_type in _TAKING_SHAPES or subgraphs(node):
            continue
        for index, name in enumerate(node.input):
            if name in inputs:
                kept[name] = kept.get(name) or fresh_name(f"{name}_on_gpu", taken)
                node.input[index] = kept[name]
    for name, copy in kept.items():
        shape = fresh_name(f"{name}_shape", taken)
        graph.node.insert(0, helper.make_node("Shape", [name], [shape]))
        graph.node.insert(1, helper.make_node("Reshape", [name, shape], [copy]))


def _is_like_a_shape(value: onnx.ValueInfoProto) -> bool:
    """An input of a few whole numbers, such as an image's size or a count."""
    tensor = value.type.tensor_type
    if tensor.elem_type not in _INDEX_TYPES or not tensor.HasField("shape"):
        return False
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]  # 0 where it is open
    return 0 < math.prod(sizes) <= _LONGEST_SHAPE


def _derived(sources: Iterable[str], nodes: list[onnx.NodeProto]) -> set[str]:
    """`sources`, and all that is computed from their values."""
    followers = defaultdict(list)
    for source, result in (pair for node in nodes for pair in _flows(node)):
        followers[source].append(result)
    found, waiting = set(), list(sources)
    while waiting:
        name = waiting.pop()
        if name and name not in found:
            found.add(name)
            waiting += followers[name]
    return found


def _flows(node: onnx.NodeProto) -> list[tuple[str, str]]:
    """Pairs of a value and one that the node makes of it."""
    if node.op_type in _MEASURING:
        return []
    bodies = subgraphs(node)
    if not bodies:
        return [(source, result) for source in node.input for result in node.output]
    flows: list[tuple[str, str]] = []
    for body in bodies:
        inputs, outputs = ([value.name for value in each] for each in (body.input, body.output))
        skipped = 1 if node.op_type == "Loop" else 0  # its count on the way in, its condition out
        flows += zip(node.input[skipped:], inputs[skipped:], strict=False)
        flows += zip(outputs, inputs[skipped:], strict=False)  # into the next round
        flows += zip(outputs[skipped:], node.output, strict=False)
    return flows
