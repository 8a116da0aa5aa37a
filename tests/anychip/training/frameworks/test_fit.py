"""`fit` on each framework."""

import csv
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anychip
from anychip.compat import import_chainer
from anychip.testing.pictures import encode
from anychip.training import Callback, DivergenceError, fit, keras_callbacks
from anychip.training.state.checkpoint import Checkpoint
from tests.anychip.training.frameworks.learners import FIRST, SECOND, Chainer, Keras, Torch, rows
from tests.helpers import ROOT, disk_of, noise, python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API
FRAMEWORKS = pytest.mark.parametrize("framework", [Torch, Keras, Chainer])
SAMPLES = Path(__file__).with_name("samples")
SGD = {"SGD": {"learning_rate": "1e-1"}}


@pytest.fixture(autouse=True)
def _no_plot(mocker, request):
    """Drawing takes longer than these runs do."""
    if "folder" not in request.node.name:
        mocker.patch("anychip.training.fitting.plot")


def table(folder):
    with open(folder / "logs/metrics/train_metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


START = np.r_[FIRST.ravel(), SECOND.ravel()].astype(float)


def by_hand(batches, rate=0.1, weights=START):
    """The classifier's weights after plain gradient descent, and its last loss and accuracy."""
    first, second = weights[:24].reshape(4, 6).copy(), weights[24:].reshape(6, 3).copy()
    for x, y in batches:
        hidden = np.tanh(x @ first)
        odds = np.exp(hidden @ second)
        odds /= odds.sum(1, keepdims=True)
        slope = (odds - np.eye(3)[y]) / len(y)
        first -= rate * x.T @ (slope @ second.T * (1 - hidden**2))
        second -= rate * hidden.T @ slope
    figures = -np.log(odds[range(len(y)), y]).mean(), (odds.argmax(1) == y).mean()
    return np.r_[first.ravel(), second.ravel()], figures


class Interrupt(Callback):
    def __init__(self, epoch):
        self._epoch = epoch

    def on_epoch_end(self, loop, epoch, logs):
        if epoch == self._epoch:
            raise KeyboardInterrupt


class Scripted(Callback):
    def __init__(self, values):
        self._values = values

    def on_epoch_end(self, loop, epoch, logs):
        logs["val_map"] = self._values[epoch]


@FRAMEWORKS
def test_it_descends_the_gradient_fills_the_folder_and_compiles_the_best(
    framework, tmp_path, device
):
    learner, (x, y) = framework(), rows(10, 1)
    worse = {"callbacks": [Scripted([0, 1, 0.5])], "reported": "val_map", "metrics": "accuracy"}
    section = {"ModelCheckpoint": {"monitor": "val_map"}}
    run = learner.fit(tmp_path, rows(8), arguments=worse, optimizer=SGD, callbacks=section)

    weights, (loss, accuracy) = by_hand([rows(8)] * 3)
    np.testing.assert_allclose(learner.weights(), weights, atol=1e-5)
    assert (run.history["loss"][-1], run.history["accuracy"][-1]) == pytest.approx((loss, accuracy))
    held_out = by_hand([*[rows(8)] * 2, (x, y)])[1]  # in batches of 8 and 2
    assert run.history["val_loss"][1] == pytest.approx(held_out[0], rel=1e-5)
    assert list(run.evaluate((x, y)).values()) in [
        pytest.approx(order, rel=1e-5) for order in (held_out, held_out[::-1])
    ]
    best = by_hand([rows(8)] * 2)[0]
    expected = np.tanh(x @ best[:24].reshape(4, 6)) @ best[24:].reshape(6, 3)
    np.testing.assert_allclose(device.load(run.compile())(x.astype("f4"))[0], expected, atol=1e-5)
    np.testing.assert_allclose(learner.weights(), weights, atol=1e-5)

    suffix = {Torch: ".pt", Keras: ".weights.h5", Chainer: ".npz"}[framework]
    assert sorted(os.listdir(tmp_path / "saved_models")) == [
        *(f"best_weights{suffix}", "checkpoint.npz", f"last_weights{suffix}")
    ]
    assert [float(row["val_loss"]) for row in table(tmp_path)] == run.history["val_loss"]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert run.best_epoch == 1


@FRAMEWORKS
def test_a_resumed_run_equals_an_unbroken_one(framework, tmp_path):
    class Halving(Callback):
        """Its count is saved unasked, and its list because it asks."""

        def on_train_begin(self, loop):
            self.count, self.seen = 0, []

        def on_epoch_begin(self, loop, epoch):
            self.count += 1
            self.seen.append(np.random.random())
            loop.learning_rate *= 1 - sum(self.seen) / self.count / 10

        def get_state(self):
            return self.seen

        def set_state(self, state):
            self.seen = state

    section = {
        "ReduceLROnPlateau": {"monitor": "val_map", "patience": 2, "factor": 0.5},
        "EarlyStopping": {"monitor": "val_map", "patience": 3, "restore_best_weights": True},
        "Halving": None,
    }

    def run(learner, folder, *more):
        callbacks = [*more]
        custom = {"Halving": Halving, "Scripted": lambda: Scripted([1, 3, 2, 2, 2, 9, 9])}
        arguments = {"custom": custom, "callbacks": callbacks, "reported": ["val_map"]}
        return learner.fit(
            tmp_path / folder,
            arguments=arguments | {"resume": True},
            epochs=7,
            callbacks={"Scripted": None} | section,
        )

    whole = run(unbroken := framework(noisy=True), "unbroken")
    with pytest.raises(KeyboardInterrupt):
        run(framework(noisy=True), "broken", Interrupt(3))
    for _ in range(2):  # The second finds it ended.
        resumed = framework(noisy=True)
        assert run(resumed, "broken").history == whole.history
        np.testing.assert_array_equal(resumed.weights(), unbroken.weights())
    assert len(table(tmp_path / "broken")) == 5
    assert table(tmp_path / "broken") == table(tmp_path / "unbroken")


def test_torch_weights_on_a_full_disk_give_the_systems_error(tmp_path):
    """torch's own writer would hide it behind a RuntimeError."""
    import torch

    class SaveOnFullDisk(Callback):
        def on_train_end(self, loop):
            with disk_of(100_000), pytest.raises(OSError, match="too large"):
                loop.save_weights(str(tmp_path / "weights.pt"))

    learner = Torch()
    learner.model.register_buffer("large", torch.zeros(100_000))
    learner.fit(tmp_path / "run", arguments={"callbacks": SaveOnFullDisk()}, epochs=1)
    assert (tmp_path / "weights.pt").exists()


def test_keras_weights_are_not_begun_on_a_full_disk(tmp_path, mocker):
    mocker.patch("shutil.disk_usage", return_value=mocker.Mock(free=1000))
    with pytest.raises(anychip.FileError, match=r"weights\.h5.*No space"):
        Keras().fit(tmp_path)


def test_ctrl_c_says_how_to_go_on(tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        Torch().fit(tmp_path, arguments={"callbacks": Interrupt(1), "quiet": False})
    assert "pass --resume" in capsys.readouterr().err


def test_an_interruption_at_every_write_loses_nothing(tmp_path, mocker):
    def files(folder):
        saved = [dict(np.load(path)) for path in sorted(folder.glob("saved_models/*weights*"))]
        return [{k: v.tolist() for k, v in each.items()} for each in saved], table(folder)

    replace = mocker.patch("os.replace", side_effect=os.replace)
    rename, arguments = replace.side_effect, {"resume": True}
    Chainer(noisy=True).fit(tmp_path / "unbroken")
    assert replace.call_count >= 10
    for count in range(replace.call_count):
        calls = iter(range(99))

        def failing(*paths, count=count, calls=calls):
            if next(calls) == count:
                raise KeyboardInterrupt
            rename(*paths)

        replace.side_effect = failing
        with pytest.raises(KeyboardInterrupt):
            Chainer(noisy=True).fit(tmp_path / str(count))
        Chainer(noisy=True).fit(tmp_path / str(count), arguments=arguments)
        assert files(tmp_path / str(count)) == files(tmp_path / "unbroken")


def test_a_run_that_is_really_killed_again_and_again(tmp_path):
    done = python("-m", "tests.anychip.training.frameworks.killed", tmp_path, cwd=ROOT)
    assert done.stdout == "15 False\n", done.stderr
    np.testing.assert_array_equal(*(np.load(tmp_path / f"{n}.npy") for n in ("killed", "unbroken")))
    assert table(tmp_path / "killed") == table(tmp_path / "unbroken")
    assert not list(tmp_path.glob("**/.anychip-*"))


def test_brevitas_resumes_in_the_middle_of_its_calibration(tmp_path):
    import torch

    from tests.anychip_xilinx.networks import qnn

    def weights(folder, epochs):
        torch.manual_seed(0)
        learner = Torch()
        learner.model = torch.nn.Sequential(
            qnn.QuantLinear(4, 6), qnn.QuantReLU(collect_stats_steps=7), qnn.QuantLinear(6, 3)
        )
        learner.fit(tmp_path / folder, arguments={"resume": True}, epochs=epochs)
        return learner.weights()

    weights("broken", 1)
    np.testing.assert_array_equal(weights("broken", 4), weights("unbroken", 4))


@FRAMEWORKS
def test_format_1_of_the_checkpoint_resumes(framework, tmp_path):
    """The samples are of two epochs of this run, and have ended with these losses."""
    name = framework.__name__.lower()
    (tmp_path / "saved_models").mkdir()
    shutil.copy(SAMPLES / f"checkpoint-v1-{name}.npz", tmp_path / "saved_models/checkpoint.npz")
    section = {"EarlyStopping": {"patience": 9, "restore_best_weights": True}}
    run = framework(noisy=True).fit(
        tmp_path, arguments={"resume": True}, epochs=4, callbacks=section
    )
    expected = json.loads((SAMPLES / "checkpoint-v1-losses.json").read_bytes())[name]
    assert run.history["val_loss"] == pytest.approx(expected, rel=1e-5)


@FRAMEWORKS
def test_a_nan_stops_the_run_and_keeps_the_last_good_epoch(framework, tmp_path):
    x, y = rows(8)

    class Spoiling(Callback):
        def on_epoch_begin(self, loop, epoch):
            x[0, 0] = np.nan if epoch == 2 else x[0, 0]

    with pytest.raises(DivergenceError, match=r"in epoch 3.* as epoch 2 left them") as caught:
        (learner := framework()).fit(
            tmp_path, (x, y), None, {"callbacks": [Spoiling()]}, epochs=9, optimizer=SGD
        )
    np.testing.assert_allclose(learner.weights(), by_hand([rows(8)] * 2)[0], atol=1e-5)
    assert len(caught.value.run.history["loss"]) == len(table(tmp_path)) == 2
    assert len(Checkpoint.load(tmp_path / "saved_models/checkpoint.npz").history) == 2


def test_an_old_run_is_never_lost_unasked(tmp_path, caplog):
    Chainer().fit(tmp_path, optimizer=SGD)
    path, resume = tmp_path / "saved_models/checkpoint.npz", {"resume": True}
    before = path.read_bytes()

    class Intruder(Callback):
        def on_train_begin(self, loop):
            Chainer().fit(tmp_path, arguments={"overwrite": True})

    for learner, arguments, training, message in [
        (Chainer(), {}, {}, "holds an earlier run"),
        (Torch(), resume, {"optimizer": SGD}, "is of chainer with SGD, and not torch"),
        (Chainer(), resume, {}, "and not chainer with Adam"),
        (Chainer(noisy=True), resume, {"optimizer": SGD}, "of another model"),
        (Chainer(), {"overwrite": True, "loss": np.add}, {}, "do not run on a training batch"),
        (Chainer(), resume | {"callbacks": [Intruder()]}, {"optimizer": SGD}, "Another run"),
    ]:
        with pytest.raises(anychip.Error, match=message):
            learner.fit(tmp_path, arguments=arguments, **training)
    assert path.read_bytes() == before

    run = Chainer().fit(tmp_path, arguments=resume, epochs=4, optimizer={"SGD": {"lr": 0.5}})
    assert run.history["learning_rate"] == [0.1, 0.1, 0.1, 0.5]
    assert "resumes with learning_rate 0.5, and had 0.1" in caplog.text

    with zipfile.ZipFile(newer := tmp_path / "newer", "w") as archive:
        archive.writestr("state.json", '{"format_version": 3}')
    for content, message in [(before[:-99], "is damaged"), (newer.read_bytes(), "Upgrade anychip")]:
        path.write_bytes(content)
        with pytest.raises(anychip.FileError, match=message):
            Chainer().fit(tmp_path, arguments=resume)
    path.unlink()
    with pytest.raises(anychip.FileError, match="cannot be resumed"):
        Chainer().fit(tmp_path, arguments=resume)
    Chainer().fit(tmp_path, arguments={"overwrite": True}, epochs=1)
    assert len(table(tmp_path)) == 1


@pytest.mark.parametrize("framework", [Torch, Chainer])
def test_schedules_and_monitors_equal_their_goldens(framework, training_data, tmp_path, mocker):
    mocker.patch("anychip.training.resuming.Checkpointer._record")
    mocker.patch.object(Checkpoint, "save")
    for name in ("lr_schedules_golden.json", "keras_monitor_golden.json"):
        for case in json.loads((training_data / "st_configs" / name).read_bytes()):
            values = case.get("values", [0] * 40)
            script = {"custom": {"S": lambda v=values: Scripted(v)}, "reported": "val_map"}
            given = case["args"] | ({"monitor": "val_map"} if "values" in case else {})
            run = framework().fit(
                tmp_path,
                rows(2),
                None,
                script,
                epochs=len(values),
                optimizer={"Adam": {"learning_rate": 0.01}},
                callbacks={"S": None, case["name"]: given},
            )
            if case["name"] == "EarlyStopping":
                assert len(run.history["loss"]) == case["stopped_epoch"] + 1
            else:
                assert run.history["learning_rate"] == pytest.approx(case["lr_by_epoch"], rel=1e-6)


def test_each_form_of_data_gives_the_same_weights(tmp_path):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x, y = rows(8)
    pairs = TensorDataset(torch.tensor(x), torch.tensor(y, dtype=torch.int32))
    forms = [
        (Torch, (x.tolist(), y.tolist())),
        (Torch, [x, y]),
        (Torch, list(zip(x, y, strict=True))),
        (Torch, ({"input": x}, y)),
        (Torch, pairs),
        (Torch, DataLoader(pairs, 8, shuffle=True, generator=torch.Generator())),
        (Chainer, import_chainer().datasets.TupleDataset(x, y)),
        (Chainer, DataLoader(pairs, 8)),
        (Keras, DataLoader(pairs, 8)),
    ]
    Keras()
    import tensorflow as tf

    forms.append((Keras, tf.data.Dataset.from_tensor_slices((x.astype("f4"), y)).batch(8)))
    for framework, data in forms:
        (learner := framework()).fit(tmp_path, data, None, {"overwrite": True}, optimizer=SGD)
        np.testing.assert_allclose(learner.weights(), by_hand([(x, y)] * 3)[0], atol=1e-5)


@FRAMEWORKS
def test_sgd_takes_a_momentum(framework, tmp_path):
    x, y = rows(8)
    optimizer = {"SGD": {"learning_rate": 0.1, "momentum": 0.9, "nesterov": False}}
    (learner := framework()).fit(tmp_path, (x, y), None, epochs=2, optimizer=optimizer)
    first = by_hand([(x, y)])[0]
    second = by_hand([(x, y)], weights=first)[0] + 0.9 * (first - START)
    np.testing.assert_allclose(learner.weights(), second, atol=1e-5)


def test_chainers_other_nesterov_rule_is_not_passed_off(tmp_path):
    with pytest.raises(anychip.ArgumentError, match="Name NesterovAG"):
        Chainer().fit(tmp_path, optimizer={"SGD": {"momentum": 0.9, "nesterov": True}})


def test_the_seed_decides_the_order_and_batch_norm_never_gets_one_row(tmp_path):
    def weights(seed):
        learner = Torch(noisy=True)
        learner.fit(tmp_path, rows(17), arguments={"overwrite": True}, seed=seed)
        return learner.weights().tolist()

    assert weights(1) == weights(1) != weights(2)


@FRAMEWORKS
def test_keras_spellings_serve_every_optimizer(framework, tmp_path):
    given = {"learning_rate": 0.05, "beta_1": 0.5, "epsilon": "1e-9", "global_clipnorm": 0.01}
    (learner := framework()).fit(tmp_path, rows(8), None, optimizer={"adam": given})
    weights, mean, square = START, 0, 0
    for step in (1, 2, 3):
        slope = weights - by_hand([rows(8)], 1, weights)[0]
        slope *= 0.01 / np.linalg.norm(slope)
        mean, square = (mean + slope) / 2, 0.999 * square + 0.001 * slope**2
        weights = weights - 0.05 * mean / (1 - 0.5**step) / np.sqrt(square / (1 - 0.999**step))
    np.testing.assert_allclose(learner.weights(), weights, atol=1e-3)


@pytest.mark.parametrize(
    ("framework", "half"), [(Torch, True), (Torch, "fp16"), (Keras, "float16")]
)
def test_mixed_precision_is_near_but_not_equal(framework, half, tmp_path):
    (learner := framework()).fit(tmp_path, rows(8), optimizer=SGD, mixed_precision=half)
    assert 2e-6 < np.abs(learner.weights() - by_hand([rows(8)] * 3)[0]).max() < 5e-3
    optimizer = Checkpoint.load(tmp_path / "saved_models/checkpoint.npz").optimizer
    if framework is Keras:
        assert {layer.dtype_policy.name for layer in learner.model.layers} == {"float32"}
        assert 2**15 in [each.item() for each in optimizer if not each.ndim]
    elif half == "fp16":
        assert optimizer["scaler"]["scale"] == 2**16


@pytest.mark.filterwarnings("error:A batch with no more than one sample")
def test_chainers_batch_norm_never_gets_a_lone_example(tmp_path):
    chainer, learner = import_chainer(), Chainer()
    learner.model = chainer.Sequential(chainer.links.BatchNormalization(4), learner.model)
    learner.fit(tmp_path, rows(9), epochs=1)


def test_a_model_reports_its_own_metrics(tmp_path):
    chainer = import_chainer()

    class Reporting(chainer.Chain):
        def __init__(self):
            super().__init__(inner=Chainer().model)

        def forward(self, x):
            chainer.report({"rows": len(x)}, self)
            return self.inner(x)

    learner = Chainer()
    learner.model = Reporting()
    assert learner.fit(tmp_path / "chainer", epochs=1).history["val_rows"] == [(8 * 8 + 2 * 2) / 10]

    learner, section = Keras(), {"EarlyStopping": {"monitor": "val_accuracy"}, "TerminateOnNaN": {}}
    learner.model.compile("sgd", learner.loss, metrics=["accuracy"], run_eagerly=True)
    run = learner.fit(tmp_path / "keras", rows(8), arguments={"loss": None}, callbacks=section)
    assert run.history["learning_rate"][0] == pytest.approx(0.01)
    assert run.history["accuracy"][0] == by_hand([rows(8)])[1][1]


@pytest.mark.parametrize(
    ("framework", "changes", "message"),
    [
        (Torch, {"callbacks": {"EarlyStopping": {"monitor": "val_acc"}}}, "Nothing reports"),
        (Keras, {"callbacks": {"EarlyStopping": {"monitor": "val_map"}}}, "Nothing reports"),
        (Torch, {"callbacks": {"EarlyStopping": None}, "val": None}, "Nothing reports 'val_loss'"),
        (Torch, {"callbacks": {"TerminateOnNaN": None}}, "Unknown callback"),
        (
            Torch,
            {
                "epochs": 9,
                "callbacks": {"LearningRateScheduler": {"schedule": "lambda e: 1/(8-e)"}},
            },
            "has no value at {'e': 8.0}",
        ),
        (
            Keras,
            {"epochs": 9, "callbacks": {"LearningRateScheduler": {"schedule": "lambda e: 7 - e"}}},
            "The learning rate of epoch 8 must be at least 0",
        ),
        (Torch, {"optimizer": "Adamw2"}, "Did you mean 'AdamW'"),
        (Keras, {"optimizer": {"Adam": {"learning_rat": 1}}}, "Did you mean 'learning_rate'"),
        (Chainer, {"mixed_precision": True}, "Chainer fixes a link's precision"),
        (
            Keras,
            {"arguments": {"backend": "ascend,soc=Ascend910B4"}},
            "Only torch trains on Ascend",
        ),
        (Torch, {"arguments": {"backend": "ascend"}}, "torch_npu does not load"),
        (Torch, {"arguments": {"backend": "cuda"}}, "built without CUDA"),
        (Keras, {"arguments": {"backend": "cuda"}}, "keras sees 0 GPUs"),
        (Chainer, {"arguments": {"backend": "cuda"}}, "Install CuPy"),
        (Chainer, {"arguments": {"loss": "mse"}}, "loss must be a function"),
        (Torch, {"arguments": {"callbacks": [print]}}, "is no callback"),
        (Torch, {"arguments": {"callbacks": print}}, "is no callback"),
        (Torch, {"arguments": {"loss": Torch}}, "Pass an instance"),
        (Torch, {"train": iter([])}, "is an iterator"),
        (Torch, {"train": []}, "is empty"),
        (Torch, {"train": (np.ones((3, 4)), np.ones(2))}, r"columns of \[2, 3\] rows"),
        (Torch, {"train": [(np.ones(4), 1), (np.ones(5), 1)]}, "make no array"),
        (Torch, {"train": (["a.png"], [1])}, "nothing gives the model's size"),
        (Keras, {"train": (np.ones((3, 5)), np.ones(3))}, "do not run on a training batch"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(framework, changes, message, tmp_path):
    with pytest.raises(anychip.Error, match=message):
        framework().fit(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_only_torch_runs_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(anychip.ArgumentError, match="Start chainer without torchrun"):
        Chainer().fit(tmp_path)


@pytest.mark.parametrize(
    "backend", ["xilinx,board=Pynq-Z1", "xilinx-sim", "ascend-sim", "cuda-sim"]
)
def test_a_chip_that_cannot_train_leaves_it_to_the_host(backend, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ANYCHIP_BACKEND", backend)
    Torch().fit(tmp_path, epochs=1)
    assert "trains on the host's CPU" in caplog.text
    assert ("need `anychip quantize`" in caplog.text) == backend.startswith("xilinx")


def test_ascend_gets_its_own_device_scaler_and_group(tmp_path, mocker, monkeypatch):
    import torch

    from anychip.training.distributed import ProcessGroup
    from anychip.training.engines import on_torch

    npu, scaler = mocker.Mock(), mocker.Mock(wraps=torch.amp.GradScaler("cpu"))
    npu.device_count.return_value, npu.is_bf16_supported.return_value = 4, False
    npu.amp.GradScaler.return_value = scaler
    mocker.patch.dict("sys.modules", torch_npu=mocker.Mock(npu=npu))
    # Only this module's torch is told that the host is the chip.
    vendor = mocker.Mock(return_value=torch.device("cpu"))
    own = type(torch)("torch")
    vars(own).update(vars(torch), device=vendor)
    monkeypatch.setattr(on_torch, "torch", own)
    joined = mocker.spy(ProcessGroup, "join")
    monkeypatch.setenv("LOCAL_RANK", "1")

    Torch().fit(tmp_path, rows(8), arguments={"backend": "ascend:2"}, mixed_precision=True)
    npu.set_device.assert_called_once_with(3)
    vendor.assert_called_once_with("npu:3")
    joined.assert_called_once_with("hccl")
    assert [call[0] for call in scaler.mock_calls[:4]] == ["scale", "step", "update", "state_dict"]
    for backend, half, message in [
        ("ascend", "bf16", "no bfloat16"),
        ("ascend:3", 0, "sees 4 chips"),
    ]:
        with pytest.raises(anychip.Error, match=message):
            Torch().fit(tmp_path, arguments={"backend": backend}, mixed_precision=half)


def test_cuda_gets_its_card_and_group(mocker):
    from anychip._support.device_spec import DeviceSpec
    from anychip.registry import find_backend

    mocker.patch("torch.version.cuda", "13.0")
    cuda = mocker.patch("torch.cuda")
    cuda.device_count.return_value, cuda.get_device_capability.return_value = 2, (7, 5)
    found = find_backend(DeviceSpec("cuda")).training_device("torch", 1)
    assert (found.kind, found.index, found.process_group) == ("cuda", 1, "nccl")
    assert found.halves == ("float16",)
    cuda.set_device.assert_called_once_with(1)


RESIZING = {"random_periodic_resizing": {"period": 2, "image_sizes": "(8,6) (12,10) (16,14)"}}


def keras_watching_sizes(sides=(None, None)):
    """Its `width` is the mean width of the images that it was given."""
    Keras()
    import keras

    image = keras.Input((*sides, 3))
    features = keras.layers.Dense(1)(keras.layers.GlobalAveragePooling2D()(image))
    width = keras.ops.sum(keras.ops.ones_like(image[:, 0, :, :1]), 1)
    return keras.Model(image, keras.ops.concatenate([features, width], 1))


def width(truth, outputs):
    return outputs[:, 1]


def test_keras_cycles_through_the_sizes_and_validates_at_the_recipes(tmp_path, caplog):
    data = noise(3, 20, 20, 3), np.zeros((3, 2))
    config = {"epochs": 3, "batch_size": 1, "data_augmentation": RESIZING, "mlflow": 1}
    arguments = {"config": config, "loss": "mse", "output_dir": tmp_path, "metrics": [width]}
    with pytest.raises(anychip.ModelError, match="a training batch of 8x6"):
        fit(keras_watching_sizes((4, 4)), data, data, **arguments)
    run = fit(keras_watching_sizes(), data, data, preprocess=anychip.Preprocess(5, 4), **arguments)
    assert run.history["width"] == pytest.approx(
        np.array([8 + 8 + 12, 12 + 16 + 16, 8 + 8 + 12]) / 3
    )
    assert run.history["val_width"] == [5, 5, 5]
    assert "Ignoring these keys of the config: mlflow." in caplog.text


def test_keras_callbacks_cycle_through_the_sizes_too(tmp_path, caplog):
    x, y, told = np.ones((3, 4, 5, 3), "f4"), np.zeros((3, 2)), []
    config, model = {"data_augmentation": RESIZING, "training": {}}, keras_watching_sizes()
    model.compile("sgd", "mse", metrics=[width], run_eagerly=True)

    def history(how):
        callbacks = keras_callbacks(
            config, output_dir=tmp_path, multi_resolution=how, overwrite=True
        )
        return model.fit(x, y, 1, 2, 0, callbacks, validation_data=(x, y)).history

    resized = history(True)
    assert (resized["width"], resized["val_width"]) == (pytest.approx([28 / 3, 44 / 3]), [5, 5])
    assert history(lambda *size: told.append(size))["width"] == history(False)["width"] == [5, 5]
    assert told == [(8, 6), (12, 10), (16, 14)]
    assert "only with multi_resolution=True" in caplog.text


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_damaged_image_in_the_middle_of_keras_epoch_is_named(split, tmp_path):
    good, bad = encode(noise(8, 8, 3), "png"), tmp_path / "bad.png"
    bad.write_bytes(good[:90])
    data = {name: ([good] * 3, np.zeros((3, 2))) for name in ("train", "val")}
    data[split][0][2] = bad
    model = keras_watching_sizes()
    model.compile("sgd", "mse", run_eagerly=True)
    config = {"epochs": 2, "batch_size": 2, "input_shape": (8, 8, 3)}
    with pytest.raises(anychip.ImageError, match=r"bad\.png is a truncated"):
        fit(model, **data, config=config, loss=None, output_dir=tmp_path)
    assert not os.listdir(tmp_path / "saved_models")
