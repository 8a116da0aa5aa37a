"""Rewrites a graph so that none of its products is of uint8 and int8. `int8.py` says why."""

import itertools
from typing import Any

import attrs
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from anychip.hal import graphs_in

_SAFE_WEIGHT = 64  # 2 * 255 * 64 still fits 16 bits.
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# ONNX Runtime moves a DequantizeLinear past these, and then fuses it with the product.
_MOVES = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@attrs.frozen
class _Operand:
    """Where an operator has these among its inputs."""

    values: int
    zero_point: int


# Each integer operator's activations, and then its weights. Float activations become uint8.
_INTEGER_OPERATORS: dict[str, tuple[_Operand | None, list[_Operand]]] = {
    "ConvInteger": (_Operand(0, 2), [_Operand(1, 3)]),
    "DynamicQuantizeLSTM": (None, [_Operand(1, 9), _Operand(2, 11)]),
    "DynamicQuantizeMatMul": (None, [_Operand(1, 3)]),
    "MatMulInteger": (_Operand(0, 2), [_Operand(1, 3)]),
    "MatMulIntegerToFloat": (_Operand(0, 4), [_Operand(1, 5)]),
    "QAttention": (_Operand(0, 6), [_Operand(1, 7)]),
    "QGemm": (_Operand(0, 2), [_Operand(3, 5)]),
    "QLinearConv": (_Operand(0, 2), [_Operand(3, 5)]),
    "QLinearMatMul": (_Operand(0, 2), [_Operand(3, 5)]),
}
_DEQUANTIZED = _Operand(0, 2)
_CORRUPTION_ERRORS = (
    DecodeError,
    UnicodeDecodeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)


def with_unsigned_weights(data: bytes, qdq: bool) -> tuple[bytes, bool]:
    """The new model, and whether any product has quantised activations and float weights.

    A damaged model is returned as it is, for ONNX Runtime to explain.
    """
    try:
        model = onnx.load_model_from_string(data)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        rewriter = _Rewriter(model, qdq)
        for graph in reversed(list(graphs_in(model.graph))):
            rewriter.rewrite(graph)
    except _CORRUPTION_ERRORS:
        return data, False
    if rewriter.has_changed:
        data = model.SerializeToString()
    return data, rewriter.has_float_weights


class _Rewriter:
    """The shifts are nodes, which ONNX Runtime folds into the weights as it loads."""

    def __init__(self, model: onnx.ModelProto, qdq: bool) -> None:
        self.has_changed = self.has_float_weights = False
        graphs = list(graphs_in(model.graph))
        nodes = [node for graph in graphs for node in graph.node]
        self._constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        for node in nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._constants |= dict.fromkeys(node.output, node.attribute[0].t)
        self._producers = {name: node for node in nodes for name in node.output}
        self._types = {name: tensor.data_type for name, tensor in self._constants.items()}
        for graph in graphs_in(onnx.shape_inference.infer_shapes(model).graph):
            for value in (*graph.input, *graph.value_info, *graph.output):
                self._types.setdefault(value.name, value.type.tensor_type.elem_type)
        self._fused: set[str] = set()  # dequantised tensors that would reach an integer kernel
        self._numbers = itertools.count()
        self._added: list[onnx.NodeProto] = []
        for node in nodes:
            if qdq and node.op_type in _PRODUCTS:
                self._look_at_product(node)

    def rewrite(self, graph: onnx.GraphProto) -> None:
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            self._added = []
            if self._fused.intersection(node.output):
                self._make_unsigned(node, _DEQUANTIZED, scale=_input(node, 1))
            elif node.op_type in _INTEGER_OPERATORS:
                activations, weights = _INTEGER_OPERATORS[node.op_type]
                if activations and self._is_signed(node, activations):
                    continue  # int8 x int8 kernels are exact.
                for operand in weights:
                    if self._can_clip(node, node, operand):
                        self._make_unsigned(node, operand)
            for added in reversed(self._added):
                graph.node.insert(index, added)

    def _look_at_product(self, product: onnx.NodeProto) -> None:
        if not self._dequantizer(_input(product, 0)):
            return
        weights = self._dequantizer(_input(product, 1))
        if weights is None:
            self.has_float_weights = True
        elif self._can_clip(product, weights, _DEQUANTIZED):
            self._fused.update(weights.output)

    def _dequantizer(self, name: str) -> onnx.NodeProto | None:
        for _ in self._producers:  # A damaged graph may have a cycle.
            producer = self._producers.get(name)
            if producer is None or producer.op_type not in _MOVES:
                return producer if producer and producer.op_type == "DequantizeLinear" else None
            name = _input(producer, 0)
        return None

    def _is_signed(self, node: onnx.NodeProto, operand: _Operand) -> bool:
        names = _input(node, operand.values), _input(node, operand.zero_point)
        return TensorProto.INT8 in map(self._types.get, names)

    def _can_clip(self, product: onnx.NodeProto, reader: onnx.NodeProto, operand: _Operand) -> bool:
        if not self._is_signed(reader, operand):
            return False
        tensor = self._constants.get(_input(reader, operand.values))
        if tensor is None:
            return True
        groups = next(
            (attribute.i for attribute in product.attribute if attribute.name == "group"), 1
        )
        if groups > 1 and tensor.dims[:2] == [groups, 1]:
            return False  # Depthwise kernels add in 32 bits.
        values = np.frombuffer(tensor.raw_data, np.int8)
        return not values.size or values.max() > _SAFE_WEIGHT or values.min() < -_SAFE_WEIGHT

    def _make_unsigned(self, node: onnx.NodeProto, operand: _Operand, scale: str = "") -> None:
        self.has_changed = True
        zero_point = self._unsigned_zero_point(_input(node, operand.zero_point), scale)
        values = _input(node, operand.values)
        producer = self._producers.get(values)
        if producer and producer.op_type == "QuantizeLinear":
            # A cast between the two would keep ONNX Runtime from fusing what comes before.
            scale = _input(producer, 1)
            inputs = (
                _input(producer, 0),
                scale,
                self._unsigned_zero_point(_input(producer, 2), scale),
            )
            values = self._add("QuantizeLinear", *inputs, domain=producer.domain)
            self._added[-1].attribute.extend(
                a for a in producer.attribute if a.name != "output_dtype"
            )
        else:
            values = self._add_128(values)
        node.input.extend([""] * (operand.zero_point + 1 - len(node.input)))
        node.input[operand.values] = values
        node.input[operand.zero_point] = zero_point

    def _unsigned_zero_point(self, name: str, scale: str) -> str:
        if name:
            return self._add_128(name)
        middle = self._constant(np.array(128, np.uint8))
        return self._add("Expand", middle, self._add("Shape", scale)) if scale else middle

    def _add_128(self, name: str) -> str:
        wide = self._add("Cast", name, to=TensorProto.INT32)
        raised = self._add("Add", wide, self._constant(np.array(128, np.int32)))
        return self._add("Cast", raised, to=TensorProto.UINT8)

    def _constant(self, array: np.ndarray[Any, Any]) -> str:
        return self._add("Constant", value=numpy_helper.from_array(array))

    def _add(self, operator: str, *inputs: str, **keywords: Any) -> str:
        output = f"anychip_unsigned_{next(self._numbers)}"
        self._added.append(helper.make_node(operator, inputs, [output], **keywords))
        return output


def _input(node: onnx.NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""
