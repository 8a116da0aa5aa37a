"""Replaces QuantizeLinear and DequantizeLinear, and makes int8 layers of what lies between them.

Every tensor of the source is written again, under its own name. So any node can be kept as it
is, and whatever the int8 layers have made needless is dropped at the end.
"""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from anychip.hal import subgraphs
from anychip_ascend.compiler.int8 import float_forms, layers, vendor_form
from anychip_ascend.compiler.int8.editor import Editor, Value, attributes_of, inputs_of, label
from anychip_ascend.compiler.int8.float_forms import as_float
from anychip_ascend.compiler.int8.layers import Weights
from anychip_ascend.compiler.int8.vendor_form import Grid

OPERATORS = frozenset({
    "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger",
})  # fmt: skip

# These only pick among their first input's values, so quantising may come before or after them.
_PICKS = frozenset({
    "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
})  # fmt: skip
_LIMITS: dict[int, tuple[int, int]] = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT16: (-32768, 32767),
    TensorProto.UINT16: (0, 65535),
}
_BYTES = (TensorProto.INT8, TensorProto.UINT8)


@attrs.define
class Findings:
    float_layers: dict[str, str] = attrs.field(factory=dict)  # the cause, by the layer's label
    needs_float32: str | None = None  # a node whose whole numbers float16 cannot hold


@attrs.frozen
class _Rounded:
    """A tensor that holds the values of `source`, which is float32, rounded to `grid`."""

    source: str
    grid: Grid


