"""ONNX's operators that are short for others, written out."""

from collections.abc import Callable

import numpy as np
import onnx

from anychip_xilinx.network.building import Builder
from anychip_xilinx.network.graph import attributes_of
from anychip_xilinx.network.qonnx_operators import pads_with, product


def expand(build: Builder, node: onnx.NodeProto) -> str | None:
    """Gives the tensor that stands for the node's output, or None if the node stays as it is."""
    rule = _OPERATORS.get(node.op_type)
    return rule(build, node) if rule and not any(node.output[1:]) else None


def _gemm(build: Builder, gemm: onnx.NodeProto) -> str:
    attributes = attributes_of(gemm)
    a, b = (
        build("Transpose", name) if attributes.get(key) else name
        for name, key in zip(gemm.input, ("transA", "transB"), strict=False)
    )
    sums = build("Mul", build("MatMul", a, b), attributes.get("alpha", 1))
    if not any(gemm.input[2:]):
        return sums
    return build("Add", sums, build("Mul", gemm.input[2], attributes.get("beta", 1)))


def _batch_norm(build: Builder, norm: onnx.NodeProto) -> str | None:
    if build.network.variables(norm) != norm.input[:1]:
        return None
    sides = (-1,) + (1,) * (len(build.shape(norm.input[0])) - 2)
    gamma, beta, mean, variance = (build.constant(name).reshape(sides) for name in norm.input[1:])
    gain = gamma / np.sqrt(variance + attributes_of(norm).get("epsilon", 1e-5))
    # In this order, a sum that equals the mean gives exactly beta.
    return build("Add", build("Mul", build("Sub", norm.input[0], mean), gain), beta)


def _cast(build: Builder, cast: onnx.NodeProto) -> str | None:
    source = cast.input[0]
    return source if build.network.types[source] == attributes_of(cast)["to"] else None


def _window(build: Builder, node: onnx.NodeProto) -> str | None:
    """With every attribute given, and padding in numbers."""
    attributes, sides = attributes_of(node), np.array(build.shape(node.input[0])[2:])
    ones = [1] * len(sides)
    size = attributes.get("kernel_shape") or build.shape(node.input[1])[2:]
    strides = attributes.get("strides", ones)
    pads = np.array(attributes.get("pads", [0, 0] * len(sides)))
    mode = attributes.pop("auto_pad", "NOTSET")
    if node.op_type == "ConvTranspose" and (
        mode.startswith("SAME") or "output_shape" in attributes
    ):
        attributes["auto_pad"] = mode
        attributes.pop("pads", None)
        return build(node.op_type, *node.input, **attributes)
    if mode.startswith("SAME"):
        span = (np.array(size) - 1) * attributes.get("dilations", ones) + 1
        total = ((sides - 1) // strides * strides + span - sides).clip(0)
        first = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads = np.concatenate([first, total - first])
    source = node.input[0]
    if node.op_type == "MaxPool" and (taken := _padding_that_never_wins(build, node)):
        source, pads = taken[0], pads + taken[1]
    attributes |= {"kernel_shape": size, "strides": strides, "pads": pads.tolist()}
    return build(node.op_type, source, *node.input[1:], **attributes)


def _padding_that_never_wins(build: Builder, pool: onnx.NodeProto) -> tuple[str, list[int]] | None:
    """The input and the widths of a Pad that a maximum can do itself, as in tiny YOLO."""
    pad, attributes = build.network.producer(pool.input[0]), attributes_of(pool)
    if not pad or pad.op_type != "Pad" or any(pad.input[3:]) or attributes.get("ceil_mode"):
        return None
    widths = build.constant(pad.input[1]).reshape(2, -1)
    own = np.reshape(attributes.get("pads", [0] * widths[:, 2:].size), (2, -1))
    is_inside = widths.min() >= 0 and (widths[:, 2:] + own < attributes["kernel_shape"]).all()
    repeats = (
        attributes_of(pad).get("mode") == "edge" and max(attributes.get("dilations", [1])) == 1
    )
    if not is_inside or widths[:, :2].any() or not (repeats or pads_with(build, pad, -np.inf)):
        return None
    return pad.input[0], widths[:, 2:].ravel().tolist()


def _constant_last(build: Builder, node: onnx.NodeProto) -> str | None:
    constants = build.network.constants
    if node.input[0] not in constants or node.input[1] in constants:
        return None
    return build(node.op_type, node.input[1], node.input[0])


_OPERATORS: dict[str, Callable[[Builder, onnx.NodeProto], str | None]] = {
    "Add": _constant_last,
    "AveragePool": _window,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Conv": _window,
    "ConvTranspose": _window,
    "Dropout": lambda _build, node: node.input[0],
    "Gemm": _gemm,
    "Identity": lambda _build, node: node.input[0],
    "MatMul": lambda build, node: product(build, *node.input),
    "MaxPool": _window,
    "Mul": _constant_last,
}
