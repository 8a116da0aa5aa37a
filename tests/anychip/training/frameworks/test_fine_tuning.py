"""Starting weights, frozen layers, rates for groups, optimizer instances and losses by name."""

import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import anychip
from anychip.cli import main
from anychip.errors import ArgumentError, FileError, ModelError
from anychip.training import Callback
from tests.anychip.training.frameworks.learners import FIRST, SECOND, Chainer, Keras, Torch, rows
from tests.anychip.training.frameworks.test_fit import START, by_hand

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API
BOTH = pytest.mark.parametrize("framework", [Torch, Keras])
STILL = {"SGD": {"learning_rate": 0}}
SGD = {"SGD": {"learning_rate": 0.1}}
HALVING = {"LRPiecewiseConstantDecay": {"boundaries": [1, 2], "values": [0.1, 0.05, 0.025]}}
PLATEAU = {"ReduceLROnPlateau": {"patience": 1, "factor": 0.5, "min_delta": 9}}
HERE = __name__


@pytest.fixture(autouse=True)
def _no_plot(mocker):
    mocker.patch("anychip.training.fitting.plot")


def fit(learner, folder, config=None, training=None, **arguments):
    """One step in each epoch, which by default moves nothing."""
    training = {"epochs": 1, "batch_size": 8, "optimizer": STILL} | (training or {})
    return anychip.training.fit(
        learner.model,
        arguments.pop("train", rows(8)),
        rows(8, 1),
        config={"training": training} | (config or {}),
        output_dir=folder,
        **{"loss": learner.loss, "quiet": True} | arguments,
    )


def starting(path):
    return {"model": {"weights": str(path)}}


def network(framework, widths, seed=0):
    """A learner of dense layers with random weights."""
    learner = framework()
    if framework is Torch:
        torch.manual_seed(seed)
        learner.model = nn.Sequential(*map(nn.Linear, (4, *widths), widths))
        return learner
    import keras

    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Dense(width, name=f"d{n}") for n, width in enumerate(widths)]
    learner.model = keras.Sequential([keras.Input((4,)), *layers])
    return learner


def saved(learner, folder):
    if isinstance(learner, Torch):
        torch.save(learner.model.state_dict(), path := folder / "start.pt")
    else:
        learner.model.save_weights(path := folder / "start.weights.h5")
    return path


@BOTH
def test_a_folder_gives_its_best_weights_and_st_s_resume_key_its_last(framework, tmp_path):
    worst = {"ModelCheckpoint": {"monitor": "loss", "mode": "max"}}
    source = framework()
    fit(source, tmp_path / "a", None, {"epochs": 3, "optimizer": SGD, "callbacks": worst})
    for section, key in [("model", "weights"), ("model", "model_path"), ("general", "model_path")]:
        config = {section: {key: str(tmp_path / "a")}}
        fit(learner := framework(), tmp_path / "b", config, overwrite=True)
        np.testing.assert_allclose(learner.weights(), by_hand([rows(8)])[0], atol=1e-5)
    fit(learner := framework(), tmp_path / "c", None, {"resume_training_from": tmp_path / "a"})
    np.testing.assert_array_equal(learner.weights(), source.weights())


@pytest.mark.parametrize("name", ["w.pt", "wrapped.pth", "w.safetensors"])
def test_torch_files(name, tmp_path):
    weights = (source := network(Torch, (6, 3), 1)).model.state_dict()
    if name == "w.safetensors":
        pytest.importorskip("safetensors.torch").save_file(weights, tmp_path / name)
    else:
        wrapped = {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in weights.items()}}
        torch.save(weights if name == "w.pt" else wrapped, tmp_path / name)
    fit(learner := network(Torch, (6, 3)), tmp_path / "run", starting(tmp_path / name))
    np.testing.assert_array_equal(learner.weights(), source.weights())


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_whole_keras_files(name, tmp_path):
    (source := network(Keras, (6, 3), 1)).model.save(tmp_path / name)
    fit(learner := network(Keras, (6, 3)), tmp_path / "run", starting(tmp_path / name))
    np.testing.assert_array_equal(learner.weights(), source.weights())


@BOTH
def test_a_head_of_another_size_is_left_fresh(framework, tmp_path, caplog):
    path = saved(source := network(framework, (6, 5), 1), tmp_path)
    before = (learner := network(framework, (6, 3))).weights()
    fit(learner, tmp_path / "run", starting(path))
    np.testing.assert_array_equal(learner.weights(), np.r_[source.weights()[:30], before[30:]])
    assert f"Starting {'1' if framework is Torch else 'd1'} afresh" in caplog.text
    with pytest.raises(ArgumentError, match="would keep untrained"):
        fit(learner, tmp_path / "frozen", starting(path), {"frozen_layers": -1})


