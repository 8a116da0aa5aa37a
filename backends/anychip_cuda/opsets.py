"""Moves a graph to an opset for which the CUDA provider has more kernels.

A kernel serves only the versions of an operator that it names, and the GPU's lag behind the CPU's.
Most new versions only add types. So a graph that uses nothing new means the same at an older opset.
"""

from collections.abc import Iterator

import onnx
import onnx.inliner
from onnx import defs, helper

from anychip.hal import graphs_in
from anychip_cuda.graph_walk import STANDARD, nodes_in, opset_of

_BEST_SERVED = 21
_NEWEST_KNOWN = 29  # A later one may change what an operator computes.
# In ONNX Runtime 1.32, these have a GPU kernel at opset 21 and none at 22.
_LOST_AT_22 = {"Dropout", "Elu", "InstanceNormalization", "MaxPool", "Selu", "ThresholdedRelu"}
_POOLS = {"AveragePool", "LpPool", "MaxPool"}
_FLOAT8 = range(onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT8E5M2FNUZ + 1)


def lowered(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """Copies at older opsets, best first. One is sound if ONNX Runtime takes its types."""
    opset = opset_of(model)
    if not _BEST_SERVED < opset <= _NEWEST_KNOWN:
        return
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    operators = {node.op_type for node in nodes_in(model.graph) if node.domain in STANDARD}
    newer = [("", name) for name in sorted(operators) if not defs.has(name, _BEST_SERVED)]
    if newer and operators & _LOST_AT_22:  # Otherwise their own kernels are the better choice.
        model = _spelled_out(model, newer)
    for target in range(_BEST_SERVED, opset):
        if (result := at_opset(model, target)) is not None:
            yield result


def at_opset(model: onnx.ModelProto, target: int) -> onnx.ModelProto | None:
    """A copy, or None if a node uses what that opset lacks. No meaning may change in between."""
    source = opset_of(model)
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for node in nodes_in(result.graph):
        if node.domain in STANDARD and not _adapt(node, source, target):
            return None
    for entry in result.opset_import:
        if entry.domain in STANDARD:
            entry.version = target
    return None if result.functions else result


def _spelled_out(model: onnx.ModelProto, operators: list[tuple[str, str]]) -> onnx.ModelProto:
    """With those operators, such as RMSNormalization, replaced by ONNX's definitions of them."""
    try:
        typed = onnx.shape_inference.infer_shapes(model)
        for graph in graphs_in(typed.graph):  # The inliner does not look at a weight for its type.
            graph.value_info.extend(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                for tensor in graph.initializer
            )
        return onnx.inliner.inline_selected_functions(
            typed, operators, inline_schema_functions=True
        )
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model


def _adapt(node: onnx.NodeProto, source: int, target: int) -> bool:
    """Drops the attributes that `target` lacks, if they are at their defaults."""
    if not (defs.has(node.op_type, source) and defs.has(node.op_type, target)):
        return False
    old, new = (defs.get_schema(node.op_type, version) for version in (source, target))
    if old.since_version == new.since_version:
        return True
    if _changes_meaning(node):
        return False
    for attribute in [each for each in node.attribute if each.name not in new.attributes]:
        default = old.attributes[attribute.name].default_value
        if helper.get_attribute_value(attribute) != helper.get_attribute_value(default):
            return False
        node.attribute.remove(attribute)
    return True


def _changes_meaning(node: onnx.NodeProto) -> bool:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type in _POOLS and values.get("ceil_mode"):
        # Before opset 22, the inferred shape counts a window that starts in the last padding.
        kernel = values["kernel_shape"]
        strides = values.get("strides", [1] * len(kernel))
        pads = values.get("pads", [0] * 2 * len(kernel))[len(kernel) :]
        return any(p + stride > k for p, stride, k in zip(pads, strides, kernel, strict=True))
    if node.op_type == "Cast":  # Opset 24 saturates infinity in another way.
        return values["to"] in _FLOAT8
    if node.op_type == "Mod":  # Before opset 28, floats load and then fail unless fmod is set.
        return not values.get("fmod")
    return node.op_type in ("HammingWindow", "MeanVarianceNormalization")
