import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo
from anychip_cuda import torch_model
from anychip_sim.cuda import codecs, providers
from anychip_sim.cuda.graphs import CUDAGraph
from tests.helpers import ROOT, python
from tests.test_docs import blocks

RECIPE = anychip.Preprocess(64, 64)
X = np.arange(8, dtype=np.float32).reshape(2, 4)
CPU = "CPUExecutionProvider"


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x.add_(1).unsqueeze(1).squeeze_(1) * 2


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Named(nn.Module):
    def forward(self, left, right, times=1):
        return {"sum": (left + right) * times, "all": left.sum()}


def test_onnx_runtime_reads_the_very_memory_that_it_is_given(gpu, mocker):
    import onnxruntime

    bound = mocker.spy(onnxruntime.IOBinding, "bind_input")
    batch = gpu.preprocess([photo(80, 60)], RECIPE)
    tensor = torch.from_dlpack(batch)
    model = gpu.load(networks.classifier())
    np.testing.assert_array_equal(model(batch)[0], model(tensor)[0])
    assert [call.args[-1] for call in bound.call_args_list] == [tensor.data_ptr()] * 2


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_fp16_converts_the_graph_or_tells_tensorrt(gpu, mocker, provider):
    made = mocker.spy(providers.InferenceSession, "__init__")
    options = {"backend": "cuda", "precision": "fp16", "provider": provider}
    bundle, image = anychip.compile(networks.classifier(), **options), np.ones((2, 3, 64, 64), "f4")
    logits = gpu.load(bundle)(image)[0]
    np.testing.assert_allclose(logits, networks.classify(image), atol=0.05, strict=True)
    (weights,) = onnx.load_from_string(bundle.files["model.onnx"]).graph.initializer
    first = dict(made.call_args.args[3][0][1])
    assert (weights.data_type == onnx.TensorProto.FLOAT16) == (provider == "cuda")
    assert first.get("trt_fp16_enable", False) == (provider == "tensorrt")
    assert (
        anychip.compile(bundle, backend="cpu").files["model.onnx"]
        == bundle.source_graph().files["model.onnx"]
    )


def test_a_missing_provider_is_an_error(gpu, mocker):
    mocker.patch.object(providers, "get_available_providers", return_value=[CPU])
    with pytest.raises(
        anychip.UnavailableError, match=r"no CUDAExecutionProvider.*onnxruntime-gpu"
    ):
        gpu.load(networks.classifier())


@pytest.mark.parametrize(
    ("provider", "started"), [("cuda", [CPU]), ("tensorrt", ["CUDAExecutionProvider", CPU])]
)
def test_a_provider_that_quietly_gave_way_is_an_error(gpu, mocker, provider, started):
    mocker.patch.object(providers.InferenceSession, "get_providers", return_value=started)
    with pytest.raises(anychip.UnavailableError, match=f"(?i)could not start its {provider}"):
        gpu.load(networks.classifier(), provider=provider)


def test_an_operator_left_to_the_cpu_is_an_error_unless_it_is_allowed(gpu):
    graph = networks.parse("(float[N, 4] x) => (float[N, 4] y) { y = Atan(x) }")
    with pytest.raises(anychip.ModelError, match=r"^The bundle .* for Atan on float32 at opset 17"):
        gpu.load(graph)
    np.testing.assert_allclose(gpu.load(graph, cpu_operators=True)(X)[0], np.arctan(X), 1e-6)


