"""Quantisation-aware fine-tuning of a float torch model."""

import copy
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional

import anychip
from anychip.cli import main
from anychip.errors import ArgumentError, ModelError
from anychip.export import export_model
from anychip.training import Callback
from anychip.training.quantization_aware.conversion import quantizers_of
from anychip.training.quantization_aware.quantizer import Quantizer
from anychip_xilinx import network as networks
from anychip_xilinx.network import Levels
from anychip_xilinx.streamlining.partition import partition
from tests.anychip.training.frameworks.learners import Chainer, Keras

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API
RECIPE = anychip.Preprocess(8, 8, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
STILL = {"SGD": {"learning_rate": 0}}


@pytest.fixture(autouse=True)
def _seeded_and_no_plot(mocker):
    torch.manual_seed(0)
    mocker.patch("anychip.training.fitting.plot")


def pictures(count=48):
    """The class is the brightest channel."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 3
    pixels = rng.integers(0, 150, (count, 8, 8, 3)) + 100 * np.eye(3, dtype=int)[labels, None, None]
    return pixels.astype(np.uint8), labels


def tensors(pixels):
    values = pixels * np.float32(RECIPE.gain) + np.float32(RECIPE.bias)
    return torch.tensor(values.transpose(0, 3, 1, 2), dtype=torch.float32).contiguous()


def fit(model, folder, bits=4, start=None, training=None, **arguments):
    section = {"epochs": 1, "batch_size": 16, "quantization_aware": bits} | (training or {})
    return anychip.training.fit(
        model,
        pictures(),
        pictures(12),
        config={"training": section} | ({"model": {"weights": str(start)}} if start else {}),
        output_dir=folder,
        **{"loss": "cross_entropy", "preprocess": RECIPE, "quiet": True} | arguments,
    )


def plain(activation=nn.ReLU):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        activation(),
        nn.Conv2d(4, 8, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(72, 3),
    )


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)  # used twice
        self.depthwise = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.pointwise = nn.Conv2d(4, 4, 1)
        self.coarse = nn.Conv2d(4, 4, 1)
        self.mix = nn.Conv2d(8, 4, 1)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        if x.shape[1] != 3:
            raise ValueError
        x = self.relu(self.norm(self.stem(x)))
        y = self.pointwise(functional.relu6(self.depthwise(x)))
        y += x
        y.relu_()
        z = self.relu(self.coarse(functional.max_pool2d(y, 2)))
        z = torch.cat([y, functional.interpolate(z, scale_factor=2)], 1)
        return self.head(functional.relu(self.mix(z)).mean((2, 3)))


class Sums(nn.Module):
    """Its adds follow one another, and one reads an activation that no matrix layer does."""

    def __init__(self):
        super().__init__()
        self.stem, self.side = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1)
        self.blocks = nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(2))
        self.up = nn.ConvTranspose2d(4, 2, 2, stride=2)
        self.weight = nn.Parameter(torch.randn(3, 32) / 8)

    def forward(self, x):
        x = self.stem(x) + functional.leaky_relu(self.side(x), 0.1)
        for block in self.blocks:
            x = x + block(x.relu())
        x = functional.avg_pool2d(self.up(x.tanh()), 4)
        return functional.linear(x.view(x.size(0), -1), weight=self.weight)


def bits_of(model):
    return {
        name.replace("anychip_quantizers.", "").rpartition("_")[0]: part.bits
        for name, part in model.named_modules()
        if isinstance(part, Quantizer)
    }


def assert_same(first, second):
    first, second = first.state_dict(), second.state_dict()
    assert first.keys() == second.keys()
    for name in first:
        assert torch.equal(first[name], second[name]), name


@pytest.mark.parametrize("make", [plain, Branching, Sums])
def test_every_matrix_layer_suits_the_fpga(make, tmp_path):
    run = fit(make(), tmp_path, bits=3)
    graph = export_model(run.model, None, RECIPE).model
    scaling = tuple(np.float32(v).reshape(1, 3, 1, 1) for v in (RECIPE.gain, RECIPE.bias))
    network = networks.read(graph, {"input": Levels(0, 255)}, {"input": scaling})
    matrices = partition(network).matrices
    assert len(matrices) == sum(name.endswith("weight") for name in bits_of(run.model)) > 2
    assert [matrix.obstacle for matrix in matrices] == [None] * len(matrices)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "bits"), [(Branching, 4), (Sums, 2)])
def test_the_simulated_fpga_gives_what_the_trained_model_does(make, bits, tmp_path):
    run = fit(make(), tmp_path, bits, class_names=["red", "green", "blue"])
    bundle = run.compile("xilinx-sim", weights="last")
    assert "100% of the model's multiply-adds" in bundle.notes[0]
    assert bundle.task.names == ("red", "green", "blue")
    pixels = pictures()[0]
    with anychip.open("xilinx-sim") as device:
        (scores,) = device.load(bundle)(list(pixels))
    expected = run.model(tensors(pixels)).detach().numpy()
    assert np.ptp(expected, axis=0).min() > 1e-3
    assert np.isclose(scores, expected, atol=1e-4).all(1).mean() > 0.9  # A tie may round apart.


def test_the_command_makes_a_bundle_from_a_float_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    pixels, labels = pictures()
    np.savez("data.npz", inputs=pixels, labels=labels)
    document = {
        "model": {"function": f"{__name__}:plain", "input_shape": [8, 8, 3]},
        "dataset": {"format": "npz", "path": "data.npz"},
        "training": {"epochs": 20, "batch_size": 4, "loss": "cross_entropy"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(document))
    command = ["train", "job.yaml", "-b", "cpu"]
    assert CliRunner().invoke(main, [*command, "-o", "float", "--no-compile"]).exit_code == 0
    changes = ["model.weights=float", "training.quantization_aware.bits=4", "training.epochs=1"]
    done = CliRunner().invoke(main, [*command, *(f"--set={change}" for change in changes)])
    assert done.exit_code == 0, done.output
    assert "weights (1 at 4 bits, 2 at 8 bits)" in done.output
    with anychip.open("cpu") as device:
        (scores,) = device.load("runs/job/model.anychip")(list(pixels))
    assert (scores.argmax(1) == labels).all()


def test_each_kind_of_tensor_gets_its_bits(tmp_path):
    run = fit(plain(), tmp_path, {"weight_bits": 2, "activation_bits": 3, "first_and_last_bits": 6})
    assert bits_of(run.model) == {
        "0.pixels": 8,
        "0.weight": 6,
        "3.input": 3,
        "3.weight": 2,
        "7.input": 3,
        "7.weight": 6,
    }
    seen = []
    run.model[7].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    run.model(tensors(pictures()[0]))
    assert 2 < len(seen[0].unique()) <= 8


def test_the_first_quantiser_follows_the_runs_own_recipe(tmp_path):
    fit(plain(), tmp_path / "normalised")
    scaled = anychip.Preprocess(8, 8)
    run = fit(plain(), tmp_path / "scaled", start=tmp_path / "normalised", preprocess=scaled)
    quantizer = run.model[0].anychip_quantizers["pixels_8bit"]
    values = torch.arange(256) / 255
    torch.testing.assert_close(quantizer(values), values)


def test_outputs_keep_the_names_that_the_model_gives_them(tmp_path):
    class Named(nn.Sequential):
        def forward(self, x):
            scores = super().forward(x)
            return {"scores": scores, "chances": scores.softmax(1)}

    def loss(outputs, targets):
        return functional.cross_entropy(outputs["scores"], targets)

    bundle = fit(Named(*plain()), tmp_path, loss=loss).compile("cpu")
    assert [spec.name for spec in bundle.signature.outputs] == ["scores", "chances"]


def test_scales_are_calibrated_on_the_starting_weights(tmp_path, caplog):
    model = plain().eval()
    model[1].requires_grad_(False)
    fresh = copy.deepcopy(model)
    with torch.no_grad():
        model[0].weight *= 50
    torch.save(model.state_dict(), tmp_path / "float.pt")
    run = fit(fresh, tmp_path / "run", 8, tmp_path / "float.pt", {"optimizer": STILL})
    x = tensors(pictures()[0])
    expected = model(x)
    assert 0 < (run.model(x) - expected).abs().max() < 0.03 * expected.abs().max()
    assert not caplog.text


def test_the_float_model_and_its_run_stay_as_they_were(tmp_path):
    model = plain()
    first = fit(model, tmp_path / "float", None)
    before, figures = copy.deepcopy(model), first.evaluate(pictures(), weights="last")
    second = fit(model, tmp_path / "four")
    assert_same(model, before)
    assert "forward" not in vars(model)
    assert first.evaluate(pictures(), weights="last") == figures
    assert not torch.equal(second.model[3].weight, model[3].weight)


def test_a_loss_that_holds_the_model_gets_the_copy(tmp_path):
    class Decaying(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, outputs, targets):
            return functional.cross_entropy(outputs, targets) + self.model[3].weight.square().sum()

    model = plain()
    before = copy.deepcopy(model)
    run = fit(model, tmp_path, loss=Decaying(model))
    assert_same(model, before)
    assert run.model[3].weight.norm() < model[3].weight.norm()


def test_a_model_that_returns_its_losses_has_branches_for_training(tmp_path):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.helper = nn.Linear(192, 8), nn.Linear(8, 3)
            self.second, self.last = nn.Linear(8, 8), nn.Linear(8, 3)
            self.levels = set()

        def forward(self, x, targets=None):
            x = self.first(x.flatten(1)).relu()
            extra = self.helper(x).relu().mean() if targets is not None else 0
            x = self.second(x).relu()
            if self.training and torch.is_grad_enabled():
                self.levels.add(len(x.unique()))
            scores = self.last(x)
            return scores if targets is None else functional.cross_entropy(scores, targets) + extra

    run = fit(Own(), tmp_path, 2, loss=None)
    assert "helper.weight" not in bits_of(run.model)
    assert 1 < max(run.model.levels) <= 4


def test_runs_on_several_threads_end_as_a_lone_one(tmp_path):
    """Each run exports its model first, which would spoil another thread's steps."""
    model = plain()
    alone = fit(copy.deepcopy(model), tmp_path / "alone")
    with ThreadPoolExecutor(4) as threads:
        runs = [threads.submit(fit, copy.deepcopy(model), tmp_path / str(n)) for n in range(4)]
    for run in runs:
        assert_same(run.result().model, alone.model)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    class Interrupt(Callback):
        def on_epoch_begin(self, loop, epoch):
            if epoch == 1:
                raise KeyboardInterrupt

    model, training = Branching(), {"epochs": 3}
    whole = fit(model, tmp_path / "whole", training=training)
    with pytest.raises(KeyboardInterrupt):
        fit(model, tmp_path / "broken", training=training, callbacks=[Interrupt()])
    resumed = fit(Branching(), tmp_path / "broken", training=training, resume=True)
    assert_same(resumed.model, whole.model)
    assert resumed.history == whole.history


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        (4, 2, "has 4 bits for 3.weight, and this run has 2"),
        (4, {"activation_bits": 3}, "has 4 bits for 3.input, and this run has 3"),
        (4, None, "trained with training.quantization_aware"),
        (None, 4, "trained without training.quantization_aware"),
    ],
)
def test_a_resume_with_other_bits_is_refused(before, now, message, tmp_path):
    fit(plain(), tmp_path, before)
    with pytest.raises(ArgumentError, match=message):
        fit(plain(), tmp_path, now, training={"epochs": 2}, resume=True)


