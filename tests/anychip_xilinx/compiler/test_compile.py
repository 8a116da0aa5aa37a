"""Real FINN on networks made here. Each build takes some seconds."""

import json
import logging

import attrs
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from torch import nn

import anychip
from anychip.cli import main
from anychip.testing import networks as plain
from anychip_xilinx.compiler import cross_check
from anychip_xilinx.reports.units import Unit, problems_of
from anychip_xilinx.streamlining.layers import in_order
from tests.anychip_xilinx import networks
from tests.anychip_xilinx.helpers import SAMPLE, on_cpu
from tests.anychip_xilinx.qdq.helpers import parsed
from tests.anychip_xilinx.streamlining.helpers import streamlined
from tests.anychip_xilinx.streamlining.random_graphs import RandomGraph

RNG = np.random.default_rng(0)


def built(build, inputs, **keys):
    module = networks.calibrated(build, inputs)
    return module, anychip.compile(module, backend="xilinx-sim", example=inputs, **keys)


def check(fpga, module, bundle, inputs, tolerance=0):
    expected = networks.answers(module, inputs)
    assert len(np.unique(expected, axis=0)) > len(inputs) / 3
    for actual in (fpga.load(bundle)(inputs)[0], on_cpu(bundle, inputs)):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, strict=True)


def units(bundle):
    return {row[0].partition("_")[0] for row in bundle.tables[0].rows}


def test_pixels_through_every_kind_of_unit(fpga):
    recipe = anychip.Preprocess(
        16, 16, scale=1 / 256, mean=(0.5, 0.25, 0.375), std=(0.25, 0.5, 0.25)
    )
    images = list(RNG.integers(0, 256, (60, 16, 16, 3), np.uint8))
    batch = fpga.preprocess(images, recipe)
    module, bundle = built(networks.mobile, batch.numpy(), preprocess=recipe, input_type="uint8")
    assert units(bundle) >= {"FMPadding", "VVAU", "DuplicateStreams", "ElementwiseAdd", "Pool"}
    assert bundle.notes == [
        "The FPGA does 100% of the model's multiply-adds, in 5 of its 5 matrix layers.",
        "Before the FPGA, the host runs a change of layout.",
        "After the FPGA, the host runs the last scale.",
    ]
    assert json.loads(bundle.files["design.json"])["accelerator"]["inputs"][0]["type"] == "UINT8"
    model, expected = fpga.load(bundle), networks.answers(module, batch.numpy())
    assert len(np.unique(expected, axis=0)) > 30
    for actual in (model(images)[0], model(batch)[0], on_cpu(bundle, images)):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_host_layers_streamed_weights_and_a_missed_target(fpga, caplog):
    inputs = RNG.normal(size=(90, 2, 4, 4)).astype(np.float32)
    external = {"mem_mode": "external", "pe": 2, "SIMD": "4"}
    folding = {"MVAU_hls_0": external, "MVAU_hls_1": external | {"pe": 4}}
    with caplog.at_level(logging.INFO):
        module, bundle = built(networks.half_float, inputs, folding=folding, target_fps="5e7")
    check(fpga, module, bundle, inputs, tolerance=1e-6)
    for message in (
        "The FPGA does 53.8% of the model's multiply-adds, in 3 of its 4 matrix layers.",
        "Conv '0' stays on the host, as the model's input has no integer type.",
        "After the FPGA, the host runs the last scale, the bias of Gemm '10', Softplus '11'.",
        "need ONNX Runtime, as NumPy does not cover Softplus '11'",
        "target_fps=50,000,000 is not met: the FPGA does only 53.8% of the work",
        ": check fit\n",
    ):
        assert message in caplog.text
    assert len(json.loads(bundle.files["design.json"])["accelerator"]["external_weights"]) == 2


def test_a_bipolar_input_is_flattened_padded_and_xnored(fpga):
    inputs = RNG.choice([-1, 1], (90, 3, 4, 4)).astype(np.float32)
    build = lambda: nn.Sequential(nn.Flatten(), *networks.binary(48))  # noqa: E731
    module, bundle = built(build, inputs, input_type="BIPOLAR", pad_input=53)
    assert "padded from 48 to 53" in " ".join(bundle.notes)
    check(fpga, module, bundle, inputs)
    with pytest.raises(anychip.InputError, match="input_type=binary"):
        fpga.load(bundle)(inputs.clip(0))


