"""The compiler as far as its integer layers, which needs no FINN."""

import numpy as np

from anychip.graphs.onnx_import import from_message
from anychip_xilinx.compiler import cross_check
from anychip_xilinx.compiler.source import Source
from anychip_xilinx.streamlining.layers import in_order


def streamlined(model):
    return Source.of(from_message(model, "net"), None)


def kinds(source):
    return " ".join(layer.kind for layer in in_order(source.partition.outputs))


def run_design(cpu, source, *inputs):
    return cross_check.run_design(cpu, source, inputs)


def results(cpu, model, *inputs):
    loaded = cpu.load(model, cache=False)
    rows = [list(loaded(*(x[None] for x in row))) for row in zip(*inputs, strict=True)]
    return [np.concatenate(output) for output in zip(*rows, strict=True)]