def test_a_run_starts_another_and_keeps_the_scales_that_still_apply(tmp_path, caplog):
    four = fit(plain(), tmp_path / "four")
    before = copy.deepcopy(four.model)
    still = {"optimizer": STILL}
    two = fit(plain(), tmp_path / "two", {"weight_bits": 2}, tmp_path / "four", still)
    ours, theirs = (run.model[3].anychip_quantizers for run in (two, four))
    assert torch.equal(two.model[3].weight, four.model[3].weight)
    assert torch.equal(ours["input_4bit"].scale, theirs["input_4bit"].scale)
    assert (ours["weight_2bit"].scale > theirs["weight_4bit"].scale).all()
    assert not caplog.text
    assert bits_of(fit(four.model, tmp_path / "three", 3).model)["3.weight"] == 3
    assert_same(four.model, before)


def test_a_copy_of_the_model_has_scales_of_its_own(tmp_path):
    model = fit(plain(), tmp_path).model
    x, other = tensors(pictures()[0]), copy.deepcopy(model)
    expected = model(x)
    assert torch.equal(other(x), expected)
    for quantizer in quantizers_of(other):
        quantizer.start *= 2
    assert torch.equal(model(x), expected)
    assert not torch.equal(other(x), expected)


@pytest.mark.parametrize("frozen", ["(0:-1)", ["stem", "norm", "*wise", "coarse", "mix"]])
def test_frozen_layers_keep_their_weights_and_scales(frozen, tmp_path):
    model = Branching()
    run = fit(model, tmp_path, training={"frozen_layers": frozen})
    for name, weight in run.model.named_parameters():
        is_same = not weight.any() if "growth" in name else weight.equal(model.get_parameter(name))
        assert is_same != name.startswith("head"), name


