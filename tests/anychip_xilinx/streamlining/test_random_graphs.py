"""Random graphs, beside ONNX Runtime with all its rewrites off."""

import numpy as np
import pytest

import anychip
from tests.anychip_xilinx.streamlining.helpers import run_design, streamlined
from tests.anychip_xilinx.streamlining.random_graphs import INPUTS, RandomGraph, literally


def check(model, outputs):
    for actual, expected in zip(outputs, literally(model), strict=True):
        np.testing.assert_allclose(
            actual, expected, atol=1e-6 * np.abs(expected).max(), strict=True
        )


def test_most_of_the_graphs_depend_on_their_input():
    outputs = [literally(RandomGraph(seed).model)[0] for seed in range(20)]
    assert sum(len(np.unique(rows, axis=0)) == len(INPUTS) for rows in outputs) >= 16


@pytest.mark.parametrize("seed", range(60))
def test_the_integer_layers_give_the_models_results(device, seed):
    model = RandomGraph(seed).model
    source = streamlined(model)
    assert not [matrix for matrix in source.partition.matrices if matrix.obstacle]
    check(model, run_design(device, source, INPUTS))


@pytest.mark.parametrize("seed", range(20))
def test_cpu_keeps_the_float_biases_of_a_model_with_few_bits(device, seed):
    model = RandomGraph(seed).model
    check(model, device.load(model, cache=False)(INPUTS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), 100])  # The last has a stride past its kernel.
def test_finn_generates_their_code_and_the_board_agrees(seed):
    model = RandomGraph(seed).model
    with anychip.open("xilinx-sim,board=ZCU104,strict=true") as fpga:
        check(model, fpga.load(model, target_fps=(None, 100_000)[seed % 2])(INPUTS))
