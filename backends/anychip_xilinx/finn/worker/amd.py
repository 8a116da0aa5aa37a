"""Rewrites finn-plus's units as the older ones of AMD's FINN, and mends what that gets wrong."""

import math
from typing import Any

import numpy as np
from finn.transformation.fpgadataflow.insert_dwc import InsertDWC
from finn.transformation.fpgadataflow.specialize_layers import SpecializeLayers
from onnx import helper
from qonnx.core.datatype import DataType
from qonnx.custom_op.registry import getCustomOp
from qonnx.transformation.general import GiveUniqueNodeNames, SortGraph

from .refusal import Refusal

_DOMAIN = "finn.custom_op.fpgadataflow"
_KEEP_THEIR_TYPE = ("DuplicateStreams", "FMPadding", "StreamingMaxPool", "Upsample")
_WIDEST_HLS_WORD = 8191


def step_use_older_units(model: Any, _config: Any) -> Any:
    rewrites = {
        "ElementwiseAdd": _rewrite_elementwise,
        "ElementwiseMul": _rewrite_elementwise,
        "Pool": _rewrite_pool,
        "Reshape": _rewrite_reshape,
        "StreamingConcat": _rewrite_concat,
        "Thresholding": _fill_thresholds,
        "UpsampleNearestNeighbour": _rewrite_upsampling,
    }
    for node in list(model.graph.node):
        if node.op_type in rewrites:
            rewrites[node.op_type](model, node)
    return model.transform(SortGraph())


def step_widen_sums(model: Any, _config: Any) -> Any:
    """A unit keeps its thresholds in the type of its sums, and one may be out of their reach."""
    for node in model.graph.node:
        if node.op_type.startswith(("MVAU", "VVAU")) and len(node.input) > 2:
            unit, steps = getCustomOp(node), model.get_initializer(node.input[2])
            datatype = DataType[unit.get_nodeattr("accDataType")]
            if _highest_sum(model, node, unit) < datatype.max():
                model.set_initializer(node.input[2], steps.clip(None, datatype.max()))
                model.set_tensor_datatype(node.input[2], datatype)
            unit.set_nodeattr("accDataType", model.get_tensor_datatype(node.input[2]).name)
    return model


def step_convert_widths(model: Any, config: Any) -> Any:
    """AMD's FINN sizes a converter by its reader's first port, and by its source's channels."""
    model = model.transform(InsertDWC())
    for node in model.get_nodes_by_op_type("StreamingDataWidthConverter"):
        converter, reader = getCustomOp(node), model.find_consumer(node.output[0])
        port, shape = list(reader.input).index(node.output[0]), converter.get_nodeattr("shape")
        converter.set_nodeattr("outWidth", getCustomOp(reader).get_instream_width(port))
        if tuple(shape) != tuple(getCustomOp(reader).get_normal_input_shape(port)):
            converter.set_nodeattr("shape", [1, math.prod(shape)])
    model = model.transform(SpecializeLayers(config._resolve_fpga_part()))
    return model.transform(GiveUniqueNodeNames())


def _highest_sum(model: Any, node: Any, unit: Any) -> float:
    weights, source = model.get_initializer(node.input[1]), unit.get_input_datatype()
    if node.op_type.startswith("VVAU"):
        weights = weights.reshape(len(weights), -1).T
    if unit.get_nodeattr("binaryXnorMode"):
        return len(weights)
    if unit.get_nodeattr("runtime_writeable_weights"):
        return math.inf
    products = np.multiply.outer([source.min(), source.max()], weights)
    return float(products.max(0).sum(0).max())


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _become(node: Any, op: str, **attributes: Any) -> None:
    attributes["backend"] = "fpgadataflow"
    node.CopyFrom(
        helper.make_node(op, node.input, node.output, node.name, None, _DOMAIN, **attributes)
    )


