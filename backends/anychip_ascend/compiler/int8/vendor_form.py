"""The vendor's int8 operators, and stand-ins for them, since ONNX's own tools do not know them."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from anychip.hal import subgraphs
from anychip_ascend.compiler.dataflow import all_nodes
from anychip_ascend.compiler.int8.editor import Editor, attributes_of

QUANT, DEQUANT, ANTI_QUANT = OPERATORS = ("AscendQuant", "AscendDequant", "AscendAntiQuant")
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FLOAT16_MAX = 65504
_STAND_IN = "_anychip_stand_in_"  # in the names of what is made for one


@attrs.frozen
class Grid:
    """The 256 values of an int8 tensor: `scale` times each of -128 to 127, less `offset`."""

    scale: float
    offset: int


def add_quant(editor: Editor, source: str, grid: Grid) -> str:
    factor = 1 / grid.scale
    settings: dict[str, Any] = {"scale": factor}
    if factor > _FLOAT16_MAX:  # The chip may hold it in float16. It then applies the root twice.
        settings = {"scale": factor**0.5, "sqrt_mode": 1}
    return editor.add(QUANT, source, offset=float(grid.offset), dst_type="INT8", **settings)


def add_anti_quant(editor: Editor, source: str, grid: Grid, output: str = "") -> str:
    settings: dict[str, Any] = {"scale": grid.scale}
    if 1 / grid.scale > _FLOAT16_MAX:
        settings = {"scale": grid.scale**0.5, "sqrt_mode": 1}
    return editor.add(ANTI_QUANT, source, output=output, offset=float(grid.offset), **settings)


def add_dequant(editor: Editor, sums: str, scales: NDArray[Any], layer: str, output: str) -> None:
    """Each scale's float32 bits are the low half of a uint64."""
    packed = scales.astype(np.float32).ravel().view(np.uint32).astype(np.uint64)
    inputs = [sums, editor.store(packed)]
    editor.keep(helper.make_node(DEQUANT, inputs, [output], f"{layer}.dequant", dtype=0))


def is_used(model: onnx.ModelProto) -> bool:
    return any(node.op_type in OPERATORS for node in all_nodes(model.graph.node))


def with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """A standard graph with the same names and shapes, whose int8 layers are float ones.

    Its values have about the right size, and nothing more can be said of them.
    """
    if not is_used(model):
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    result.ir_version = max(result.ir_version, 4)  # Before it, weights had to be inputs too.
    constants = dict(_constants(result.graph))
    for name in _integer_weights(result.graph) & constants.keys():
        tensor = constants[name]
        if tensor.data_type in (TensorProto.INT8, TensorProto.INT32):
            floats = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(floats, tensor.name))
    for graph in _graphs(result.graph):
        del graph.value_info[:]
        _remove_weights_from_inputs(graph)
        outputs = {value.name: value.type.tensor_type.elem_type for value in graph.output}
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type in OPERATORS:
                nodes, scale = _stand_in(node, constants, outputs.get(node.output[0]))
                graph.initializer.append(scale)
                del graph.node[index]
                for new_node in reversed(nodes):
                    graph.node.insert(index, new_node)
    return result


def remove_stand_ins(converted: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Undo `with_stand_ins(original)`, in a model that has since had its opset converted."""
    nodes = {n.output[0]: n for n in all_nodes(original.graph.node) if n.op_type in OPERATORS}
    if not nodes:
        return
    weights = _integer_weights(original.graph)
    tensors = dict(_constants(original.graph))
    for name, tensor in _constants(converted.graph):
        if name in weights:
            tensor.CopyFrom(tensors[name])
    for graph in _graphs(converted.graph):
        del graph.value_info[:]
        for index, node in reversed(list(enumerate(graph.node))):
            if node.output[0] in nodes:
                node.CopyFrom(nodes[node.output[0]])
            elif node.output[0].rpartition(_STAND_IN)[0] in nodes:
                del graph.node[index]
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.name.rpartition(_STAND_IN)[0] in nodes:
                del graph.initializer[index]


def _stand_in(
    node: onnx.NodeProto, constants: dict[str, TensorProto], declared_type: int | None
) -> tuple[list[onnx.NodeProto], TensorProto]:
    settings = attributes_of(node)
    scale = settings.get("scale", 1.0)
    packed = constants.get(node.input[-1])
    if node.op_type == DEQUANT and packed and packed.data_type == TensorProto.UINT64:
        scale = np.median(numpy_helper.to_array(packed).astype(np.uint32).view(np.float32))
    factor = np.array(scale ** (2 if settings.get("sqrt_mode") else 1), np.float32)
    type = TensorProto.FLOAT16 if settings.get("dtype") == 1 else TensorProto.FLOAT
    output = node.output[0]
    constant, floats, scaled = (f"{output}{_STAND_IN}{p}" for p in ("scale", "floats", "scaled"))
    nodes = [
        helper.make_node("Cast", node.input[:1], [floats], to=TensorProto.FLOAT),
        helper.make_node("Mul", [floats, constant], [scaled]),
        helper.make_node("Cast", [scaled], [output], to=declared_type or type),
    ]
    return nodes, numpy_helper.from_array(factor, constant)


def _integer_weights(graph: onnx.GraphProto) -> set[str]:
    """The weights and biases of the layers that lead to an AscendDequant."""
    nodes = list(all_nodes(graph.node))
    wanted = {node.input[0] for node in nodes if node.op_type == DEQUANT}
    found: set[str] = set()
    for node in reversed(nodes):
        if wanted.isdisjoint(node.output):
            continue
        if node.op_type in LAYERS:
            found.update(node.input[1:])
        elif node.op_type == "Add":  # a MatMul's bias
            found.update(node.input)
            wanted.update(node.input)
    return found


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from _graphs(body)


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    for body in _graphs(graph):
        for tensor in body.initializer:
            if tensor.data_location != TensorProto.EXTERNAL:
                yield tensor.name, tensor
        for node in body.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                yield node.output[0], node.attribute[0].t


def _remove_weights_from_inputs(graph: onnx.GraphProto) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:
            del graph.input[index]
