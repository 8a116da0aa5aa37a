"""Pairs of QuantizeLinear and DequantizeLinear (QDQ), which are ONNX's own quantisers."""

import attrs
import numpy as np
import onnx
from onnx import TensorProto, helper

from anychip_xilinx.network.building import Builder
from anychip_xilinx.network.graph import Array, Levels, Unconvertible, attributes_of, label
from anychip_xilinx.network.qonnx_operators import quantise

PAIR = ("QuantizeLinear", "DequantizeLinear")
_CODES: dict[int, tuple[int, int]] = {
    TensorProto.UINT4: (0, 15),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 65535),
    TensorProto.INT16: (-32768, 32767),
    TensorProto.INT32: (-(2**31), 2**31 - 1),
}
_QUANTISE_AGAIN = "Give the float model to anychip.quantize."


@attrs.frozen
class _Codes:
    """The integers inside a pair. Its levels count from the zero point."""

    source: str
    label: str  # of its QuantizeLinear
    kind: int
    scale: float
    zero_point: int
    levels: Levels


@attrs.define
class Pairs:
    codes: dict[str, _Codes] = attrs.Factory(dict)

    def takes(self, node: onnx.NodeProto) -> bool:
        return node.op_type in PAIR or any(name in self.codes for name in node.input)

    def read(self, build: Builder, node: onnx.NodeProto) -> str:
        """Gives the tensor that stands for the node's output."""
        if node.op_type == "Clip":
            return self._clip(build, node)
        if node.op_type not in PAIR:
            raise Unconvertible(
                f"{label(node)} works on the integers inside a pair. {_QUANTISE_AGAIN}"
            )
        scale, zero_point, kind = self._parameters(build, node)
        if node.input[0] in build.network.constants:
            return _on_constant(build, node, scale, zero_point, kind)
        if len(np.unique(scale)) > 1 or len(np.unique(zero_point)) > 1:
            raise Unconvertible(
                f"{label(node)} has a scale for each channel of an activation, and a layer sums "
                "across those. Quantise activations with one scale for each tensor."
            )
        step, zero = float(scale.flat[0]), int(zero_point.flat[0])
        if node.op_type == "DequantizeLinear":
            return self._close(build, node, step, zero)
        low, high = _CODES[kind]
        levels = Levels(low - zero, high - zero)
        self.codes[node.output[0]] = _Codes(node.input[0], label(node), kind, step, zero, levels)
        return str(node.output[0])

    def _close(self, build: Builder, node: onnx.NodeProto, scale: float, zero_point: int) -> str:
        codes = self.codes.get(node.input[0])
        if not codes:
            raise Unconvertible(
                f"{label(node)} reads integers that no QuantizeLinear made. Export the model "
                "with a float input."
            )
        if (scale, zero_point) != (codes.scale, codes.zero_point):
            raise Unconvertible(
                f"{label(node)} has another scale or zero point than its QuantizeLinear. "
                f"{_QUANTISE_AGAIN}"
            )
        build = Builder(build.network, codes.label)
        return quantise(build, codes.source, scale, 0, codes.levels, "ROUND")

    def _clip(self, build: Builder, clip: onnx.NodeProto) -> str:
        codes = self.codes[clip.input[0]]
        ends = [codes.levels.low, codes.levels.high]
        for side, name in enumerate(clip.input[1:]):
            if name:
                level = int(build.constant(name).item()) - codes.zero_point
                ends[side] = min(max(level, codes.levels.low), codes.levels.high)
        self.codes[clip.output[0]] = attrs.evolve(codes, levels=Levels(ends[0], ends[1]))
        return str(clip.output[0])

    def _parameters(self, build: Builder, node: onnx.NodeProto) -> tuple[Array, Array, int]:
        """The scale, the zero point and the type of the codes."""
        scale, kind = build.constant(node.input[1]), self._code_type(build, node)
        if scale.dtype != np.float32 or kind not in _CODES:
            raise Unconvertible(
                f"{label(node)} goes between {scale.dtype} and "
                f"{TensorProto.DataType.Name(kind).lower()}. An FPGA needs float32 and integers."
            )
        if not (np.isfinite(scale) & (scale > 0)).all():
            raise Unconvertible(f"{label(node)} has a scale that is not a positive number.")
        zero_point = build.constant(node.input[2]) if any(node.input[2:]) else np.zeros(())
        return scale, zero_point.astype(np.int64), kind

    def _code_type(self, build: Builder, node: onnx.NodeProto) -> int:
        if any(node.input[2:]):
            return build.network.types[node.input[2]]
        if node.op_type == "QuantizeLinear":
            return attributes_of(node).get("output_dtype") or TensorProto.UINT8
        codes = self.codes.get(node.input[0])
        return codes.kind if codes else build.network.types[node.input[0]]


def _on_constant(
    build: Builder, node: onnx.NodeProto, scale: Array, zero_point: Array, kind: int
) -> str:
    array = build.constant(node.input[0]).astype(np.float64)
    scale, zero_point = (_spread(node, part, array.shape) for part in (scale, zero_point))
    if node.op_type == "DequantizeLinear":
        return build("Mul", array - zero_point, scale)
    codes = (np.rint(array.astype(np.float32) / scale) + zero_point).clip(*_CODES[kind])
    return build.name(np.asarray(codes, np.int32).astype(helper.tensor_dtype_to_np_dtype(kind)))


def _spread(node: onnx.NodeProto, parameter: Array, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point for each value of a constant."""
    attributes = attributes_of(node)
    axis, block = attributes.get("axis", 1), attributes.get("block_size", 0)
    if parameter.size == 1:
        return np.broadcast_to(parameter.reshape(()), shape)
    if block:
        return parameter.repeat(block, axis)[tuple(map(slice, shape))]
    sides = [1] * len(shape)
    sides[axis if len(shape) > 1 else 0] = -1
    return np.broadcast_to(parameter.reshape(sides), shape)
