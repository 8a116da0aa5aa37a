"""Names the operators that ONNX Runtime has left to the CPU, and that work on data."""

import contextlib
from collections.abc import Collection

import onnx

from anychip.hal import graphs_in
from anychip_cuda.graph_walk import nodes_in
from anychip_cuda.shapes import data_in, works_on_data

# ONNX Runtime's optimisers add these. They are on the CPU only if what they follow is.
_MOVING = {
    *("Cast", "Concat", "Gather", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def without_gpu_kernels(model: onnx.ModelProto, on_cpu: Collection[tuple[str, str]]) -> list[str]:
    """Such as "Max on uint8". `on_cpu` has the name and the operator of each node on the CPU."""
    nodes, data = nodes_in(model.graph), data_in(model.graph)
    added = set(on_cpu) - {(node.name, node.op_type) for node in nodes}
    unknown = {operator for _, operator in added} - _MOVING
    left = [n for n in nodes if (n.name, n.op_type) in on_cpu and works_on_data(n, data)]
    if not left:
        return sorted(unknown)
    # A node may be on the CPU only because the one before it is.
    results = {name for node in left for name in node.output if name}
    causes = [node for node in left if results.isdisjoint(node.input)]
    types = _types(model)
    return sorted(unknown | {_describe(node, types) for node in causes or left})


def _describe(node: onnx.NodeProto, types: dict[str, int]) -> str:
    operands = node.input[1:] if node.op_type == "Where" else node.input
    if not operands or not types.get(operands[0]):
        return str(node.op_type)
    return f"{node.op_type} on {onnx.helper.tensor_dtype_to_np_dtype(types[operands[0]])}"


def _types(model: onnx.ModelProto) -> dict[str, int]:
    with contextlib.suppress(onnx.shape_inference.InferenceError):
        model = onnx.shape_inference.infer_shapes(model)
    types: dict[str, int] = {}
    for graph in graphs_in(model.graph):
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        types |= {value.name: value.type.tensor_type.elem_type for value in values}
    return types
