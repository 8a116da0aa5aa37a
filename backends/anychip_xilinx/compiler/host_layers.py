"""The layers that stay on the host, as stages for the runner: NumPy steps, or else ONNX."""

import io
from collections.abc import Mapping, Set
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

import anychip
from anychip_xilinx.board.host import OPERATORS
from anychip_xilinx.network import attributes_of, label

_OF_A_CONV = ("strides", "pads", "dilations", "group")


@attrs.frozen
class Stage:
    spec: Mapping[str, Any]  # as design.json has it
    data: bytes  # of spec["file"]
    layers: tuple[str, ...]  # the model's

    @classmethod
    def of(cls, model: onnx.ModelProto, name: str) -> "Stage":
        graph = model.graph
        shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        kinds = [value.type.tensor_type.elem_type for value in graph.input]
        ports = {
            "inputs": [value.name for value in graph.input],
            "dtypes": [helper.tensor_dtype_to_np_dtype(kind).name for kind in kinds],
            "shapes": [shapes[value.name][1:] for value in graph.input],
        }
        integers = [tensor for tensor in graph.initializer if tensor.data_type == tensor.INT64]
        constants = {
            tensor.name: numpy_helper.to_array(tensor).ravel().tolist() for tensor in integers
        }
        names = {tensor.name for tensor in graph.initializer}
        steps = [_step(node, shapes, constants, names) for node in graph.node]
        layers = tuple(dict.fromkeys(map(label, graph.node)))
        lacking = [label(node) for node, step in zip(graph.node, steps, strict=True) if not step]
        if lacking:
            program = {"file": f"host/{name}.onnx", "needs": list(dict.fromkeys(lacking))}
            return cls(ports | program, _to_standard_onnx(model), layers)
        data = io.BytesIO()
        np.savez(data, *map(numpy_helper.to_array, graph.initializer))
        program = {
            "file": f"host/{name}.npz",
            "constants": [tensor.name for tensor in graph.initializer],
            "steps": steps,
            "outputs": [value.name for value in graph.output],
        }
        return cls(ports | program, data.getvalue(), layers)


def stages_of(model: onnx.ModelProto, name: str) -> list[Stage]:
    """None if it only passes its inputs on, since the runner gives any tensor its shape."""
    graph = model.graph
    reshaped = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Reshape"}
    outputs = [reshaped.get(value.name, value.name) for value in graph.output]
    if outputs == [value.name for value in graph.input]:
        return []
    return [Stage.of(model, name)]


def _to_standard_onnx(stage: onnx.ModelProto) -> bytes:
    model = onnx.ModelProto()
    model.CopyFrom(stage)
    for at, output in enumerate(model.graph.output):  # It may be an input, or be given twice.
        name = f"anychip_output_{at}"
        model.graph.node.append(helper.make_node("Identity", [output.name], [name]))
        model.graph.value_info.append(output)
        output.name = name
    bundle = anychip.compile(model, backend="cpu", cache=False, source=False)
    return bundle.files[bundle.manifest.artifact]


def _step(
    node: onnx.NodeProto,
    shapes: Mapping[str, list[int]],
    constants: Mapping[str, list[int]],
    constant_names: Set[str],
) -> dict[str, Any] | None:
    """None if the runner has no such operator, or if this one works across the batch."""
    op, inputs = node.op_type, list(node.input)
    attributes = attributes_of(node)
    shape = shapes.get(node.output[0], [1])
    arguments: dict[str, Any] = {}
    if op == "Reshape":
        inputs = inputs[:1]
        arguments = {"shape": [-1, *shape[1:]]}
    elif op == "Transpose":
        arguments = {"perm": attributes.get("perm", [-1])}
    elif op in ("Concat", "LogSoftmax", "Softmax"):
        arguments = {"axis": attributes.get("axis", -1)}
    elif op == "Cast":
        arguments = {"to": helper.tensor_dtype_to_np_dtype(attributes["to"]).name}
    elif op == "MultiThreshold":
        axis = min(attributes["data_layout"].index("C"), len(shape) - 1)
        arguments = {"axis": axis, "scale": 1, "bias": attributes["out_bias"]}
    elif op == "Gather":
        if inputs[1] not in constants:
            return None
        arguments = {"axis": attributes.get("axis", 0) % len(shapes[inputs[0]])}
    elif op == "Pad":
        widths = constants.get(inputs[1], [-1])
        if attributes.get("mode", "constant") != "constant" or min(widths) < 0 or any(inputs[3:]):
            return None
        inputs, arguments = [inputs[0], *inputs[2:3]], {"widths": widths}
    elif op == "Conv":
        if len(shape) > 4:
            return None
        arguments = {key: attributes[key] for key in _OF_A_CONV if key in attributes}
    elif op == "ReduceMean":
        axes = attributes.get("axes") or [
            axis for name in inputs[1:] for axis in constants.get(name, [])
        ]
        if not axes or 0 in axes or -len(shapes[inputs[0]]) in axes:
            return None
        inputs = inputs[:1]
        arguments = {"axes": axes, "keepdims": bool(attributes.get("keepdims", 1))}
    elif op == "Im2Col":
        arguments = {
            "size": attributes["kernel_size"],
            "stride": attributes["stride"],
            "dilation": attributes.get("dilations", [1, 1]),
            "fill": attributes.get("pad_value", 0),
            "pads": attributes.get("pad_amount", [0] * 4),
        }
    elif op == "TopK" and (
        attributes.get("axis", -1) not in (-1, len(shape) - 1) or attributes.get("largest") == 0
    ):
        return None
    mixes_rows = arguments.get("axis") in (0, -len(shape)) or arguments.get("perm", [0])[0] != 0
    mixes_rows |= op == "Concat" and not constant_names.isdisjoint(inputs)
    if op not in OPERATORS or shape[:1] != [1] or mixes_rows:
        return None
    return {"op": op, "inputs": inputs, "outputs": list(node.output), "with": arguments}
