"""How the real onnxruntime-gpu divides our graphs, with no card. Nothing is computed on it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx.version_converter
import pytest
from onnxruntime.quantization import quantize_static

import anychip
from anychip.graphs.quantization.editing import load_model
from anychip.graphs.quantization.qdq import write_qdq
from tests.anychip.graphs.quantization.networks import SHAPES, X, calibrated, scheme_of
from tests.anychip_cuda.idle_cuda import libraries, worker
from tests.anychip_cuda.small_graphs import REFUSED, TAKEN
from tests.helpers import ROOT

pytestmark = pytest.mark.slow
PACKAGES = ROOT / ".venv-cuda" / "share"
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "fp16"])
PP_OCR = {
    "ch_PP-OCRv4_det_infer.onnx": (1, 3, 96, 160),
    "ch_ppocr_mobile_v2.0_cls_infer.onnx": (1, 3, 48, 192),
    "ch_PP-OCRv4_rec_infer.onnx": (1, 3, 48, 160),
}


def installed(name):
    if not (PACKAGES / name).is_dir():
        pytest.skip(f"`make test-slow` has not installed {name} yet")
    return PACKAGES / name


@pytest.fixture(scope="module")
def divide(tmp_path_factory):
    """Gives the operators of a bundle that are on the GPU, and those on the CPU."""
    package, folder = installed("onnxruntime-gpu"), tmp_path_factory.mktemp("idle_cuda")
    built = libraries.build(package / "onnxruntime/capi/libonnxruntime_providers_cuda.so", folder)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, worker.start, (package, built)) as process:

        def divide(model, **options):
            anychip.compile(model, backend="cuda", source=False, **options).save(folder / "bundle")
            return process.submit(worker.divide, folder / "bundle").result(timeout=300)

        yield divide


@pytest.fixture(scope="module")
def resnet18():
    from huggingface_hub.errors import LocalEntryNotFoundError

    from examples.resnet18 import pretrained

    try:
        return pretrained()
    except LocalEntryNotFoundError:
        pytest.skip("the model hub cannot be reached")


@pytest.fixture
def check(divide, gpu, device):
    """The provider takes the model, and the graph that it took gives the same on the CPU."""

    def check(model, x, precision, on_shapes=frozenset()):
        on_gpu, on_cpu = divide(model, precision=precision)
        assert "Conv" in on_gpu
        assert on_cpu <= on_shapes
        expected = device.load(model)(x)[0]
        actual = gpu.load(model, precision=precision)(x)[0]
        share = 1e-4 if precision == "fp32" else 0.03
        np.testing.assert_allclose(actual, expected, atol=share * max(1, np.abs(expected).max()))

    return check


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@PRECISIONS
@pytest.mark.parametrize("opset", [None, 22, 25])
def test_it_takes_the_demos_model(check, resnet18, opset, precision):
    model = onnx.version_converter.convert_version(resnet18, opset) if opset else resnet18
    check(model, noise(1, 3, 224, 224), precision)


@PRECISIONS
def test_it_takes_yolox(check, real_models, precision):
    check(real_models / "yolox_nano.onnx", noise(1, 3, 416, 416) * 255, precision)


@PRECISIONS
def test_it_takes_deeplab(check, real_models, precision):
    check(real_models / "deeplabv3_voc.onnx", noise(1, 257, 257, 3), precision)


@PRECISIONS
@pytest.mark.parametrize("name", PP_OCR)
def test_it_takes_pp_ocr(check, name, precision):
    path = installed("pp-ocr") / "rapidocr_onnxruntime" / "models" / name
    check(path, noise(*PP_OCR[name]), precision, on_shapes={"Cast", "Concat", "Slice"})


def with_anychip(graph, folder):
    return load_model(write_qdq(*calibrated(graph), scheme_of("cuda")))


def with_onnx_runtime(graph, folder):
    """Its biases are int32."""
    batches = iter([{"x": X}])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(load_model(graph), folder / "int8.onnx", reader, per_channel=True)
    return folder / "int8.onnx"


@PRECISIONS
@pytest.mark.parametrize("quantiser", [with_anychip, with_onnx_runtime])
def test_it_takes_a_quantised_model(divide, tmp_path, quantiser, precision):
    model = quantiser(SHAPES["ResNet"], tmp_path)
    on_gpu, on_cpu = divide(model, precision=precision)
    assert ("DequantizeLinear" in on_gpu, on_cpu) == (True, set())


@PRECISIONS
@pytest.mark.parametrize("name", TAKEN)
def test_it_takes_a_sound_graph(divide, name, precision):
    on_gpu, on_cpu = divide(TAKEN[name], precision=precision)
    if "shape" in name:
        assert "Div" in on_gpu
        assert on_cpu
    elif "newer" in name:  # RMSNormalization's definition works out its axes from a shape.
        assert on_cpu == {"Add", "Size"}
    else:
        assert not on_cpu


@pytest.mark.parametrize("cause", REFUSED)
def test_data_left_to_the_cpu_is_reported(divide, cause):
    with pytest.raises(anychip.ModelError, match=f"no GPU kernel for {cause} at opset"):
        divide(REFUSED[cause])
    assert cause.split()[0] in divide(REFUSED[cause], cpu_operators=True)[1]
