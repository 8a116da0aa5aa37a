"""Divides a network between the host, the FPGA and the host again.

A frame goes through the FPGA once. Where the host must step in between layers, the FPGA gets the
run that has the most work.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Array, Network, Unconvertible, label
from anychip_xilinx.network.building import Builder
from anychip_xilinx.streamlining import layers
from anychip_xilinx.streamlining.layers import Layer
from anychip_xilinx.streamlining.mapping import Mapping, Obstacle, Source, work_of
from anychip_xilinx.streamlining.operators import MATRICES
from anychip_xilinx.streamlining.products import as_bipolar
from anychip_xilinx.streamlining.signals import Signal
from anychip_xilinx.streamlining.simplifying import simplify


@attrs.frozen
class Matrix:
    """A dense or convolution layer of the model."""

    layer: str
    work: int  # multiply-adds for one row
    obstacle: Obstacle | None  # what keeps it off the FPGA


@attrs.frozen
class Partition:
    """`before` gives the FPGA's inputs, and then what `after` takes behind the FPGA's outputs."""

    before: onnx.ModelProto
    inputs: Sequence[Layer]
    input_types: Sequence[str]  # of what the host gives. A bit may mean other values on the FPGA.
    outputs: Sequence[Layer]
    after: onnx.ModelProto
    matrices: Sequence[Matrix]


def partition(network: Network) -> Partition:
    """Raises Unconvertible if nothing would run on the FPGA."""
    work = {node.output[0]: work_of(network, node) for node in network.nodes}
    runs = list(_runs(network))
    best = max(runs, key=lambda run: (sum(work[name] for name in run.summing), len(run.summing)))
    matrices = [
        Matrix(label(node), work[node.output[0]], _obstacle(node.output[0], runs, best))
        for node in network.nodes
        if node.op_type in MATRICES
    ]
    if not best.summing or (matrices and all(matrix.obstacle for matrix in matrices)):
        raise Unconvertible(_explain_nothing(matrices))

    nodes_after, made, carried = _boundary(best)
    streams = {tensor: _as_one_stream(best.signals[tensor]) for tensor in made}
    ends = simplify([layer for layer, _, _ in streams.values()])
    outputs = list(dict.fromkeys(ends))
    inputs = [layer for layer in layers.in_order(outputs) if layer.kind == "input"]
    sources = [best.sources[layer] for layer in inputs]

    sent = [_send(network, source, layer) for source, layer in zip(sources, inputs, strict=True)]
    before = network.to_onnx(network.needed_for(sent + carried), network.inputs, sent + carried)
    tail = attrs.evolve(network, nodes=[])
    received = {layer: tail.new_tensor((1, *layer.shape)) for layer in outputs}
    renamed = {
        tensor: _receive(tail, received[layer], *streams[tensor][1:], best.signals[tensor].places)
        for tensor, layer in zip(made, ends, strict=True)
    }
    for node in nodes_after:
        tail.nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node)
        copy.input[:] = [renamed.get(name, name) for name in node.input]
    results = [renamed.get(name, name) for name in network.outputs]
    after = tail.to_onnx(tail.nodes, [*received.values(), *carried], results)
    types = [_type_of(source, layer) for source, layer in zip(sources, inputs, strict=True)]
    return Partition(before, inputs, types, outputs, after, matrices)


def _runs(network: Network) -> Iterator[Mapping]:
    """Each leaves to the host what the ones before it took. The last takes nothing."""
    on_host: set[str] = set()
    while True:
        yield (run := Mapping.of(network, on_host))
        if not run.summing:
            return
        on_host |= set(run.summing)


def _obstacle(matrix: str, runs: Sequence[Mapping], best: Mapping) -> Obstacle | None:
    if matrix in best.summing:
        return None
    own = next((run for run in runs if matrix in run.summing), None)
    if own is None:
        return next(run.obstacles[matrix] for run in runs if matrix in run.obstacles)
    return best.late.get(matrix) or own.late[best.summing[0]]


def _explain_nothing(matrices: Sequence[Matrix]) -> str:
    obstacle = next((matrix.obstacle for matrix in matrices if matrix.obstacle), None)
    if not obstacle:
        return "it has no dense or convolution layer, so nothing would run on the FPGA."
    return (
        f"nothing would run on the FPGA. {obstacle.layer} cannot, as {obstacle.cause}. "
        f"{obstacle.cure}"
    )


def _boundary(mapping: Mapping) -> tuple[list[onnx.NodeProto], list[str], list[str]]:
    """The host's last nodes, the tensors that it takes from the FPGA, and those that it keeps."""
    network = mapping.network
    needed, nodes, made = dict.fromkeys(network.outputs), [], []
    for node in reversed(network.nodes):
        wanted = [name for name in node.output if name in needed]
        if not wanted or not (wanted[0] in mapping.late or wanted[0] in mapping.past_a_sum):
            continue
        if wanted[0] in mapping.late or not _ends_a_stream(mapping, node, wanted[0]):
            nodes.append(node)
            needed |= dict.fromkeys(network.variables(node))
        else:
            made += wanted
    is_early = {
        name: name not in mapping.late and name not in mapping.past_a_sum for name in needed
    }
    carried = [name for name in needed if is_early[name] and name not in network.constants]
    return nodes[::-1], made[::-1], carried