def _insert_before(model: Any, reader: Any, port: int, shape: list[int], label: str) -> Any:
    """A node that has no unit's type yet. Its stream is named after the reader's, for reports."""
    source, stream = reader.input[port], f"{reader.output[0]}.{label}"
    reader.input[port] = stream
    model.set_tensor_shape(stream, shape)
    model.set_tensor_datatype(stream, model.get_tensor_datatype(source))
    return model.graph.node.add(name=stream, input=[source], output=[stream])


def _by_channel(model: Any, node: Any) -> dict[str, Any]:
    *pixels, channels = model.get_tensor_shape(node.output[0])
    datatype = model.get_tensor_datatype(node.input[0]).name
    return {"NumChannels": channels, "PE": 1, "inputDataType": datatype, "numInputVectors": pixels}


def _become_channelwise(model: Any, node: Any, function: str) -> None:
    attributes = _by_channel(model, node)
    numbers = model.get_initializer(node.input[1])
    if np.abs(numbers).max() >= 2**31:
        raise Refusal(
            "AMD's FINN has no unit for a factor or an offset of over 32 bits, and finn-plus has "
            "one. Unset ANYCHIP_FINN, and run `anychip finn install`."
        )
    model.set_initializer(node.input[1], np.resize(numbers, attributes["NumChannels"]))
    attributes["paramDataType"] = model.get_tensor_datatype(node.input[1]).name
    attributes["outputDataType"] = model.get_tensor_datatype(node.output[0]).name
    _become(node, "ChannelwiseOp", Func=function, **attributes)


def _add_zero(model: Any, node: Any) -> None:
    """Such a unit can give its stream another shape, or a wider type."""
    node.input.append(f"{node.output[0]}_zeros")
    model.set_initializer(node.input[1], np.zeros(1, np.float32))
    model.set_tensor_datatype(node.input[1], DataType["BINARY"])
    _become_channelwise(model, node, "add")


def _rewrite_elementwise(model: Any, node: Any) -> None:
    if model.get_initializer(node.input[1]) is not None:
        _become_channelwise(model, node, node.op_type.removeprefix("Elementwise").lower())
    else:
        _prepare_one_type(model, node)
        _become(node, "AddStreams", **_by_channel(model, node))


def _rewrite_concat(model: Any, node: Any) -> None:
    _prepare_one_type(model, node)
    old = _attributes(node)
    _become(
        node,
        "StreamingConcat",
        ElemsPerStream=old["ChannelsPerStream"],
        inputDataType=old["inputDataTypes"][0],
        numInputVectors=old["numInputVectors"],
        inFIFODepths=old["inFIFODepths"],
    )


def _prepare_one_type(model: Any, node: Any) -> None:
    """Streams that meet must have one type. The datatypes step sets it on the units before them."""
    datatypes = {model.get_tensor_datatype(name).name for name in node.input}
    if len(datatypes) == 1 and all(_has_final_type(model, name) for name in node.input):
        return
    for port, name in enumerate(list(node.input)):
        source = model.find_producer(name)
        if not source or source.op_type != "ChannelwiseOp":
            shape = model.get_tensor_shape(name)
            _add_zero(model, _insert_before(model, node, port, shape, f"side{port}"))


def _has_final_type(model: Any, stream: str) -> bool:
    """The type of a sum depends on the folding, which may load the weights at run time."""
    node = model.find_producer(stream)
    if node and node.op_type.startswith(_KEEP_THEIR_TYPE):
        return _has_final_type(model, node.input[0])
    if not node:
        return True
    attributes = _attributes(node)
    return "ActVal" in attributes and not attributes.get("noActivation")


def _rewrite_reshape(model: Any, node: Any) -> None:
    reader = model.find_consumer(node.output[0])
    if reader and reader.op_type == "MVAU" and len(model.get_tensor_shape(node.output[0])) == 2:
        reader.input[0] = node.input[0]
        model.graph.node.remove(node)
    elif model.get_tensor_shape(node.input[0]) == model.get_tensor_shape(node.output[0]):
        _become(node, "DuplicateStreams", NumOutputStreams=1, **_by_channel(model, node))
    else:
        _add_zero(model, node)


