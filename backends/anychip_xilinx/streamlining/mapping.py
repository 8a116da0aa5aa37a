"""One walk through a network, which puts on the FPGA all that it can until the host is needed."""

import math
from collections.abc import Set

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Array, Network, attributes_of, label
from anychip_xilinx.streamlining import images, layers, operators, products
from anychip_xilinx.streamlining.layers import Layer, Unmappable
from anychip_xilinx.streamlining.operators import AVERAGES, MATRICES, POOLS
from anychip_xilinx.streamlining.signals import Part, Signal

_MOST_INPUT_BITS = 16
_ON_IMAGES = (*POOLS, "Conv", "ConvTranspose", "Resize")


@attrs.frozen
class Obstacle:
    """A layer that the FPGA cannot run."""

    layer: str
    cause: str
    cure: str


@attrs.frozen
class Source:
    """A tensor of whole numbers that the host sends."""

    tensor: str
    places: Array  # of its values in the stream
    bipolar: bool


@attrs.define
class Mapping:
    """A node is known by its first output. The host can make any tensor that is not past a sum."""

    network: Network
    signals: dict[str, Signal] = attrs.Factory(dict)
    sources: dict[Layer, Source] = attrs.Factory(dict)
    summing: list[str] = attrs.Factory(list)  # the matrix layers and averages on the FPGA
    past_a_sum: set[str] = attrs.Factory(set)
    late: dict[str, Obstacle] = attrs.Factory(dict)  # what the host makes after the FPGA, and why
    obstacles: dict[str, Obstacle] = attrs.Factory(dict)

    @classmethod
    def of(cls, network: Network, on_host: Set[str]) -> "Mapping":
        mapping = cls(network)
        for name in network.inputs:
            mapping._offer(name)
        for node in network.nodes:
            mapping._take(node, on_host)
        return mapping

    def _take(self, node: onnx.NodeProto, on_host: Set[str]) -> None:
        variables, outputs = self.network.variables(node), list(filter(None, node.output))
        if obstacle := next((self.late[name] for name in variables if name in self.late), None):
            self.late |= dict.fromkeys(outputs, obstacle)
            return
        if outputs[0] in on_host:
            return
        is_past = not self.past_a_sum.isdisjoint(variables)
        try:
            made = operators.map_node(self.network, node, self._inputs_of(node))
        except Unmappable as error:
            self.obstacles[outputs[0]] = obstacle = Obstacle(label(node), error.cause, error.cure)
            if is_past:
                self.late |= dict.fromkeys(outputs, obstacle)
            else:
                self._offer(outputs[0])
            return
        self.signals |= made
        self._name_new_layers(made, label(node))
        if node.op_type in (*MATRICES, *AVERAGES):
            self.summing.append(outputs[0])
        if is_past or node.op_type in (*MATRICES, *AVERAGES):
            self.past_a_sum.update(outputs)
        elif any(part.curve for signal in made.values() for part in signal.parts):
            self._offer(outputs[0])  # The host can run a quantiser of more bits than thresholds.

    def _inputs_of(self, node: onnx.NodeProto) -> list[Signal]:
        if node.op_type in MATRICES:
            products.weights_of(self.network, node)  # Its own fault is named before its input's.
        for name in self.network.variables(node):
            if name not in self.signals:
                raise self._explain_floats(name)
        return [self.signals[name] for name in self.network.variables(node)]

    def _explain_floats(self, tensor: str) -> Unmappable:
        network = self.network
        while (node := network.producer(tensor)) and node.op_type not in MATRICES:
            if tensor in network.levels:
                return Unmappable(
                    f"{label(node)} gives it values of over {_MOST_INPUT_BITS} bits",
                    "Give that quantiser fewer bits.",
                )
            tensor = next((n for n in network.variables(node) if n not in self.signals), "")
        if tensor not in network.inputs:
            return Unmappable("its input is not quantised", "Put a quantiser before it.")
        return Unmappable(
            "the model's input has no integer type",
            "Put a quantiser before it. Or, if the input holds whole numbers, say so with "
            "input_type: binary, bipolar, uint8...",
        )

    def _name_new_layers(self, made: dict[str, Signal], origin: str) -> None:
        waiting = [part.layer for signal in made.values() for part in signal.parts]
        while waiting:
            layer = waiting.pop()
            if not layer.origin:
                layer.origin = origin
                waiting += layer.inputs

    def _offer(self, tensor: str) -> None:
        """Give it a stream from the host, if it holds whole numbers."""
        levels = self.network.levels.get(tensor)
        if not levels or layers.bits_for(levels.low, levels.high) > _MOST_INPUT_BITS:
            return
        order = _order_wanted(self.network, tensor)
        places = np.argsort(order, None).reshape(self.network.shapes[tensor])
        low, high = (0, 1) if levels.bipolar else (levels.low, levels.high)
        layer = Layer("input", [], order.shape, low, high, origin=f"Input {tensor!r}")
        self.sources[layer] = Source(tensor, places, levels.bipolar)
        part = Part.linear(layer, 2, -1) if levels.bipolar else Part(layer)
        self.signals[tensor] = Signal((part,), places)


def _order_wanted(network: Network, tensor: str) -> Array:
    """The numbers of a tensor's values, laid out as the first layer that cares will read them."""
    shape = network.shapes[tensor]
    order, axis = np.arange(math.prod(shape)).reshape(shape), 1
    while node := next(iter(network.readers(tensor)), None):
        shape = network.shapes[node.output[0]]
        if node.op_type == "MatMul":
            return order.ravel() if order.size == order.shape[-1] else order[0]
        if node.op_type == "Transpose":
            order = order.transpose(attributes_of(node).get("perm"))
        elif node.op_type == "Reshape":
            order = order.reshape(shape)
        elif node.op_type in _ON_IMAGES or shape != order.shape:
            if node.op_type == "Pad":
                axis = images.channel_axis_of_pad(network, node)
            break
        tensor = node.output[0]
    if order.ndim not in (3, 4) or len(order) != 1:
        return order.ravel()
    image: Array = np.moveaxis(order, axis, -1)[0]
    return image if image.ndim == 3 else image[:, None]


def work_of(network: Network, node: onnx.NodeProto) -> int:
    """Its multiply-adds for one row."""
    if node.op_type not in MATRICES:
        return 0
    source, weights = (network.shapes[name] for name in node.input[:2])
    if node.op_type == "MatMul":
        return math.prod(network.shapes[node.output[0]]) * source[-1]
    pixels = source if node.op_type == "ConvTranspose" else network.shapes[node.output[0]]
    return math.prod(pixels[2:]) * math.prod(weights)
