"""TensorRT itself runs a quantised model. ONNX Runtime would pass what it refuses on, unseen."""

from typing import Any

import numpy as np
import pytest

import anychip
from anychip import Device
from anychip.testing import networks


def test_tensorrt_takes_the_quantised_layers(
    device: Device, anychip_backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    inputs = np.random.default_rng(0).random((64, 1, 3, 6, 6), np.float32)
    network = networks.convolutional()
    for_cpu = anychip.quantize(network, list(inputs), backend="cpu", max_drop=1)
    bundle = anychip.compile(for_cpu, backend=anychip_backend)

    backend: Any = device.backend
    session_type = backend.vendor_libraries().onnxruntime().InferenceSession
    original = session_type.__init__
    sessions = []

    def watched(session: Any, *arguments: Any, **options: Any) -> None:
        original(session, *arguments, **options)
        sessions.append(session)

    with monkeypatch.context() as patch:
        patch.setattr(session_type, "__init__", watched)
        model = device.load(bundle)
    providers = {
        part.ep_name
        for part in sessions[-1].get_provider_graph_assignment_info()
        if any(node.op_type in ("Conv", "MatMul", "Gemm") for node in part.get_nodes())
    }
    assert providers == {"TensorrtExecutionProvider"}

    with anychip.open("cpu") as cpu:
        original_model = cpu.load(network)
        expected = np.concatenate([original_model(x)[0] for x in inputs[:8]])
    errors = np.concatenate([model(x)[0] for x in inputs[:8]]) - expected
    # Rounding to int8 is far coarser than to float16, so a float engine would be under this.
    assert 0.002 < np.sqrt(np.mean(errors**2)) / expected.std() < 0.05
