"""torch trains on the card, in each precision, and what it learns runs on the device."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn

import anychip
from anychip import Device

RECIPE = anychip.Preprocess(8, 8)
LABELS = np.arange(96) % 3
# An image's class is its brightest channel.
IMAGES = np.random.default_rng(0).integers(0, 100, (96, 8, 8, 3), np.uint8)
IMAGES[np.arange(96), :, :, LABELS] += 120


def network() -> nn.Module:
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3))


def fit(
    device: Device, model: nn.Module, folder: Path, resume: bool = False, **config: Any
) -> tuple[Any, set[tuple[torch.device, torch.dtype]]]:
    """The run, and the place and type of each convolution that got a gradient."""
    seen = set()

    def note(module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(module, nn.Conv2d) and output.requires_grad:
            output.register_hook(lambda gradient: seen.add((gradient.device, gradient.dtype)))

    with nn.modules.module.register_module_forward_hook(note):
        run = anychip.training.fit(
            model,
            (IMAGES[:72], LABELS[:72]),
            (IMAGES[72:], LABELS[72:]),
            config={"batch_size": 8, "optimizer": {"Adam": {"learning_rate": 0.02}}, **config},
            loss=nn.CrossEntropyLoss(),
            metrics=["accuracy"],
            preprocess=RECIPE,
            backend=device.spec,
            output_dir=folder / "run",
            resume=resume,
            quiet=True,
        )
    return run, seen


@pytest.mark.parametrize("precision", [False, "float16", True], ids=["fp32", "fp16", "best-half"])
def test_a_network_learns_on_the_card(
    device: Device, card: torch.device, tmp_path: Path, precision: bool | str
) -> None:
    run, seen = fit(device, network(), tmp_path, epochs=4, mixed_precision=precision)
    ((place, dtype),) = seen
    assert (place, dtype.itemsize) == (card, 2 if precision else 4)
    assert run.history["val_accuracy"][-1] == 1
    assert run.history["loss"][-1] < run.history["loss"][0] / 2
    scores = device.load(run.model, preprocess=RECIPE)(list(IMAGES[72:]))[0]
    np.testing.assert_array_equal(scores.argmax(1), LABELS[72:])


def test_a_run_resumes_on_the_card(device: Device, card: torch.device, tmp_path: Path) -> None:
    whole, _ = fit(device, network(), tmp_path / "whole", epochs=3)
    fit(device, network(), tmp_path, epochs=1)
    resumed, seen = fit(device, network(), tmp_path, resume=True, epochs=3)
    assert seen == {(card, torch.float32)}
    np.testing.assert_allclose(resumed.history["loss"], whole.history["loss"], rtol=0.02)
