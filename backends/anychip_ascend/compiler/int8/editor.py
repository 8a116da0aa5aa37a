"""Rebuilds an ONNX graph node by node."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from anychip.hal import subgraphs
from anychip_ascend.compiler.dataflow import RANDOM, tensors_read

Value = str | NDArray[Any]  # a tensor's name, or a constant


class Editor:
    """Collects the nodes that will replace a graph's. New names start with `prefix`."""

    def __init__(
        self, graph: onnx.GraphProto, opset: int, prefix: str, outer: "Editor | None" = None
    ) -> None:
        self.graph = graph
        self.opset = opset
        self._prefix = prefix
        self._outer = outer
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._producers: dict[str, onnx.NodeProto] = {}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._added: dict[str, NDArray[Any]] = {}
        self._computed: dict[str, NDArray[Any] | None] = {}

    def inside(self, body: onnx.GraphProto) -> "Editor":
        """An editor for a subgraph, which sees this graph's constants."""
        return Editor(body, self.opset, self._prefix, self)

    def keep(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)
        if node.op_type.startswith(RANDOM) or subgraphs(node):
            return
        if all(self._is_constant(name) for name in node.input if name):
            self._producers |= dict.fromkeys(node.output, node)

    def add(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        name = self.new_name()
        names = [value if isinstance(value, str) else self.store(value) for value in inputs]
        self.keep(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def store(self, array: NDArray[Any], name: str = "") -> str:
        name = name or self.new_name()
        self._added[name] = np.asarray(array)
        return name

    def new_name(self) -> str:
        return f"{self._prefix}_{next(self._numbers)}"

    def constant(self, name: str) -> NDArray[Any] | None:
        """None unless the value is known now. Exporters cast and reshape their constants."""
        if name in self._added:
            return self._added[name]
        if name in self._stored and self._is_constant(name):
            return numpy_helper.to_array(self._stored[name])
        if name in self._producers:
            if name not in self._computed:
                self._computed[name] = self._compute(self._producers[name], name)
            return self._computed[name]
        return self._outer.constant(name) if self._outer else None

    def finish(self) -> None:
        """Put the nodes into the graph, leaving out all that its outputs do not need."""
        graph = self.graph
        needed = {value.name for value in graph.output}
        nodes = []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed |= tensors_read(node)
                nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        del graph.node[:]
        graph.node.extend(reversed(nodes))
        unused = self._stored.keys() - needed
        for values in (graph.initializer, graph.input):  # Old files list weights as inputs too.
            for index in reversed(range(len(values))):
                if values[index].name in unused:
                    del values[index]
        for name, array in self._added.items():
            if name in needed:
                graph.initializer.append(numpy_helper.from_array(array, name))

    def _is_constant(self, name: str) -> bool:
        if name in self._stored:
            return bool(self._stored[name].data_location != TensorProto.EXTERNAL)
        if name in self._added or name in self._producers:
            return True
        return self._outer is not None and self._outer._is_constant(name)

    def _compute(self, node: onnx.NodeProto, name: str) -> NDArray[Any] | None:
        from onnx.reference import ReferenceEvaluator  # It is slow to import.

        inputs = {source: self.constant(source) for source in node.input if source}
        if any(value is None for value in inputs.values()):
            return None
        values = [helper.make_empty_tensor_value_info(tensor) for tensor in (*inputs, name)]
        graph = helper.make_graph([node], "constant", values[:-1], values[-1:])
        try:
            (result,) = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, inputs)
        except RuntimeError:  # The evaluator lacks the operator, which then stays in the graph.
            return None
        return np.asarray(result)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def inputs_of(node: onnx.NodeProto, count: int) -> list[str]:
    """With "" for each optional one that is left out."""
    return [*node.input, *[""] * count][:count]


def label(node: onnx.NodeProto) -> str:
    return f"{node.name or node.output[0]} ({node.op_type})"
