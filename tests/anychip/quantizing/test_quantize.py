"""The search, its verdict and its report."""

import pickle

import numpy as np
import onnx
import pytest

import anychip
from anychip.quantizing import job
from anychip.quantizing.sensitivity import MOST_TRIALS, rank_layers
from anychip.testing import networks
from anychip_cpu import CpuBackend
from anychip_xilinx import XilinxBackend
from tests.anychip.quantizing.models import accuracy, figures, nearest_centre, points
from tests.helpers import noise, stand_in_detector

CALIBRATION = points(100)[0]


def test_a_good_model_is_all_integers_and_keeps_its_accuracy(device, tmp_path):
    anychip.quantize(nearest_centre(), CALIBRATION).save(tmp_path / "a.anychip")
    bundle = anychip.Bundle.load(tmp_path / "a.anychip")
    test = points(5000, seed=9)
    assert accuracy(device, bundle, *test) > accuracy(device, nearest_centre(), *test) - 0.003
    assert bundle.quantization.float_layers == frozenset()
    report = figures(bundle)
    assert report["Inputs that set the ranges"] == report["Inputs held back"] == 50
    assert report["Size of weights, MB"] == pytest.approx((512 + 512 + 160) / 1e6, 0.01)
    assert report["Estimated drop in top-1"] < 0.002
    assert report["Time for an input, ms"] > 0


def test_the_same_inputs_give_the_same_ranges():
    first, second = (anychip.quantize(nearest_centre(), CALIBRATION) for _ in range(2))
    assert first.quantization == second.quantization


# Tiny logits make every answer look like a near tie, and huge ones like a certainty.
@pytest.mark.parametrize("gain", [1e-4, 2, 500])
def test_only_the_sensitive_layer_stays_in_float(gain, device):
    model = nearest_centre(units=200, gain=gain)
    bundle = anychip.quantize(model, points(100, units=200)[0])
    assert bundle.quantization.float_layers == {"first"}
    assert figures(bundle)["Layers in float"] == 1
    test = points(5000, seed=9, units=200)
    assert accuracy(device, bundle, *test) > accuracy(device, model, *test) - 0.005


def test_sensitive_layers_are_found_in_few_trials():
    layers = [f"layer {number}" for number in range(200)]
    harms = dict.fromkeys(layers, 0.01) | {"layer 137": 5, "layer 3": 2}
    trials = []

    def harm_of(group):
        trials.append(group)
        return sum(harms[name] for name in group)

    ranked = rank_layers(layers, dict.fromkeys(layers, 1 / 200), harm_of)
    assert ranked[:2] == ["layer 137", "layer 3"]
    assert sorted(ranked) == sorted(layers)
    assert len(trials) <= MOST_TRIALS


def test_it_refuses_and_says_how_close_it_came():
    with pytest.raises(anychip.AccuracyError, match=r"closest .* top-1.* more bits") as caught:
        anychip.quantize(nearest_centre(), CALIBRATION, bits=2)
    drop = pickle.loads(pickle.dumps(caught.value)).drop
    assert f"{drop:.3g}" in str(caught.value)
    assert anychip.quantize(nearest_centre(), CALIBRATION, bits=2, max_drop=drop).quantization


@pytest.mark.parametrize("bits", [3, 4, 5])
def test_what_passes_has_lost_no_more_than_was_allowed(bits, device):
    model, test = nearest_centre(), points(20_000, seed=9, spread=1)
    bundle = anychip.quantize(model, points(200, spread=1)[0], bits=bits, max_drop=0.5)
    lost = accuracy(device, model, *test) - accuracy(device, bundle, *test)
    assert lost / 2 < figures(bundle)["Estimated drop in top-1"] < lost * 2.5


