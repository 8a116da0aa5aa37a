"""Keeps from ONNX Runtime's integer AveragePool the pools that it gets wrong.

With `ceil_mode` and `count_include_pad` it also counts the cells past the padding, and with any
`dilations` it does not load. ONNX Runtime picks it for every pool between two QDQ pairs.
"""

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from anychip.hal import graphs_in


def with_safe_pools(data: bytes) -> bytes:
    """A damaged model is returned as it is, for ONNX Runtime to explain."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        return data
    has_changed = False
    for graph in list(graphs_in(model.graph)):
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            if _is_unsafe(node):
                # The largest of one tensor is that tensor, and no optimiser looks through it.
                kept_apart = f"anychip_pooled_{node.output[0]}"
                guard = helper.make_node("Max", node.input, [kept_apart])
                node.input[:] = [kept_apart]
                graph.node.insert(index, guard)
                has_changed = True
    return model.SerializeToString() if has_changed else data


def _is_unsafe(node: onnx.NodeProto) -> bool:
    if node.op_type != "AveragePool" or not node.output:
        return False
    flags = {attribute.name: attribute.i for attribute in node.attribute}
    return "dilations" in flags or bool(flags.get("ceil_mode") and flags.get("count_include_pad"))