def _ends_a_stream(mapping: Mapping, node: onnx.NodeProto, tensor: str) -> bool:
    """Whether the node has a layer of its own, from whose integers the host can get the tensor."""
    parts = mapping.signals[tensor].parts
    read = [mapping.signals[name].parts for name in mapping.network.variables(node)]
    is_new = parts[0].layer not in [part.layer for part in itertools.chain(*read)]
    is_only_moved = parts[0].layer.kind == "reshape"
    return is_new and not is_only_moved and not any(part.curve for part in parts)


def _as_one_stream(signal: Signal) -> tuple[Layer, Array, Array]:
    """With its gain and its offset."""
    part = signal.joined()
    (gain, offset), layer = part.gain_and_offset(), part.layer
    if layer.kind == "threshold" and layer.is_bits and (gain == 2).all() and (offset == -1).all():
        layer = attrs.evolve(as_bipolar(layer), origin=layer.origin)
        return layer, gain / 2, offset + 1
    return layer, gain, offset


def _type_of(source: Source, layer: Layer) -> str:
    if source.bipolar:
        return "BIPOLAR"
    return "BINARY" if layer.bipolar else layer.datatype


def _send(network: Network, source: Source, layer: Layer) -> str:
    order = np.argsort(source.places, None).reshape(1, *layer.shape)
    return _arrange(Builder(network, "a change of layout"), source.tensor, order)


def _receive(network: Network, stream: str, gain: Array, offset: Array, places: Array) -> str:
    build = Builder(network, "the last scale")
    gain, offset = (a[:1] if (a == a[0]).all() else a for a in (gain, offset))
    values = build("Add", build("Mul", stream, gain), offset)
    build = Builder(network, "a change of layout")
    values = _arrange(build, values, places)
    return values if build.shape(values) == places.shape else build.reshape(values, places.shape)


def _arrange(build: Builder, tensor: str, order: Array) -> str:
    """A tensor with the values that `order` numbers, in that order and in any shape."""
    shape = build.shape(tensor)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    if np.array_equal(numbers.ravel(), order.ravel()):
        return tensor
    if len(shape) <= 4:  # A transpose is much quicker than picking each value.
        for axes in itertools.permutations(range(1, len(shape))):
            if np.array_equal(numbers.transpose(0, *axes).ravel(), order.ravel()):
                return build("Transpose", tensor, perm=(0, *axes))
    return build("Gather", build.reshape(tensor, (1, numbers.size)), order.ravel(), axis=1)
