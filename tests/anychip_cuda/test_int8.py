"""A quantised bundle goes to TensorRT, in the form and with the settings that it needs."""

import numpy as np
import onnxruntime
import pytest

import anychip
from anychip.compiler import compile_quantized
from anychip.graphs.quantization.editing import load_model
from anychip.graphs.quantization.qdq import write_qdq
from anychip.testing import networks
from anychip_sim.cuda import providers
from tests.anychip.graphs.quantization.networks import (
    SHAPES,
    X,
    calibrated,
    network,
    noise_of,
    run,
    scheme_of,
)

TENSORRT = "TensorrtExecutionProvider"


@pytest.mark.parametrize("name", SHAPES)
def test_a_quantised_bundle_runs_on_tensorrt(gpu, name):
    bundle = anychip.compile(compile_quantized(*calibrated(SHAPES[name])), backend="cuda")
    assert (bundle.manifest.options["provider"], bundle.notes) == ("tensorrt", [])
    assert noise_of(gpu.load(bundle)(X)[0], run(SHAPES[name])[0]) < 0.05


def test_the_cuda_provider_says_that_it_is_slower(gpu):
    bundle = compile_quantized(*calibrated(SHAPES["ResNet"]), backend="cuda", provider="cuda")
    assert "no int8 kernels" in bundle.notes[0]
    assert noise_of(gpu.load(bundle)(X)[0], run(SHAPES["ResNet"])[0]) < 0.05


def test_a_float_model_does_not_ask_for_int8(gpu, mocker):
    made = mocker.spy(providers.InferenceSession, "__init__")
    gpu.load(networks.classifier(), provider="tensorrt")
    assert not dict(made.call_args.args[3])[TENSORRT]["trt_int8_enable"]


@pytest.mark.parametrize(
    ("scale", "zero_point", "message"),
    [(1, np.uint8(0), "no uint8"), (1, np.int8(3), "must be 0"), (-1, np.int8(0), "be positive")],
)
def test_tensorrt_refuses_other_pairs(gpu, scale, zero_point, message):
    body = "a = QuantizeLinear(x, s, z) y = DequantizeLinear(a, s, z)"
    graph = network(body, s=np.array(scale, np.float32), z=np.array(zero_point))
    with pytest.raises(anychip.ModelError, match=message):
        gpu.load(load_model(graph), provider="tensorrt")


def test_tensorrt_refuses_an_int32_bias_so_compile_makes_it_float(gpu):
    graph = network("b = DequantizeLinear(k, half) y = Add(x, b)", k=np.ones(8, np.int32))
    with pytest.raises(providers.EPFail, match="a bias must be float"):
        providers.InferenceSession(
            graph.files["model.onnx"], onnxruntime.SessionOptions(), [(TENSORRT, {})]
        )
    np.testing.assert_array_equal(gpu.load(load_model(graph), provider="tensorrt")(X)[0], X + 0.5)


def test_tensorrt_leaves_integer_operators_to_the_cpu(gpu):
    body = "a = Cast <to = 2> (x) b = ConvInteger(a, k) y = Cast <to = 1> (b)"
    model = load_model(network(body, k=np.ones((1, 3, 1, 1), np.uint8)))
    with pytest.raises(anychip.ModelError, match="no GPU kernel for ConvInteger"):
        gpu.load(model, provider="tensorrt")


@pytest.mark.parametrize(("has_int8", "message"), [(False, "set up for int8"), (True, "optimised")])
def test_the_simulator_needs_tensorrts_settings(has_int8, message):
    data = write_qdq(*calibrated(SHAPES["ResNet"]), scheme_of("cuda")).files["model.onnx"]
    chosen = [(TENSORRT, {"trt_int8_enable": has_int8})]
    with pytest.raises(providers.EPFail, match=message):
        providers.InferenceSession(data, onnxruntime.SessionOptions(), chosen)
