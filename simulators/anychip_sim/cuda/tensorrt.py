"""What TensorRT 10 refuses of a quantised graph, by the source of its ONNX parser."""

import onnx
from onnx import TensorProto, numpy_helper

from anychip_sim.cuda.kernels import graphs_in

# The parser has none of these, and the CUDA provider has no kernel for them either.
LEFT_TO_THE_CPU = frozenset(
    {"ConvInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}
)
_PAIR = ("QuantizeLinear", "DequantizeLinear")


def refusal(model: onnx.ModelProto, *, has_int8: bool, is_optimised: bool) -> str | None:
    """Why no engine can be built of a model, if its pairs are the cause."""
    graphs = list(graphs_in(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
    pairs = [node for node in nodes if node.op_type in _PAIR]
    for node in pairs:
        if problem := _problem(*(constants.get(name) for name in [*node.input, ""][:3])):
            return f"TensorRT cannot parse the {node.op_type} of {node.input[0]!r}: {problem}"
    if pairs and not has_int8:
        return "a layer is in int8, and TensorRT's builder is not set up for int8"
    if pairs and is_optimised:
        return "TensorRT may not build a graph whose pairs ONNX Runtime has optimised"
    return None


def _problem(
    values: TensorProto | None, scale: TensorProto | None, zero_point: TensorProto | None
) -> str | None:
    types = {tensor.data_type for tensor in (values, zero_point) if tensor is not None}
    if TensorProto.UINT8 in types:
        return "it takes no uint8"
    if TensorProto.INT32 in types:
        return "it takes no int32, so a bias must be float"
    if any(_numbers(zero_point)):
        return "a zero point must be 0"
    if not all(number > 0 for number in _numbers(scale)):
        return "a scale must be positive"
    return None


def _numbers(tensor: TensorProto | None) -> list[float]:
    if tensor is None or tensor.data_location == TensorProto.EXTERNAL:
        return []
    return list(numpy_helper.to_array(tensor).flat)