@BOTH
def test_a_backbone_s_file_finds_its_place(framework, tmp_path):
    path = saved(source := network(framework, (6, 6), 1), tmp_path)
    backbone = (learner := network(framework, (6, 6))).model
    if framework is Torch:
        learner.model = nn.Sequential(backbone, nn.Linear(6, 3))
    else:
        import keras

        learner.model = keras.Sequential([keras.Input((4,)), backbone, keras.layers.Dense(3)])
    fit(learner, tmp_path / "run", starting(path))
    np.testing.assert_array_equal(learner.weights()[:72], source.weights())


@BOTH
def test_a_file_that_does_not_fit_changes_nothing(framework, tmp_path):
    path = saved(network(framework, (6, 7, 8, 3), 1), tmp_path)
    before = (learner := network(framework, (6, 9, 9, 3))).weights()
    fit(learner, tmp_path / "run")
    with pytest.raises(ModelError, match="fits 25% of the model"):
        fit(learner, tmp_path / "run", starting(path), overwrite=True)
    path.write_bytes(path.read_bytes()[:200])
    for wrong, message in [(path, path.name), ("absent", "there is no"), (tmp_path, "has no")]:
        with pytest.raises(FileError, match=message):
            fit(learner, tmp_path / "run", starting(wrong), overwrite=True)
    with pytest.raises(ArgumentError, match="overwrite would delete"):
        fit(learner, tmp_path / "run", starting(tmp_path / "run"), overwrite=True)
    with pytest.raises(ArgumentError, match="Keep one"):
        fit(learner, tmp_path / "run", starting(path) | {"general": {"model_path": "a.pt"}})
    np.testing.assert_array_equal(learner.weights(), before)
    assert (tmp_path / "run/saved_models/checkpoint.npz").exists()


def test_a_whole_pickled_module_is_refused(tmp_path):
    torch.save(Torch().model, tmp_path / "whole.pt")
    with pytest.raises(FileError, match="state_dict"):
        fit(Torch(), tmp_path / "run", starting(tmp_path / "whole.pt"))


def test_a_keras_normalization_layer_uses_what_it_loads_and_resumes(tmp_path):
    def normalised():
        import keras

        learner = Keras()
        layers = [keras.Input((4,)), keras.layers.Normalization(), learner.model]
        learner.model = keras.Sequential(layers)
        return learner

    (source := normalised()).model.layers[0].adapt(rows(20)[0] * 3 + 5)
    expected = fit(source, tmp_path / "a").history["loss"][0]
    for epochs in (1, 2):
        config = starting(tmp_path / "a")
        run = fit(normalised(), tmp_path / "b", config, {"epochs": epochs}, resume=True)
    assert run.history["loss"] == pytest.approx([expected] * 2)


@BOTH
def test_a_run_resumes_from_its_checkpoint_with_its_groups(framework, tmp_path):
    source = framework(noisy=True)
    fit(source, tmp_path / "source", None, {"optimizer": SGD})
    path = saved(source, tmp_path)

    def run(folder, epochs):
        training = {"epochs": epochs, "optimizer": {"AdamW": {"learning_rate": 0.1}}}
        training |= {"callbacks": PLATEAU, "frozen_layers": 1, "learning_rate_factors": {0: 0.3}}
        learner = framework(noisy=True)
        done = fit(learner, tmp_path / folder, starting(path), training, resume=True)
        return learner.weights(), done.history["learning_rate"]

    unbroken, rates = run("unbroken", 4)
    assert rates == pytest.approx([0.1, 0.1, 0.05, 0.025])
    run("broken", 3)
    path.unlink()
    np.testing.assert_array_equal(run("broken", 4)[0], unbroken)


@BOTH
def test_frozen_layers_keep_their_statistics_and_thaw_after_the_run(framework, tmp_path):
    before = (learner := framework(noisy=True)).weights()
    run = fit(learner, tmp_path / "a", None, {"optimizer": SGD, "frozen_layers": "(0:-1)"})
    np.testing.assert_array_equal(learner.weights()[:-18], before[:-18])
    assert (learner.weights()[-18:] != before[-18:]).all()
    assert run.evaluate(rows(8, 1))["loss"] == pytest.approx(run.history["val_loss"][0])
    fit(learner, tmp_path / "b", None, {"optimizer": SGD, "frozen_layers": "None"})
    assert (learner.weights()[:24] != before[:24]).all()
    assert learner.running_mean().all()


