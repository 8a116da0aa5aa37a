"""Simulates Vivado: turns FINN's hardware layers into a simulated bitfile and its .hwh."""

import json
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from anychip_sim.xilinx import bitfile, hwh
from anychip_sim.xilinx.boards import board_named
from anychip_sim.xilinx.design import Design, Layer, Stream, WeightPort, Window
from anychip_sim.xilinx.engine import Network

_SUMS = ("QuantAvgPool", "AccPool")


def synthesise(
    dataflow: bytes, board: str, accelerator: Mapping[str, Any], performance: bytes
) -> tuple[bytes, bytes]:
    """From FINN's folded graph, the streams and weight files of its driver, and its estimates.

    Raises ValueError for a design that the engine cannot compute.
    """
    graph = _Graph(onnx.load_model_from_string(dataflow).graph)
    estimates = json.loads(performance)

    def stream(spec: Mapping[str, Any], tensor: str) -> Stream:
        return Stream(
            dma=spec["dma"],
            type=spec["type"],
            lanes=spec["lanes"],
            tensor=graph.source(tensor),
            shape=graph.shapes[tensor],
        )

    layers = tuple(filter(None, map(graph.layer, graph.nodes)))
    chip = board_named(board)
    design = Design(
        board=chip.name,
        part=chip.part,
        clock_mhz=accelerator["fclk0_mhz"],
        latency_cycles=estimates["critical_path_cycles"],
        frame_cycles=estimates["max_cycles"],
        inputs=tuple(map(stream, accelerator["inputs"], graph.inputs)),
        outputs=tuple(map(stream, accelerator["outputs"], graph.outputs)),
        layers=layers,
        weight_ports=tuple(graph.weight_ports(accelerator)),
    )
    Network(design)
    return bitfile.write(design), hwh.write(design, chip)


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = graph.node
        self.inputs = [value.name for value in graph.input]
        self.outputs = [value.name for value in graph.output]
        self.shapes = {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self._constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        self._sources: dict[str, str] = {}
        self._windows: dict[str, Window] = {}

    def source(self, tensor: str) -> str:
        """The layer that makes a tensor, or the input."""
        return self._sources.get(tensor, tensor)

    def layer(self, node: onnx.NodeProto) -> Layer | None:
        """None for a unit that only passes its stream on."""
        op = node.op_type.partition("_")[0]
        attributes = _attributes(node)
        if op in ("ConvolutionInputGenerator", "DuplicateStreams"):
            self._sources |= dict.fromkeys(node.output, self.source(node.input[0]))
            if op != "DuplicateStreams":
                window = attributes["ConvKernelDim"], attributes["Stride"], attributes["Dilation"]
                self._windows[node.output[0]] = Window(*window)
            return None
        self._sources[node.output[0]] = node.name
        layer = Layer(
            name=node.name,
            kind="reshape",
            inputs=tuple(self.source(name) for name in node.input if name not in self._constants),
            shape=self.shapes[node.output[0]],
            window=self._windows.get(node.input[0]),
        )
        return attrs.evolve(layer, **self._layer_fields(node, op, attributes))

    def weight_ports(self, accelerator: Mapping[str, Any]) -> list[WeightPort]:
        blocks = {}
        files = zip(accelerator["runtime_weights"], accelerator["weight_layers"], strict=True)
        for path, layer in files:  # A file's name starts with its partition's number.
            partition = path.rpartition("/")[2].partition("_")[0]
            blocks[layer] = f"StreamingDataflowPartition_{partition}"
        dmas = iter(spec["dma"] for spec in accelerator["external_weights"])
        ports = []
        for node in self.nodes:
            attributes = _attributes(node)
            streamed = attributes.get("mem_mode") == "external"
            if not (streamed or node.name in blocks):
                continue
            if not node.op_type.startswith("MVAU"):
                raise ValueError(f"the engine loads weights only into MVAUs, not {node.name}")
            port = WeightPort(
                block=next(dmas) if streamed else blocks[node.name],
                layer=node.name,
                type="BINARY" if _is_xnor(attributes) else attributes["weightDataType"],
                pe=attributes["PE"],
                simd=attributes["SIMD"],
                streamed=streamed,
            )
            ports.append(port)
        return ports

    def _layer_fields(
        self, node: onnx.NodeProto, op: str, attributes: dict[str, Any]
    ) -> dict[str, Any]:
        constants = [self._constants[name] for name in node.input if name in self._constants]
        match op:
            case "MVAU" | "VVAU":
                weights = (
                    constants[0]
                    if op == "MVAU"
                    else constants[0].reshape(attributes["Channels"], -1).T
                )
                weights = weights > 0 if _is_xnor(attributes) else weights
                kind = "product" if op == "MVAU" else "depthwise"
                fields = {
                    "kind": kind,
                    "weights": weights.astype(np.int32),
                    "xnor": _is_xnor(attributes),
                }
                return (
                    fields
                    if attributes.get("noActivation")
                    else fields | _activation(attributes, constants[1])
                )
            case "Thresholding":
                return {"kind": "threshold"} | _activation(attributes, constants[0])
            case "FMPadding" if "Stride" in attributes:  # FMPadding_Pixel
                return {"kind": "spread", "window": Window((1, 1), attributes["Stride"])}
            case "FMPadding":
                return {"kind": "pad", "padding": attributes["Padding"]}
            case "Pool" if attributes["Function"] == "MaxPool":
                return {"kind": "max"}
            case "Pool" if attributes["Function"] in _SUMS:
                return {
                    "kind": "sum",
                    "shift": attributes["Size"] if attributes["Function"] == "QuantAvgPool" else 0,
                }
            case "StreamingMaxPool":  # AMD's FINN
                return {
                    "kind": "max",
                    "window": Window(attributes["PoolDim"], attributes["PoolDim"]),
                }
            case "ElementwiseAdd" | "AddStreams" if not constants:
                return {"kind": "add"}
            case "ElementwiseAdd" | "ElementwiseMul" | "ChannelwiseOp":
                adds = op == "ElementwiseAdd" or attributes.get("Func") == "add"
                return {
                    "kind": "offset" if adds else "scale",
                    "weights": constants[0].astype(np.int64).ravel(),
                }
            case "StreamingConcat":
                return {"kind": "concat"}
            case "UpsampleNearestNeighbour":
                factors = attributes["HO"] // attributes["HI"], attributes["WO"] // attributes["WI"]
                return {"kind": "repeat", "window": Window((1, 1), factors)}
            case "LabelSelect":
                return {"kind": "top_k"}
            case "Reshape":
                return {}
        raise ValueError(f"the engine has no unit for {node.name}")


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()}


def _is_xnor(attributes: Mapping[str, Any]) -> bool:
    both_bipolar = attributes["inputDataType"] == attributes["weightDataType"] == "BIPOLAR"
    return both_bipolar or bool(attributes.get("binaryXnorMode"))


def _activation(attributes: Mapping[str, Any], thresholds: Any) -> dict[str, Any]:
    is_bipolar = attributes["outputDataType"] == "BIPOLAR"
    return {"thresholds": thresholds, "lowest": attributes.get("ActVal", 0), "bipolar": is_bipolar}