def test_a_network_as_tutorials_write_it_is_all_on_the_fpga(fpga):
    inputs = RNG.normal(size=(200, 4, 10, 10)).astype(np.float32)
    module, bundle = built(networks.tutorial, inputs, top1=True)
    assert bundle.notes[0].endswith("in 4 of its 4 matrix layers.")
    assert not any(note.startswith("After") for note in bundle.notes)
    scores = networks.answers(module, inputs)
    assert len(set(scores.argmax(1))) > 5
    for classes in (fpga.load(bundle)(inputs)[0], on_cpu(bundle, inputs)):
        # Its scores can tie, and its float sums can round across a threshold.
        assert np.mean(np.take_along_axis(scores, classes, 1)[:, 0] > scores.max(1) - 1e-5) > 0.98


def test_integer_layers_that_differ_from_the_model_are_noticed():
    source = streamlined(RandomGraph(0).model)
    assert not list(cross_check.notes(source))
    product = next(n for n in in_order(source.partition.outputs) if n.kind == "product")
    product.values = -product.values
    assert next(cross_check.notes(source)).startswith("The design DIFFERS from the model")


def test_rounding_that_a_deep_network_amplifies_is_not_taken_for_a_fault(mocker):
    rng, layers, weights = np.random.default_rng(0), [], {}
    for at in range(40):
        layers.append(f"q{at} = QuantizeLinear(a{at}, scale, zero)")
        layers.append(f"d{at} = DequantizeLinear(q{at}, scale, zero)")
        layers.append(f"w{at} = DequantizeLinear(c{at}, step)")
        layers.append(f"a{at + 1} = MatMul(d{at}, w{at})")
        weights[f"c{at}"] = rng.integers(-127, 128, (64, 64)).astype(np.int8)
    text = f"(float[1, 64] a0) => (float[1, 64] a40) {{ {' '.join(layers)} }}"
    model = parsed(text, scale=0.013, zero=np.int8(0), step=1 / 200, **weights)
    judged = mocker.spy(cross_check, "mostly_differ")
    assert not list(cross_check.notes(streamlined(model)))
    assert judged.spy_return


def test_an_export_that_is_not_the_module_is_refused():
    inputs = RNG.normal(size=(8, 5)).astype(np.float32)
    sound, wrong = (
        networks.calibrated(lambda bits=bits: networks.qnn.QuantIdentity(bit_width=bits), inputs)
        for bits in (2, 1)
    )
    anychip.compile(sound, example=inputs)
    with pytest.raises(anychip.ModelError, match="other results than the module"):
        anychip.compile(wrong, example=inputs)


def test_one_dimensional_convolutions(fpga):
    inputs = RNG.normal(size=(90, 2, 16)).astype(np.float32)
    module, bundle = built(networks.signal, inputs)
    assert {"ConvolutionInputGenerator", "Pool"} < units(bundle)
    check(fpga, module, bundle, inputs)


def test_the_command_line_shows_steps_and_inspect_shows_layers(tmp_path):
    (tmp_path / "folding.json").write_text('\ufeff{"MVAU_hls_0": {"PE": 3, "SIMD": 16}}\r\n')
    arguments = ["-b", "xilinx-sim,board=pynq_z2", "-o", str(tmp_path / "out.anychip")]
    options = ["-O", f"folding={tmp_path}/folding.json", "-O", "clock_ns=5", "-O", "top1=yes"]
    done = CliRunner().invoke(main, ["compile", str(SAMPLE), *arguments, *options])
    assert done.exit_code == 0, done.output
    assert "FINN step 1 of" in done.stderr
    lines = [
        line.split()
        for line in CliRunner().invoke(main, ["inspect", arguments[-1]]).stdout.splitlines()
    ]
    assert next(line for line in lines if line[:1] == ["MVAU_hls_0"])[1:4] == ["3", "16", "24"]
    assert next(line for line in lines if line[-1:] == ["bottleneck"])[0] == "MVAU_hls_1"
    assert ["Share", "of", "the", "Pynq-Z2", "(estimated)"] in lines
    files = anychip.Bundle.load(arguments[-1]).files
    assert not [name for name in files if "synth" in name or "timing" in name or "final" in name]
    assert b"LabelSelect" in files["report/estimate_layer_cycles.json"]


