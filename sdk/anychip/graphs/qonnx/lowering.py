"""QONNX as standard ONNX, which does the same float32 arithmetic in the same order."""

import operator
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from anychip._support.checks import first_line
from anychip.errors import ModelError
from anychip.graphs.qonnx import DOMAINS
from anychip.graphs.qonnx.builder import Builder, Value, integers
from anychip.graphs.walking import subgraphs

_BATCH_NORM = "BatchNormalization"


@attrs.frozen
class _Node:
    inputs: list[Value]
    attributes: dict[str, Any]
    rank: int | None  # of the first input, if the file records it

    def constant(self, index: int) -> NDArray[Any]:
        value = self.inputs[index]
        if isinstance(value, str):
            raise ValueError(f"its input {index} is not a constant")
        return value

    def text(self, name: str, default: str) -> str:
        return str(self.attributes.get(name, b""), "utf-8").upper() or default


def lower(qonnx: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """The model must have opset 14 or later. Quantised weights become constants."""
    model = onnx.ModelProto()
    model.CopyFrom(qonnx)
    graph = model.graph
    build = Builder(graph)
    ranks = {
        value.name: len(value.type.tensor_type.shape.dim) or None
        for value in (*graph.input, *graph.value_info)
    }
    for node in qonnx.graph.node:
        if node.domain not in DOMAINS:
            build.nodes.append(
                _prevent_fusion(build, node) if node.op_type == _BATCH_NORM else node
            )
            continue
        parts = _Node(
            [build.value(tensor) for tensor in node.input],
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
            ranks.get(node.input[0]) if node.input else None,
        )
        try:
            if node.op_type not in _OPERATORS:
                raise ValueError("anychip has no such QONNX operator")
            build.assign(_OPERATORS[node.op_type](build, parts), node.output[0])
        except (LookupError, TypeError, ValueError) as error:  # as from a wrong attribute
            raise ModelError(
                f"Cannot read {node.op_type} {node.name!r} in {name}: {first_line(error)}. "
                "Export it with Brevitas's export_qonnx and integer quantisers."
            ) from error
    graph.ClearField("node")
    graph.node.extend(build.nodes)
    graph.ClearField("value_info")
    graph.ClearField("quantization_annotation")
    _drop_unused_weights(graph)
    standard = [opset for opset in model.opset_import if opset.domain not in DOMAINS]
    model.ClearField("opset_import")
    model.opset_import.extend(standard)
    return model


def _prevent_fusion(build: Builder, norm: onnx.NodeProto) -> onnx.NodeProto:
    """A runtime would fold it into the weights. Their sums would then round, and flip levels.

    Negating the input, scale and mean gives the same bits, and hides the pattern.
    """
    copy = onnx.NodeProto()
    copy.CopyFrom(norm)
    for index in (0, 1, 3):
        copy.input[index] = build.name(build("Neg", build.value(norm.input[index])))
    return copy


def _drop_unused_weights(graph: onnx.GraphProto) -> None:
    if any(map(subgraphs, graph.node)):
        return  # A subgraph may use any of them.
    used = {name for node in graph.node for name in node.input} | {
        output.name for output in graph.output
    }
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _sign(build: Builder, x: Value) -> Value:
    return build("Where", build("Less", x, 0), -1, 1)  # Zero counts as positive.


def _round(build: Builder, x: Value, mode: str) -> Value:
    plain = {"ROUND": "Round", "HALF_EVEN": "Round", "CEIL": "Ceil", "FLOOR": "Floor"}
    if mode in plain:
        return build(plain[mode], x)
    on_magnitude = {
        "UP": ("Ceil", 0),
        "DOWN": ("Floor", 0),
        "HALF_UP": ("Floor", 0.5),
        "HALF_DOWN": ("Ceil", -0.5),
    }
    op, shift = on_magnitude[mode]
    return build("Mul", build("Sign", x), build(op, build("Add", build("Abs", x), shift)))


def _clip(build: Builder, x: Value, bits: NDArray[Any], signed: int, narrow: int) -> Value:
    levels = 2.0 ** bits.item()
    low, high = (narrow - levels / 2, levels / 2 - 1) if signed else (0, levels - 1 - narrow)
    return build("Clip", x, low, high)


def _shift(build: Builder, op: str, x: Value, zero: Value) -> Value:
    return build(op, x, zero) if isinstance(zero, str) or zero.any() else x


def _quant(build: Builder, node: _Node) -> Value:
    x, scale, zero, _ = node.inputs
    bits = node.constant(3)
    signed = node.attributes.get("signed", 1)
    level = _shift(build, "Add", build("Div", x, scale), zero)
    if bits.item() == 1 and signed:
        level = _sign(build, level)
    else:
        level = _clip(build, level, bits, signed, node.attributes.get("narrow", 1))
        level = _round(build, level, node.text("rounding_mode", "ROUND"))
    return build("Mul", _shift(build, "Sub", level, zero), scale)


def _trunc(build: Builder, node: _Node) -> Value:
    x, scale, zero = node.inputs[:3]
    level = build("Round", _shift(build, "Add", build("Div", x, scale), zero))
    if len(node.inputs) == 5:  # version 1
        level = build("Div", level, 2 ** (node.constant(3) - node.constant(4)))
    else:
        step = np.asarray(2 ** np.rint(np.log2(node.constant(4) / node.constant(1))))
        signed, narrow = node.attributes.get("signed", 1), node.attributes.get("narrow", 0)
        level = _clip(build, build("Div", level, step), node.constant(5), signed, narrow)
        zero = build("Div", zero, step)
        scale = node.constant(4)
    level = _round(build, level, node.text("rounding_mode", "FLOOR"))
    return build("Mul", _shift(build, "Sub", level, zero), scale)


def _multi_threshold(build: Builder, node: _Node) -> Value:
    layout = node.text("data_layout", {2: "NC", 3: "NWC"}.get(node.rank or 0, "NCHW"))
    axes_after_channels = (node.rank or len(layout)) - 1 - layout.index("C")
    steps = np.expand_dims(node.constant(1), tuple(range(1, 1 + axes_after_channels)))
    reached = build("GreaterOrEqual", build("Unsqueeze", node.inputs[0], integers(-1)), steps)
    ones = build("Cast", reached, to=onnx.TensorProto.FLOAT)
    count = build("ReduceSum", ones, integers(-1), keepdims=0)
    scaled = build("Mul", count, node.attributes.get("out_scale", 1))
    return build("Add", scaled, node.attributes.get("out_bias", 0))


def _xnor_popcount(build: Builder, node: _Node) -> Value:
    a, b = node.inputs
    both_clear = build("MatMul", build("Sub", 1, a), build("Sub", 1, b))
    return build("Add", build("MatMul", a, b), both_clear)


def _im2col(build: Builder, node: _Node) -> Value:
    attributes = node.attributes
    top, left, bottom, right = attributes.get("pad_amount", (0, 0, 0, 0))
    pads = integers(0, top, left, 0, 0, bottom, right, 0)
    padded = build("Pad", node.inputs[0], pads, attributes.get("pad_value", 0))
    kernel = np.array(attributes["kernel_size"])
    dilation = np.array(attributes.get("dilations", (1, 1)))
    columns = []
    for tap in np.ndindex(*kernel):
        spare = (kernel - 1 - tap) * dilation
        span = dilation * tap, np.where(spare, -spare, np.iinfo(np.int64).max)
        columns.append(
            build("Slice", padded, *span, integers(1, 2), integers(*attributes["stride"]))
        )
    return build("Concat", *columns, axis=3)


def _in_nchw(build: Builder, op: str, x: Value, **attributes: Any) -> Value:
    result = build(op, build("Transpose", x, perm=(0, 3, 1, 2)), **attributes)
    return build("Transpose", result, perm=(0, 2, 3, 1))


def _quant_average_pool(build: Builder, node: _Node) -> Value:
    attributes = node.attributes
    x = node.inputs[0]
    window = {"kernel_shape": [attributes["kernel"]] * 2, "strides": [attributes["stride"]] * 2}
    area = attributes["kernel"] ** 2
    if node.text("data_layout", "NCHW") == "NHWC":
        mean = _in_nchw(build, "AveragePool", x, **window)
    else:
        mean = build("AveragePool", x, **window)
    largest_sum = operator.index((2 ** attributes["ibits"] - 1) * area)
    shift = max(largest_sum.bit_length() - attributes["obits"], 0)
    return build("Floor", build("Div", build("Round", build("Mul", mean, area)), 2**shift))


_OPERATORS: dict[str, Callable[[Builder, _Node], Value]] = {
    "BipolarQuant": lambda build, node: build("Mul", _sign(build, node.inputs[0]), node.inputs[1]),
    "DebugMarker": lambda _, node: node.inputs[0],
    "Im2Col": _im2col,
    "IntQuant": _quant,
    "MaxPoolNHWC": lambda b, node: _in_nchw(b, "MaxPool", node.inputs[0], **node.attributes),
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "QuantAvgPool2d": _quant_average_pool,
    "Trunc": _trunc,
    "XnorPopcountMatMul": _xnor_popcount,
}
