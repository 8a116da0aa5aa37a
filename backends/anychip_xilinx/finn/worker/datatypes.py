"""The types of sums and thresholds. Weights that are loaded at run time widen them."""

import math
from typing import Any

import numpy as np
from qonnx.core.datatype import DataType
from qonnx.custom_op.registry import getCustomOp


def step_set_datatypes(model: Any, _config: Any) -> Any:
    """FINN's own step would give one bit to a constant of -1, and too few to a count of bits."""
    for node in model.graph.node:
        unit = getCustomOp(node)
        if node.op_type.startswith("AddStreams") or "ElemsPerStream" in unit.get_nodeattr_types():
            _set_one_input_type(model, node, unit)
        unit.infer_node_datatype(model)
        if node.op_type.startswith(("MVAU", "VVAU")):
            _set_sum_type(model, node, unit)
        elif node.op_type.startswith(("Elementwise", "ChannelwiseOp")):
            _set_elementwise_type(model, node, unit)
        elif node.op_type.startswith("Pool") and unit.get_nodeattr("Function") != "MaxPool":
            area, source = math.prod(unit.get_nodeattr("KernelSize")), unit.get_input_datatype()
            total = _narrowest(area * source.min(), area * source.max())
            unit.set_nodeattr("OutputDataType", total.name)
            unit.set_nodeattr("AccumBits", total.bitwidth())
        unit.infer_node_datatype(model)
        if clipped := _clipped_thresholds(model, node, unit):
            name, steps, compared = clipped
            datatype = _narrowest(compared.min(), max(compared.max(), steps.max()))
            model.set_tensor_datatype(name, datatype)
            if node.op_type.startswith("Thresholding"):
                unit.set_nodeattr("weightDataType", datatype.name)
    return model


def step_clip_thresholds(model: Any, config: Any) -> Any:
    """Once the types are final, since a threshold that is out of reach becomes the nearest."""
    for node in step_set_datatypes(model, config).graph.node:
        if clipped := _clipped_thresholds(model, node, getCustomOp(node)):
            model.set_initializer(*clipped[:2])
    return model


def _narrowest(low: float, high: float) -> Any:
    if low >= 0:
        return DataType[f"UINT{max(1, int(high).bit_length())}"]
    return DataType[f"INT{max(2, int(max(-low - 1, high)).bit_length() + 1)}"]


def _set_sum_type(model: Any, node: Any, unit: Any) -> None:
    constants = [model.get_initializer(name) for name in node.input[2:]]
    unit.minimize_accumulator_width(model)
    for name, steps in zip(node.input[2:], constants, strict=True):  # AMD's FINN clips them.
        model.set_initializer(name, steps)
    if unit.get_nodeattr("binaryXnorMode"):
        _replace_sum_type(model, node, unit, "UINT", unit.get_nodeattr("MW").bit_length())
    elif unit.get_nodeattr("runtime_writeable_weights"):  # AMD's FINN misses two negative factors.
        weights = model.get_initializer(node.input[1])
        terms = len(weights) if node.op_type.startswith("MVAU") else weights[0].size
        least_weight = DataType[unit.get_nodeattr("weightDataType")].min()
        greatest = int(terms * least_weight * unit.get_input_datatype().min())
        if greatest > DataType[unit.get_nodeattr("accDataType")].max():
            _replace_sum_type(model, node, unit, "INT", greatest.bit_length() + 1)


def _replace_sum_type(model: Any, node: Any, unit: Any, kind: str, bits: int) -> None:
    if unit.get_nodeattr("noActivation"):
        bits += 0 if model.find_direct_successors(node) else -bits % 8
        unit.set_nodeattr("outputDataType", f"{kind}{max(bits, 2)}")
    unit.set_nodeattr("accDataType", f"{kind}{max(bits, 2)}")


def _set_elementwise_type(model: Any, node: Any, unit: Any) -> None:
    def ends(name: str) -> list[int]:
        constant = model.get_initializer(name)
        values = model.get_tensor_datatype(name) if constant is None else constant
        return [int(values.min()), int(values.max())]

    first, second = map(ends, node.input)
    if node.op_type.startswith("ChannelwiseOp"):  # AMD's FINN
        key, is_product = "outputDataType", unit.get_nodeattr("Func") == "mul"
    else:
        key, is_product = "out_dtype", node.op_type.startswith("ElementwiseMul")
    results = [a * b if is_product else a + b for a in first for b in second]
    unit.set_nodeattr(key, _narrowest(min(results), max(results)).name)


def _set_one_input_type(model: Any, node: Any, unit: Any) -> None:
    """For AMD's FINN. A side of another type always comes from a unit that can widen it."""
    sides = [model.get_tensor_datatype(name) for name in node.input]
    common = _narrowest(min(side.min() for side in sides), max(side.max() for side in sides))
    for name, side in zip(node.input, sides, strict=True):
        if side != common:
            getCustomOp(model.find_producer(name)).set_nodeattr("outputDataType", common.name)
            model.set_tensor_datatype(name, common)
    unit.set_nodeattr("inputDataType", common.name)


def _clipped_thresholds(model: Any, node: Any, unit: Any) -> tuple[str, Any, Any] | None:
    """Their name, their values and the type that they are compared with, if the unit has any."""
    if node.op_type.startswith("Thresholding"):
        compared = unit.get_input_datatype()
    elif node.op_type.startswith(("MVAU", "VVAU")) and len(node.input) > 2:
        compared = DataType[unit.get_nodeattr("accDataType")]
    else:
        return None
    steps = model.get_initializer(node.input[-1]).clip(compared.min(), compared.max() + 1)
    return node.input[-1], steps.astype(np.float32), compared
