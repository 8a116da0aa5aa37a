"""QONNX's operators as ONNX's own, with the same float32 arithmetic in the same order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from anychip_xilinx.network.building import Builder
from anychip_xilinx.network.graph import QONNX, Levels, Unconvertible, attributes_of, label

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_ROUNDINGS = {"ROUND": "Round", "HALF_EVEN": "Round", "CEIL": "Ceil", "FLOOR": "Floor"}
_ON_MAGNITUDE = {
    "UP": ("Ceil", 0),
    "DOWN": ("Floor", 0),
    "HALF_UP": ("Floor", 0.5),
    "HALF_DOWN": ("Ceil", -0.5),
}


def expand(build: Builder, node: onnx.NodeProto) -> str:
    """Gives the tensor that stands for the node's output."""
    if node.op_type not in _OPERATORS:
        raise Unconvertible(
            f"{label(node)} is no integer quantiser, and FINN's layers work on integers. Export "
            "the model with Brevitas's integer quantisers."
        )
    return _OPERATORS[node.op_type](build, *node.input, **attributes_of(node))


def quantise(build: Builder, x: str, scale: Any, zero: Any, levels: Levels, mode: str) -> str:
    """A quantiser of any dialect."""
    network = build.network
    pad = network.producer(x)
    is_plain = np.size(scale) == 1 and not np.any(zero) and not levels.bipolar
    if pad and pads_with(build, pad, 0) and is_plain and levels.low <= 0 <= levels.high:
        # It keeps zero, so it can go next to the layer whose thresholds it becomes.
        return build(
            "Pad", quantise(build, pad.input[0], scale, zero, levels, mode), *pad.input[1:]
        )
    steps = build("Add", build("Div", x, scale), zero)
    level = _sign(build, steps) if levels.bipolar else _round(build, steps, levels, mode)
    return build("Mul", build("Sub", level, zero), scale)


def pads_with(build: Builder, node: onnx.NodeProto, value: float) -> bool:
    if node.op_type != "Pad" or attributes_of(node).get("mode", "constant") != "constant":
        return False
    fill = build.network.constants.get(node.input[2]) if any(node.input[2:3]) else np.zeros(())
    return fill is not None and bool(fill == value)


