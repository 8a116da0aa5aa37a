"""Operators on an image's pixels: pooling, padding and upsampling. A 1-D signal is one column."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Array, Network, attributes_of
from anychip_xilinx.streamlining import layers, sums
from anychip_xilinx.streamlining.layers import Layer, Unmappable, Window
from anychip_xilinx.streamlining.signals import Part, Signal, Step

_POSITIONS = {  # in the input, of an output's pixel
    "asymmetric": lambda at, factor: at / factor,
    "half_pixel": lambda at, factor: (at + 0.5) / factor - 0.5,
    "half_pixel_symmetric": lambda at, factor: (at + 0.5) / factor - 0.5,
    "pytorch_half_pixel": lambda at, factor: (at + 0.5) / factor - 0.5,
    "tf_half_pixel_for_nn": lambda at, factor: (at + 0.5) / factor,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@attrs.frozen
class Image:
    """A signal whose pixels are the tensor's."""

    signal: Signal
    channels: Array  # the stream's, for each of the tensor's

    @classmethod
    def of(cls, signal: Signal, channel_axis: int = 1) -> "Image":
        if signal.places.ndim not in (3, 4) or len(signal.places) != 1:
            raise Unmappable(
                "its input is neither an image nor a 1-D signal", "Use 1-D or 2-D layers."
            )
        places = np.moveaxis(signal.places, channel_axis, -1)[0]
        return cls(*signal.in_pixels(places if places.ndim == 3 else places[:, None]))

    def replaced(
        self, parts: Sequence[Part], shape: Sequence[int], channel_axis: int = 1
    ) -> Signal:
        """Parts with the same channels, as a tensor of `shape`."""
        whole = Signal.of(parts, (1, -1, self.signal.channels)).places[..., self.channels]
        places = whole if channel_axis != 1 else whole.transpose(0, 2, 1)
        return Signal(tuple(parts), places.reshape(shape))


