"""A design's integer layers as FINN's hardware layers, which are nodes of an ONNX graph."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from anychip_xilinx.streamlining.layers import Layer, datatype_for, in_order

_DOMAIN = "finn.custom_op.fpgadataflow"
_OPSET, _IR_VERSION = 13, 8
_VECTORS = {"cpp_interface": "hls_vector", "hls_style": "freerunning"}


@attrs.frozen
class Hardware:
    model: onnx.ModelProto
    origins: Mapping[str, str]  # the model's layer for each unit, by the unit's first output


def to_hardware(inputs: Mapping[Layer, Sequence[int]], outputs: Sequence[Layer]) -> Hardware:
    """Each input has the shape in which FINN's own driver is to take a frame."""
    writer = _Writer(outputs)
    ports = [writer.read(layer, shape) for layer, shape in inputs.items()]
    for layer in writer.layers:
        writer.write(layer)
    results = [writer.take(layer, for_dma=True) for layer in outputs]
    values = writer.values
    graph = helper.make_graph(
        writer.nodes,
        "design",
        [values.pop(name) for name in ports],
        [values.pop(name) for name in results],
        writer.constants,
        value_info=list(values.values()),
    )
    for name, datatype in writer.datatypes.items():
        note = graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.add(key="finn_datatype", value=datatype)
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return Hardware(model, writer.origins)


class _Writer:
    """The types that it gives are a start. FINN's worker works out those of sums."""

    def __init__(self, outputs: Sequence[Layer]) -> None:
        self.layers = in_order(outputs)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values: dict[str, onnx.ValueInfoProto] = {}
        self.datatypes: dict[str, str] = {}
        self.origins: dict[str, str] = {}
        self._uses = collections.Counter([*outputs, *(s for n in self.layers for s in n.inputs)])
        self._streams: dict[Layer, list[str]] = {}  # one for each reader that is still to come
        self._origin = ""
        thresholds = (layer for layer in self.layers if layer.kind == "threshold")
        self._fused = {
            layer.inputs[0]: layer
            for layer in thresholds
            if layer.inputs[0].kind in ("product", "depthwise") and self._uses[layer.inputs[0]] == 1
        }

    def read(self, layer: Layer, shape: Sequence[int]) -> str:
        self._origin = layer.origin
        stream = self._tensor([1, *shape], layer.datatype)
        self._share(layer, stream)
        return stream

    def write(self, layer: Layer) -> None:
        if layer.kind == "input" or layer in self._streams:
            return
        self._origin = layer.origin
        streams = [self.take(source, not_from_dma=at > 0) for at, source in enumerate(layer.inputs)]
        result = self._fused.get(layer, layer)
        op, operands, attributes = self._describe(layer, result, streams)
        self._share(result, self._unit(op, operands, result.shape, result.datatype, **attributes))

    def take(self, layer: Layer, for_dma: bool = False, not_from_dma: bool = False) -> str:
        """FINN joins a DMA to a unit's first port alone, so others get a unit that passes it on."""
        stream = self._streams[layer].pop(0)
        is_copy = self._uses[layer] > 1
        if (for_dma and is_copy) or (not_from_dma and layer.kind == "input" and not is_copy):
            return self._unit("Reshape", [stream], layer.shape, layer.datatype, **_passing(layer))
        return stream

    def _share(self, layer: Layer, stream: str) -> None:
        count = self._uses[layer]
        self._streams[layer] = [stream]
        if count > 1:
            copies = [self._tensor([1, *layer.shape], layer.datatype) for _ in range(count)]
            attributes = _by_channel(layer) | _VECTORS
            attributes |= {"NumOutputStreams": count, "outFIFODepths": [2] * count}
            self._node("DuplicateStreams", [stream], copies, attributes)
            self._streams[layer] = copies

    def _describe(
        self, layer: Layer, result: Layer, streams: list[str]
    ) -> tuple[str, list[str], dict[str, Any]]:
        """The unit's type, inputs and attributes. `result` is any thresholds that it takes in."""
        source, stream = layer.inputs[0], streams[0]
        match layer.kind:
            case "product" | "depthwise":
                return self._product(layer, result, stream)
            case "threshold":
                attributes = _by_channel(source) | _activation(layer)
                attributes |= {"numSteps": layer.values.shape[1], "weightDataType": "INT32"}
                return "Thresholding", [stream, self._constant(layer.values, "INT32")], attributes
            case "scale" | "offset" | "add":
                return self._elementwise(layer, streams)
            case "max" | "sum":
                return "Pool", [self._windows(layer, stream)], _pool(layer)
            case "concat":
                return "StreamingConcat", streams, _concat(layer)
            case "pad":
                return "FMPadding", streams, _on_image(source) | {"Padding": layer.padding}
            case "spread":
                assert layer.window
                attributes = _on_image(source) | {"Stride": layer.window.stride}
                return "FMPadding_Pixel", streams, attributes
            case "repeat":
                sides = (*source.shape[:2], *layer.shape[:2])
                attributes = dict(zip(("HI", "WI", "HO", "WO"), sides, strict=True)) | _VECTORS
                attributes |= {"NumChannels": layer.channels, "SIMD": 1}
                attributes |= {"inputDataType": source.datatype}
                return "UpsampleNearestNeighbour", streams, attributes
            case "top_k":
                attributes = {"Labels": source.channels, "K": layer.channels, "PE": 1}
                attributes |= {"inputDataType": source.datatype, "numInputVectors": _pixels(layer)}
                return "LabelSelect", streams, attributes
        return "Reshape", streams, _passing(layer)

    def _product(
        self, layer: Layer, result: Layer, stream: str
    ) -> tuple[str, list[str], dict[str, Any]]:
        weights = layer.values
        datatype = datatype_for(int(weights.min()), int(weights.max()))
        attributes: dict[str, Any] = {
            "PE": 1,
            "SIMD": 1,
            "inputDataType": layer.inputs[0].datatype,
            "weightDataType": datatype,
            "outputDataType": "INT32",
            "ActVal": 0,
            "noActivation": int(result is layer),
            "mem_mode": "internal_decoupled",
        }
        if layer.kind == "depthwise":
            assert layer.window
            op, weights = "VVAU", weights.T.reshape(layer.channels, 1, *layer.window.size)
            attributes |= {"Dim": layer.shape[:2], "Channels": layer.channels}
            attributes |= {"Kernel": layer.window.size}
        else:
            op = "MVAU"
            attributes |= {"MW": len(weights), "MH": layer.channels}
            attributes |= {"binaryXnorMode": int(layer.xnor), "numInputVectors": _pixels(layer)}
        operands = [self._windows(layer, stream), self._constant(weights, datatype)]
        if result is not layer:
            operands.append(self._constant(result.values, "INT32"))
            attributes |= _activation(result)
        return op, operands, attributes

    def _elementwise(
        self, layer: Layer, streams: list[str]
    ) -> tuple[str, list[str], dict[str, Any]]:
        shape = [1, *layer.shape]
        attributes: dict[str, Any] = dict.fromkeys(("lhs_shape", "rhs_shape", "out_shape"), shape)
        if layer.kind == "add":
            attributes["inFIFODepths"] = [2, 2]
        else:
            numbers = layer.values
            datatype = datatype_for(int(numbers.min()), int(numbers.max()))
            streams = [*streams, self._constant(numbers, datatype)]
            attributes |= {"rhs_shape": numbers.shape, "rhs_style": "const"}
        attributes |= {"lhs_dtype": self.datatypes[streams[0]], "out_dtype": layer.datatype}
        attributes |= {"rhs_dtype": self.datatypes[streams[1]]}
        return "ElementwiseMul" if layer.kind == "scale" else "ElementwiseAdd", streams, attributes

    def _windows(self, layer: Layer, stream: str) -> str:
        """The stream of a layer's windows, if it has any."""
        source, window = layer.inputs[0], layer.window
        if window is None:
            return stream
        return self._unit(
            "ConvolutionInputGenerator",
            [stream],
            (*layer.shape[:2], source.channels * window.size[0] * window.size[1]),
            source.datatype,
            ConvKernelDim=window.size,
            Stride=window.stride,
            Dilation=window.dilation,
            IFMChannels=source.channels,
            IFMDim=source.shape[:2],
            OFMDim=layer.shape[:2],
            SIMD=1,
            inputDataType=source.datatype,
            outputDataType=source.datatype,
            depthwise=int(layer.kind != "product"),
            is1D=int(1 in source.shape[:2]),
        )

    def _unit(
        self, op: str, inputs: list[str], shape: Sequence[int], datatype: str, **attributes: Any
    ) -> str:
        stream = self._tensor([1, *shape], datatype)
        self._node(op, inputs, [stream], attributes)
        return stream

    def _node(
        self, op: str, inputs: list[str], outputs: list[str], attributes: dict[str, Any]
    ) -> None:
        name, attributes = f"{op}_{len(self.nodes)}", attributes | {"backend": "fpgadataflow"}
        self.nodes.append(helper.make_node(op, inputs, outputs, name, None, _DOMAIN, **attributes))
        self.origins[outputs[0]] = self._origin

    def _tensor(self, shape: Sequence[int], datatype: str) -> str:
        name = f"values_{len(self.datatypes)}"  # FINN's renaming clashes with tensor_N.
        self.datatypes[name] = datatype
        self.values[name] = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        return name

    def _constant(self, array: Any, datatype: str) -> str:
        name = self._tensor(array.shape, datatype)
        self.constants.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name


