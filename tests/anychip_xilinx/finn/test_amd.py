"""AMD's own FINN 0.10.1, which no package registry has.

Set ANYCHIP_TEST_AMD_FINN as you would set ANYCHIP_FINN to run these, and FINN_ROOT to its source.
"""

import gzip
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from qonnx.core.datatype import DataType
from torch import nn

import anychip
from anychip_xilinx.finn import build
from tests.anychip_xilinx import networks
from tests.anychip_xilinx.finn.models import (
    accelerator_of,
    check_against_cpu,
    images,
    raw_streams,
    two_headed,
)
from tests.helpers import python, slow

FINN = os.environ.get("ANYCHIP_TEST_AMD_FINN")
OLD_BITSTRING = Path(sys.prefix, "share", "finn-driver-templates")  # AMD's driver needs it.
STREAMED = {"MVAU_hls_0": {"mem_mode": "external", "PE": 2, "SIMD": 4}}

pytestmark = pytest.mark.skipif(not FINN, reason="ANYCHIP_TEST_AMD_FINN does not name AMD's FINN")


@pytest.fixture(autouse=True)
def amds_finn(monkeypatch):
    monkeypatch.setenv("ANYCHIP_FINN", FINN)


@pytest.fixture
def kept(monkeypatch, tmp_path):
    """A copy of the build folder, with the code that the simulator does not read."""
    run = build.build

    def run_and_keep(folder, *arguments):
        run(folder, *arguments)
        shutil.copytree(folder, tmp_path / "kept")

    monkeypatch.setattr(build, "build", run_and_keep)
    return tmp_path / "kept"


