"""Rewrites each operator on integers, such as QLinearConv, as a float one between QDQ nodes."""

from typing import Any

import numpy as np
import onnx

from anychip.hal import subgraphs
from anychip_ascend.compiler.int8.editor import Editor, attributes_of, inputs_of, label

_STANDARD = ("", "ai.onnx")
_MICROSOFT = "com.microsoft"
_QDQ = ("QuantizeLinear", "DequantizeLinear")
_LAYERS = ("QLinearConv", "QLinearMatMul")
# How many quantised operands each has. The result's scale and zero point follow them.
_OPERANDS = {
    "QLinearAdd": 2,
    "QLinearMul": 2,
    "QLinearAveragePool": 1,
    "QLinearGlobalAveragePool": 1,
    "QLinearLeakyRelu": 1,
    "QLinearSigmoid": 1,
    "QLinearSoftmax": 1,
}
_MICROSOFTS = {*_QDQ, *_OPERANDS, "QLinearConv", "QGemm", "QLinearConcat", "QLinearWhere"}
_SOFTMAX_ON_ONE_AXIS = 13  # the opset from which it is


def is_qoperator(node: onnx.NodeProto) -> bool:
    if node.domain == _MICROSOFT:
        return node.op_type in _MICROSOFTS
    return node.domain in _STANDARD and node.op_type in _LAYERS


def expand(editor: Editor) -> None:
    """Each tensor keeps its name and its type. Raises ValueError for what has no such form."""
    for node in editor.graph.node:
        for body in subgraphs(node):
            expand(editor.inside(body))
        if not is_qoperator(node):
            editor.keep(node)
        elif node.op_type in _QDQ:
            node.domain = ""
            editor.keep(node)
        else:
            _expand_node(editor, node)
    editor.finish()


def _expand_node(editor: Editor, node: onnx.NodeProto) -> None:
    operator = "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")
    settings = attributes_of(node)
    if settings.pop("channels_last", 0):
        raise ValueError(f"{label(node)} has its channels last, as ONNX Runtime's optimiser writes")
    if operator == "Softmax":
        on_one_axis = settings.pop("opset", editor.opset) >= _SOFTMAX_ON_ONE_AXIS
        axis = settings.setdefault("axis", -1)
        if axis != -1 and on_one_axis != (editor.opset >= _SOFTMAX_ON_ONE_AXIS):
            raise ValueError(f"{label(node)} follows another opset than the graph does")
    operands, (scale, zero_point) = _operands(editor, node, settings)

    result = editor.new_name() if scale else node.output[0]  # QGemm may give floats.
    name = node.name or node.output[0]
    editor.keep(onnx.helper.make_node(operator, operands, [result], name, **settings))
    if not scale:
        return
    if not zero_point:  # It is 0, of the input's type.
        if not node.input[2]:
            raise ValueError(f"{label(node)} has no zero point that shows its type")
        zero_point = editor.add("Sub", node.input[2], node.input[2])
    editor.add("QuantizeLinear", result, scale, zero_point, output=node.output[0])


def _operands(
    editor: Editor, node: onnx.NodeProto, settings: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """The float operator's inputs, and the scale and zero point of its result."""
    names = inputs_of(node, max(len(node.input), 9))

    def dequantized(start: int, axis: int = 1) -> str:
        return editor.add("DequantizeLinear", *names[start : start + 3], axis=axis)

    def bias(name: str, factor: float) -> list[str]:
        if not name:
            return []
        scale = editor.add("Mul", editor.add("Mul", names[1], names[4]), np.array(factor, "f4"))
        return [editor.add("Mul", editor.add("Cast", name, to=onnx.TensorProto.FLOAT), scale)]

    if node.op_type == "QLinearConv":
        return [dequantized(0), dequantized(3, axis=0), *bias(names[8], 1)], names[6:8]
    if node.op_type == "QLinearMatMul":
        return [dequantized(0, axis=-2), dequantized(3, axis=-1)], names[6:8]
    if node.op_type == "QGemm":
        weights = dequantized(3, axis=0 if settings.get("transB") else 1)
        # Before opset 11, Gemm needs a bias.
        third = bias(names[6], settings.get("alpha", 1)) or [editor.store(np.zeros(1, "f4"))]
        return [dequantized(0), weights, *third], names[7:9]
    if node.op_type == "QLinearConcat":
        return [dequantized(start) for start in range(2, len(node.input), 3)], names[:2]
    if node.op_type == "QLinearWhere":
        return [names[0], dequantized(1), dequantized(4)], names[7:9]
    end = 3 * _OPERANDS[node.op_type]
    return [dequantized(start) for start in range(0, end, 3)], names[end : end + 2]
