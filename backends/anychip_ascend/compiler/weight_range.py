"""Finds weights that are too large for float16. A chip saturates them and says nothing."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from anychip import ModelError
from anychip.hal import graphs_in
from anychip_ascend.compiler.dataflow import all_nodes

_FLOAT16_MAX = 65504
MATRIX_UNIT = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_BOUNDS = ("Clip", "Max", "Min")  # Their large constants only mean "no limit".


def check(graph: onnx.GraphProto, name: str, precision: str) -> list[str]:
    """The notes for a caller who asked for fp16. Other precisions refuse what they would spoil."""
    if precision == "origin":
        return []
    for node, largest in _too_large(graph, only_matrix_unit=precision != "fp16"):
        problem = (
            f"Layer {node.name or node.output[0]} ({node.op_type}) of {name} has weights up to "
            f"{largest:,.6g}, and the chip would hold them in float16, which ends at 65,504."
        )
        if node.op_type in MATRIX_UNIT:
            problem += " Scale that layer down, or try precision=origin."
        else:
            problem += " The default precision keeps them in float32."
        if precision == "fp16":
            return [problem]
        raise ModelError(problem)
    return []


def _too_large(
    graph: onnx.GraphProto, only_matrix_unit: bool
) -> Iterator[tuple[onnx.NodeProto, float]]:
    nodes = list(all_nodes(graph.node))
    weights = {tensor.name: tensor for body in graphs_in(graph) for tensor in body.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute:
            weights |= dict.fromkeys(node.output, node.attribute[0].t)
        elif node.op_type in ("Identity", "Transpose") and node.input and node.input[0] in weights:
            weights |= dict.fromkeys(node.output, weights[node.input[0]])
        elif node.op_type in MATRIX_UNIT or not (only_matrix_unit or node.op_type in _BOUNDS):
            # The matrix unit adds its third input, the bias, in float32.
            operands = node.input[:2] if only_matrix_unit else node.input
            largest = max((_largest(weights[n]) for n in operands if n in weights), default=0)
            if largest > _FLOAT16_MAX:
                yield node, largest


def _largest(tensor: TensorProto) -> float:
    if tensor.data_type != TensorProto.FLOAT or tensor.data_location == TensorProto.EXTERNAL:
        return 0
    try:
        values = numpy_helper.to_array(tensor)
    except ValueError:  # It is damaged, which atc will report.
        return 0
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
