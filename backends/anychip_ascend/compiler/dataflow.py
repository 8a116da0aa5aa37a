"""Which tensors of an ONNX graph depend on its inputs' values, and which have a size that does."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import onnx
from onnx import helper

from anychip.hal import graphs_in, subgraphs

SIZED_BY_DATA = frozenset({"NonMaxSuppression", "NonZero", "Unique", "Compress"})
READS_SHAPE = ("Shape", "Size")
RANDOM = ("Bernoulli", "Multinomial", "Random")  # how the names of such operators start

_SHAPE_SIZED = 1024  # A weight with more values holds no shape, so inference needs only its type.

# The inputs whose values set the size of an operator's result.
_SIZE_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(None)),
    **dict.fromkeys(("Expand", "Reshape", "Slice", "Split", "Tile", "TopK"), slice(1, None)),
    **dict.fromkeys(("OneHot", "Pad", "SplitToSequence", "Upsample"), slice(1, 2)),
    "Resize": slice(2, None),
}


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These, and those of their subgraphs."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body.node)


def tensors_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside themselves."""
    names = set(node.input)
    for body in subgraphs(node):
        read = {value.name for value in body.output}.union(*map(tensors_read, body.node))
        own = {value.name for value in (*body.input, *body.initializer)}
        names |= read - own.union(*(inner.output for inner in body.node))
    return names - {""}


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """What ONNX can tell of each tensor, in subgraphs too. It may raise InferenceError."""
    graph = model.graph
    small = [t for t in graph.initializer if np.prod(t.dims) <= _SHAPE_SIZED]
    declared = {value.name for value in (*graph.input, *small)}
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in declared
    ]
    body = helper.make_graph(graph.node, "types", [*graph.input, *large], graph.output, small)
    light = helper.make_model(body, opset_imports=model.opset_import)
    typed = onnx.shape_inference.infer_shapes(light).graph
    _, *inner = graphs_in(typed)
    return {
        value.name: value.type.tensor_type
        for body in (*inner, typed)
        for value in (*body.input, *body.value_info, *body.output)
    }


class Dataflow:
    """A graph's nodes go by their indices. A tensor is live if the inputs' values affect it."""

    def __init__(self, graph: onnx.GraphProto, inputs: Iterable[str]) -> None:
        self.nodes = list(graph.node)
        self.reads = [tensors_read(node) for node in self.nodes]
        self.live = _live_tensors(graph, inputs)
        self._producers = {
            name: index for index, node in enumerate(self.nodes) for name in node.output if name
        }

    def sized_by_data(self, outputs_are_fixed: bool) -> set[int]:
        """A branch or a loop may keep its sizes. Fixed outputs are taken to show that it does."""
        return {
            index
            for index, node in enumerate(self.nodes)
            if _is_sized_by_data(node, self.live, outputs_are_fixed)
        }

    def outputs_of(self, nodes: Iterable[int]) -> set[str]:
        return {name for index in nodes for name in self.nodes[index].output if name}

    def descendants(self, nodes: Collection[int]) -> set[int]:
        """These nodes, and all that need their results."""
        found = set(nodes)
        results = self.outputs_of(nodes)
        for index, node in enumerate(self.nodes):
            if not results.isdisjoint(self.reads[index]):
                found.add(index)
                results.update(node.output)
        return found

    def ancestors(
        self, tensors: Iterable[str], is_given: Callable[[str], bool] = lambda _: False
    ) -> set[int]:
        """The nodes that it takes to compute these tensors from those that are given."""
        found = set()
        wanted = list(tensors)
        while wanted:
            name = wanted.pop()
            index = self._producers.get(name)
            if index is not None and index not in found and not is_given(name):
                found.add(index)
                wanted += self.reads[index]
        return found


def _live_tensors(graph: onnx.GraphProto, given: Iterable[str]) -> set[str]:
    live = set(given) - {""}
    for node in graph.node:
        if node.op_type in (*READS_SHAPE, "EyeLike"):
            continue
        values = node.input[:1] if node.op_type == "CastLike" else node.input
        results = (
            value.name in inside for body, inside in _bodies(node, live) for value in body.output
        )
        if not live.isdisjoint(values) or node.op_type.startswith(RANDOM) or any(results):
            live.update(filter(None, node.output))
    return live


def _bodies(node: onnx.NodeProto, live: set[str]) -> Iterator[tuple[onnx.GraphProto, set[str]]]:
    """Each subgraph, with the tensors that are live in it."""
    for body in subgraphs(node):
        if node.op_type == "Loop":
            yield body, _live_in_loop(node, body, live)
        else:
            yield body, _live_tensors(body, live | {value.name for value in body.input})


def _live_in_loop(loop: onnx.NodeProto, body: onnx.GraphProto, live: set[str]) -> set[str]:
    """A carried value is live if it starts so or becomes so. A count of steps does neither."""
    carried = list(zip(body.input[1:], loop.input[1:], body.output, strict=False))
    given = live | {value.name for value, first, _ in carried if first in live}
    while True:
        inside = _live_tensors(body, given)
        changed = {value.name for value, _, result in carried if result.name in inside}
        if changed <= given:
            return inside
        given |= changed


def _is_sized_by_data(node: onnx.NodeProto, live: set[str], outputs_are_fixed: bool) -> bool:
    if node.op_type in SIZED_BY_DATA:
        return not live.isdisjoint(node.input[1:] if node.op_type == "Compress" else node.input)
    if node.op_type in _SIZE_INPUTS:
        return not live.isdisjoint(node.input[_SIZE_INPUTS[node.op_type]])
    for body, inside in _bodies(node, live):
        if any(_is_sized_by_data(inner, inside, outputs_are_fixed) for inner in body.node):
            return True
        if node.op_type == "Loop":
            conditions = [*node.input[:2], *(value.name for value in body.output[:1])]
            stacks_results = len(node.output) > len(node.input[2:])
            if not inside.isdisjoint(conditions) and (stacks_results or not outputs_are_fixed):
                return True
    return node.op_type == "If" and not live.isdisjoint(node.input) and not outputs_are_fixed
