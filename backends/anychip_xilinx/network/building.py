"""Adds nodes to a network. It works out their shapes, or their values if those are constant."""

from typing import Any

import numpy as np
import onnx
import onnx.reference
from onnx import helper, numpy_helper

from anychip_xilinx.network.graph import QONNX, Array, Network, Unconvertible, Weights

MOVES = ("Reshape", "Transpose", "Slice", "Split", "Gather", "DepthToSpace", "SpaceToDepth")
RESHAPES = ("Flatten", "Squeeze", "Unsqueeze")
_MOST_SHAPE_VALUES = 64  # A larger constant has no say in a shape.
_IDLE = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}  # the operand that changes nothing


class Builder:
    """Its nodes all carry the label of the model's layer that they stand for."""

    def __init__(self, network: Network, label: str) -> None:
        self.network, self._label = network, label

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a tensor's name, or a value. Plain numbers are float32."""
        names = list(map(self.name, inputs))
        if op in _IDLE and self._is_idle(op, *names):
            return names[0]
        result = self.network.new_tensor(())
        self.add(helper.make_node(op, names, [result], **attributes))
        return result

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        is_plain = not isinstance(value, np.ndarray) or value.dtype == np.float64
        return self.network.new_constant(np.asarray(value, np.float32 if is_plain else None))

    def reshape(self, tensor: str, shape: Any) -> str:
        return self("Reshape", tensor, np.array(shape, np.int64))

    def add(self, node: onnx.NodeProto) -> None:
        network = self.network
        node.doc_string = self._label
        if node.op_type == "Shape" or not network.variables(node):
            self._fold(node)
            return
        if node.domain == QONNX:  # Those that are left keep their input's shape.
            self._declare(node.output[0], network.types[node.input[0]], self.shape(node.input[0]))
        else:
            self._infer(node)
        if node.op_type in ("Reshape", *RESHAPES):  # Its operand may count on a batch size.
            shape = self.name(np.array(self.shape(node.output[0]), np.int64))
            node = helper.make_node("Reshape", [node.input[0], shape], node.output)
            node.doc_string = self._label
        network.nodes.append(node)

    def shape(self, tensor: str) -> tuple[int, ...]:
        return self.network.shapes[tensor]

    def constant(self, name: str) -> Array:
        if name not in self.network.constants:
            raise Unconvertible(
                f"{self._label} works out {name!r} as the model runs, and an FPGA needs it fixed. "
                "Quantise the model with fixed scales, as anychip.quantize does."
            )
        return self.network.constants[name]

    def define(self, name: str, array: Array) -> None:
        self._declare(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        self.network.constants[name] = array

    def _declare(self, name: str, kind: int, shape: tuple[int, ...]) -> None:
        self.network.types[name], self.network.shapes[name] = kind, shape

    def _is_idle(self, op: str, first: str, second: str) -> bool:
        operand = self.network.constants.get(second)
        if operand is None or (operand != _IDLE[op]).any():
            return False
        return np.broadcast_shapes(self.shape(first), operand.shape) == self.shape(first)

    def _infer(self, node: onnx.NodeProto) -> None:
        network = self.network
        names = list(filter(None, node.input))
        known = {
            name: numpy_helper.from_array(network.constants[name], name)
            for name in names
            if name in network.constants and network.constants[name].size <= _MOST_SHAPE_VALUES
        }
        types = {n: helper.make_tensor_type_proto(network.types[n], self.shape(n)) for n in names}
        schema = onnx.defs.get_schema(node.op_type, network.opset)
        opsets = [helper.make_opsetid("", network.opset)]
        outputs = onnx.shape_inference.infer_node_outputs(schema, node, types, known, None, opsets)
        for name in filter(None, node.output):
            tensor = outputs.get(name, onnx.TypeProto()).tensor_type
            shape = tuple(dim.dim_value for dim in tensor.shape.dim)
            if 0 in shape or not tensor.HasField("shape"):
                raise Unconvertible(
                    f"the size of what {self._label} gives depends on the data, and an FPGA is "
                    "built for fixed shapes. Export the model without that part."
                )
            self._declare(name, tensor.elem_type, shape)

    def _fold(self, node: onnx.NodeProto) -> None:
        network = self.network
        is_shape = node.op_type == "Shape"
        first = np.empty(self.shape(node.input[0]), np.uint8) if is_shape else None
        for name, array in zip(node.output, evaluate(network, node, first), strict=True):
            self.define(name, array)
        if node.op_type in (*MOVES, *RESHAPES) and (weights := network.weights.get(node.input[0])):
            levels, scales = (evaluate(network, node, a) for a in (weights.levels, weights.scales))
            network.weights.update(zip(node.output, map(Weights, levels, scales), strict=True))
        elif node.op_type in ("Mul", "Div") and (weights := network.weights_of(node.input[0])):
            operation = np.multiply if node.op_type == "Mul" else np.divide
            with np.errstate(all="ignore"):
                scaled = operation(weights.scales, network.constants[node.input[1]])
            if scaled.shape == weights.levels.shape:
                network.weights[node.output[0]] = Weights(weights.levels, scaled)


def evaluate(network: Network, node: onnx.NodeProto, first: Array | None = None) -> list[Array]:
    """Run a node on its constant inputs, with `first` in place of the first."""
    feeds = {name: network.constants.get(name) for name in node.input if name}
    if first is not None:
        feeds[node.input[0]] = first
    if node.op_type == "BipolarQuant":
        return [np.where(network.constants[node.input[0]] < 0, np.float32(-1), np.float32(1))]
    evaluator = onnx.reference.ReferenceEvaluator(node, opsets={"": network.opset})
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
