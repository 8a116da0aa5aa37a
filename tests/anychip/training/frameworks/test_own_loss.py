"""A torch model that takes the targets and returns its losses."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import anychip
from anychip.errors import ArgumentError
from tests.anychip.training import datasets
from tests.anychip.training.frameworks import learners


@pytest.fixture(autouse=True)
def _no_plot(mocker):
    mocker.patch("anychip.training.fitting.plot")


class Head(nn.Module):
    """Like torchvision's, it gives losses in training mode and boxes otherwise."""

    def forward(self, rows, targets=None):
        if not self.training:
            scores, labels = rows[:, :2].softmax(1).max(1, keepdim=True)
            return [
                {"boxes": 16 * row[None, 2:], "labels": label + 1, "scores": score}
                for row, label, score in zip(rows, labels, scores, strict=True)
            ]
        assert isinstance(targets, list)
        labels = torch.stack([target["labels"][0] - 1 for target in targets])
        boxes = torch.stack([target["boxes"][0] for target in targets])
        return {
            "kind": functional.cross_entropy(rows[:, :2], labels),
            "box": 3 * functional.mse_loss(rows[:, 2:], boxes / 16),
        }


class Detector(nn.Module):
    def __init__(self, noisy=False):
        super().__init__()
        self.noise = nn.Sequential(*([nn.BatchNorm2d(3), nn.Dropout()] if noisy else []))
        self.body, self.head = learners.detector(), Head()

    def forward(self, images, targets=None):
        return self.head(self.body(self.noise(torch.stack(list(images)))), targets)


def fit(model, data, folder, epochs=3, **arguments):
    config = {"epochs": epochs, "batch_size": 6, "optimizer": {"Adam": {"learning_rate": 0.01}}}
    config["postprocessing"] = {"IoU_eval_thresh": 0.3}
    arguments = {"loss": None, "quiet": True, "output_dir": folder} | arguments
    return anychip.training.fit(model, data, data, config=config, **arguments)


def test_it_trains_and_scores_as_the_same_detector_with_a_loss_does(tmp_path):
    datasets.drawn_at_random(tmp_path / "pets", 19)
    data, recipe = anychip.training.read_voc(tmp_path / "pets"), anychip.Preprocess(32, 16)
    own = fit(Detector(), data, tmp_path / "own", 20, preprocess=recipe).history
    parts = {"loss": learners.detector_loss, "detect": learners.detector_boxes}
    plain = fit(learners.detector(), data, tmp_path / "b", 20, preprocess=recipe, **parts).history
    for name in ("loss", "val_loss"):
        assert own[name] == pytest.approx(plain[name], rel=1e-4)
    assert own["val_loss"] == pytest.approx(np.add(own["val_kind"], own["val_box"]))
    assert own["val_map"][-1] == pytest.approx(plain["val_map"][-1], abs=0.1)
    assert own["val_map"][-1] > 0.7


def examples():
    torch.manual_seed(1)
    return [
        (
            torch.rand(3, 16, 32),
            {"boxes": 16 * torch.rand(1 + n % 3, 4), "labels": torch.full([1 + n % 3], 1 + n % 2)},
        )
        for n in range(7)
    ]


def batches():
    return torch.utils.data.DataLoader(
        examples(), 5, collate_fn=lambda pairs: tuple(zip(*pairs, strict=True))
    )


def test_validation_has_no_dropout_and_moves_no_statistics_and_the_run_resumes(tmp_path):
    run = fit(unbroken := Detector(noisy=True), batches(), tmp_path / "unbroken")
    assert unbroken.noise[0].num_batches_tracked == 6
    assert not any(part.training for part in unbroken.modules())
    unbroken.head.train()
    images, targets = zip(*examples(), strict=True)
    expected = sum(unbroken(images, list(targets)).values()).item()
    assert run.history["val_loss"][-1] == pytest.approx(expected, rel=1e-5)

    fit(Detector(noisy=True), batches(), tmp_path / "broken", 1)
    fit(resumed := Detector(noisy=True), batches(), tmp_path / "broken", resume=True)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


class Classifier(nn.Linear):
    def forward(self, inputs, labels=None):
        logits = super().forward(functional.dropout(inputs, training=self.training))
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


def test_a_model_that_always_gives_its_loss_is_validated_in_evaluation_mode(tmp_path):
    run = fit(model := Classifier(4, 3), data := learners.rows(9), tmp_path)
    expected = model(torch.tensor(data[0]).float(), torch.tensor(data[1]))["loss"].item()
    assert run.history["val_loss"][-1] == pytest.approx(expected, rel=1e-5)


def test_a_model_that_gives_no_loss_is_refused(tmp_path):
    class Masked(nn.Linear):
        def forward(self, inputs, mask=None):
            return super().forward(inputs)

    with pytest.raises(ArgumentError, match="must return its own"):
        fit(Masked(4, 3), learners.rows(9), tmp_path)
    with pytest.raises(ArgumentError, match="no outputs for accuracy"):
        fit(Classifier(4, 3), learners.rows(9), tmp_path, metrics=["accuracy"])


def test_a_recipe_moves_rows_of_boxes_and_refuses_dicts_of_them(tmp_path):
    picture, recipe = np.zeros((32, 64, 3), np.uint8), anychip.Preprocess(32, 16)
    in_dict = {"boxes": torch.tensor([[8.0, 8, 40, 24]]), "labels": torch.tensor([1])}
    with pytest.raises(anychip.InputError, match="cannot move boxes that are in dicts"):
        fit(Detector(), [(picture, in_dict)] * 4, tmp_path, preprocess=recipe)

    model, seen = Detector(), []
    model.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments[1:]))
    fit(model, [(picture, np.array([[0, 8, 8, 40, 24]]))] * 4, tmp_path, 1, preprocess=recipe)
    assert seen[-1][0]["boxes"].tolist() == [[4, 4, 20, 12]]
