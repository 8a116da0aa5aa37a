"""Configs that name a built-in model, or a classifier from the hub."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import save_file

import anychip
from anychip.cli import main
from anychip.hub.address import Address
from anychip.hub.repository import Repository
from anychip.imaging.colour import IMAGENET_MEAN, IMAGENET_STD
from anychip.imaging.geometry import Size
from anychip.testing.pictures import photo
from anychip.training.config.images import recipe_of
from anychip.training.config.keys import Keys
from anychip.training.named.detector import Detector
from anychip.training.named.detector_loss import DetectorLoss, assign, overlaps
from anychip.training.named.resnet import ResNet
from anychip.training.project import Project
from tests.anychip.hub import helpers as hub
from tests.anychip.training import datasets
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API

COLOURS = ("blue", "green", "red")
BCCD = ROOT.parent / "shared/data/training/bccd"
USUAL = anychip.Preprocess(64, 64, mean=IMAGENET_MEAN, std=IMAGENET_STD)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A folder as timm saves one, with random weights."""
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    weights = ResNet().state_dict() | {"fc.weight": torch.zeros(2, 512)}
    save_file(weights, folder / "model.safetensors")
    recipe = {"input_size": [3, 64, 64], "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    config = {"architecture": "resnet18", "pretrained_cfg": recipe}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def class_folders(root, count=8, size=(40, 30)):
    rng = np.random.default_rng(0)
    for label, name in enumerate(COLOURS):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 80, (size[1], size[0], 3), np.uint8)
            pixels[..., 2 - label] += 170
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def config(name, path, model=(), **sections):
    return {"model": {"name": name, **dict(model)}, "dataset": {"path": str(path)}, **sections}


def train(document, *more):
    with open("job.yaml", "w") as file:
        json.dump(document, file)
    return CliRunner().invoke(main, ["train", "job.yaml", *more])


def completed(document, folder):
    keys = Keys(document)
    return keys, Project(keys, folder)


@pytest.mark.slow
def test_a_classifier_needs_only_a_name_and_a_folder(tmp_path, backbone, caplog):
    data = class_folders(tmp_path / "colours")
    done = train(config("Classifier", data, {"backbone": str(backbone)}, epochs=8, batch_size=8))
    assert done.exit_code == 0, done.output
    assert "Ignoring" not in caplog.text + done.output
    with anychip.open("cpu") as device:
        model = device.load("runs/job/model.anychip")
        found = [model.predict(data / name / "0.png").names[0] for name in COLOURS]
    assert found == list(COLOURS)


@pytest.mark.slow
def test_a_detector_learns_and_its_bundle_finds_the_same_in_int8(tmp_path):
    data = datasets.drawn_at_random(tmp_path / "pets", 40)
    model = {"pretrained": False, "input_shape": [64, 128, 3]}
    done = train(config("detector", data, model, epochs=25), "-b", "ascend-sim")
    assert done.exit_code == 0, done.output
    labelled = anychip.training.read_voc(data)
    int8 = anychip.quantize("runs/job/model.anychip", data / "JPEGImages", backend="ascend-sim")
    with anychip.open("ascend-sim") as device:
        for bundle in ("runs/job/model.anychip", int8):
            model = device.load(bundle)
            assert anychip.training.score_detector(model, labelled).map > 0.9
            result = model.predict(labelled.images[1].path)
            assert result.names[0] == "dog"
            assert result.boxes[0] == pytest.approx(labelled.images[1].boxes[0, 1:5], abs=5)


@pytest.mark.slow
@pytest.mark.skipif(not BCCD.is_dir(), reason="the BCCD dataset is not beside the checkout")
def test_the_pretrained_detector_finds_blood_cells_after_three_epochs():
    done = train(config("detector", BCCD, {"input_shape": [192, 256, 3]}, epochs=3))
    if "cannot be reached" in done.output:
        pytest.skip("the model hub cannot be reached")
    own, bundled = map(float, re.findall(r"^Test.* map ([\d.]+)", done.stdout, re.MULTILINE))
    assert own == pytest.approx(bundled, abs=0.002)
    assert own > 0.7


def tiny_transformer(kind, folder):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    torch.manual_seed(0)
    if kind == "resnet":
        settings = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        model = transformers.ResNetForImageClassification(settings)
    elif kind == "vit":
        settings = transformers.ViTConfig(image_size=32, intermediate_size=16, **sizes)
        model = transformers.ViTForImageClassification(settings)
    else:
        model = transformers.Dinov2Model(transformers.Dinov2Config(image_size=32, **sizes))
    model.save_pretrained(folder)
    hub.write(folder, {"preprocessor_config.json": hub.PROCESSOR})
    return model


