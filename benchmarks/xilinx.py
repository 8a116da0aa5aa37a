"""The simulated FPGA beside ONNX Runtime, and the driver's packer beside FINN's.

The networks have the published shapes and random weights. No figure here is a real board's.
"""

import functools
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import anychip
from anychip_sim.xilinx import Simulator
from anychip_xilinx.board.packing import Packer
from anychip_xilinx.native_packing import NativePacker
from benchmarks.harness import Call, Case, Peer, Result, Target, race

_ROWS, _IMAGES = 10_000, 96
_ELEMENTS = 600
# Each is a type and the lanes of a word.
_STREAMS = (
    ("BIPOLAR", 15),
    ("BIPOLAR", 40),
    ("INT2", 12),
    ("UINT3", 15),
    ("INT4", 12),
    ("UINT8", 1),
)


def cases() -> Iterator[Case]:
    yield "Simulated FPGA: intrusion MLP, 10,000 packed rows", _packed_mlp
    yield "Simulated FPGA: intrusion MLP, 10,000 rows through model(x)", _called_mlp
    yield "Simulated FPGA: CNV W2A2, 96 images through model(x)", _cnv
    for datatype, lanes in _STREAMS:
        rows = f"1,000 rows of {datatype}, {lanes} to a word"
        yield f"FPGA driver: pack {rows}", functools.partial(_pack, datatype, lanes)
        if datatype != "UINT8":  # Both sides unpack whole bytes with the same single cast.
            yield f"FPGA driver: unpack {rows}", functools.partial(_unpack, datatype, lanes)
    # A deployed runner has no native code. It unpacks as the driver does.
    datatype, lanes = _STREAMS[0]
    title = f"FPGA runner, deployed: pack 1,000 rows of {datatype}, {lanes} to a word"
    yield title, functools.partial(_pack, datatype, lanes, packer_class=Packer)


def _calibrate(module: Any, inputs: NDArray[np.float32]) -> Any:
    """One pass in training mode gives the batch norms and the scales real statistics."""
    import torch

    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            part.momentum = None
    with torch.no_grad():
        module.train()(torch.from_numpy(inputs))
    return module.eval()


@functools.cache
def _mlp() -> tuple[Any, NDArray[np.float32], anychip.Bundle]:
    import torch
    from brevitas.nn import QuantLinear, QuantReLU

    torch.manual_seed(0)
    layers = []
    for width in (593, 64, 64):
        dense = QuantLinear(width, 64, weight_bit_width=2)
        layers += [dense, torch.nn.BatchNorm1d(64), QuantReLU(bit_width=2)]
    rows = np.random.default_rng(0).integers(0, 2, (_ROWS, 593)).astype(np.float32)
    module = torch.nn.Sequential(*layers, QuantLinear(64, 1, weight_bit_width=2))
    options = {"input_type": "binary", "output_type": "bipolar", "target_fps": 1_000_000}
    module = _calibrate(module, rows)
    return module, rows, anychip.compile(module, backend="xilinx-sim", example=rows, **options)  # type: ignore[arg-type]


def _peers(
    module: Any, bundle: anychip.Bundle, inputs: Any, least: float, decide: Any
) -> list[Peer]:
    """`decide` turns the module's scores into the bundle's output."""
    import torch
    from brevitas.export import export_onnx_qcdq

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    with warnings.catch_warnings(action="ignore"), tempfile.NamedTemporaryFile() as file:
        options = {
            "keep_initializers_as_inputs": False,
            "dynamo": False,
            "input_names": ["x"],
            "dynamic_axes": {"x": {0: "batch"}},
        }
        export_onnx_qcdq(module, torch.from_numpy(inputs[:1]), file.name, **options)
        session = onnxruntime.InferenceSession(file.name, settings)
    lowered = anychip.open("cpu,threads=1").load(anychip.compile(bundle, backend="cpu"))

    def nearly_same(ours: Any, theirs: Any) -> None:
        # Float sums round, so a few rows land on the other side of a threshold.
        assert len(np.unique(ours)) > 1
        assert np.mean(ours == theirs) > 0.9

    qcdq: Call = lambda: decide(session.run(None, {"x": inputs})[0])  # noqa: E731
    return [
        Peer("ONNX Runtime, Brevitas's QCDQ export", qcdq, Target("speedup", least), nearly_same),
        Peer(
            "ONNX Runtime, through `cpu`",
            lambda: lowered(inputs)[0],
            Target("speedup"),
            nearly_same,
        ),
    ]


def _sign(scores: NDArray[np.float32]) -> NDArray[Any]:
    return np.where(scores < 0, -1, 1)


