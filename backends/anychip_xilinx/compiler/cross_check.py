"""Runs the integer layers, between the host's, beside the model that they come from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

import anychip
from anychip.hal import mostly_differ
from anychip_xilinx.compiler.source import Source
from anychip_xilinx.network import Array, Levels, Network
from anychip_xilinx.reports.critical_notes import DIFFERS
from anychip_xilinx.streamlining.operators import MATRICES
from anychip_xilinx.streamlining.running import run

_ROWS = 16
_NUDGE = 2.0**-20  # of each weight, which is about what a float32 sum loses


def notes(source: Source) -> Iterator[str]:
    network, rng = source.network, np.random.default_rng(0)
    inputs = [
        _random_input(rng, network.shapes[name], network.levels.get(name)).astype(
            onnx.helper.tensor_dtype_to_np_dtype(network.types[name])
        )
        for name in network.inputs
    ]
    prepared = [_prepare(array, spec) for array, spec in zip(inputs, source.inputs, strict=True)]
    with anychip.open("cpu") as cpu:
        try:
            expected = _run_on(cpu, source.model, prepared)
            actual = run_design(cpu, source, inputs)
            if not mostly_differ(actual, expected):
                return
            nudged = _run_on(cpu, _with_nudged_weights(network, rng), inputs)
        except anychip.ModelError as error:
            yield f"The design could not be checked against the model. {error}"
            return
    # In a deep network, one level that rounds the other way can grow into a large difference.
    errors = zip(_errors(actual, expected), _errors(nudged, expected), strict=True)
    if any(ours > 2 * its_own for ours, its_own in errors):
        yield (
            f"{DIFFERS}: on most random inputs, its integer layers give other results than "
            "rounding can explain."
        )


def _with_nudged_weights(network: Network, rng: np.random.Generator) -> onnx.ModelProto:
    constants = dict(network.constants)
    for node in network.nodes:
        if node.op_type in MATRICES and (weights := constants.get(node.input[1])) is not None:
            factors = 1 + _NUDGE * rng.normal(size=weights.shape)
            constants[node.input[1]] = (weights * factors).astype(weights.dtype)
    nudged = attrs.evolve(network, constants=constants)
    return nudged.to_onnx(network.nodes, network.inputs, network.outputs)


def _errors(outputs: Sequence[Array], expected: Sequence[Array]) -> Iterator[float]:
    for actual, wanted in zip(outputs, expected, strict=True):
        difference = np.abs(actual.reshape(wanted.shape) - wanted.astype(np.float64))
        yield float(np.mean(difference if wanted.dtype.kind == "f" else difference > 0))


def run_design(cpu: anychip.Device, source: Source, inputs: Sequence[Array]) -> list[Array]:
    design = source.partition
    early = _run_on(cpu, design.before, inputs)
    sent, carried = early[: len(design.inputs)], early[len(design.inputs) :]
    for at, layer in enumerate(design.inputs):
        if layer.high == 1 and design.input_types[at] in ("BINARY", "BIPOLAR"):
            sent[at] = np.where(sent[at] > 0, 1, layer.low)
    frames = zip(*sent, strict=True)
    rows = [run(dict(zip(design.inputs, row, strict=True)), design.outputs) for row in frames]
    received = [np.array(stream, np.float32) for stream in zip(*rows, strict=True)]
    return _run_on(cpu, design.after, received + carried)


def _random_input(rng: np.random.Generator, shape: Sequence[int], levels: Levels | None) -> Array:
    size = (_ROWS, *shape[1:])
    if not levels:
        return rng.normal(size=size)
    if levels.bipolar:
        return rng.choice([-1, 1], size)
    return rng.integers(levels.low, levels.high + 1, size)


def _prepare(array: Array, spec: Mapping[str, Any]) -> Array:
    if "gain" not in spec:
        return array
    prepared: Array = array * np.float32(spec["gain"]) + np.float32(spec["bias"])
    return prepared


def _run_on(cpu: anychip.Device, model: onnx.ModelProto, inputs: Sequence[Array]) -> list[Array]:
    """A row at a time. A tensor that is only passed on, or is given twice, goes around it."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    tensors = dict(zip(names, inputs, strict=True))
    if made := {value.name: value for value in graph.output if value.name not in tensors}:
        inner = onnx.ModelProto()
        inner.CopyFrom(model)
        inner.graph.ClearField("output")
        inner.graph.output.extend(made.values())
        # ONNX Runtime's fusions of QDQ pairs round otherwise than the graph says.
        loaded = cpu.load(inner, cache=False, optimization="none")
        rows = [list(loaded(*(x[None] for x in row))) for row in zip(*inputs, strict=True)]
        tensors.update(zip(made, map(np.concatenate, zip(*rows, strict=True)), strict=True))
    return [tensors[value.name] for value in graph.output]