@pytest.mark.parametrize("kind", ["resnet", "vit", "bare dinov2"])
def test_a_hub_model_keeps_its_weights_and_gets_a_new_head(kind, tmp_path):
    original = tiny_transformer(kind, tmp_path / "hub").base_model.state_dict()
    document = config("hf:hub", class_folders(tmp_path / "colours"), {"input_shape": [48, 48, 3]})
    model = completed(document, tmp_path)[1].model()
    kept = model.backbone.model.base_model.state_dict()
    assert all(torch.equal(kept[name], value) for name, value in original.items())
    assert model(torch.zeros(2, 3, 48, 48)).shape == (2, 3)


@pytest.mark.parametrize(("kind", "factor"), [("resnet", 0.25), ("vit", 0.03)])
def test_a_transformer_is_fine_tuned_more_gently(kind, factor, tmp_path):
    tiny_transformer(kind, tmp_path / "hub")
    keys, _ = completed(config("hf:hub", class_folders(tmp_path / "colours")), tmp_path)
    assert keys.peek("training.learning_rate_factors") == {"backbone": factor}


@pytest.mark.slow
def test_a_hub_classifier_trains_to_a_bundle_with_its_own_recipe(tmp_path):
    tiny_transformer("vit", tmp_path / "hub")
    data = class_folders(tmp_path / "colours")
    done = train(config("hf:hub", data))
    assert done.exit_code == 0, done.output
    with anychip.open("cpu") as device:
        model = device.load("runs/job/model.anychip")
        assert [model.predict(data / name / "0.png").names[0] for name in COLOURS] == list(COLOURS)
    assert (model.recipe.size, model.recipe.mean) == ((32, 32), (0.5,) * len(model.recipe.mean))


@pytest.mark.parametrize(
    "recipe",
    [
        anychip.Preprocess(64, 64, scale=1 / 127.5, mean=1),
        anychip.Preprocess(64, 64, channels="bgr", scale=1, mean=(104, 117, 123), std=(1, 2, 3)),
        anychip.Preprocess(64, 64, channels="gray"),
    ],
    ids=["minus one to one", "bgr", "gray"],
)
def test_the_backbone_sees_the_same_picture_through_any_recipe(recipe, backbone, device):
    picture = photo(64, 64)
    if recipe.channels == "gray":
        picture = picture[..., :1].repeat(3, axis=2)

    def first_layer(recipe):
        network = ResNet.pretrained(Repository.open(Address(backbone)), recipe).eval()
        tensor = torch.tensor(device.preprocess(picture, recipe).numpy())
        return network.bn1(network.conv1(tensor))[..., 2:-2, 2:-2].detach()  # clear of the padding

    assert torch.allclose(first_layer(recipe), first_layer(USUAL), atol=1e-4)


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [
        ({}, {"size": (320, 160), "fit": "letterbox", "mean": IMAGENET_MEAN}),
        ({"rescaling": {"scale": "1/127.5", "offset": -1}}, {"bias": (-1, -1, -1)}),
        ({"resizing": {"aspect_ratio": "fit"}}, {"fit": "stretch", "mean": IMAGENET_MEAN}),
        ({"color_mode": "bgr"}, {"channels": "bgr", "mean": IMAGENET_MEAN[::-1]}),
        ({"color_mode": "grayscale"}, {"shape": (1, 160, 320)}),
        ({"width": 64, "height": 96}, {"size": (64, 96), "fit": "letterbox"}),
    ],
)
def test_the_config_replaces_only_its_part_of_the_recipe(preprocessing, expected, tmp_path):
    data = datasets.drawn_at_random(tmp_path / "pets", 5)
    keys, _ = completed(config("detector", data, preprocessing=preprocessing), tmp_path)
    recipe = recipe_of(keys, "nchw", None)
    assert {name: getattr(recipe, name) for name in expected} == expected


@pytest.mark.parametrize(("size", "side"), [((20, 20), 64), ((150, 100), 128), ((640, 480), 224)])
def test_a_classifiers_input_follows_the_pictures(size, side, tmp_path):
    keys, _ = completed(config("classifier", class_folders(tmp_path / "c", 2, size)), tmp_path)
    assert recipe_of(keys, "nchw", None).size == (side, side)