@pytest.mark.parametrize(
    ("choice", "frozen"),
    [
        ("(0, -1)", "ad"),
        (["(0:2", "-1)"], "abd"),
        ("(2:)", "cd"),
        ("(0:154:2)", "ac"),
        (1, "b"),
        ("stem", "a"),
        (["block*", "head"], "bcd"),
    ],
)
@BOTH
def test_spellings_of_frozen_layers(framework, choice, frozen, tmp_path):
    learner, names = framework(), ["stem", "block1", "block2", "head"]
    if framework is Torch:
        learner.model = nn.Sequential()
        for name in names:
            learner.model.add_module(name, nn.Linear(4, 4))
    else:
        import keras

        layers = [keras.layers.Dense(4, name=name) for name in names]
        learner.model = keras.Sequential([keras.Input((4,)), *layers])
    before = learner.weights()
    fit(learner, tmp_path, None, {"optimizer": SGD, "frozen_layers": choice})
    is_still = (learner.weights() == before).reshape(4, -1).all(1)
    assert is_still.tolist() == [letter in frozen for letter in "abcd"]


def test_a_frozen_norm_with_no_weights_keeps_its_statistics(tmp_path):
    (learner := Torch(noisy=True)).model[1] = nn.BatchNorm1d(6, affine=False)
    fit(learner, tmp_path, None, {"frozen_layers": "(0:2)"})
    assert not learner.running_mean().any()


