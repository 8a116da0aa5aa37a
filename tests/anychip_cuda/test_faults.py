import sys
import types
from importlib import metadata

import numpy as np
import pytest
import torch
from torch import nn

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo
from anychip_cuda import toolkit
from anychip_sim.cuda import codecs, interpreter, runtime
from anychip_sim.cuda.graphs import CUDAGraph

RECIPE, JPEG = anychip.Preprocess(64, 64), encode(photo(64, 48), "jpeg")
FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("owner", "name", "error", "message"),
    [
        (torch, "empty", FULL, "out of memory"),
        (
            codecs,
            "decode_jpeg",
            RuntimeError('torch_call_dispatcher("aten::empty", ...) API call failed at ops.h'),
            "out of memory",
        ),
        (CUDAGraph, "__torch_dispatch__", FULL, "out of memory"),
        (
            runtime.Stream,
            "synchronize",
            RuntimeError("CUDA error: an illegal memory access"),
            "start the process again",
        ),
        (
            interpreter.Interpreted,
            "__getitem__",
            RuntimeError("Failed to find C compiler"),
            "needs a C compiler",
        ),
    ],
    ids=["allocating", "decoding", "capturing", "waiting", "launching"],
)
def test_a_fault_is_typed_and_leaves_the_device_usable(gpu, mocker, owner, name, error, message):
    model = gpu.load(nn.Flatten(), preprocess=RECIPE)
    fault = mocker.patch.object(
        owner, name, side_effect=error, autospec=name.startswith("__") or None
    )
    with pytest.raises(anychip.DeviceError, match=message):
        list(model.map([JPEG], on_error="yield"))
    mocker.stop(fault)
    np.testing.assert_array_equal(
        model(JPEG)[0].ravel(), gpu.preprocess(JPEG, RECIPE).numpy().ravel()
    )
    assert gpu.stats.fallbacks == 0


def test_onnx_runtimes_own_out_of_memory_is_typed(gpu, mocker):
    import onnxruntime

    said = "[ONNXRuntimeError] : 6 : BFCArena::AllocateRawInternal Failed to allocate memory for 8"
    mocker.patch.object(
        onnxruntime.InferenceSession, "run_with_iobinding", side_effect=Exception(said)
    )
    with pytest.raises(anychip.DeviceError, match="out of memory"):
        gpu.load(networks.classifier(), preprocess=RECIPE)(JPEG)


def test_a_wrong_index_is_explained():
    with pytest.raises(anychip.UnavailableError, match="no GPU 1, as CUDA sees 1"):
        anychip.open("cuda-sim:1")


def test_a_torch_without_cuda_is_explained(mocker):
    mocker.patch.object(torch.version, "cuda", None)
    with pytest.raises(anychip.UnavailableError, match=r"built without CUDA.*cuda-sim"):
        anychip.open("cuda")


def test_a_missing_driver_is_explained(mocker):
    mocker.patch.object(torch.version, "cuda", "13.0")
    mocker.patch.object(torch.cuda, "init", side_effect=RuntimeError("Found no NVIDIA driver."))
    with pytest.raises(anychip.UnavailableError, match=r"no NVIDIA driver.*nvidia-smi.*cuda-sim"):
        anychip.open("cuda")


def test_a_missing_triton_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(anychip.UnavailableError, match=r"pip install 'anychip\[cuda-sim\]'"):
        anychip.open("cuda-sim")


def test_both_builds_of_onnx_runtime_are_detected(mocker):
    mocker.patch.object(metadata, "version", return_value="1.32.0")
    with pytest.raises(anychip.UnavailableError, match=r"Both onnxruntime.*pip uninstall"):
        toolkit._onnxruntime_gpu()


def test_triton_is_never_loaded_after_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", types.ModuleType("tensorflow"))
    anychip.open("cuda-sim").close()  # Triton came first.
    monkeypatch.delitem(sys.modules, "triton")
    for step in (
        lambda: anychip.open("cuda-sim"),
        lambda: anychip.open("cuda"),
        lambda: anychip.compile(nn.ReLU(), example=np.ones(2, "f4")),
    ):
        with pytest.raises(anychip.UnavailableError, match="Import triton before TensorFlow"):
            step()
    assert "triton" not in sys.modules
