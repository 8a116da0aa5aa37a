"""Dequantises stored integers of 16 and 32 bits, such as biases. No GPU kernel takes them."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from anychip.hal import graphs_in
from anychip_cuda.graph_walk import STANDARD, nodes_in

_WIDE = {TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32}


def dequantize_wide_constants(model: onnx.ModelProto) -> None:
    """Each such DequantizeLinear becomes a constant with the very numbers that it gave."""
    constants = _constants(model.graph)
    for node in nodes_in(model.graph):
        if node.op_type != "DequantizeLinear" or node.domain not in (*STANDARD, "com.microsoft"):
            continue
        names = [name for name in node.input if name]
        if not constants.keys() >= set(names) or constants[names[0]].data_type not in _WIDE:
            continue
        value = _dequantized(node, [constants[name] for name in names])
        node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, node.name, value=value))


def _constants(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """Those that are in the graph's own file, by name. Two branches may use one name for two."""
    pairs = [(tensor.name, tensor) for each in graphs_in(graph) for tensor in each.initializer]
    nodes = [node for node in nodes_in(graph) if node.op_type == "Constant"]
    pairs += [(n.output[0], n.attribute[0].t) for n in nodes if n.attribute[0].HasField("t")]
    constants = dict(pairs)
    unusable = {name for name, tensor in pairs if tensor is not constants[name]}
    unusable |= {name for name, tensor in pairs if tensor.data_location == TensorProto.EXTERNAL}
    return {name: tensor for name, tensor in constants.items() if name not in unusable}


def _dequantized(node: onnx.NodeProto, tensors: list[TensorProto]) -> TensorProto:
    values, scale, *rest = (numpy_helper.to_array(tensor) for tensor in tensors)
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    axis, block = settings.get("axis", 1), settings.get("block_size", 0)

    def spread(array: np.ndarray) -> np.ndarray:
        if array.size == 1:
            return array.reshape(())
        if block:
            return np.asarray(array.take(np.arange(values.shape[axis]) // block, axis))
        shape = [1] * values.ndim
        shape[axis] = -1
        return array.reshape(shape)

    steps = values.astype(np.int64) - (spread(rest[0]) if rest else 0)
    result = steps.astype(np.float32) * spread(scale).astype(np.float32)
    kind = settings.get("output_dtype") or tensors[1].data_type
    return numpy_helper.from_array(np.asarray(result, onnx.helper.tensor_dtype_to_np_dtype(kind)))
