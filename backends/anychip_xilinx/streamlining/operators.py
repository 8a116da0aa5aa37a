"""What each of ONNX's operators does to the signals that it reads."""

from collections.abc import Sequence

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Network, attributes_of
from anychip_xilinx.network.building import MOVES, evaluate
from anychip_xilinx.streamlining import activations, images, products, sums
from anychip_xilinx.streamlining.layers import Unmappable
from anychip_xilinx.streamlining.signals import Part, Signal, reordering

MATRICES = ("Conv", "ConvTranspose", "MatMul")
AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")
POOLS = (*AVERAGES, "GlobalMaxPool", "MaxPool", "ReduceMax")
_RULES = {
    **dict.fromkeys(activations.OPERATORS, activations.apply),
    **dict.fromkeys(POOLS, images.pool),
    "Conv": products.convolution,
    "ConvTranspose": products.convolution,
    "MatMul": products.matmul,
    "Pad": images.pad,
    "Resize": images.resize,
}
_CURVES = ("Abs", "Erf", "Gelu", "HardSwish", "Mish", "Swish")


def map_node(
    network: Network, node: onnx.NodeProto, signals: Sequence[Signal]
) -> dict[str, Signal]:
    """From the signals of its inputs that are not constant. Raises Unmappable."""
    op, first = node.op_type, signals[0]
    if op == "Concat":
        return {node.output[0]: _concat(network, node, signals)}
    if len(signals) == 2 and op in ("Add", "Sub"):
        return {node.output[0]: _add(first, signals[1], 1 if op == "Add" else -1)}
    if op in _CURVES or (op == "Mul" and len(signals) == 2 and _share_a_stream(*signals)):
        raise activations.unknown_function()
    if len(signals) == 1 and op in _RULES:
        return {node.output[0]: _RULES[op](network, node, first)}
    if len(signals) == 1 and op in MOVES and node.input[0] not in network.constants:
        moved = evaluate(network, node, first.places)
        return {n: attrs.evolve(first, places=p) for n, p in zip(node.output, moved, strict=True)}
    if op == "TopK":
        return {node.output[1]: _top_k(network, node, first)}
    what = f"a {op} of two tensors" if len(signals) > 1 else op
    raise Unmappable(
        f"FINN has no integer layer for {what}", "Move it to the model's end, or do without it."
    )


def _share_a_stream(first: Signal, second: Signal) -> bool:
    return first.parts[0].layer is second.parts[0].layer


def _concat(network: Network, node: onnx.NodeProto, signals: Sequence[Signal]) -> Signal:
    if len(signals) < len(node.input) or len({signal.pixels for signal in signals}) > 1:
        raise Unmappable(
            "the FPGA joins only the channels of tensors with the same pixels",
            "Concatenate along the channels.",
        )
    channels, start, places = sum(signal.channels for signal in signals), 0, []
    for signal in signals:
        pixel, channel = np.divmod(signal.places, signal.channels)
        places.append(pixel * channels + start + channel)
        start += signal.channels
    parts = tuple(part for signal in signals for part in signal.parts)
    return Signal(parts, np.concatenate(places, attributes_of(node)["axis"]))


def _add(first: Signal, second: Signal, sign: int) -> Signal:
    if first.places.shape != second.places.shape:
        raise Unmappable("its two sides differ in shape", "Add tensors of the same shape.")
    a, b = first.joined(), second.joined()
    if not np.array_equal(first.places, second.places) or a.layer.size != b.layer.size:
        raise reordering()
    if a.layer.shape != b.layer.shape:
        b = Signal((b,), second.places).reshaped(a.layer.shape).parts[0]
    gain, offset = b.gain_and_offset()
    return Signal((sums.add(a, Part.linear(b.layer, sign * gain, sign * offset)),), first.places)


def _top_k(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    attributes, (values, indices) = attributes_of(node), node.output
    is_last = values not in network.outputs and not any(map(network.readers, node.output))
    is_plain = attributes.get("axis", -1) in (-1, 1) and attributes.get("largest", 1)
    part = signal.joined()
    is_flat = part.layer.size == part.layer.channels
    is_in_order = np.array_equal(signal.places, [np.arange(part.layer.size)])
    if not (is_last and is_plain and is_flat and is_in_order):
        raise Unmappable("the FPGA gives only the best classes of a flat row", "Use top1=True.")
    gain, offset = part.gain_and_offset()
    scores, _, _ = sums.in_one_unit(Part.linear(part.layer, gain, offset - offset[0]), True)
    shape = (*scores.shape[:-1], network.shapes[indices][-1])
    best = scores.then("top_k", shape=shape, low=0, high=scores.channels - 1)
    return Signal.of([Part(best)], network.shapes[indices])
