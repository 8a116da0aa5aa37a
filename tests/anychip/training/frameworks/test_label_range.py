"""Labels that the model has no class for, and keys that ST's configs leave unsaid."""

import numpy as np
import pytest
import torch
from PIL import Image

import anychip
from anychip.training.config.keys import Keys
from anychip.training.project import Project

LABELS = [0, 1] * 10


@pytest.fixture
def files(tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(len(LABELS))]
    for path, label in zip(paths, LABELS, strict=True):
        Image.new("RGB", (4, 4), (200 * label,) * 3).save(path)
    return paths


@pytest.fixture
def fit(tmp_path):
    def run(train, val=None, loss=None, **config):
        return anychip.training.fit(
            torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2)),
            train,
            val,
            config={"epochs": 1, "batch_size": 4, **config},
            loss=loss or torch.nn.CrossEntropyLoss(),
            preprocess=anychip.Preprocess(4, 4),
            output_dir=tmp_path / "run",
            quiet=True,
        )

    return run


@pytest.mark.parametrize("bad", [7, -1])
def test_columns_are_checked_before_anything_is_written(fit, files, tmp_path, bad):
    labels = [*LABELS[:-1], bad]
    with pytest.raises(anychip.InputError, match=rf"19.png, in the training data, .* label {bad}"):
        fit((files, labels))
    with pytest.raises(anychip.InputError, match=r"19.png, in the validation data"):
        fit((files, LABELS), (files, np.array(labels)))
    assert not (tmp_path / "run").exists()


def test_a_datasets_label_is_named_when_it_is_read(fit, files):
    with pytest.raises(
        anychip.InputError, match=r"19.png.* has 2 classes. Number them from 0 to 1"
    ):
        fit(list(zip(files, [*LABELS[:-1], 2], strict=True)))


@pytest.mark.parametrize(
    ("loss", "skipped"),
    [(torch.nn.CrossEntropyLoss(ignore_index=255), 255), (torch.nn.functional.cross_entropy, -100)],
)
def test_the_label_that_the_loss_skips_is_allowed(fit, files, loss, skipped):
    assert np.isfinite(fit((files, [*LABELS[:-1], skipped]), loss=loss).history["loss"][0])


def test_a_monitor_of_accuracy_brings_that_metric(fit, files):
    stopping = {"EarlyStopping": {"monitor": "val_accuracy"}}
    assert "val_accuracy" in fit((files, LABELS), (files, LABELS), callbacks=stopping).history


def dropping(dropout=0.0):
    return torch.nn.Dropout(dropout)


def test_the_dropout_under_training_reaches_the_model(tmp_path):
    np.savez(tmp_path / "data.npz", inputs=np.zeros((10, 2), "f"), labels=LABELS[:10])
    config = {
        "model": {"function": f"{__name__}:dropping"},
        "dataset": {"format": "npz", "path": "data.npz"},
        "training": {"epochs": 1, "dropout": 0.3, "loss": "torch.nn:CrossEntropyLoss"},
    }
    assert Project(Keys(config), tmp_path).model().p == 0.3
