"""A graph with the shape of every tensor for one row."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

QONNX = "qonnx.custom_op.general"

Array = NDArray[Any]

_IR_VERSION = 10
_EXPORTED_SCOPE = "/module/"  # anychip exports a torch module from inside one of its own.
_BREVITAS_SCOPES = re.compile(r"/(act_quant|export_handler|activation_impl|fused_\w+)(?=/)")


class Unconvertible(Exception):
    """Its text gives the cause and the cure."""


@attrs.frozen
class Levels:
    """The whole numbers that a tensor can hold. A bipolar one has -1 and +1, and no zero."""

    low: int
    high: int
    bipolar: bool = False


@attrs.frozen
class Weights:
    """A quantised constant, which is levels * scales. Both have its shape."""

    levels: Array
    scales: Array


@attrs.define
class Network:
    opset: int
    inputs: list[str]
    outputs: list[str]
    nodes: list[onnx.NodeProto] = attrs.Factory(list)
    shapes: dict[str, tuple[int, ...]] = attrs.Factory(dict)
    types: dict[str, int] = attrs.Factory(dict)  # as TensorProto numbers them
    constants: dict[str, Array] = attrs.Factory(dict)
    weights: dict[str, Weights] = attrs.Factory(dict)  # those constants that have scales
    levels: dict[str, Levels] = attrs.Factory(dict)  # of integer inputs, and inside quantisers

    def producer(self, tensor: str) -> onnx.NodeProto | None:
        return next((node for node in reversed(self.nodes) if tensor in node.output), None)

    def readers(self, tensor: str) -> list[onnx.NodeProto]:
        return [node for node in self.nodes if tensor in node.input]

    def variables(self, node: onnx.NodeProto) -> list[str]:
        """Those of its inputs that depend on the model's."""
        return [name for name in node.input if name and name not in self.constants]

    def weights_of(self, name: str) -> Weights | None:
        """None for a tensor that is no quantised constant."""
        array = self.constants.get(name)
        if name in self.weights or array is None or (array != np.rint(array)).any():
            return self.weights.get(name)
        return Weights(array.astype(np.float64), np.broadcast_to(1.0, array.shape))

    def new_tensor(self, shape: Sequence[int], kind: int = onnx.TensorProto.FLOAT) -> str:
        count = len(self.shapes)
        while (name := f"anychip_tensor_{count}") in self.shapes:
            count += 1
        self.shapes[name], self.types[name] = tuple(shape), kind
        return name

    def new_constant(self, array: Array) -> str:
        name = self.new_tensor(array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
        self.constants[name] = array
        return name

    def needed_for(self, tensors: Iterable[str]) -> list[onnx.NodeProto]:
        """The nodes that they depend on, in order."""
        needed, nodes = set(tensors), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(filter(None, node.input))
        return nodes[::-1]

    def to_onnx(
        self, nodes: Sequence[onnx.NodeProto], inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.ModelProto:
        """A model of some of its nodes."""

        def describe(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(n, self.types[n], self.shapes[n]) for n in names]

        read = dict.fromkeys([*(name for node in nodes for name in node.input), *outputs])
        made = [name for node in nodes for name in node.output if name and name not in outputs]
        graph = helper.make_graph(
            nodes,
            "host",
            describe(inputs),
            describe(outputs),
            [numpy_helper.from_array(self.constants[n], n) for n in read if n in self.constants],
            value_info=describe(made),
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(QONNX, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Text comes as str."""
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()}


def label(node: onnx.NodeProto) -> str:
    """The operator as the model has it, and the name that its author knows it by."""
    if node.doc_string:  # The reader has set it.
        return node.doc_string
    name = node.name or node.output[0]
    if name.startswith(_EXPORTED_SCOPE):
        name = _module_path(name) or name.rpartition("/")[2]
    return f"{node.op_type} {name!r}"


def _module_path(name: str) -> str:
    """torch writes the module `body.0.conv` as the scopes `/body/body.0/conv/`."""
    scopes = _BREVITAS_SCOPES.sub("", name).split("/")[1:-1]
    inner = [*scopes[1:], ""]
    kept = [s for s, below in zip(scopes, inner, strict=True) if not below.startswith(f"{s}.")]
    return ".".join(kept).partition(".")[2]
