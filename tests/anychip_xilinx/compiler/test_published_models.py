"""Trained models on real rows, beside the reports and outputs that FINN itself gave."""

import gzip
import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import anychip
from anychip.cli import main
from anychip_xilinx.finn import locate
from tests.anychip_xilinx import networks
from tests.anychip_xilinx.helpers import on_cpu
from tests.helpers import slow
from tests.loopback import served

REPORTS = ["estimate_layer_cycles", "estimate_layer_resources", "estimate_network_performance"]
REPORTS += ["auto_folding_config"]


def check_reports(bundle, folder):
    """FINN's own flow gives a flatten a unit, which only adds to the latency."""
    ours, finns = (
        {name: json.loads(read(f"{name}.json")) for name in REPORTS}
        for read in (lambda n: bundle.files[f"report/{n}"], lambda n: (folder / n).read_bytes())
    )
    flatten = finns["estimate_layer_cycles"].get("Reshape_rtl_0", 0)
    performance = finns["estimate_network_performance"]
    performance["critical_path_cycles"] -= flatten
    performance["estimated_latency_ns"] -= 10 * flatten
    if performance["max_cycles_node_name"] == "Reshape_rtl_0":  # The next unit is as slow.
        performance["max_cycles_node_name"] = "Thresholding_rtl_0"
    for name in REPORTS:
        finns[name].pop("Reshape_rtl_0", None)
        assert ours[name] == finns[name]


def intrusion_rows(fpga_data):
    with np.load(fpga_data / "cybsec" / "unsw_nb15_test_approx.npz") as rows:
        return np.unpackbits(rows["bits"], 1, 593, "little"), rows["label"], rows["ref_out"]


def test_the_intrusion_mlp_from_brevitas_to_a_board(fpga_data, tmp_path):
    inputs, labels, expected = intrusion_rows(fpga_data)
    with np.load(fpga_data / "cybsec" / "cybsec_mlp_state_dict.npz") as state:
        module = networks.intrusion(state)
    options = {"input_type": "bipolar", "output_type": "bipolar", "target_fps": 1e6, "clock_ns": 10}
    bundle = anychip.compile(
        module, backend="xilinx-sim,board=Pynq-Z1", example=inputs[:2], **options
    )
    check_reports(bundle, fpga_data / "golden" / "cybsec_mlp")
    assert [row[3] for row in bundle.tables[0].rows] == [80, 64, 64, 64]
    assert [row[:2] for row in bundle.tables[2].rows[:2]] == [["LUT", 7899], ["BRAM_18K", 36]]
    settings = (fpga_data / "golden" / "cybsec_mlp" / "driver_settings.json").read_bytes()
    assert bundle.files["deploy/driver/settings.json"] == settings

    bundle.save(path := tmp_path / "mlp.anychip")
    np.savez(tmp_path / "unsw.npz", test=np.c_[inputs, labels])
    compared = anychip.compare(path, tmp_path / "unsw.npz", ["cpu", "xilinx-sim"]).differences[0]
    assert compared.bit_equal
    assert compared.stages["accuracy"].note == "From 91.72% to 91.72%, of 82,332."
    with served(tmp_path / "board") as board:
        board.deploy(path, None)
        with anychip.open(board.spec) as device:
            np.testing.assert_array_equal(device.load(path)(inputs)[0][:, 0], expected)
        done = CliRunner().invoke(
            main, ["validate", str(path), str(tmp_path / "unsw.npz"), "-b", board.spec]
        )
    assert "batch 83 / 83 : total OK 75519 NOK 6813" in done.stderr
    assert "all 82,332 rows equal cpu bit for bit" in done.stdout


@pytest.mark.parametrize(
    "file", ["cybsec/cybsec_mlp_w2a2.onnx", "golden/cybsec_mlp/streamlined.onnx"]
)
def test_finns_own_exports_of_it_run_on_cpu(fpga_data, tmp_path, file):
    inputs, labels, _ = intrusion_rows(fpga_data)
    np.savez(tmp_path / "unsw.npz", test=np.c_[inputs, labels][:1000])
    assert anychip.validate(anychip.compile(fpga_data / file), tmp_path / "unsw.npz").ok == 864


@pytest.mark.parametrize(
    "name", ["tfc_1w1a", "tfc_1w2a", slow("tfc_2w2a"), slow("cnv_1w1a"), slow("cnv_2w2a")]
)
def test_an_image_network_equals_its_golden_vectors(fpga, fpga_data, name):
    (kind, bits), folder = name.split("_"), fpga_data / "models"
    data = gzip.decompress(next(folder.glob(f"{name}*u8_top1.onnx.gz")).read_bytes())
    fps = {"tfc": 100_000, "cnv": 3000}[kind]
    bundle = anychip.compile(onnx.load_from_string(data), backend="xilinx-sim", target_fps=fps)
    check_reports(bundle, fpga_data / "golden" / name)
    with np.load(next(folder.glob(f"{kind}_*_vectors.npz"))) as vectors:
        for actual in (fpga.load(bundle)(vectors["images"])[0], on_cpu(bundle, vectors["images"])):
            np.testing.assert_array_equal(actual[:, 0], vectors[f"top1_{bits}"])
    assert any("280 of 280 BRAM_18K" in note for note in bundle.notes) == (name == "cnv_2w2a")


@pytest.mark.parametrize("bits", ["1w1a", "1w2a", "2w2a"])
def test_an_old_export_gives_qonnxs_own_logits_on_cpu(fpga_data, bits):
    with np.load(fpga_data / "models" / "tfc_mnist_vectors.npz") as vectors:
        actual = on_cpu(
            fpga_data / "models" / f"tfc_{bits}.onnx", vectors["images"] / np.float32(255)
        )
        np.testing.assert_allclose(actual, vectors[f"logits_{bits}"], atol=1e-6)


def test_a_graph_that_finn_has_already_streamlined(fpga, fpga_data):
    inputs, _, expected = intrusion_rows(fpga_data)
    rows = np.pad(inputs[:2000], ((0, 0), (0, 7))).astype(np.float32) * 2 - 1
    model = fpga.load(fpga_data / "golden" / "cybsec_mlp" / "streamlined.onnx")
    np.testing.assert_array_equal(model(rows)[0][:, 0], expected[:2000])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "on_chip"), [("nn_resize", 4), ("subpixel", 3)])
def test_the_super_resolution_models_that_come_with_qonnx(kind, on_chip):
    """The second has no quantiser before its first layer."""
    file = f"lib/*/site-packages/qonnx/data/onnx/bsd300x3-espcn/{kind}/quant_model.onnx"
    backend = "xilinx-sim,board=ZCU104"
    bundle = anychip.compile(next(locate.home().glob(file)), backend=backend)
    assert bundle.notes[0].endswith(f"in {on_chip} of its 4 matrix layers.")
    shape = (1, *bundle.signature.inputs[0].shape[1:])
    image = np.random.default_rng(0).random(shape, np.float32)
    with anychip.open(backend) as fpga:
        steps = np.rint(255 * np.abs(fpga.load(bundle)(image)[0] - on_cpu(bundle, image)))
    assert steps.max() <= 2
    assert steps.mean() < 0.001