def _levels(bits: float, signed: int, narrow: int) -> Levels:
    count = round(2**bits)
    return Levels(narrow - count // 2, count // 2 - 1) if signed else Levels(0, count - 1 - narrow)


def _round(build: Builder, x: str, levels: Levels, mode: str) -> str:
    x = build("Clip", x, levels.low, levels.high)
    if mode.upper() in _ROUNDINGS:
        level = build(_ROUNDINGS[mode.upper()], x)
    else:
        op, shift = _ON_MAGNITUDE[mode.upper()]
        level = build("Mul", build("Sign", x), build(op, build("Add", build("Abs", x), shift)))
    build.network.levels[level] = levels
    return level


def _sign(build: Builder, x: str) -> str:
    level = build("BipolarQuant", x, 1, domain=QONNX)
    build.network.levels[level] = Levels(-1, 1, bipolar=True)
    return level


def _quant(build: Builder, x: str, scale: str, zero: str, bits: str, **attributes: Any) -> str:
    width, signed = build.constant(bits).item(), attributes.get("signed", 1)
    levels = _levels(width, signed, attributes.get("narrow", 1))
    if width == 1 and signed:
        levels = Levels(-1, 1, bipolar=True)
    mode = attributes.get("rounding_mode") or "ROUND"
    return quantise(build, x, build.constant(scale), build.constant(zero), levels, mode)


def _trunc(build: Builder, x: str, *operands: str, **attributes: Any) -> str:
    scale, zero, bits_in, *rest = map(build.constant, operands)
    mode = attributes.get("rounding_mode") or "FLOOR"
    level = build("Round", build("Add", build("Div", x, scale), zero))
    if len(rest) == 1:  # Version 1 clips nothing.
        level = build(_ROUNDINGS[mode.upper()], build("Div", level, 2 ** (bits_in - rest[0])))
        return build("Mul", build("Sub", level, zero), scale)
    step = 2 ** np.rint(np.log2(rest[0] / scale))
    levels = _levels(rest[1].item(), attributes.get("signed", 1), attributes.get("narrow", 0))
    level = _round(build, build("Div", level, step), levels, mode)
    return build("Mul", build("Sub", level, zero / step), rest[0])


def _multi_threshold(build: Builder, x: str, steps: str, **attributes: Any) -> str:
    scale, bias = attributes.get("out_scale", 1), attributes.get("out_bias", 0)
    lowest = int(bias) if scale == 1 else 0
    layout = attributes.get("data_layout") or {2: "NC", 3: "NWC"}.get(len(build.shape(x)), "NCHW")
    level = build(
        "MultiThreshold", x, steps, domain=QONNX, data_layout=layout, out_bias=float(lowest)
    )
    build.network.levels[level] = Levels(lowest, lowest + build.constant(steps).shape[1])
    return build("Add", build("Mul", level, scale), bias - lowest)


def product(build: Builder, x: str, weights: str) -> str:
    """FINN writes a convolution as Im2Col and a product."""
    columns = build.network.producer(x)
    if not columns or columns.op_type != "Im2Col":
        return build("MatMul", x, weights)
    attributes, image = attributes_of(columns), columns.input[0]
    size, channels = attributes["kernel_size"], build.shape(image)[-1]
    kernels = build("Transpose", build.reshape(weights, [*size, channels, -1]), perm=(3, 2, 0, 1))
    if attributes.get("depthwise"):
        own = build.reshape(kernels, [channels * channels, 1, *size])
        kernels = build("Gather", own, np.arange(channels) * (channels + 1))
    sums = build(
        "Conv",
        build("Transpose", image, perm=_TO_NCHW),
        kernels,
        strides=attributes["stride"],
        dilations=attributes.get("dilations", [1, 1]),
        pads=attributes.get("pad_amount", [0] * 4),
        group=channels if attributes.get("depthwise") else 1,
    )
    return build("Transpose", sums, perm=_TO_NHWC)


def _xnor_popcount(build: Builder, x: str, weights: str) -> str:
    """A weight of 1 counts the bit, and one of 0 counts 1 less the bit."""
    bits = build.constant(weights)
    return build("Add", product(build, x, build.name(2 * bits - 1)), (1 - bits).sum(0))


def _im2col(build: Builder, x: str, **attributes: Any) -> str:
    columns = build("Im2Col", x, domain=QONNX, **attributes)
    _, *sides, channels = build.shape(x)
    size = np.array(attributes["kernel_size"])
    room = np.reshape(attributes.get("pad_amount", [0] * 4), (2, 2)).sum(0) + sides
    counts = (room - (size - 1) * attributes.get("dilations", 1) - 1) // attributes["stride"] + 1
    build.network.shapes[columns] = (1, *counts.tolist(), int(size.prod()) * channels)
    return columns


def _in_nchw(build: Builder, op: str, x: str, **attributes: Any) -> str:
    result = build(op, build("Transpose", x, perm=_TO_NCHW), **attributes)
    return build("Transpose", result, perm=_TO_NHWC)


def _quant_average_pool(build: Builder, x: str, **attributes: Any) -> str:
    window = {"kernel_shape": [attributes["kernel"]] * 2, "strides": [attributes["stride"]] * 2}
    if attributes.get("data_layout") == "NHWC":
        mean = _in_nchw(build, "AveragePool", x, **window)
    else:
        mean = build("AveragePool", x, **window)
    area = math.prod(window["kernel_shape"])
    shift = max(((2 ** attributes["ibits"] - 1) * area).bit_length() - attributes["obits"], 0)
    return build("Floor", build("Div", build("Round", build("Mul", mean, area)), 2**shift))


_OPERATORS: dict[str, Callable[..., str]] = {
    "BipolarQuant": lambda build, x, scale: build("Mul", _sign(build, x), scale),
    "DebugMarker": lambda _build, x, **_attributes: x,
    "Im2Col": _im2col,
    "IntQuant": _quant,
    "MaxPoolNHWC": lambda build, x, **attributes: _in_nchw(build, "MaxPool", x, **attributes),
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "QuantAvgPool2d": _quant_average_pool,
    "Trunc": _trunc,
    "XnorPopcountMatMul": _xnor_popcount,
}