def test_the_schedule_follows_the_configs_own_rate_and_epochs(tmp_path):
    training = {"epochs": 7, "optimizer": {"SGD": {"learning_rate": 0.5}}}
    document = config("classifier", class_folders(tmp_path / "c"), training=training)
    keys, _ = completed(document | {"data_augmentation": False}, tmp_path)
    schedule = keys.peek("training.callbacks.LRCosineDecay")
    assert (schedule["initial_lr"], schedule["decay_steps"]) == (0.5, 7)
    assert keys.peek("training.learning_rate_factors") is None
    assert keys.peek("data_augmentation") is False


@pytest.mark.parametrize("write", [datasets.voc, datasets.coco, datasets.yolo])
def test_the_format_and_the_classes_are_found_from_the_folder(write, tmp_path):
    write(tmp_path / "pets")
    splits = completed(config("detector", tmp_path / "pets"), tmp_path)[1].splits
    assert splits.classes == datasets.NAMES
    assert sum(len(image.boxes) for image in splits.train.images + splits.val.images) == 3


def test_the_configs_confidence_replaces_the_detectors_own(tmp_path):
    data = datasets.drawn_at_random(tmp_path / "pets", 5)
    document = config("detector", data, postprocessing={"confidence_thresh": 0.1})
    assert "task" not in completed(document, tmp_path)[1].compile_options


def test_a_folder_with_two_formats_is_refused(tmp_path):
    datasets.voc(tmp_path / "pets", images="images")
    datasets.coco(tmp_path / "pets")
    with pytest.raises(anychip.FileError, match=r"several formats.*dataset\.format"):
        completed(config("detector", tmp_path / "pets"), tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "model", "message"),
    [
        ("detector", "colours", {}, "a detector needs boxes"),
        ("classifier", "pets", {}, "a classifier needs a folder of images for each class"),
        ("detecter", "pets", {}, "classifier, detector or hf:OWNER/NAME"),
        ("detector", "pets", {"input_shape": [100, 128, 3]}, "multiples of 32, unlike 128x100"),
        ("detector", "pets", {"dropout": 1}, "dropout must be from 0 to below 1"),
        ("detector", "pets", {"pretrained_weights": "coco"}, "must be imagenet"),
        ("detector", "pets", {"backbone": "hub"}, "one of timm's resnet18 or resnet34"),
        ("hf:hub", "colours", {}, "not a classifier"),
    ],
)
def test_mistakes_are_refused_before_training(name, data, model, message, tmp_path):
    class_folders(tmp_path / "colours", 2)
    datasets.drawn_at_random(tmp_path / "pets", 5)
    segmenter = {"architectures": ["SegformerForSemanticSegmentation"]}
    hub.write(tmp_path / "hub", hub.onnx_repository(**segmenter))
    done = train(config(name, data, model))
    assert done.exit_code
    assert message in " ".join(done.output.split())
    assert not (tmp_path / "runs").exists()


def test_every_box_has_a_cell_to_learn_it():
    """From two pixels to the whole picture, however thin, and wherever it lies."""
    rng = np.random.default_rng(0)
    sides = np.exp(rng.uniform(np.log(2), np.log(320), (500, 2)))
    starts = rng.uniform(0, 320 - sides)
    truths = torch.tensor(np.column_stack([np.zeros(500), starts, starts + sides]))[:, None]
    (cells,) = DetectorLoss([Size(320, 320)])._cells.values()
    image, _, box = assign(cells, truths.float())
    assert set(image.tolist()) == set(range(500))
    assert not box.any()


def test_overlaps():
    boxes = torch.tensor([[0.0, 0, 2, 2]] * 3)
    iou, giou = overlaps(boxes, torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]]))
    assert iou.tolist() == pytest.approx([1, 1 / 7, 0])
    assert giou.tolist() == pytest.approx([1, 1 / 7 - 2 / 9, -1 / 3])


@pytest.mark.parametrize("truths", [torch.zeros(2, 0, 5), torch.full((2, 3, 5), -1.0)])
def test_a_batch_with_no_boxes_teaches_only_background(truths):
    outputs = Detector(ResNet(), classes=2)(torch.rand(2, 3, 32, 64))
    losses = DetectorLoss([Size(64, 32), Size(64, 64)])(outputs, truths)
    assert losses["box_loss"] == 0
    assert 0 < losses["loss"] < 1