def test_a_layers_scales_learn_at_its_rate(tmp_path):
    model = plain()
    training = {"batch_size": 48, "optimizer": {"SGD": {"learning_rate": 0.1}}}
    usual = fit(model, tmp_path / "usual", training=training)
    slow = fit(model, tmp_path / "slow", training=training | {"learning_rate_factors": {"3": 0.1}})
    for layer, factor in ((3, 0.1), (7, 1)):
        first, second = (quantizers_of(run.model[layer])[0].growth for run in (usual, slow))
        assert first.any()
        torch.testing.assert_close(second, first * factor, atol=0, rtol=1e-4)


def test_a_small_tail_behind_an_obstacle_stays_in_float(tmp_path, caplog):
    run = fit(nn.Sequential(*plain(), nn.GELU(), nn.Linear(3, 3)), tmp_path)
    assert "Leaving '9' in float" in caplog.text
    assert bits_of(run.model) == bits_of(fit(plain(), tmp_path / "other").model)


class Unexportable(nn.Sequential):
    def forward(self, x):
        return torch.special.erfcx(super().forward(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: plain(nn.SiLU), "silu in '2', which would keep 2.%"),
        (lambda: plain(lambda: nn.GroupNorm(2, 4)), "group_norm in '2'"),
        (lambda: nn.Sequential(nn.BatchNorm2d(3), nn.AvgPool2d(8), nn.Flatten()), "no dense"),
        (lambda: Unexportable(*plain()), "cannot export Unexportable"),
    ],
)
def test_what_the_fpga_cannot_run_is_refused_before_the_first_step(make, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        fit(make(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_float_run_tries_its_export_if_asked(tmp_path):
    class Picky(nn.Sequential):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    with pytest.raises(ModelError, match="cannot export Picky"):
        fit(Picky(*plain()), tmp_path / "run", None, check_export=True)
    assert not (tmp_path / "run").exists()
    assert fit(Picky(*plain()), tmp_path / "run", None).history["loss"]


@pytest.mark.parametrize(
    ("bits", "message"),
    [(1, "at least 2"), ({"weight_bits": 9}, "weight_bits"), ({"bit": 4}, "Did you mean 'bits'")],
)
def test_wrong_bits_are_refused(bits, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        fit(plain(), tmp_path, bits)


def test_what_cannot_go_with_it_is_refused(tmp_path):
    from brevitas.nn import QuantReLU

    model = plain()
    with pytest.raises(ArgumentError, match="your optimizer lacks"):
        fit(model, tmp_path, optimizer=torch.optim.Adam(model.parameters()))
    with pytest.raises(ArgumentError, match="Leave out mixed_precision"):
        fit(model, tmp_path, training={"mixed_precision": True})
    with pytest.raises(ArgumentError, match="Brevitas's layers already"):
        fit(plain(QuantReLU), tmp_path)
    with pytest.raises(ArgumentError, match="2, which is TorchScript"):
        fit(plain(lambda: torch.jit.script(nn.ReLU())), tmp_path)
    with pytest.raises(ArgumentError, match="Pass the model that it wraps"):
        fit(nn.DataParallel(model), tmp_path)


@pytest.mark.parametrize("framework", [Keras, Chainer])
def test_other_frameworks_are_sent_to_quantize(framework, tmp_path):
    with pytest.raises(ArgumentError, match=r"only on torch.*anychip quantize"):
        fit(framework().model, tmp_path)