def in_2d(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (*values, filler)[:2]


def window_of(attributes: dict[str, Any]) -> tuple[Window, tuple[int, ...]]:
    """With its padding."""
    size = attributes["kernel_shape"]
    pairs = size, attributes.get("strides", [1]), attributes.get("dilations", [1])
    pads = attributes.get("pads", [0, 0] * len(size))
    padding = in_2d(pads[: len(size)], 0) + in_2d(pads[len(size) :], 0)
    return Window(*(in_2d(pair, 1) for pair in pairs)), padding


def fitted(window: Window, source: Layer) -> tuple[Window, tuple[int, ...]]:
    """With the pixels that it makes. FINN takes no stride that is longer than the image."""
    sides = source.shape[:2]
    stride = np.minimum(window.stride, sides).tolist()
    return attrs.evolve(window, stride=stride), window.positions(sides)


def pool(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    attributes, shape = attributes_of(node), network.shapes[node.output[0]]
    if any(node.output[1:]):
        raise Unmappable("it gives the places of its maxima", "Upsample without them.")
    image, axis = _pooled_image(network, node, signal)
    sides = image.signal.pixels
    window = Window(sides, sides)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    if "kernel_shape" in attributes:
        window, padding = window_of(attributes)
        # With ceil_mode, the last window reaches past the padding.
        needed = (np.array(in_2d(shape[2:], 1)) - 1) * window.stride + window.span
        beyond = (needed - sides - padding[:2] - padding[2:]).clip(0)
        counts_all = attributes.get("count_include_pad") or not any(padding)
        if node.op_type == "AveragePool" and (beyond.any() or not counts_all):
            raise Unmappable(
                "its windows at the edge have divisors of their own",
                "Use count_include_pad=True and ceil_mode=False.",
            )
        padding = (*padding[:2], *(beyond + padding[2:]).tolist())
    if "Max" in node.op_type:
        parts = [_maximum(part, window, padding) for part in image.signal.parts]
    else:
        divisor = 1 if node.op_type == "ReduceSum" else math.prod(window.size)
        parts = [_average(part, window, padding, divisor) for part in image.signal.parts]
    return image.replaced(parts, shape, axis)


def _pooled_image(network: Network, node: onnx.NodeProto, signal: Signal) -> tuple[Image, int]:
    """With the axis of its channels."""
    if not node.op_type.startswith("Reduce"):
        return Image.of(signal), 1
    rank = signal.places.ndim
    axes = network.constants.get(node.input[-1], attributes_of(node).get("axes", range(rank)))
    kept = sorted(set(range(rank)) - {axis % rank for axis in axes})
    if kept not in ([0, 1], [0, rank - 1]):
        raise Unmappable("it reduces other axes than the pixels", "Use a pooling layer.")
    return Image.of(signal, kept[1]), kept[1]


def _maximum(source: Part, window: Window, padding: Sequence[int]) -> Part:
    part = source.rising()
    if any(padding) and part.layer.low < 0:  # The padding unit gives zeros, which must never win.
        low = np.full(part.layer.channels, part.layer.low, part.dtype)
        part = part.reading(layers.shifted(part.layer, -low), Step(np.add, (low,)))
    layer = layers.padded(part.layer, padding)
    window, pixels = fitted(window, layer)
    if math.prod(window.size + window.stride) > 1:
        layer = layer.then("max", shape=(*pixels, layer.channels), window=window)
    return attrs.evolve(part, layer=layer)


def _average(source: Part, window: Window, padding: Sequence[int], divisor: int) -> Part:
    part = sums.centred(source) if any(padding) else source
    (gain, offset), area = part.gain_and_offset(), math.prod(window.size)
    layer = layers.padded(part.layer, padding)
    window, pixels = fitted(window, layer)
    if math.prod(window.size + window.stride) > 1:
        ends = {"low": area * layer.low, "high": area * layer.high}
        layer = layer.then("sum", shape=(*pixels, layer.channels), window=window, **ends)
    return Part.linear(layer, gain / divisor, offset * area / divisor)


def channel_axis_of_pad(network: Network, node: onnx.NodeProto) -> int:
    before, after = network.shapes[node.input[0]], network.shapes[node.output[0]]
    return 1 if before[1] == after[1] else len(before) - 1


def pad(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    rank, axis = signal.places.ndim, channel_axis_of_pad(network, node)
    given = [network.constants.get(name) for name in (*node.input[1:], "", "")]
    widths = np.zeros((2, rank), int)
    widths[:, slice(None) if given[2] is None else given[2]] = network.constants[
        node.input[1]
    ].reshape(2, -1)
    is_zeros = attributes_of(node).get("mode", "constant") == "constant" and not np.any(given[1])
    if not is_zeros or widths.min() < 0 or widths[:, [0, axis]].any():
        raise Unmappable(
            "the FPGA pads only an image's sides, and only with zeros", "Pad the sides with zeros."
        )
    image = Image.of(signal, axis)
    before, after = np.delete(widths, [0, axis], 1).tolist()
    padding = in_2d(before, 0) + in_2d(after, 0)
    parts = map(sums.centred, image.signal.parts)
    parts_padded = [attrs.evolve(p, layer=layers.padded(p.layer, padding)) for p in parts]
    return image.replaced(parts_padded, network.shapes[node.output[0]], axis)


def resize(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    attributes, shape = attributes_of(node), network.shapes[node.output[0]]
    factors = np.divide(shape, signal.places.shape)
    scales = network.constants.get(node.input[2]) if any(node.input[2:3]) else None
    is_whole = (factors % 1 == 0).all() and (scales is None or (scales % 1 == 0).all())
    position = _POSITIONS.get(attributes.get("coordinate_transformation_mode", "half_pixel"))
    nearest = _NEAREST[attributes.get("nearest_mode", "round_prefer_floor")]
    is_nearest = attributes.get("mode", "nearest") == "nearest" and (factors[:2] == 1).all()
    repeats = position and not any(nearest(position(np.arange(f), f)).any() for f in factors)
    if not (is_whole and is_nearest and repeats):
        raise Unmappable(
            "the FPGA resizes only by repeating each pixel",
            "Use mode='nearest' with a whole factor, or a transposed convolution.",
        )
    image, stride = Image.of(signal), in_2d(factors[2:].astype(int).tolist(), 1)
    pixels = np.multiply(image.signal.pixels, stride).tolist()

    def repeated(part: Part) -> Part:
        size, window = (*pixels, part.layer.channels), Window((1, 1), stride)
        return attrs.evolve(part, layer=part.layer.then("repeat", shape=size, window=window))

    return image.replaced(list(map(repeated, image.signal.parts)), shape)