def test_labels_measure_the_drop(device, tmp_path):
    inputs, labels = points(1000, seed=9, units=200)
    np.savez(data := tmp_path / "data.npz", inputs=inputs, labels=labels)
    model, calibration = nearest_centre(units=200), points(100, units=200)[0]
    bundle = anychip.quantize(model, calibration, data=data)
    assert bundle.quantization.float_layers == {"first"}
    (row,) = (row for row in bundle.tables[0].rows if row[0] == "top-1 on the labels")
    assert row[1:] == [accuracy(device, each, inputs, labels) for each in (model, bundle)]
    with pytest.raises(anychip.AccuracyError, match=rf"in top-1, from {row[1]:.4f} to 0\."):
        anychip.quantize(model, calibration, data=data, bits=2)


def test_a_few_easy_labels_do_not_pass_a_ruined_model(tmp_path):
    inputs, labels = points(3, spread=0, units=200)
    np.savez(data := tmp_path / "data.npz", inputs=inputs, labels=labels)
    bundle = anychip.quantize(nearest_centre(units=200), points(100, units=200)[0], data=data)
    assert bundle.quantization.float_layers == {"first"}


def test_raw_outputs_are_judged_channel_by_channel(device):
    """The second column is a thousandth of the first, and would round to nothing beside it."""
    weights = {"w1": np.diag([1000, 1]), "w2": np.eye(2), "shift": np.array([9000, 0])}
    model = networks.parse(
        "(float[N, 2] x) => (float[N, 2] y) { a = MatMul(x, w1) y = Gemm(a, w2, shift) }",
        **{name: array.astype("f4") for name, array in weights.items()},
    )
    inputs = CALIBRATION[:, :2]
    bundle = anychip.quantize(model, inputs)
    assert "Estimated drop in output correlation" in figures(bundle)
    np.testing.assert_allclose(device.load(bundle)(inputs)[0][:, 1], inputs[:, 1], atol=0.2)


def test_a_detector_keeps_its_head_in_float_and_its_task(device):
    graph = """(float[N, 3, 64, 64] images) => (float[N, 6, 84] output0)
    <int64[3] shape = {-1, 6, 84}> {
        stem = Conv <strides = [16, 16]> (images, w1)
        flat = Flatten(stem)
        head = MatMul(flat, w2)
        table = Reshape(head, shape)
        output0 = Add(table, rows)
    }"""
    stand_in = stand_in_detector()
    rows = onnx.numpy_helper.to_array(stand_in.graph.initializer[0])
    w1, w2 = np.full((1, 3, 16, 16), 1 / 768, "f4"), np.full((16, 504), 1e-4, "f4")
    model = networks.parse(graph, w1=w1, w2=w2, rows=rows)
    model.metadata_props.extend(stand_in.metadata_props)
    bundle = anychip.quantize(model, noise(12, 48, 64, 3), task="auto")
    assert bundle.quantization.float_layers == {"head"}
    assert figures(bundle)["Estimated drop in mAP"] < 0.001
    assert device.load(bundle).predict(noise(48, 64, 3)).names == ["cat"]

    model = networks.parse(graph, w1=w1, w2=w2, rows=rows * np.float32(0.2) ** (rows < 1))
    bundle = anychip.quantize(model, noise(12, 48, 64, 3), task="yolov8")
    assert "finds almost nothing" in bundle.notes[0]
    with pytest.raises(anychip.AccuracyError, match="finds almost nothing"):
        anychip.quantize(model, noise(12, 48, 64, 3), task="yolov8", bits=2, max_drop=1e-12)


@pytest.mark.parametrize(("seconds", "is_noted"), [((2, 1), False), ((1, 1), True)])
def test_it_says_where_int8_is_no_faster(seconds, is_noted, monkeypatch, caplog):
    times = iter(seconds)
    monkeypatch.setattr(job, "_seconds", lambda *_: next(times))
    bundle = anychip.quantize(nearest_centre(), CALIBRATION)
    assert any("no faster" in note for note in bundle.notes) == is_noted
    assert ("no faster" in caplog.text) == is_noted


def test_a_chip_gets_its_own_bundle_and_no_time():
    bundle = anychip.quantize(nearest_centre(), CALIBRATION, backend="ascend-sim")
    assert "Time for an input, ms" not in figures(bundle)
    with anychip.open("ascend-sim") as chip:
        assert accuracy(chip, bundle, *points(20, spread=0.1)) == 1


