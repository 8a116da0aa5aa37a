"""Each example that trains, for a few steps, on data made here."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import anychip
from anychip.cli import main
from examples.voice import speech
from tests.anychip.training import datasets
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API


def invoke(command, *arguments):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.slow
def test_bccd(tmp_path):
    root = datasets.drawn_at_random(tmp_path / "cells", 10)
    small = ["training.epochs=1", "model.pretrained=false"]
    done = invoke(
        main,
        *("train", ROOT / "examples/bccd/config.yaml", "--dataset", root, "-o", tmp_path / "run"),
        *(f"--set={each}" for each in small),
    )
    assert "val_map" in done.stdout
    task = anychip.Bundle.load(tmp_path / "run/model.anychip").task
    assert (task.names, task.confidence, task.iou) == (datasets.NAMES, 0.4, 0.5)


def test_a_keras_detector_with_its_own_decoder_trains_at_three_sizes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parent / "keras_detector")
    monkeypatch.setattr(datasets, "NAMES", ("RBC", "WBC"))
    root = datasets.drawn_at_random(tmp_path / "cells", 12)
    for split, rows in {"train": range(8), "val": (8, 9), "test": (10, 11)}.items():
        datasets.write(root / f"ImageSets/Main/{split}.txt", "".join(f"{n:02}\n" for n in rows))
    small = ["training.epochs=3", "training.batch_size=4", "model.width=8", "model.blocks=0"]
    done = invoke(
        main,
        *("train", folder / "config.yaml", "--dataset", root, "-b", "ascend-sim"),
        *("-o", tmp_path / "run", *(f"--set={each}" for each in small)),
    )
    losses = list(map(float, re.findall(r" val_loss ([\d.]+)", done.stderr)))
    assert len(losses) == 3
    assert losses[-1] < losses[0]
    assert "Test of the bundle on ascend-sim: map" in done.stdout
    assert anychip.Bundle.load(tmp_path / "run/model.anychip").recipe.size == (256, 192)
    with anychip.open("ascend-sim") as device:
        model = device.load(tmp_path / "run/model.anychip", task=sys.modules["detector"].decoder)
        result = model.predict(root / "JPEGImages/00.png", confidence=0)
    assert set() < set(result.names) <= {"Platelets", "RBC", "WBC"}


def test_intrusion(tmp_path):
    from examples import intrusion

    labels = np.arange(3000) % 2
    bits = np.random.default_rng(0).random((3000, 593)) < 0.3 + 0.4 * labels[:, None]
    rows = np.column_stack([bits, labels]).astype(np.uint8)
    np.savez(tmp_path / "rows.npz", train=rows[:2000], test=rows[2000:])
    done = invoke(intrusion.main, tmp_path / "rows.npz", "--epochs=3", "--output-dir", tmp_path)
    own, on_chip = map(float, re.findall(r"([\d.]+)%", done.stdout))
    assert own == pytest.approx(on_chip, abs=1)
    assert on_chip > 90
    assert re.search(r"xilinx-sim.* 0 outputs differ", done.stdout)


def test_voice(tmp_path):
    from examples.voice.__main__ import main

    rng, time = np.random.default_rng(0), np.arange(1200) / speech.RATE
    for digit, speaker, take in np.ndindex(10, 2, 3):
        sound = np.sin((2000 + 900 * speaker) * time * (1 + digit * time)) * np.hanning(len(time))
        sound = sound / (2 + 9 * speaker) + rng.normal(0, 0.002, len(time))
        speech.write(tmp_path / f"{digit}_{'ab'[speaker]}_{take}.wav", sound)
    done = invoke(main, tmp_path, "--speakers", "a", "b", "--steps=30", "--output-dir", tmp_path)
    before, _, after = map(float, re.findall(r": ([\d.]+)$", done.stdout, re.MULTILINE))
    assert after < before / 2
    assert len(speech.read(tmp_path / "converted.wav")) == 10 * len(time)
