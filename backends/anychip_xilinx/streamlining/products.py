"""Dense, convolution and transposed convolution layers."""

import functools
import itertools
import math
from collections.abc import Iterator

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Array, Network, attributes_of
from anychip_xilinx.streamlining import layers, sums
from anychip_xilinx.streamlining.images import Image, fitted, in_2d, window_of
from anychip_xilinx.streamlining.layers import Layer, Unmappable, Window
from anychip_xilinx.streamlining.signals import Part, Signal

_MOST_WEIGHT = 2**15 - 1


@attrs.frozen
class _Geometry:
    """How a layer goes over its input. With no window it takes a pixel, or else the whole frame."""

    window: Window | None = None
    padding: tuple[int, ...] = (0, 0, 0, 0)
    spacing: tuple[int, ...] = (1, 1)  # of the input's pixels, with zeros between
    is_dense: bool = False

    @property
    def adds_zeros(self) -> bool:
        return any(self.padding) or max(self.spacing) > 1

    def product(self, source: Layer, weights: Array, is_depthwise: bool) -> Layer:
        if max(self.spacing) > 1:
            sides = ((np.array(source.shape[:2]) - 1) * self.spacing + 1).tolist()
            source = source.then(
                "spread",
                shape=(*sides, source.channels),
                window=Window((1, 1), self.spacing),
                low=min(source.low, 0),
                high=max(source.high, 0),
            )
        source = layers.padded(source, self.padding)
        window, pixels = None, () if self.is_dense else source.shape[:-1]
        if self.window and (is_depthwise or math.prod(self.window.size + self.window.stride) > 1):
            window, pixels = fitted(self.window, source)
        return source.then(
            "depthwise" if is_depthwise else "product",
            shape=(*pixels, weights.shape[1]),
            window=window,
            values=weights,
            **layers.range_of_sums(source, weights),
        )


def weights_of(network: Network, node: onnx.NodeProto) -> tuple[Array, Array]:
    """Whole numbers as taps by inputs by outputs, within each group, and each output's scale."""
    weights = network.weights_of(node.input[1])
    if node.input[1] not in network.constants or network.variables(node)[1:]:
        raise Unmappable("its weights depend on the input", "Give it weights that are constant.")
    if not weights or np.abs(weights.levels).max() > _MOST_WEIGHT:
        raise Unmappable(
            "its weights are not quantised",
            "Give them a quantiser, as QuantConv2d and QuantLinear have, of 16 bits or fewer.",
        )
    if node.op_type == "MatMul" and weights.levels.ndim != 2:
        raise Unmappable("its weights are not one matrix", "Use a dense layer.")

    def arranged(array: Array) -> Array:
        if node.op_type == "MatMul":
            return array[None]
        kernels = array.reshape(*array.shape[:2], -1)
        if node.op_type == "Conv":
            return kernels.transpose(2, 1, 0)
        groups = np.split(kernels[..., ::-1], attributes_of(node).get("group", 1))
        return np.concatenate(groups, 1).transpose(2, 0, 1)

    levels, scales = arranged(weights.levels * np.sign(weights.scales)), arranged(weights.scales)
    largest = np.abs(scales).max((0, 1))
    if ((np.abs(scales) != largest) & (levels != 0)).any():
        raise Unmappable(
            "its weights have several scales within one output channel",
            "Quantise them per tensor or per output channel.",
        )
    return levels, largest