class Converter:
    """Raises ValueError for what it cannot convert. `types` gives what ONNX infers of tensors."""

    def __init__(
        self,
        editor: Editor,
        types: Callable[[], Mapping[str, onnx.TypeProto.Tensor]],
        findings: Findings,
    ) -> None:
        self._editor = editor
        self._types = types
        self._findings = findings
        self._weights: dict[str, Weights] = {}
        self._integers: dict[str, tuple[_Rounded, int]] = {}  # with their ONNX types
        self._floats: dict[str, _Rounded] = {}
        self._levels: dict[str, str] = {}  # Other integer tensors, each with its twin in floats.
        self._quants: dict[_Rounded, str] = {}

    def convert(self) -> None:
        for node in self._editor.graph.node:
            for body in subgraphs(node):
                inner = Converter(self._editor.inside(body), self._types, self._findings)
                inner._weights = dict(self._weights)
                inner._floats = dict(self._floats)
                inner.convert()
            self._convert_node(node)
        self._editor.finish()

    def _convert_node(self, node: onnx.NodeProto) -> None:
        source = inputs_of(node, 1)[0]
        if node.op_type == "QuantizeLinear":
            self._quantize(node)
        elif node.op_type == "DequantizeLinear":
            self._dequantize(node)
        elif node.op_type == "DynamicQuantizeLinear":
            float_forms.add_dynamic_quantize(self._editor, node)
            self._findings.needs_float32 = label(node)
        elif node.op_type in ("ConvInteger", "MatMulInteger"):
            float_forms.add_integer_product(self._editor, node, self._rank_of)
            self._findings.needs_float32 = label(node)
            self._findings.float_layers[label(node)] = "it has no fixed scales"
        elif node.op_type in vendor_form.LAYERS:
            self._layer(node)
        elif source in self._integers and _picks(node):
            self._pick_before_quantizing(node)
        elif source in self._integers and node.op_type == "Clip":
            self._clip_before_quantizing(node)
        else:
            self._editor.keep(node)
            self._follow(node, source)

    def _follow(self, node: onnx.NodeProto, source: str) -> None:
        """Carry what is known of a node's input to its results."""
        if source in self._floats and (_picks(node) or node.op_type == "Relu"):
            for name in node.output:
                self._floats[name] = _Rounded(name, self._floats[source].grid)
        elif source in self._weights and node.op_type == "Identity":
            self._weights[node.output[0]] = self._weights[source]
        elif source in self._weights and node.op_type == "Transpose":
            order = attributes_of(node).get("perm")
            self._weights[node.output[0]] = self._weights[source].transposed(order)

    def _layer(self, node: onnx.NodeProto) -> None:
        rounded = self._floats.get(node.input[0])
        weights = self._weights.get(node.input[1])
        cause = None
        if rounded and weights:
            cause = layers.obstacle(node, weights)
            if not cause:
                source = self._quant(rounded)
                layers.add_layer(self._editor, node, source, rounded.grid.scale, weights)
                return
        elif weights:
            cause = "its input is not float32 in 8 bits with one fixed scale"
        elif node.input[1] in self._floats:
            cause = "its second input is not a constant"
        if cause:
            self._findings.float_layers[label(node)] = cause
        self._editor.keep(node)

    def _quantize(self, node: onnx.NodeProto) -> None:
        editor = self._editor
        source, _, zero_point = inputs_of(node, 3)
        output = node.output[0]
        type = attributes_of(node).get("output_dtype") or TensorProto.UINT8
        if zero_point:
            type = self._type_of(zero_point)
        if type not in _LIMITS:
            raise ValueError(f"{label(node)} gives {TensorProto.DataType.Name(type).lower()}")
        low, high = _LIMITS[type]
        values = editor.constant(source)
        if values is None and (grid := self._grid(node, type)):
            self._add_integers(output, _Rounded(source, grid), type)
            return
        scale, zero = self._parameters(node)
        if values is not None and not isinstance(scale, str) and not isinstance(zero, str):
            whole = np.clip(np.rint(values.astype(np.float32) / scale) + zero, low, high)
            editor.store(whole.astype(helper.tensor_dtype_to_np_dtype(type)), output)
            return
        if high > 255:
            self._findings.needs_float32 = label(node)
        levels = float_forms.add_levels(editor, as_float(editor, source), scale, zero, low, high)
        self._levels[output] = levels
        editor.add("Cast", levels, output=output, to=type)

    def _dequantize(self, node: onnx.NodeProto) -> None:
        editor = self._editor
        source, scale_name, zero_point = inputs_of(node, 3)
        output = node.output[0]
        type = attributes_of(node).get("output_dtype") or self._type_of(scale_name)
        values = editor.constant(source)
        grid = None
        if values is None and type == TensorProto.FLOAT:
            grid = self._grid(node, self._type_of(zero_point or source))
        if grid and source in self._integers and self._integers[source][0].grid == grid:
            self._add_pair(output, self._integers[source][0])
            return
        scale, zero = self._parameters(node)
        if values is not None and not isinstance(scale, str) and not isinstance(zero, str):
            self._add_weights(output, values, scale, zero, type)
            return
        if self._type_of(zero_point or source) not in (*_BYTES, TensorProto.UNDEFINED):
            self._findings.needs_float32 = label(node)
        levels = self._levels.get(source) or as_float(editor, source)
        result = editor.add("Mul", editor.add("Sub", levels, zero), scale)
        editor.add("Cast", result, output=output, to=type or TensorProto.FLOAT)
        if grid:
            self._floats[output] = _Rounded(output, grid)

    def _add_weights(
        self, name: str, values: NDArray[Any], scale: NDArray[Any], zero: NDArray[Any], type: int
    ) -> None:
        stored_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        levels = values.astype(np.float32) - zero
        self._editor.store((levels * scale).astype(helper.tensor_dtype_to_np_dtype(type)), name)
        scales = scale.reshape(scale.shape or (1,) * levels.ndim)
        is_whole = stored_type in _LIMITS
        self._weights[name] = Weights(levels.astype(np.int32) if is_whole else levels, scales)

    def _add_integers(self, name: str, rounded: _Rounded, type: int) -> None:
        self._integers[name] = rounded, type
        levels = Grid(1.0, -128 if type == TensorProto.UINT8 else 0)
        whole = vendor_form.add_anti_quant(self._editor, self._quant(rounded), levels)
        self._editor.add("Cast", whole, output=name, to=type)

    def _add_pair(self, name: str, rounded: _Rounded) -> None:
        earlier = self._floats.get(rounded.source)
        if earlier and earlier.grid == rounded.grid:  # Rounding again would change nothing.
            self._editor.add("Identity", rounded.source, output=name)
        else:
            vendor_form.add_anti_quant(self._editor, self._quant(rounded), rounded.grid, name)
        self._floats[name] = rounded

    def _quant(self, rounded: _Rounded) -> str:
        if rounded not in self._quants:
            source = rounded.source
            self._quants[rounded] = vendor_form.add_quant(self._editor, source, rounded.grid)
        return self._quants[rounded]

    def _pick_before_quantizing(self, node: onnx.NodeProto) -> None:
        """So the operator works on floats, for which every chip has a kernel."""
        rounded, type = self._integers[node.input[0]]
        moved = onnx.NodeProto()
        moved.CopyFrom(node)
        moved.input[0] = rounded.source
        moved.output[:] = [self._editor.new_name() for _ in node.output]
        self._editor.keep(moved)
        for name, source in zip(node.output, moved.output, strict=True):
            self._add_integers(name, _Rounded(source, rounded.grid), type)

    def _clip_before_quantizing(self, node: onnx.NodeProto) -> None:
        """A Clip inside a pair narrows it to fewer bits."""
        editor = self._editor
        rounded, type = self._integers[node.input[0]]
        grid = rounded.grid
        zero = np.array(grid.offset + (128 if type == TensorProto.UINT8 else 0), np.float32)
        scale = np.array(grid.scale, np.float32)
        bounds = [
            name and editor.add("Mul", editor.add("Sub", as_float(editor, name), zero), scale)
            for name in node.input[1:]
        ]
        clipped = editor.add("Clip", rounded.source, *bounds)
        self._add_integers(node.output[0], _Rounded(clipped, grid), type)

    def _grid(self, node: onnx.NodeProto, type: int) -> Grid | None:
        """None unless the node has 8 bits, and one fixed scale and zero point."""
        _, scale_name, zero_name = inputs_of(node, 3)
        scale = self._editor.constant(scale_name)
        zero = self._editor.constant(zero_name) if zero_name else np.array(0)
        if type not in _BYTES or scale is None or zero is None or scale.dtype != np.float32:
            return None
        if (scale != scale.flat[0]).any() or (zero != zero.flat[0]).any():
            return None
        if not np.finfo(np.float32).tiny <= scale.flat[0] < np.inf:
            return None
        offset = int(zero.flat[0]) - (128 if type == TensorProto.UINT8 else 0)
        return Grid(float(scale.flat[0]), offset)

    def _parameters(self, node: onnx.NodeProto) -> tuple[Value, Value]:
        """The scale and the zero point, as floats that broadcast over the node's input."""
        _, scale, zero_point = inputs_of(node, 3)
        zero = self._spread(node, zero_point) if zero_point else np.array(0, np.float32)
        return self._spread(node, scale), zero

    def _spread(self, node: onnx.NodeProto, name: str) -> Value:
        editor = self._editor
        settings = attributes_of(node)
        value = as_float(editor, name)
        if isinstance(value, str):
            if not self._rank_of(name) or self._types()[name].shape.dim[0].dim_value == 1:
                return value
        elif value.size == 1:
            return value.reshape(())
        axis = settings.get("axis", 1)
        if block := settings.get("block_size"):
            constant = editor.constant(node.input[0])
            if constant is None or isinstance(value, str):
                raise ValueError(f"{label(node)} has scales for blocks of a computed tensor")
            return np.asarray(value.take(np.arange(constant.shape[axis]) // block, axis))
        if self._rank_of(name) > 1:  # QLinearMatMul's may have the shape to broadcast already.
            return value
        is_computed = editor.constant(node.input[0]) is None
        shape = [1] * (-axis if axis < 0 and is_computed else self._rank_of(node.input[0]))
        shape[axis] = -1
        if isinstance(value, str):
            return editor.add("Reshape", value, np.array(shape, np.int64))
        return value.reshape(shape)

    def _rank_of(self, name: str) -> int:
        constant = self._editor.constant(name)
        if constant is not None:
            return int(constant.ndim)
        inferred = self._types().get(name)
        if not inferred or not inferred.HasField("shape"):
            raise ValueError(f"the graph does not show how many axes {name!r} has")
        return len(inferred.shape.dim)

    def _type_of(self, name: str) -> int:
        if name in self._integers:
            return self._integers[name][1]
        constant = self._editor.constant(name)
        if constant is not None:
            return int(helper.np_dtype_to_tensor_dtype(constant.dtype))
        inferred = self._types().get(name)
        return int(inferred.elem_type if inferred else TensorProto.UNDEFINED)


def _picks(node: onnx.NodeProto) -> bool:
    if node.op_type == "Resize":
        settings = attributes_of(node)
        extrapolates = settings.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
        return settings.get("mode", b"nearest") == b"nearest" and not extrapolates
    gives_indices = node.op_type == "MaxPool" and len(node.output) > 1
    return node.op_type in _PICKS and not gives_indices
