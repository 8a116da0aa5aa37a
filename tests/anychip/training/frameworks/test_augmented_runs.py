import signal
import socket
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import anychip
from anychip.cli import main
from tests.anychip.training import datasets
from tests.anychip.training.frameworks import augmented, learners
from tests.helpers import ROOT, python

CONFIG = """
model: {function: "tests.anychip.training.frameworks.learners:detector", input_shape: "(40, 80, 3)"}
dataset: {format: voc, path: pets}
training: {epochs: 1, loss: "tests.anychip.training.frameworks.learners:detector_loss"}
data_augmentation: {random_flip: {mode: horizontal}}
"""


@pytest.fixture
def folder(tmp_path):
    datasets.drawn_at_random(tmp_path / "pets", 19)
    return tmp_path


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(folder, capsys):
    killed = python("-m", augmented.__name__, folder, 7, cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = augmented.weights(folder, "run")
    assert "Resuming after epoch 1" in capsys.readouterr().err
    np.testing.assert_array_equal(resumed, augmented.weights(folder, "unbroken"))
    assert not np.allclose(resumed, augmented.weights(folder, "plain", steps={}), atol=1e-3)


@pytest.mark.slow
def test_two_processes_give_the_weights_of_one(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = python(
        "-m", "torch.distributed.run", *launch, "-m", augmented.__name__, folder, 0, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    alone = augmented.weights(folder, "alone")
    for rank in (0, 1):
        np.testing.assert_allclose(np.load(folder / f"{rank}.npy"), alone, rtol=0, atol=2e-6)


def test_a_users_own_pairs_train_and_score_as_a_readers_do(folder):
    read = anychip.training.read_voc(folder / "pets")
    pairs = [(image.path, image.boxes[:, :5]) for image in read.images]
    histories = [
        anychip.training.fit(
            learners.detector(),
            data,
            data,
            config={
                "epochs": 3,
                "data_augmentation": {"random_flip": "horizontal"},
                "postprocessing": {"IoU_eval_thresh": 0.2},
            },
            loss=learners.detector_loss,
            detect=learners.detector_boxes,
            preprocess=anychip.Preprocess(32, 16),
            output_dir=folder / str(number),
        ).history
        for number, data in enumerate((read, pairs))
    ]
    assert histories[0]["val_map"][-1] > 0
    for name in ("loss", "val_loss", "val_map"):
        assert histories[1][name] == pytest.approx(histories[0][name])


@pytest.mark.parametrize(
    ("config", "augment"),
    [
        ({"data_augmentation": {"random_flip": "horizontal"}}, None),
        ({"data_augmentation": {"random_periodic_resizing": {"image_sizes": [8]}}}, None),
        ({}, augmented.jitter),
    ],
)
def test_prepared_floats_are_refused(tmp_path, config, augment):
    with pytest.raises(anychip.ArgumentError, match="needs image files or uint8 pixels"):
        anychip.training.fit(
            learners.detector(),
            (np.zeros((4, 3, 8, 8), np.float32), np.arange(4)),
            None,
            config={"epochs": 1, **config},
            loss=torch.nn.CrossEntropyLoss(),
            augment=augment,
            output_dir=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_keras_learns_masks_that_move_and_change_size(tmp_path):
    import keras

    masks = np.random.default_rng(0).integers(2, size=(16, 4, 4)).repeat(4, 1).repeat(4, 2)
    data = ((255 * masks[..., None]).repeat(3, 3).astype(np.uint8), masks)
    keras.utils.set_random_seed(0)
    run = anychip.training.fit(
        keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(2, 1)]),
        data,
        data,
        config={
            "training": {"epochs": 3, "batch_size": 4, "optimizer": {"Adam": {"lr": 0.2}}},
            "data_augmentation": {
                "random_rotation": {"factor": 0.5, "interpolation": "nearest"},
                "random_periodic_resizing": {"image_sizes": [16, 32], "interpolation": "nearest"},
            },
        },
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        preprocess=anychip.Preprocess(16, 16),
        augment=lambda image, mask: (image[::-1], mask[::-1]),
        output_dir=tmp_path,
    )
    assert run.history["accuracy"][-1] == 1
    assert int(run.model.optimizer.iterations) == 3 * 4 * 2


def blacken(image, boxes):
    return image * 0, np.array([[0, 30, 20, 60, 36]])


def test_the_command_draws_a_sheet(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    config, sheet = datasets.write(folder / "pets.yaml", CONFIG), folder / "sheet.png"
    arguments = [config, "-o", sheet, "-n", 20, "-s", f"training.augment={__name__}:blacken"]
    done = CliRunner().invoke(main, ["data", "augment", *map(str, arguments)])
    assert done.exit_code == 0, done.output
    pixels = np.asarray(Image.open(sheet))
    assert pixels.shape == (4 * 44 + 4, 5 * 84 + 4, 3)
    last = pixels[-44:-4, -84:-4]
    assert (last[35, 30:60] == (191, 0, 0)).all()
    assert not last[:18].any()
