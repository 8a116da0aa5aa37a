"""Random graphs, beside ONNX Runtime with all its rewrites off."""

import numpy as np
import onnxruntime
import pytest

import anychip
from tests.anychip_xilinx.streamlining.helpers import run_design, streamlined
from tests.anychip_xilinx.streamlining.random_graphs import SHAPE, RandomGraph

INPUTS = (np.random.default_rng(0).integers(-40, 40, (6, *SHAPE)) / 16).astype(np.float32)


def check(model, outputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    rows = [session.run(None, {"x": row[None]}) for row in INPUTS]
    for actual, expected in zip(outputs, zip(*rows, strict=True), strict=True):
        np.testing.assert_allclose(actual, np.concatenate(expected), 1e-6, 1e-5, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_the_integer_layers_give_the_models_results(device, seed):
    model = RandomGraph(seed).model
    source = streamlined(model)
    assert not [matrix for matrix in source.partition.matrices if matrix.obstacle]
    check(model, run_design(device, source, INPUTS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_finn_generates_their_code_and_the_board_agrees(seed):
    model = RandomGraph(seed).model
    with anychip.open("xilinx-sim,board=ZCU104,strict=true") as fpga:
        check(model, fpga.load(model, target_fps=(None, 100_000)[seed % 2])(INPUTS))