def _packed_mlp(name: str, seconds: float) -> list[Result]:
    """As a raw pynq program: flush, start both DMAs, wait, invalidate."""
    module, rows, bundle = _mlp()
    pynq: Any = Simulator().pynq
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("bit", "hwh"):
            Path(folder, f"a.{suffix}").write_bytes(
                bundle.files[f"deploy/bitfile/finn-accel.{suffix}"]
            )
        overlay = pynq.Overlay(f"{folder}/a.bit")
    (stream,) = json.loads(bundle.files["design.json"])["accelerator"]["inputs"]
    packer = Packer(stream["type"], stream["words"], stream["lanes"])
    source = pynq.allocate((_ROWS, packer.frame_bytes), np.uint8, cacheable=True)
    sink = pynq.allocate((_ROWS, 1), np.uint8, cacheable=True)
    packer.pack(rows, np.asarray(source))

    def ours() -> Any:
        source.flush()
        for dma, buffer in ((overlay.odma0, sink), (overlay.idma0, source)):
            for register, value in ((0x10, buffer.device_address), (0x1C, _ROWS), (0, 1)):
                dma.write(register, value)
        while not overlay.odma0.read(0) & 2:
            pass
        sink.invalidate()
        return 2 * sink.astype(np.int8) - 1

    return race(name, ours, _peers(module, bundle, rows, 5, _sign), seconds)


def _called_mlp(name: str, seconds: float) -> list[Result]:
    module, rows, bundle = _mlp()
    with anychip.open("xilinx-sim") as device:
        model = device.load(bundle)
        return race(name, lambda: model(rows)[0], _peers(module, bundle, rows, 3, _sign), seconds)


def _cnv(name: str, seconds: float) -> list[Result]:
    import torch
    from brevitas_examples.bnn_pynq.models.CNV import CNV

    torch.manual_seed(0)

    class FromPixels(torch.nn.Module):
        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return pixels / 255

    images = np.random.default_rng(0).integers(0, 256, (_IMAGES, 3, 32, 32)).astype(np.float32)
    module = _calibrate(torch.nn.Sequential(FromPixels(), CNV(10, 2, 2, 8, 3)), images)
    bundle = anychip.compile(
        module,
        backend="xilinx-sim",
        example=images,
        input_type="uint8",
        target_fps=3000,
        top1=True,
    )
    peers = _peers(module, bundle, images, 8, lambda scores: scores.argmax(1)[:, None])
    with anychip.open("xilinx-sim") as device:
        model = device.load(bundle)
        return race(name, lambda: model(images)[0], peers, seconds)


def _stream(
    datatype: str, lanes: int, packer_class: type[Packer] = NativePacker
) -> tuple[Packer, Any, NDArray[np.float32], NDArray[np.uint8]]:
    from qonnx.core.datatype import DataType
    from qonnx.util.basic import gen_finn_dt_tensor

    packer = packer_class(datatype, _ELEMENTS // lanes, lanes)
    values = gen_finn_dt_tensor(DataType[datatype], (1000, _ELEMENTS // lanes, lanes))
    packed = np.empty((1000, packer.frame_bytes), np.uint8)
    packer.pack(values.reshape(1000, -1), packed)
    return packer, DataType[datatype], values, packed


def _same_elements(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(ours.ravel(), theirs.ravel())


def _pack(
    datatype: str, lanes: int, name: str, seconds: float, packer_class: type[Packer] = NativePacker
) -> list[Result]:
    from finn_plus_driver.packing import finnpy_to_packed_bytearray

    packer, kind, values, packed = _stream(datatype, lanes, packer_class)

    def ours() -> Any:
        out = np.empty_like(packed)
        packer.pack(values.reshape(len(values), -1), out)
        return out

    theirs = functools.partial(finnpy_to_packed_bytearray, values, kind, True, True)
    peer = Peer("finn-plus-driver", theirs, Target("speedup", 10), _same_elements)
    return race(name, ours, [peer], seconds)


def _unpack(datatype: str, lanes: int, name: str, seconds: float) -> list[Result]:
    from finn_plus_driver.packing import packed_bytearray_to_finnpy

    packer, kind, values, packed = _stream(datatype, lanes)

    def ours() -> Any:
        out = np.empty((len(values), _ELEMENTS), np.float32)
        packer.unpack(packed, out)
        return out

    words = packed.reshape(*values.shape[:2], -1)
    theirs = functools.partial(packed_bytearray_to_finnpy, words, kind, values.shape, True, True)
    peer = Peer("finn-plus-driver", theirs, Target("speedup", 10), _same_elements)
    return race(name, ours, [peer], seconds)
