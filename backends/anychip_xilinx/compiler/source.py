"""The user's model as a network for one row, with an integer input wherever there is one."""

from typing import Any

import attrs
import numpy as np
import onnx

from anychip import ModelError
from anychip.hal import MODEL_FILE, WEIGHTS_FILE, Graph, Preprocess, first_line
from anychip_xilinx import network as networks
from anychip_xilinx.board.datatypes import DataType
from anychip_xilinx.network import Array, Levels, Network, Unconvertible
from anychip_xilinx.streamlining.partition import Partition, partition

_MALFORMED = (
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
)


@attrs.frozen
class Source:
    model: onnx.ModelProto
    network: Network
    partition: Partition
    inputs: list[dict[str, Any]]  # as design.json has them
    outputs: list[dict[str, Any]]

    @classmethod
    def of(cls, graph: Graph, recipe: Preprocess | None) -> "Source":
        model = onnx.load_model_from_string(graph.files[MODEL_FILE])
        _check(graph, model)
        specs = graph.signature.inputs
        inputs: list[dict[str, Any]] = [
            {"name": s.name, "shape": list(s.shape or ()), "values": s.values} for s in specs
        ]
        levels = {spec.name: _levels_of(spec.values) for spec in specs if spec.values}
        scalings = {}
        image = graph.signature.image_input(recipe) if recipe else None
        if recipe and image and not image.values and image.dtype == np.float32:
            gain, bias = (_by_channel(values, recipe) for values in (recipe.gain, recipe.bias))
            levels[image.name], scalings[image.name] = Levels(0, 255), (gain, bias)
            inputs[specs.index(image)] |= {"gain": gain.tolist(), "bias": bias.tolist()}
        try:
            network = networks.read(model, levels, scalings)
        except Unconvertible as error:
            raise _cannot_build(graph, error) from error
        except _MALFORMED as error:
            raise ModelError(
                f"{graph.name} has a malformed node or tensor ({first_line(error)}). Export it "
                "again."
            ) from error
        try:
            return cls(model, network, partition(network), inputs, _outputs(graph, network))
        except Unconvertible as error:
            raise _cannot_build(graph, error) from error


def _cannot_build(graph: Graph, error: Unconvertible) -> ModelError:
    return ModelError(f"Cannot build {graph.name} for an FPGA: {error}")


def _check(graph: Graph, model: onnx.ModelProto) -> None:
    if not networks.is_quantised(model):
        raise ModelError(
            f"{graph.name} is a float model, and an FPGA runs only quantised ones. Give it to "
            "`anychip quantize` or anychip.quantize, with some typical inputs and this backend."
        )
    if WEIGHTS_FILE in graph.files:
        raise ModelError(f"{graph.name} has over 2 GB of weights, and an FPGA holds a few MB.")
    for spec in graph.signature.inputs:
        first, *sides = spec.shape or (None, None)
        if (isinstance(first, int) and first > 1) or not all(isinstance(s, int) for s in sides):
            raise ModelError(
                f"{spec.name!r} in {graph.name} is {spec}, but an FPGA is built for one fixed "
                "shape and one row. Export it with a batch of 1, and no other open axis."
            )


def _outputs(graph: Graph, network: Network) -> list[dict[str, Any]]:
    """An export may give its outputs' sides as names alone."""
    outputs = []
    for spec, tensor in zip(graph.signature.outputs, network.outputs, strict=True):
        shape = network.shapes[tensor]
        if shape[:1] != (1,) or tensor in network.constants:
            raise Unconvertible(
                f"its output {spec.name!r} does not have a row for each row of the input. Export "
                "it with the batch as its first axis."
            )
        rows = spec.shape[0] if spec.shape else 1
        outputs.append({"name": spec.name, "dtype": spec.dtype.name, "shape": [rows, *shape[1:]]})
    return outputs


def _levels_of(name: str) -> Levels:
    datatype = DataType.named(name.upper())
    return Levels(datatype.low, datatype.high, name == "bipolar")


def _by_channel(values: tuple[float, ...], recipe: Preprocess) -> Array:
    array = np.array(values, np.float32)
    if len(set(values)) == 1:
        return array[:1]
    return array.reshape((1, 3, 1, 1) if recipe.layout == "nchw" else (1, 1, 1, 3))
