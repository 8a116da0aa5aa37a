"""Goes through a model's nodes, and has each written in the plain form."""

from collections.abc import Mapping

import onnx
from onnx import numpy_helper

from anychip_xilinx.network import onnx_operators, qonnx_operators
from anychip_xilinx.network.building import Builder
from anychip_xilinx.network.graph import QONNX, Array, Levels, Network, Unconvertible, label
from anychip_xilinx.network.qdq_pairs import Pairs

_OPSET = 13  # Before it, several operators have attributes in place of inputs.
_STANDARD = ("", "ai.onnx")
_INTEGER_OPERATORS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantize")


def is_quantised(model: onnx.ModelProto) -> bool:
    starts = ("DequantizeLinear", *_INTEGER_OPERATORS)
    return any(n.domain == QONNX or n.op_type.startswith(starts) for n in model.graph.node)


def read(
    model: onnx.ModelProto,
    levels: Mapping[str, Levels],
    scalings: Mapping[str, tuple[Array, Array]],
) -> Network:
    """`levels` are those of the inputs that hold integers. Raises Unconvertible.

    An input in `scalings` becomes what the model's own is made from: by a gain, and then a bias.
    """
    for node in model.graph.node:
        _check(node)
    if _opset_of(model) < _OPSET:
        model = onnx.version_converter.convert_version(model, _OPSET)
    graph = model.graph
    network = Network(_opset_of(model), [], [], levels=dict(levels))
    aliases: dict[str, str] = {}  # the tensor that stands for each of the model's
    build = Builder(network, "the recipe's scaling")
    for tensor in graph.initializer:
        build.define(tensor.name, numpy_helper.to_array(tensor))
    for value in graph.input:
        if value.name not in network.constants:
            network.inputs.append(value.name)
            network.types[value.name] = value.type.tensor_type.elem_type
            sides = (dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])
            network.shapes[value.name] = (1, *sides)
    for name, (gain, bias) in scalings.items():
        aliases[name] = build("Add", build("Mul", name, gain), bias)

    pairs = Pairs()
    for source in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(source)
        node.doc_string = ""
        node.input[:] = [aliases.get(name, name) for name in node.input]
        if result := _read_node(Builder(network, label(node)), node, pairs):
            aliases[node.output[0]] = result
    for value in graph.output:
        network.outputs.append(aliases.get(value.name, value.name))
        if network.outputs[-1] in pairs.codes:
            raise Unconvertible(
                f"its output {value.name!r} holds a quantiser's integers. End the model with a "
                "DequantizeLinear, so that it gives floats."
            )
    network.nodes = network.needed_for(network.outputs)
    return network


def _opset_of(model: onnx.ModelProto) -> int:
    return int(max(opset.version for opset in model.opset_import if opset.domain in _STANDARD))


def _check(node: onnx.NodeProto) -> None:
    if node.op_type.startswith(_INTEGER_OPERATORS):
        raise Unconvertible(
            f"it has a {node.op_type}, and only pairs of QuantizeLinear and DequantizeLinear "
            "with fixed scales can be converted. Give the float model to anychip.quantize, "
            "or to ONNX Runtime's quantize_static with quant_format=QuantFormat.QDQ."
        )
    if any(attribute.HasField("g") for attribute in node.attribute):
        raise Unconvertible(f"{label(node)} has a subgraph. Export it with no control flow.")


def _read_node(build: Builder, node: onnx.NodeProto, pairs: Pairs) -> str | None:
    """Gives the tensor that stands for its output, if that is another."""
    is_on_weights = not build.network.variables(node)
    if pairs.takes(node):  # ONNX Runtime also has them in a domain of its own.
        return pairs.read(build, node)
    if node.domain == QONNX:
        return qonnx_operators.expand(build, node)
    if node.domain not in _STANDARD:
        raise Unconvertible(
            f"{label(node)} is an operator of {node.domain}. Export it with ONNX's own."
        )
    node.domain = ""
    if (node.op_type == "Identity" or not is_on_weights) and (
        result := onnx_operators.expand(build, node)
    ):
        return result
    build.add(node)
    return None