def _rewrite_pool(model: Any, node: Any) -> None:
    """AMD's folding files name this smaller unit wherever the windows tile the image."""
    generator = model.find_producer(node.input[0])
    window = _attributes(generator)
    size, sides, channels = window["ConvKernelDim"], window["IFMDim"], window["IFMChannels"]
    datatype = model.get_tensor_datatype(generator.input[0])
    if 1 in sides:
        fits = datatype.bitwidth() > 1
    else:
        fits = size[0] == size[1] and sides[0] == sides[1] and sides[0] % size[0] == 0
        fits = fits and channels * datatype.bitwidth() <= _WIDEST_HLS_WORD
    tiles = window["Stride"] == size and window["Dilation"] == [1, 1]
    if fits and tiles and _attributes(node)["Function"] == b"MaxPool":
        node.input[0] = generator.input[0]
        model.graph.node.remove(generator)
        attributes = {"NumChannels": channels, "PE": 1, "dataType": datatype.name}
        _become(node, "StreamingMaxPool", PoolDim=size, ImgDim=sides, **attributes)


def _rewrite_upsampling(model: Any, node: Any) -> None:
    old = _attributes(node)
    if (old["HI"], old["HO"]) != (old["WI"], old["WO"]):  # The unit takes only squares.
        _upsample_by_pooling(model, node)
        return
    kept = {key: old[key] for key in ("NumChannels", "inputDataType")}
    kept |= {key: old[key] for key in ("HI", "WI", "HO", "WO")}  # The simulator reads these.
    _become(node, node.op_type, IFMDim=old["HI"], OFMDim=old["HO"], **kept)


def _upsample_by_pooling(model: Any, node: Any) -> None:
    """With zeros between the pixels and around them, each window holds one pixel."""
    _, *sides, channels = model.get_tensor_shape(node.input[0])
    new_sides = model.get_tensor_shape(node.output[0])[1:3]
    datatype = model.get_tensor_datatype(node.input[0])
    size = [new // side for new, side in zip(new_sides, sides, strict=True)]
    margins = [factor - 1 for factor in size]
    spread = [side - margin for side, margin in zip(new_sides, margins, strict=True)]
    padded = [side + margin for side, margin in zip(new_sides, margins, strict=True)]

    def insert(op: str, shape: list[int], **attributes: Any) -> None:
        unit = _insert_before(model, node, 0, [1, *shape], op)
        _become(unit, op, SIMD=1, inputDataType=datatype.name, **attributes)

    insert("FMPadding_Pixel", [*spread, channels], ImgDim=sides, NumChannels=channels, Stride=size)
    insert(
        "FMPadding", [*padded, channels], ImgDim=spread, NumChannels=channels, Padding=2 * margins
    )
    insert(
        "ConvolutionInputGenerator",
        [*new_sides, channels * math.prod(size)],
        ConvKernelDim=size,
        Stride=[1, 1],
        Dilation=[1, 1],
        IFMChannels=channels,
        IFMDim=padded,
        OFMDim=new_sides,
        outputDataType=datatype.name,
        depthwise=1,
        is1D=int(1 in padded),
    )
    _become(
        node,
        "Pool",
        Function="QuantAvgPool" if datatype.signed() else "MaxPool",  # A sum widens the type.
        Size=0,
        InputDataType=datatype.name,
        OutputDataType=datatype.name,
        Channels=channels,
        PE=1,
        KernelSize=size,
        OutImgDims=new_sides,
    )


def _fill_thresholds(model: Any, node: Any) -> None:
    """The RTL unit needs a threshold for each value of its output's type, bar the lowest."""
    unit, steps = getCustomOp(node), model.get_initializer(node.input[1])
    datatype = unit.get_output_datatype()
    if datatype.name == "BIPOLAR":
        return
    count, below = 2 ** datatype.bitwidth() - 1, unit.get_nodeattr("ActVal") - datatype.min()
    widths = (0, 0), (below, count - below - steps.shape[1])
    model.set_initializer(node.input[1], np.pad(steps, widths, constant_values=(-np.inf, np.inf)))
    unit.set_nodeattr("numSteps", count)
    unit.set_nodeattr("ActVal", datatype.min())