def test_a_bundle_keeps_its_names_and_options(device):
    names = list("abcdefghij")
    given = anychip.compile(nearest_centre(), task=anychip.Task("classify", names=names), top1=True)
    bundle = anychip.quantize(given, CALIBRATION)
    inputs, labels = points(5, spread=0)
    assert bundle.class_names == names
    assert device.load(bundle)(inputs)[0].ravel().tolist() == labels.tolist()


@pytest.mark.slow
def test_a_torch_module_is_traced_with_its_calibration(device):
    import torch

    torch.manual_seed(0)
    module, inputs = torch.nn.Linear(16, 4), torch.from_numpy(CALIBRATION)
    outputs = device.load(anychip.quantize(module, inputs)).run_each(CALIBRATION)[0]
    assert np.abs(outputs - module(inputs).detach().numpy()).mean() < 0.02


@pytest.mark.parametrize("task", [None, "classify"])
def test_class_numbers_are_judged_by_the_scores_behind_them(task, device):
    numbered = anychip.compile(nearest_centre(), top1=True)
    model = onnx.load_model_from_string(numbered.files[numbered.manifest.artifact])
    bundle, plain = (anychip.quantize(m, CALIBRATION, task=task) for m in (model, nearest_centre()))
    assert figures(bundle)["Estimated drop in top-1"] == figures(plain)["Estimated drop in top-1"]
    assert figures(bundle)["Estimated drop in top-1"] > 0
    assert device.load(bundle)(CALIBRATION)[0].shape == (100, 1)


@pytest.mark.parametrize("ending", ["Identity", "ArgMax <axis = 1, keepdims = 0>"])
def test_a_segmenter_is_judged_by_its_pixels(ending, device):
    output = "float[N, 3, 16, 16]" if ending == "Identity" else "int64[N, 16, 16]"
    graph = f"(float[N, 3, 16, 16] x) => ({output} y) {{ maps = Conv(x, w) y = {ending} (maps) }}"
    model = networks.parse(graph, w=np.eye(3, dtype="f4")[..., None, None])
    arguments = {"task": "semantic", "preprocess": anychip.Preprocess(16, 16)}
    images = noise(12, 16, 16, 3)
    bundle = anychip.quantize(model, images, bits=6, **arguments)
    assert 0 < figures(bundle)["Estimated drop in mIoU"] < 0.005
    assert (
        0.9 < np.mean(device.load(bundle).predict(images[0]).class_map == images[0].argmax(2)) < 1
    )
    with pytest.raises(anychip.AccuracyError, match="in mIoU"):
        anychip.quantize(model, images, bits=2, **arguments)


def test_a_chip_with_no_float_layers_gets_none(device, monkeypatch):
    monkeypatch.setattr(CpuBackend, "quantization_scheme", XilinxBackend.quantization_scheme)
    model, test = nearest_centre(), points(5000, seed=9, spread=0.5)
    bundle = anychip.quantize(model, points(100, spread=0.5)[0], bits=4)
    assert accuracy(device, bundle, *test) > accuracy(device, model, *test) - 0.01
    with pytest.raises(anychip.AccuracyError, match="0 of its 3 layers in float"):
        anychip.quantize(nearest_centre(units=200), points(100, units=200)[0])


def test_a_quantised_model_is_refused():
    bundle = anychip.quantize(nearest_centre(), CALIBRATION)
    written = onnx.load_model_from_string(bundle.files[bundle.manifest.artifact])
    for model in (bundle, written, networks.quantised()):
        with pytest.raises(anychip.ModelError, match="quantised already"):
            anychip.quantize(model, CALIBRATION)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bits": 4, "backend": "ascend-sim"}, "does not work in 4 bits. Its widths are: 8"),
        ({"bits": 16}, "does not work in 16 bits"),
        ({"max_drop": 2}, "max_drop must be from 0 to 1"),
        ({"optimisation": "all"}, "Did you mean 'optimization'"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(arguments, message):
    with pytest.raises(anychip.ArgumentError, match=message):
        anychip.quantize("missing.onnx", "missing", **arguments)
