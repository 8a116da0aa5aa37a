"""Kernels that ONNX Runtime 1.32's CUDA provider lacks. Of its gaps in types, the commonest."""

from collections.abc import Iterator

import onnx
from onnx import TensorProto

ABSENT = frozenset(
    {
        *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"),
        *("AffineGrid", "Celu", "Col2Im", "DFT", "Det", "Hardmax", "Mean", "STFT"),
        *("BitCast", "CumProd", "MelWeightMatrix", "TfIdfVectorizer"),
        *("GlobalLpPool", "LpPool", "MaxRoiPool", "MaxUnpool", "Multinomial", "Unique"),
        *("ConvInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"),
    }
)
# By operator, the version of it that has no kernel.
ABSENT_VERSIONS = {
    **dict.fromkeys(("Dropout", "Elu", "InstanceNormalization", "MaxPool", "Selu"), 22),
    "OneHot": 9,
    "Sign": 9,
    "ThresholdedRelu": 22,
}
_SHORT = {TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16}
_WIDE = {TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32}
# By operator, an input and the types of it that no kernel takes.
_ABSENT_TYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), (0, _SHORT)),
    **dict.fromkeys(("Max", "Min", "Mod"), (0, _SHORT)),
    "DequantizeLinear": (0, _WIDE),
    "GridSample": (0, {TensorProto.FLOAT16}),
    "MatMulInteger": (0, {TensorProto.UINT8}),
    "Pad": (0, {*_SHORT, TensorProto.INT32, TensorProto.INT64}),
    "Where": (1, {TensorProto.INT8}),
}
_CLIP_TAKES_FLOAT16 = 12  # from this opset on


def missing(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes that the provider would leave to the CPU for want of a kernel."""
    standard = ("", "ai.onnx")
    opset = max((each.version for each in model.opset_import if each.domain in standard), default=0)
    nodes = [n for graph in graphs_in(model.graph) for n in graph.node if n.domain in standard]
    absent_types = dict(_ABSENT_TYPES)
    if opset < _CLIP_TAKES_FLOAT16:
        absent_types["Clip"] = (0, {TensorProto.FLOAT16})
    types = _types(model) if any(node.op_type in absent_types for node in nodes) else {}

    def is_missing(node: onnx.NodeProto) -> bool:
        if node.op_type in ABSENT_VERSIONS:
            version = onnx.defs.get_schema(node.op_type, opset).since_version
            return bool(version == ABSENT_VERSIONS[node.op_type])
        if node.op_type in absent_types:
            index, refused = absent_types[node.op_type]
            return types.get(node.input[index]) in refused
        return node.op_type in ABSENT

    return [node for node in nodes if is_missing(node)]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _types(model: onnx.ModelProto) -> dict[str, int]:
    types: dict[str, int] = {}
    for graph in graphs_in(onnx.shape_inference.infer_shapes(model).graph):
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        types |= {value.name: value.type.tensor_type.elem_type for value in values}
    return types