def test_outputs_of_any_type_and_size_come_back(gpu, device):
    graph = networks.parse(
        """(float[N, 4] x, int64 n) => (bool[N, 4] big, int64[2, M] where, int64 same) {
            limit = Cast <to = 1> (n)
            big = Greater(x, limit)
            where = NonZero(big)
            same = Identity(n)
        }"""
    )
    ours, theirs = gpu.load(graph), device.load(graph)
    for limit in (5, 99):
        for pair in zip(ours(X, limit), theirs(X, limit), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


def test_a_graph_replays_with_no_python_and_leaves_its_input_alone(gpu):
    model = gpu.load(Counting(), example=X)
    model(X)
    calls, given = Counting.calls, torch.tensor(X * 3)
    np.testing.assert_array_equal(model(given)[0], (X * 3 + 1) * 2)
    np.testing.assert_array_equal(given, X * 3)
    assert Counting.calls == calls


def test_graphs_are_kept_by_shape_and_bounded(gpu, mocker):
    mocker.patch.object(torch_model, "_GRAPHS", 2)
    captures, model = mocker.spy(CUDAGraph, "capture_begin"), gpu.load(nn.ReLU(), example=X)
    for rows in (1, 2, 1, 3, 2, 3):
        assert model(np.ones((rows, 4), "f4"))[0].shape == (rows, 4)
    assert captures.call_count == 4


def test_a_module_has_named_inputs_and_outputs(gpu):
    for example in [(X, X, 3), {"right": X, "left": X, "times": 3}]:
        model = gpu.load(Named(), example=example)
        outputs = model(left=X[:1], right=X[1:])
        np.testing.assert_array_equal(outputs["sum"], (X[:1] + X[1:]) * 3)
        assert [f"{s.name} {s}" for s in model.signature.outputs] == [
            "sum float32[batch, 4]",
            "all float32[]",
        ]


def test_fp16_really_rounds_a_module(gpu):
    module = nn.Linear(4, 1, bias=False)
    nn.init.constant_(module.weight, 1 + 2**-13)
    full, half = (gpu.load(module, example=X, precision=p)(X)[0] for p in ("fp32", "fp16"))
    assert (half.dtype, half[0, 0]) == (np.float32, 6)
    assert full[0, 0] > 6


def test_threads_share_a_graph(gpu):
    model = gpu.load(nn.Tanh(), example=X)
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda n: model(X / n)[0], range(1, 61)))
    np.testing.assert_allclose(results, [np.tanh(X / n) for n in range(1, 61)], atol=1e-6)


def test_map_copies_a_tensor_that_its_generator_reuses(gpu):
    def frames(buffer):
        for level in (0, 100, 200):
            yield buffer.fill_(level)

    model = gpu.load(nn.AdaptiveAvgPool2d(1), preprocess=anychip.Preprocess(8, 8, scale=1))
    results = model.map(frames(torch.zeros(8, 8, 3, dtype=torch.uint8)))
    assert [each[0].max() for each in results] == [0, 100, 200]


def test_map_decodes_one_batch_while_another_runs(gpu, mocker):
    model, both = gpu.load(nn.Flatten(), preprocess=RECIPE), threading.Barrier(2, timeout=30)
    decode = mocker.patch.object(codecs, "decode_jpeg", wraps=codecs.decode_jpeg)

    def wait_at_the_second(*_, **__):
        if decode.call_count == 2:
            both.wait()
        return mocker.DEFAULT

    decode.side_effect = wait_at_the_second
    replay = mocker.patch.object(CUDAGraph, "replay")
    replay.side_effect = lambda: replay.call_count == 1 and both.wait()
    assert len(list(model.map([encode(photo(64, 48), "jpeg")] * 2, batch_size=1))) == 2


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (nn.ReLU(), {}, "needs an input"),
        (Calling(lambda x, more: x + more[0]), {"example": (X, [torch.ones(4)])}, "inside a list"),
        (nn.Linear(3, 1), {"example": X}, "does not run on the example"),
        (nn.ReLU(), {"example": X, "provider": "tensorrt"}, "load what anychip.compile makes"),
        (nn.ReLU(), {"example": X, "precision": "int8"}, "Unknown precision"),
        (nn.ReLU(), {"example": X, "preprocess": RECIPE}, "The recipe makes"),
    ],
)
def test_a_wrong_load_is_explained(gpu, module, options, message):
    with pytest.raises(anychip.Error, match=message):
        gpu.load(module, **options)


def test_the_demo_names_the_cat_and_the_coffee(tmp_path):
    env = os.environ | {"PYTHONPATH": str(ROOT), "ANYCHIP_BACKEND": "cuda-sim", "COLUMNS": "200"}
    done = python("-m", "examples.classify", cwd=tmp_path, env=env)
    if "LocalEntryNotFoundError" in done.stderr:
        pytest.skip("the model hub cannot be reached")
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    header = rows.index(["Photo", "cpu", "cuda-sim"])
    cat, coffee = rows[header + 1 : header + 3]
    assert (cat[-1], coffee[-1]) == ("cat", "espresso")