@pytest.mark.parametrize(
    ("folding", "message"),
    [
        ({"MVAU_0": {"PE": 2}}, "names MVAU_0, but the layers are MVAU_hls_0, MVAU_hls_1"),
        ({"MVAU_hls_1": {"ram_style": "bram"}}, r"is 'bram', but must be one of \['auto', 'block'"),
        ({"MVAU_hls_1": {"PE": 4}}, r"PE of MVAU_hls_1 is 4, but must be one of \[1, 2, 3, 6\]"),
    ],
)
def test_a_wrong_folding_is_refused(folding, message):
    with pytest.raises(anychip.ModelError, match=message):
        anychip.compile(SAMPLE, backend="xilinx-sim", folding=folding)


def test_a_design_too_large_for_the_board_stops_at_the_estimates(caplog):
    inputs = RNG.integers(0, 256, (4, 512)).astype(np.float32)
    message = r"does not fit the Pynq-Z1: .* of 280 BRAM_18K \(most in MVAU_"
    with caplog.at_level(logging.INFO), pytest.raises(anychip.ModelError, match=message):
        built(lambda: networks.dense(512, 1400, 8), inputs, input_type="uint8")
    assert caplog.messages[-1].endswith("check fit")


def test_padded_one_bit_activations_count_as_zeros(fpga):
    build = lambda: nn.Sequential(networks.signed(1), networks.conv(3, 4, 3, 1, padding=1))  # noqa: E731
    inputs = RNG.normal(size=(30, 3, 4, 4)).astype(np.float32)
    check(fpga, *built(build, inputs), inputs)


def test_a_network_with_no_integer_layer_is_refused():
    with pytest.raises(anychip.ModelError, match=r"nothing would run on the FPGA.*input_type"):
        built(lambda: networks.dense(8, 4, 2), RNG.normal(size=(2, 8)).astype(np.float32))


def test_what_needs_no_finn_is_said_at_once(monkeypatch, tmp_path):
    with pytest.raises(anychip.ModelError, match=r"is a float model.*anychip.quantize"):
        anychip.compile(plain.classifier(), backend="xilinx-sim")
    monkeypatch.delenv("XILINX_VIVADO", raising=False)
    with pytest.raises(anychip.UnavailableError, match="needs Vivado"):
        anychip.compile(SAMPLE, backend="xilinx,board=Pynq-Z1")
    onnx.save(plain.quantised(), tmp_path / "model.onnx")
    for command in ("python3 -S", str(tmp_path)):
        monkeypatch.setenv("ANYCHIP_FINN", command)
        with pytest.raises(anychip.UnavailableError, match="not a Python that has FINN"):
            anychip.compile(tmp_path / "model.onnx", backend="xilinx-sim")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_bits": 8192}, "weight stream of MVAU_hls_1 has 8,192 bits"),
        ({"columns": 4097}, "SIMD to be 1/1024"),
        ({"input_bits": [127]}, "needs a word of 16,256"),
        ({"is_streamed": True, "weight_bits": 3}, "even count of hexadecimal digits"),
    ],
)
def test_a_stream_that_finn_cannot_build_is_refused(change, message):
    sound = {"input_bits": [8], "output_bits": 128, "weight_bits": 64, "columns": 4096}
    sound |= {"folding": {"SIMD": 4}, "cycles": 1, "resources": {}, "tensor": "", "is_last": False}
    sound |= {"input_words": 1, "output_words": 1}
    first = Unit(name="MVAU_hls_0", sources=[None], **sound)
    second = Unit(name="MVAU_hls_1", sources=["MVAU_hls_0"], **sound)
    assert not list(problems_of([first, second]))
    assert message in next(problems_of([first, attrs.evolve(second, **change)]))