def units_in(folder):
    """The attributes of each unit of every partition."""
    for path in folder.glob("scratch/partitions/*.onnx"):
        for node in onnx.load(path).graph.node:
            yield {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def to_an_image():
    return nn.Sequential(
        *(networks.signed(4), networks.dense(8, 48, 3), nn.BatchNorm1d(48), networks.relu(3)),
        *(nn.Unflatten(1, (3, 4, 4)), networks.conv(3, 4, 3, 3), nn.BatchNorm2d(4)),
        *(networks.relu(3), nn.Flatten(), networks.dense(16, 3, 3)),
    )


@pytest.mark.parametrize(
    ("network", "shape", "options", "unit"),
    [
        (networks.mobile, (3, 16, 16), {}, "AddStreams_hls_0"),
        (networks.mobile, (3, 16, 16), {"target_fps": "max"}, "StreamingMaxPool_hls_0"),
        (networks.half_float, (2, 4, 4), {"folding": STREAMED}, "MVAU_hls_2"),
        (networks.signal, (2, 16), {}, "StreamingMaxPool_hls_0"),
        (to_an_image, (8,), {"folding": {"MVAU_hls_2": {"SIMD": 8}}}, "ChannelwiseOp_hls_0"),
    ],
)
def test_a_brevitas_network_equals_cpu(fpga, network, shape, options, unit):
    inputs = np.random.default_rng(0).normal(size=(60, *shape)).astype(np.float32)
    module = networks.calibrated(network, inputs)
    bundle = anychip.compile(module, backend="xilinx-sim", example=inputs, **options)
    assert "finn-plus" not in bundle.manifest.toolchain
    assert unit in [row[0] for row in bundle.tables[0].rows]
    check_against_cpu(fpga, bundle, inputs)


@pytest.mark.parametrize(
    ("height", "width", "datatype"), [(4, 4, np.int8), (4, 6, np.int8), (6, 2, np.uint8)]
)
def test_upsampling_of_any_shape_joins_a_stream_of_any_type(fpga, height, width, datatype):
    bundle = anychip.compile(two_headed(height, width, datatype), backend="xilinx-sim")
    check_against_cpu(fpga, bundle, images(20, height, width))


def test_each_side_of_a_concatenation_is_converted_to_its_own_width(kept):
    anychip.compile(two_headed(), backend="xilinx-sim")
    widths = {(own["inWidth"], own["outWidth"]) for own in units_in(kept) if "inWidth" in own}
    assert {(9, 4 * 9), (9, 6 * 9)} <= widths  # Nine bits hold both int8 and uint8.


def test_a_threshold_past_the_greatest_sum_stays_out_of_reach(fpga, kept):
    inputs = np.indices((2,) * 3).reshape(3, -1).T.astype(np.float32)
    module = nn.Sequential(
        *(networks.dense(3, 2, 1), nn.BatchNorm1d(2), networks.signed(1), networks.dense(2, 1, 1))
    ).eval()
    module[1].bias.data[0] = -9  # No count of three bits gets this channel to +1.
    inputs = 2 * inputs - 1
    bundle = anychip.compile(module, backend="xilinx-sim", example=inputs, input_type="bipolar")
    np.testing.assert_array_equal(fpga.load(bundle)(inputs)[0], networks.answers(module, inputs))
    (first,) = (own for own in units_in(kept) if own.get("MW") == 3)
    assert DataType[first["accDataType"].decode()].max() > 3


def test_an_offset_that_it_cannot_hold_is_refused():
    inputs = np.random.default_rng(0).normal(size=(20, 9)).astype(np.float32)
    module = networks.calibrated(
        lambda: nn.Sequential(networks.signed(4), networks.dense(9, 4, 2, bias=True)), inputs
    )
    module[1].bias.data = torch.tensor([0, 1, 2, -(2.0**40)])
    with pytest.raises(anychip.ModelError, match=r"over 32 bits, and finn-plus has one\. Unset"):
        anychip.compile(module, backend="xilinx-sim", example=inputs, top1=True)


def test_the_intrusion_mlp_has_amds_published_estimates(fpga, fpga_data):
    with np.load(fpga_data / "cybsec" / "unsw_nb15_test_approx.npz") as rows:
        inputs, expected = np.unpackbits(rows["bits"], 1, 593, "little"), rows["ref_out"]
    with np.load(fpga_data / "cybsec" / "cybsec_mlp_state_dict.npz") as state:
        module = networks.intrusion(state)
    options = {"input_type": "bipolar", "output_type": "bipolar", "target_fps": 1e6}
    bundle = anychip.compile(module, backend="xilinx-sim", example=inputs[:2], **options)
    total = json.loads(bundle.files["report/estimate_layer_resources.json"])["total"]
    assert (total["LUT"], total["BRAM_18K"]) == (7899, 36)
    np.testing.assert_array_equal(fpga.load(bundle)(inputs)[0][:, 0], expected)


@pytest.mark.parametrize("name", ["tfc_1w1a", "tfc_2w2a", slow("cnv_1w1a"), slow("cnv_2w2a")])
def test_an_image_network_equals_its_golden_vectors(fpga, fpga_data, name):
    (kind, bits), folder = name.split("_"), fpga_data / "models"
    data = gzip.decompress(next(folder.glob(f"{name}*u8_top1.onnx.gz")).read_bytes())
    bundle = anychip.compile(onnx.load_from_string(data), backend="xilinx-sim", target_fps=3000)
    with np.load(next(folder.glob(f"{kind}_*_vectors.npz"))) as vectors:
        classes = fpga.load(bundle)(vectors["images"])[0]
        np.testing.assert_array_equal(classes[:, 0], vectors[f"top1_{bits}"])


def test_runtime_weights_have_room_for_their_greatest_sum(kept):
    inputs = np.random.default_rng(0).normal(size=(20, 9)).astype(np.float32)
    module = networks.calibrated(
        lambda: nn.Sequential(networks.signed(4), networks.dense(9, 4, 2)), inputs
    )
    folding = {"MVAU_hls_0": {"runtime_writeable_weights": 1}}
    anychip.compile(module, backend="xilinx-sim", example=inputs, folding=folding)
    (dense,) = (own for own in units_in(kept) if "MW" in own)
    assert (dense["inputDataType"], dense["weightDataType"]) == (b"INT4", b"INT2")
    for key in ("accDataType", "outputDataType"):
        assert DataType[dense[key].decode()].max() >= 9 * -8 * -2


@pytest.mark.slow
def test_a_real_build_is_as_the_simulator_predicts(stand_in_vivado):
    options = {"target_fps": 200_000, "folding": {"MVAU_hls_1": {"runtime_writeable_weights": 1}}}
    real, simulated = (
        anychip.compile(two_headed(4, 6), backend=backend, **options)
        for backend in ("xilinx,board=Pynq-Z1", "xilinx-sim")
    )
    assert stand_in_vivado.calls[-1] == "link"
    assert accelerator_of(real)["weight_layers"] == ["MVAU_hls_1"]
    assert accelerator_of(real) == accelerator_of(simulated)


def test_its_generated_driver_gives_both_outputs(tmp_path, monkeypatch):
    bundle = anychip.compile(two_headed(), backend="xilinx-sim", target_fps=200_000)
    bundle.save(tmp_path / "design.anychip")
    zipfile.ZipFile(tmp_path / "design.anychip").extractall(tmp_path)
    folder, (codes, expected) = tmp_path / "deploy" / "driver", raw_streams(20)
    np.save(folder / "input.npy", codes)
    monkeypatch.setenv("PYTHONPATH", str(OLD_BITSTRING))
    driver = "python", "driver.py", "--bitfile", "../bitfile/finn-accel.bit", "--batchsize", "20"
    files = "--outputfile", "map.npy", "scores.npy"
    done = python("-m", "anychip", "sim", "xilinx", "--strict", "--", *driver, *files, cwd=folder)
    assert done.returncode == 0, done.stderr
    for name, wanted in zip(files[1:], expected, strict=True):
        np.testing.assert_array_equal(np.load(folder / name), wanted, strict=True)