def matmul(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    weights, scales = weights_of(network, node)
    if signal.places.size == signal.places.shape[-1]:
        # Each value of a frame has a row, so that a flatten costs nothing.
        rows = np.zeros((math.prod(signal.pixels) * signal.channels, len(scales)))
        np.add.at(rows, signal.places.ravel(), weights[0])
        by_pixel = rows.reshape(-1, signal.channels, len(scales))
        part = _multiply(signal, by_pixel, _Geometry(is_dense=True))
    else:
        signal, channels = signal.in_pixels(signal.places[0])
        part = _multiply(signal, _on_channels(signal, channels, weights), _Geometry())
    return Signal.of([_finish(part, scales, 0)], network.shapes[node.output[0]])


def convolution(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    (weights, scales), image = weights_of(network, node), Image.of(signal)
    signal, shape = image.signal, network.shapes[node.output[0]]
    geometry, groups = _geometry_of(network, node), attributes_of(node).get("group", 1)
    is_in_order = np.array_equal(image.channels, np.arange(signal.channels))
    if 1 < groups == signal.channels == len(scales) and is_in_order:
        part = _multiply_depthwise(signal.joined(), weights[:, 0], geometry)
    else:
        whole = _on_channels(signal, image.channels, _ungrouped(weights, groups))
        part = _multiply(signal, whole, geometry)
    bias = network.constants[node.input[2]] if any(node.input[2:]) else 0
    result = Signal.of([_finish(part, scales, bias)], (1, -1, len(scales)))
    return attrs.evolve(result, places=result.places.transpose(0, 2, 1).reshape(shape))


def _geometry_of(network: Network, node: onnx.NodeProto) -> _Geometry:
    attributes = attributes_of(node) | {"kernel_shape": network.shapes[node.input[1]][2:]}
    window, padding = window_of(attributes)
    if node.op_type == "Conv":
        return _Geometry(window, padding)
    # It is a convolution with the kernel turned, over pixels that have zeros between them.
    sides, results = (in_2d(network.shapes[n][2:], 1) for n in (node.input[0], node.output[0]))
    spread = (np.array(sides) - 1) * window.stride + 1
    cut = np.array(padding[:2])
    if "pads" not in attributes:
        extra = in_2d(attributes.get("output_padding", [0]), 0)
        total = spread + window.span - 1 + extra - results
        cut = total // 2 if attributes["auto_pad"] == "SAME_UPPER" else total - total // 2
    before = window.span - 1 - cut
    after = results - spread - before + window.span - 1
    if min(*before, *after) < 0:
        raise Unmappable("it crops more than its kernel adds", "Use padding below the kernel size.")
    inner = attrs.evolve(window, stride=(1, 1))
    return _Geometry(inner, (*before.tolist(), *after.tolist()), window.stride)


def _ungrouped(weights: Array, groups: int) -> Array:
    """FINN has whole and depthwise convolutions. Other groups become blocks of a whole one."""
    taps, inputs, outputs = weights.shape
    blocks = weights.reshape(taps, 1, inputs, groups, -1) * np.eye(groups)[:, None, :, None]
    whole: Array = blocks.reshape(taps, groups * inputs, outputs)
    return whole


def _on_channels(signal: Signal, channels: Array, weights: Array) -> Array:
    """With a row for each of the stream's channels, which a slice or a shuffle may have moved."""
    whole = np.zeros((len(weights), signal.channels, weights.shape[2]))
    np.add.at(whole.swapaxes(0, 1), channels, weights.swapaxes(0, 1))
    return whole


def _finish(part: Part, scales: Array | float, bias: Array | int) -> Part:
    gain, offset = part.gain_and_offset()
    return Part.linear(part.layer, gain * scales, offset * scales + bias)


def _multiply(signal: Signal, weights: Array, geometry: _Geometry) -> Part:
    """Each run of channels with a scale of its own gets a layer, and their sums are added."""
    results = []
    for source, unit, offset, rows in _operands(signal, weights, geometry.adds_zeros):
        matrix = rows.reshape(-1, rows.shape[2])
        part = _product(source, matrix, geometry, is_depthwise=False)
        results.append(_finish(part, unit, np.einsum("tco,c->o", rows, offset)))
    return functools.reduce(sums.add, results)


def _operands(
    signal: Signal, weights: Array, needs_zero: bool
) -> Iterator[tuple[Layer, float, Array, Array]]:
    """A stream, its unit, what each channel's zero stands for, and those channels' weights."""
    pairs = zip(signal.parts, signal.split(weights, 1), strict=True)
    used = [(part, rows) for part, rows in pairs if rows.any()]
    operands = []
    for part, rows in used or [(signal.parts[0], signal.split(weights, 1)[0])]:
        gain, offset = part.gain_and_offset()
        signs = np.where(gain < 0, -1, 1)  # Weights take them for nothing.
        positive = Part.linear(part.layer, gain * signs, offset * signs)
        operands.append((*sums.in_one_unit(positive, needs_zero), rows * signs[:, None]))
    for unit, run in itertools.groupby(operands, lambda operand: operand[1]):
        sources, _, offsets, rows_of_each = zip(*run, strict=True)
        source = layers.concatenated(sources)
        yield source, unit, np.concatenate(offsets), np.concatenate(rows_of_each, 1)


def _multiply_depthwise(source: Part, weights: Array, geometry: _Geometry) -> Part:
    part = sums.centred(source) if geometry.adds_zeros else source
    gain, offset = part.gain_and_offset()
    return _finish(_product(part.layer, weights, geometry, True), gain, offset * weights.sum(0))


def _product(source: Layer, weights: Array, geometry: _Geometry, is_depthwise: bool) -> Part:
    """The sums of the stream's integers times `weights`, in a form that FINN has code for.

    It has none for a 1-bit operand that is 0 or 1, but for XNOR on both sides.
    """
    if source.is_bits and (np.abs(weights) == 1).all() and not is_depthwise:
        counts = geometry.product(source, (weights + 1) / 2, is_depthwise)
        counts.xnor, counts.low, counts.high = True, 0, len(weights)
        return Part.linear(counts, 1, -(weights < 0).sum(0))
    gain, offset = np.ones(weights.shape[1]), np.zeros(weights.shape[1])
    if source.is_bits and geometry.adds_zeros:
        source, gain = layers.scaled(source, np.array([2])), gain / 2
        source.high = 2
    elif source.is_bits:
        source, gain, offset = as_bipolar(source), gain / 2, weights.sum(0) / 2
    if np.ptp(np.append(weights, 0)) < 2:  # FINN would narrow them to one bit.
        gain = gain * weights.any() / 2
        weights = 2 * weights + 2 * (not weights.any())
    return Part.linear(geometry.product(source, weights, is_depthwise), gain, offset)


def as_bipolar(bits: Layer) -> Layer:
    return bits.then("threshold", values=np.ones((1, 1)), low=-1, high=1, bipolar=True)