def test_keras_layers_that_are_built_on_first_use_can_be_frozen(tmp_path):
    import keras

    learner, dense = Keras(), keras.layers.Dense
    learner.model = keras.Sequential([dense(6, kernel_initializer="ones", name="a"), dense(3)])
    fit(learner, tmp_path, None, {"optimizer": SGD, "frozen_layers": "a"})
    assert learner.weights()[:30].tolist() == [1] * 24 + [0] * 6


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"frozen_layers": [0, "backbone"]}, "no layer matches 'backbone'"),
        ({"frozen_layers": "(3)"}, "none of the model's 3 layers"),
        ({"frozen_layers": "(9:)"}, "none of the model's 3 layers"),
        ({"frozen_layers": 1}, "with no weights"),
        ({"frozen_layers": "(0:)"}, "no weights to train"),
        ({"frozen_layers": True}, "takes names"),
        ({"learning_rate_factors": {"neck": 2}}, "no layer matches 'neck'"),
        ({"learning_rate_factors": {0: 0}}, "frozen_layers"),
        ({"learning_rate_factors": {0: 2, "(0:1)": 3}}, "two factors"),
        ({"learning_rate_factors": 0.1}, "must map layers"),
    ],
)
@BOTH
def test_wrong_layers_are_refused(framework, training, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        fit(framework(), tmp_path / "run", None, training)
    assert not (tmp_path / "run").exists()


def stepped(rates, factors, decay=0):
    """Plain SGD by hand, with a factor for each of the two layers."""
    weights, scale = START, np.repeat(factors, (FIRST.size, SECOND.size))
    for rate in rates:
        tensors = [torch.tensor(w, requires_grad=True) for w in np.split(weights, [FIRST.size])]
        x, y = map(torch.tensor, rows(8))
        first, second = tensors[0].double().reshape(4, 6), tensors[1].double().reshape(6, 3)
        nn.functional.cross_entropy((x @ first).tanh() @ second, y).backward()
        gradient = np.concatenate([tensor.grad for tensor in tensors])
        weights = weights - rate * scale * (gradient + decay * weights)
    return weights


@BOTH
def test_a_schedule_scales_the_groups_and_their_decay_together(framework, tmp_path):
    training = {"epochs": 3, "callbacks": HALVING, "optimizer": {"SGD": {"weight_decay": 0.2}}}
    training["learning_rate_factors"] = {0: 0.25, "(0:)": 2}
    run = fit(learner := framework(), tmp_path, None, training)
    rates = [0.1, 0.05, 0.025]
    assert run.history["learning_rate"] == pytest.approx(rates)
    np.testing.assert_allclose(learner.weights(), stepped(rates, (0.25, 2), 0.2), atol=1e-5)


@BOTH
def test_a_layer_that_a_callback_unfreezes_has_its_factor(framework, tmp_path):
    learner = framework()

    class Thaw(Callback):
        def on_epoch_begin(self, loop, epoch):
            learner.set_trainable(True)

    training = {"optimizer": SGD, "frozen_layers": 0, "learning_rate_factors": {0: 0.25}}
    fit(learner, tmp_path / "a", None, training, callbacks=[Thaw()])
    np.testing.assert_allclose(learner.weights(), stepped([0.1], (0.25, 1)), atol=1e-5)


def test_keras_keeps_the_factors_under_a_loss_scaler(tmp_path):
    training = {"optimizer": SGD, "mixed_precision": "float16", "learning_rate_factors": {0: 0.25}}
    fit(learner := Keras(), tmp_path, None, training)
    np.testing.assert_allclose(learner.weights(), stepped([0.1], (0.25, 1)), atol=5e-4)


def instance(learner, rate=0.1, momentum=0.0):
    if isinstance(learner, Keras):
        import keras

        return keras.optimizers.SGD(rate, momentum)
    # They are not in the model's order, and the slower one is not last.
    first, second = ([weight] for weight in learner.model.parameters())
    groups = [{"params": second, "lr": rate / 4}, {"params": first}]
    return torch.optim.SGD(groups, rate, momentum)


@BOTH
def test_an_optimizer_instance_follows_a_schedule(framework, tmp_path):
    learner, training = framework(), {"epochs": 3, "callbacks": HALVING, "optimizer": None}
    fit(learner, tmp_path, None, training, optimizer=instance(learner, 0.7))
    expected = stepped([0.1, 0.05, 0.025], (1, 0.25 if framework is Torch else 1))
    np.testing.assert_allclose(learner.weights(), expected, atol=1e-5)


@BOTH
def test_an_optimizer_instance_resumes(framework, tmp_path):
    def run(folder, *epochs, rate=0.1):
        optimizer = instance(learner := framework(), rate, 0.9)
        for count in epochs:
            training = {"epochs": count, "callbacks": PLATEAU, "optimizer": None}
            done = fit(learner, tmp_path / folder, None, training, optimizer=optimizer, resume=True)
        return learner.weights(), done.history["learning_rate"][-1]

    run("broken", 2, 3)
    np.testing.assert_array_equal(run("broken", 5)[0], run("unbroken", 5)[0])
    assert run("broken", 6, rate=0.3)[1] == pytest.approx(0.3)


def test_wrong_optimizer_instances_are_refused(tmp_path):
    learner = Torch()
    for optimizer, training, message in [
        (instance(learner), {"optimizer": SGD}, "Keep one"),
        (instance(Torch()), {}, "neither the model nor the loss"),
        (torch.optim.SGD(learner.model[2].parameters()), {}, "lacks model.0.weight"),
        (torch.optim.SGD, {}, "must be an instance"),
        (instance(learner), {"learning_rate_factors": {0: 2}}, "parameter group"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            fit(learner, tmp_path, None, {"optimizer": None} | training, optimizer=optimizer)
    head = torch.optim.SGD(learner.model[2].parameters(), 0.1)
    fit(learner, tmp_path, None, {"optimizer": None, "frozen_layers": 0}, optimizer=head)
    np.testing.assert_allclose(learner.weights(), stepped([0.1], (0, 1)), atol=1e-5)


def test_chainer_refuses_what_it_lacks(tmp_path):
    (tmp_path / "w.npz").touch()
    for config, training, arguments in [
        (starting(tmp_path / "w.npz"), {}, {}),
        (None, {"frozen_layers": 0}, {}),
        (None, {"learning_rate_factors": {0: 2}}, {}),
        (None, {"optimizer": None}, {"optimizer": object()}),
    ]:
        with pytest.raises(ArgumentError, match="only on torch and Keras"):
            fit(Chainer(), tmp_path / "run", config, training, **arguments)


X, Y = rows(8)
LOGITS, HOT = np.tanh(X @ FIRST) @ SECOND, np.eye(3, dtype=int)[Y]
ENTROPY = np.mean(np.log(np.exp(LOGITS).sum(1)) - (LOGITS * HOT).sum(1))
BINARY = np.mean(np.log1p(np.exp(LOGITS)) - LOGITS * HOT)


@pytest.mark.parametrize(
    ("framework", "name", "targets", "expected"),
    [
        (Torch, "cross_entropy", Y, ENTROPY),
        (Torch, "sparse_categorical_crossentropy", Y, ENTROPY),
        (Torch, "CategoricalCrossentropy", HOT, ENTROPY),
        (Torch, "bce", HOT, BINARY),
        (Torch, "bce_with_logits", HOT, BINARY),
        (Torch, "MSELoss", HOT, np.mean((LOGITS - HOT) ** 2)),
        (Torch, "mae", HOT, np.mean(abs(LOGITS - HOT))),
        (Keras, "cross_entropy", Y, ENTROPY),
        (Keras, "bce_with_logits", HOT, BINARY),
        (Keras, "l1", HOT, np.mean(abs(LOGITS - HOT))),
    ],
)
def test_losses_by_name(framework, name, targets, expected, tmp_path):
    learner = framework()
    if name == "bce":
        learner.model.append(nn.Sigmoid())
    config = {"epochs": 1, "optimizer": STILL}
    run = anychip.training.fit(
        learner.model, (X, targets), None, config=config, loss=name, output_dir=tmp_path, quiet=True
    )
    assert run.history["loss"] == pytest.approx([expected], rel=1e-4)


def test_wrong_names_of_losses_are_refused(tmp_path):
    with pytest.raises(ArgumentError, match="Did you mean 'cross_entropy'"):
        fit(Torch(), tmp_path, loss="cros_entropy")
    (learner := Torch()).model.append(nn.Softmax(1))
    with pytest.raises(ArgumentError, match="takes logits"):
        fit(learner, tmp_path, loss="sparse_categorical_crossentropy")


def plain():
    return Torch().model


def with_any_keys(**keys):
    assert keys == {"depth": 2}
    return plain()


def with_own_weights(weights):
    assert weights == "imagenet"
    return plain()


def head_only(model):
    return torch.optim.SGD(model[2].parameters(), 0.1)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """The config is not in the current folder."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.savez(tmp_path / "rows.npz", inputs=X, labels=Y)
    dataset = "dataset: {format: npz, training_path: rows.npz, validation_path: rows.npz}\n"

    def train(text, refusal=""):
        (tmp_path / "c.yaml").write_text(dataset + text)
        arguments = ["train", str(tmp_path / "c.yaml"), "-o", str(tmp_path / "run"), "--no-compile"]
        done = CliRunner().invoke(main, arguments)
        assert done.exit_code == (2 if refusal else 0), done.output
        assert refusal in done.output
        return tmp_path / "run/saved_models"

    return train


@pytest.mark.parametrize(
    ("model", "scale"),
    [
        ("plain', weights: start.pt", 2),
        ("with_any_keys', depth: 2, model_path: start.pt", 2),
        ("with_own_weights', weights: imagenet", 1),
    ],
)
def test_the_command_fine_tunes(model, scale, train, tmp_path, caplog):
    (source := Torch()).model[0].weight.data *= 2
    saved(source, tmp_path)
    folder = train(
        f"model: {{function: '{HERE}:{model}}}\n"
        "training:\n  epochs: 1\n  loss: cross_entropy\n  frozen_layers: (0:-1)\n"
        f"  optimizer: {HERE}:head_only\n"
    )
    weights = torch.load(folder / "last_weights.pt")
    np.testing.assert_array_equal(weights["0.weight"], scale * FIRST.T)
    assert (weights["2.weight"].numpy() != SECOND.T).all()
    assert "Ignoring" not in caplog.text


def test_the_command_refuses_pretrained_weights_that_nothing_would_load(train):
    config = f"training: {{epochs: 1, loss: cross_entropy}}\nmodel:\n  function: {HERE}:plain\n"
    train(config + "  pretrained_weights: imagenet", "asks for pretrained weights")
    assert train(config + "  pretrained_weights: None").exists()


def test_a_keras_file_is_the_command_s_model(train, tmp_path):
    (learner := Keras()).set_trainable(False)
    learner.model.save(tmp_path / "m.keras")
    folder = train(
        "general: {model_path: m.keras}\n"
        "training: {epochs: 1, loss: cross_entropy, frozen_layers: -1, optimizer: {SGD: {lr: 0.1}}}"
    )
    learner.model.load_weights(folder / "last_weights.weights.h5")
    np.testing.assert_allclose(learner.weights(), stepped([0.1], (1, 0)), atol=1e-5)


def test_a_wrappers_prefix_is_found_beside_its_losss_weights(tmp_path):
    trained, fresh = (network(Torch, (5, 2), seed) for seed in (1, 2))
    weights = {f"model.{name}": value for name, value in trained.model.state_dict().items()}
    torch.save({"state_dict": weights | {"loss.weight": torch.ones(2)}}, tmp_path / "last.ckpt")
    fit(fresh, tmp_path / "run", starting(tmp_path / "last.ckpt"), loss=lambda y, _: y.sum())
    assert torch.equal(fresh.model[0].weight, trained.model[0].weight)