def test_the_manuals_example_runs(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(encode(photo(64, 48), "jpeg"))
    (code,) = blocks(ROOT / "docs" / "chips" / "cuda.md", "py")
    done = python("-c", code, cwd=tmp_path)
    assert len(done.stdout.split()) == 2, done.stderr


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.tolist()[0][0],
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: x + torch.tensor([1.0], device=x.device),
        lambda x: x + x[x > 2].sum(),
        lambda x: x * x.max().item(),
    ],
)
def test_a_trip_to_the_host_is_refused_before_any_capture(gpu, mocker, function):
    captures = mocker.spy(CUDAGraph, "capture_begin")
    with pytest.raises(anychip.ModelError, match="graphs=False"):
        gpu.load(Calling(function), example=X)(X)
    assert not captures.called


def test_a_call_in_inference_mode_spoils_no_later_call(gpu):
    model = gpu.load(nn.ReLU(), example=X)
    with torch.inference_mode():
        model(X)
    np.testing.assert_array_equal(model(X * 2)[0], X * 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_odd_modules_get_a_signature_that_takes_their_example(gpu):
    for module, names in [
        (torch.jit.trace(nn.ReLU(), torch.tensor(X)), ("output_0",)),
        (Calling(lambda x: x.unsqueeze_(0)[0]), ("output_0",)),
        (Calling(lambda x: {"same": x + 0, "loss": None}), ("same",)),
        (Calling(lambda x: [x + 0 for _ in range(len(x))]), ("output_0", "output_1")),
    ]:
        outputs = gpu.load(module, example=X, graphs=False)(X)
        assert (outputs.names, outputs[0].tolist()) == (names, X.tolist())


def test_a_plain_float_constant_converts_to_fp16(gpu):
    body = "k = Constant <value_float = 2.0> () y = Mul(x, k)"
    graph = networks.parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {body} }}")
    np.testing.assert_array_equal(gpu.load(graph, precision="fp16")(X)[0], 2 * X)


@pytest.mark.parametrize("node", ["", "variance = Constant <value = float[1] {1e8}> ()"])
def test_fp16_keeps_a_layer_whose_weights_do_not_fit_in_float32(gpu, node):
    weights = {"one": np.ones(1, "f4"), "zero": np.zeros(1, "f4")}
    if not node:
        weights["variance"] = np.float32([1e8])
    body = f"{node} r = Relu(x) n = BatchNormalization(r, one, zero, zero, variance) y = Neg(n)"
    graph = networks.parse(f"(float[1, 1, 1] x) => (float[1, 1, 1] y) {{ {body} }}", **weights)
    assert gpu.load(graph, precision="fp16")([[[1e4]]])[0].item() == pytest.approx(-1, 1e-3)


def test_missing_tensorrt_libraries_are_named(gpu, mocker):
    said = RuntimeError("Please install TensorRT libraries as mentioned in the GPU requirements")
    mocker.patch.object(providers, "InferenceSession", side_effect=said)
    with pytest.raises(anychip.UnavailableError, match="TensorRT is missing"):
        gpu.load(networks.classifier(), provider="tensorrt")


def test_a_torch_module_takes_a_task(gpu):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    task = anychip.Task("classify", names=["red", "green", "blue"])
    model = gpu.load(network, preprocess=RECIPE, task=task)
    assert model.predict(np.full((9, 9, 3), (9, 200, 90), np.uint8)).names[0] == "green"


def test_yolox_finds_the_dog(gpu, real_images, real_models):
    model = gpu.load(real_models / "yolox_nano.onnx", task="yolox")
    result = model.predict(real_images / "photos/182_border_terrier.jpg")
    assert result.classes.tolist() == [16]
    np.testing.assert_allclose(result.boxes, [[216.5, 14.1, 1252.4, 850.3]], atol=3)