def _pixels(layer: Layer) -> list[int]:
    return [1, *layer.shape[:-1]]


def _by_channel(source: Layer) -> dict[str, Any]:
    return {
        "NumChannels": source.channels,
        "PE": 1,
        "inputDataType": source.datatype,
        "numInputVectors": _pixels(source),
    }


def _on_image(source: Layer) -> dict[str, Any]:
    return {
        "ImgDim": source.shape[:2],
        "NumChannels": source.channels,
        "SIMD": 1,
        "inputDataType": source.datatype,
    }


def _activation(thresholds: Layer) -> dict[str, Any]:
    """A bipolar stream carries the count."""
    lowest = 0 if thresholds.bipolar else thresholds.low
    return {"outputDataType": thresholds.datatype, "ActVal": lowest}


def _passing(layer: Layer) -> dict[str, Any]:
    """A stream has no shape, so the unit takes it as it gives it. It can then have any width."""
    shape = [1, *layer.shape]
    return {"inp_shape": shape, "out_shape": shape, "dtype": layer.datatype}


def _pool(layer: Layer) -> dict[str, Any]:
    assert layer.window
    return {
        "Function": "MaxPool" if layer.kind == "max" else "QuantAvgPool",
        "Size": 0,  # of the shift behind a sum
        "InputDataType": layer.inputs[0].datatype,
        "OutputDataType": layer.datatype,
        "Channels": layer.channels,
        "PE": 1,
        "KernelSize": layer.window.size,
        "OutImgDims": layer.shape[:2],
        "cpp_interface": "hls_vector",
    }


def _concat(layer: Layer) -> dict[str, Any]:
    return _VECTORS | {
        "SIMD": 1,
        "ChannelsPerStream": [source.channels for source in layer.inputs],
        "inputDataTypes": [source.datatype for source in layer.inputs],
        "numInputVectors": _pixels(layer),
        "inFIFODepths": [2] * len(layer.inputs),
    }
