"""An ONNX model that is open for rewriting, with an index of who makes and reads each tensor."""

import collections
import graphlib
from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from anychip.graphs.graph import MODEL_FILE, WEIGHTS_FILE, Graph
from anychip.graphs.walking import graphs_in, subgraphs


def load_model(graph: Graph) -> onnx.ModelProto:
    """The graph's model, with any weights that it keeps in a file of their own."""
    model = onnx.load_model_from_string(graph.files[MODEL_FILE])
    for body in graphs_in(model.graph):
        for tensor in body.initializer:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                entries = {entry.key: entry.value for entry in tensor.external_data}
                start = int(entries.get("offset", 0))
                tensor.raw_data = graph.files[WEIGHTS_FILE][start : start + int(entries["length"])]
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")
    return model


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and every name that its bodies read."""
    names = list(node.input)
    for body in (inner for outer in subgraphs(node) for inner in graphs_in(outer)):
        names += [name for inner in body.node for name in inner.input]
        names += [output.name for output in body.output]
    return [name for name in names if name]


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads. Runtimes take any order, so tools leave any."""
    nodes = list(map(_copy, graph.node))
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    sources = {
        index: [makers[name] for name in names_read(node) if name in makers]
        for index, node in enumerate(nodes)
    }
    if any(source > index for index, earlier in sources.items() for source in earlier):
        graph.ClearField("node")
        graph.node.extend(nodes[i] for i in graphlib.TopologicalSorter(sources).static_order())


def operator_of(node: onnx.NodeProto | None) -> str:
    """Its type if it is a standard operator. Another domain may give a name another meaning."""
    return node.op_type if node is not None and node.domain in ("", "ai.onnx") else ""


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    for entry in node.attribute:
        if entry.name == name:
            return helper.get_attribute_value(entry)
    return default


def set_attribute(node: onnx.NodeProto, name: str, value: Any) -> None:
    """None removes it."""
    for entry in node.attribute:
        if entry.name == name:
            node.attribute.remove(entry)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def input_of(node: onnx.NodeProto, index: int) -> str:
    """An optional input's name, which is empty if it is left out."""
    return node.input[index] if index < len(node.input) else ""


def set_input(node: onnx.NodeProto, index: int, name: str) -> None:
    node.input.extend([""] * (index + 1 - len(node.input)))
    node.input[index] = name


class Editor:
    """Works on the main graph. The model itself changes only in `finish`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.outputs = frozenset(value.name for value in model.graph.output)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._taken = set(self.outputs)
        for body in graphs_in(model.graph):
            self._taken.update(value.name for value in (*body.input, *body.initializer))
            self._taken.update(name for node in body.node for name in node.output)
        self.set_nodes(map(_copy, model.graph.node))

    def set_nodes(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Take these nodes, less those that no output needs, and index them."""
        needed = set(self.outputs)
        self.nodes: list[onnx.NodeProto] = []
        for node in reversed(list(nodes)):
            if needed.intersection(node.output):
                needed.update(names_read(node))
                self.nodes.append(node)
        self.nodes.reverse()
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[onnx.NodeProto]] = collections.defaultdict(list)
        for node in self.nodes:
            for name in names_read(node):
                self.readers[name].append(node)

    def only_reader(self, name: str) -> onnx.NodeProto | None:
        """The node that reads a tensor, if nothing else sees that tensor."""
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def constant(self, name: str) -> NDArray[Any] | None:
        return self.array(name) if name in self.constants else None

    def array(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.constants[name])

    def scalar(self, name: str) -> float | None:
        """The value of a constant that holds one number."""
        if name not in self.constants or any(side != 1 for side in self.constants[name].dims):
            return None
        return float(self.array(name).item())

    def store(self, stem: str, array: NDArray[Any]) -> str:
        """Add a constant, and return its name."""
        name = self.new_name(stem)
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def new_name(self, stem: str) -> str:
        name = stem
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def finish(self) -> onnx.ModelProto:
        """Write the nodes into the model, with the constants that they still read."""
        graph = self.model.graph
        kept = {name for name in self.constants if self.readers[name] or name in self.outputs}
        stored = {tensor.name for tensor in graph.initializer}
        _remove(graph.initializer, stored - kept)
        graph.initializer.extend(self.constants[name] for name in sorted(kept - stored))
        _remove(graph.input, stored)  # Before IR version 4, weights were listed among the inputs.
        _remove(graph.value_info, {value.name for value in graph.value_info} - {*self.producers})
        graph.ClearField("node")
        graph.node.extend(self.nodes)
        return self.model


def _remove(entries: Any, names: set[str]) -> None:
    for index in reversed(range(len(entries))):
        if entries[index].name in names:
            del entries[index]


def _copy(node: onnx.NodeProto) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    return copy
