"""Brings any export to one form: a recent opset, one domain, and an open batch axis."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from anychip._support.checks import first_line
from anychip._support.explaining import reraising
from anychip.errors import ModelError
from anychip.graphs.analysis.rows import output_shapes, rows_of
from anychip.graphs.onnx_import import signature_of
from anychip.graphs.qonnx import DOMAIN, DOMAINS
from anychip.graphs.qonnx.builder import Builder, integers
from anychip.graphs.qonnx.lowering import lower
from anychip.graphs.signature import BATCH

_OPSET, _IR_VERSION = 14, 7  # the first in which shape inference follows a computed Reshape
_TRIAL_BATCH = 7


def normalise(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """It may change `model`."""
    graph = model.graph
    drop_weights_from_inputs(graph)
    model.ir_version = max(model.ir_version, _IR_VERSION)

    for node in graph.node:
        node.domain = DOMAIN if node.domain in DOMAINS else node.domain
    versions = {opset.domain: opset.version for opset in model.opset_import}
    opsets = {domain: version for domain, version in versions.items() if domain not in DOMAINS}
    opsets[DOMAIN] = versions.get(DOMAIN, 1)
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in opsets.items())
    if opsets.get("", _OPSET) < _OPSET:
        model = _upgrade_opset(model, name)
    _fix_one_bit_relus(model.graph)
    _spell_out_same_padding(model.graph)
    _size_outputs(model, name)
    return with_open_batch(model, name)


def drop_weights_from_inputs(graph: onnx.GraphProto) -> None:
    """Listed there, they could be overridden, so no runtime would fold them."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    graph.ClearField("input")
    graph.input.extend(inputs)


def _fix_one_bit_relus(graph: onnx.GraphProto) -> None:
    """Brevitas exports one as a ReLU and a sign, which as written would be a constant."""
    build = Builder(graph)
    relus = {node.output[0] for node in graph.node if node.op_type == "Relu"}
    for node in graph.node:
        if node.op_type == "BipolarQuant" and node.input[0] in relus:
            node.op_type = "Quant"
            node.input.extend(build.name(np.array(value, np.float32)) for value in (0, 1))
            node.attribute.extend(helper.make_attribute(key, 0) for key in ("signed", "narrow"))


def _spell_out_same_padding(graph: onnx.GraphProto) -> None:
    """ONNX Runtime takes no `auto_pad` with dilation. At stride 1 the padding needs no sizes."""
    for node in graph.node:
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        mode, dilations = given.pop("auto_pad", b""), given.get("dilations", [1])
        is_dilated = node.op_type == "Conv" and max(dilations) > 1 and "kernel_shape" in given
        if is_dilated and mode.startswith(b"SAME") and max(given.get("strides", [1])) == 1:
            total = (np.array(given["kernel_shape"]) - 1) * dilations
            first = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            given["pads"] = [*first.tolist(), *(total - first).tolist()]
            node.ClearField("attribute")
            node.attribute.extend(helper.make_attribute(*pair) for pair in given.items())


def _size_outputs(model: onnx.ModelProto, name: str) -> None:
    """An exporter that cannot follow a size through a quantiser gives it a name instead."""
    outputs = [value.type.tensor_type.shape.dim for value in model.graph.output]
    inputs = [value.type.tensor_type.shape.dim for value in model.graph.input]
    if not all(map(_is_fixed, inputs)) or all(map(_is_fixed, outputs)):
        return
    plain = lower(model, name)
    shapes = output_shapes(plain, signature_of(plain, name).inputs) or []
    for dims, shape in zip(outputs, shapes, strict=False):
        if None not in shape:
            del dims[:]
            dims.extend(onnx.TensorShapeProto.Dimension(dim_value=side) for side in shape)


def _is_fixed(dims: Sequence[onnx.TensorShapeProto.Dimension]) -> bool:
    return bool(dims) and all(dim.dim_value for dim in dims)


def _upgrade_opset(old: onnx.ModelProto, name: str) -> onnx.ModelProto:
    def message(error: Exception) -> str:
        return f"Cannot bring {name} to opset {_OPSET}: {first_line(error)}. Export it again."

    with reraising(ModelError, message):  # Its C++ half raises several kinds.
        model = onnx.version_converter.convert_version(old, _OPSET)
    model.graph.ClearField("quantization_annotation")
    model.graph.quantization_annotation.extend(old.graph.quantization_annotation)
    return model


def with_open_batch(fixed: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """`fixed` itself comes back unless any number of rows would each get their own answer."""
    model = onnx.ModelProto()
    model.CopyFrom(fixed)
    graph = model.graph
    shapes = [value.type.tensor_type.shape.dim for value in (*graph.input, *graph.output)]
    rows = {dims[0].dim_value if dims else 0 for dims in shapes}
    if len(rows) > 1 or 0 in rows or any(len(dims) < 2 for dims in shapes[: len(graph.input)]):
        return fixed
    _let_reshapes_follow(graph, rows.pop())
    for dims in shapes:
        dims[0].dim_param = BATCH
    for value in graph.value_info:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()  # The rank stays, as MultiThreshold needs it.
    plain = lower(model, name)
    is_independent = rows_of(plain, signature_of(plain, name).inputs) == "independent"
    return model if is_independent and _takes_any_batch(plain) else fixed


def _let_reshapes_follow(graph: onnx.GraphProto, rows: int) -> None:
    build = Builder(graph)
    live = {value.name for value in graph.input}
    for node in graph.node:
        if live.isdisjoint(node.input) or node.op_type == "Shape":
            continue
        live.update(node.output)
        if node.op_type != "Reshape":
            continue
        shape = build.value(node.input[1])
        if not isinstance(shape, str) and shape.size > 1 and shape[0] == rows:
            node.input[1] = build.name(integers(0, *shape[1:]))  # 0 copies the input's side.
            node.ClearField("attribute")  # unless allowzero is set


def _takes_any_batch(model: onnx.ModelProto) -> bool:
    # With the outputs' batch set too, inference fails if it finds another.
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = _TRIAL_BATCH
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True
