"""Task files, label files, an export's metadata and the hub's configs."""

import contextlib
import json

import pytest

import anychip
from anychip.graphs.onnx_import import from_message
from anychip.hub.configs import Configs
from anychip.tasks.metadata import describe
from tests.anychip.tasks.helpers import CELLS, IMAGE, LETTERBOX, NAMES, giving
from tests.anychip.tasks.test_formats import POINTS, yolov8
from tests.anychip.tasks.test_metadata import POSE, ULTRALYTICS, exported
from tests.fuzz.mutation import ODD_VALUES, fuzz, spoilt_json, spoilt_text

LABELS = [
    ("plain.txt", "ant\nbee\n20 km/h\n"),
    ("numbered.txt", "{0: 'ant',\n 1: 'bee',\n 3: 'cow'}\n"),
    ("table.csv", 'Classes\nindex,mid,display_name\n0,/m/1,ant\n1,/m/2,"bee, wild"\n'),
    ("map.pbtxt", 'item { id: 1 name: "ant" keypoints { id: 0 } }\nitem { id: 2 name: "bee" }'),
    ("data.yaml", "names:\n  0: ant\n  1: [n01440764, bee]\n"),
    ("config.json", '{"id2label": {"0": "ant", "1": "bee"}}'),
]
TASK = anychip.Task("yolov8-pose", names=NAMES, keypoint_shape=(2, 3)).to_dict()
VIT = {"architectures": ["ViTForImageClassification"], "id2label": {"0": "ant", "1": "bee"}}
DETR = {
    "architectures": ["DetrForObjectDetection"],
    "model_type": "detr",
    "backbone_config": {"backbone": "resnet50"},
    "label_names": NAMES,
}
LEVELS = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2] * 3, "rescale_factor": 0.004}
EDGES = {"size": {"shortest_edge": 80, "longest_edge": 133}, "max_size": 133}
TIMM = {"input_size": [3, 24, 24], "crop_pct": 0.9, "crop_mode": "border", "mean": [0.5] * 3}
CONFIGS = [
    (VIT, {"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 24, **LEVELS}),
    (VIT, {"image_processor_type": "ConvNextImageProcessor", "size": 32, "crop_pct": 0.9}),
    (DETR, {"image_processor_type": "DetrImageProcessor", "resample": 2, **EDGES, **LEVELS}),
    ({"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": TIMM}, {}),
]


def write(path, text):
    path.write_bytes(text.encode(errors="surrogatepass"))
    return path


@fuzz(300)
def test_a_label_file_gives_names_that_can_be_saved(tmp_path, rng):
    name, text = rng.choice(LABELS)
    try:
        task = anychip.Task("classify", names=write(tmp_path / name, spoilt_text(rng, text)))
    except anychip.FileError:
        return False
    saved = tmp_path / rng.choice(["task.yaml", "task.json"])
    task.save(saved)
    assert anychip.Task.load(saved) == task
    return True


@pytest.fixture
def device():
    with anychip.open("cpu,threads=1") as opened:
        yield opened


@pytest.fixture(scope="module")
def bundle():
    return anychip.compile(giving(output=yolov8(POINTS)), preprocess=LETTERBOX, cache=False)


@fuzz(150)
def test_a_task_file_is_refused_or_predicts_and_draws(tmp_path, device, bundle, rng):
    path = tmp_path / "task.json"
    path.write_bytes(spoilt_json(rng, json.dumps(TASK)))
    try:
        model = device.load(bundle, task=path)
    except anychip.Error:
        return False
    result = model.predict(IMAGE)
    json.dumps(result.to_dict(), allow_nan=False)
    assert result.draw().numpy().shape == IMAGE.shape
    return True


@fuzz(200)
def test_an_exports_metadata(rng):
    metadata = ULTRALYTICS | POSE
    key = rng.choice(list(metadata))
    value = rng.choice([spoilt_text(rng, str(metadata[key])), ascii(rng.choice(ODD_VALUES))])
    image = ("images", "float32", [1, 3, "height", "width"])
    model = exported((1, 11, CELLS), metadata | {key: value}, image=image)
    with contextlib.suppress(anychip.ModelError):
        return describe(from_message(model, "model.onnx")).task.names
    return False


@fuzz(400)
def test_a_hub_config(rng):
    model, processor = spoilt_configs(rng)
    configs = Configs("hf:ant/bee", model, processor)
    with contextlib.suppress(anychip.ModelError, anychip.RecipeError):
        configs.check_is_for_images()
        assert configs.takes_mask or not configs.can_ignore_padding
        configs.task()
        return configs.recipe(configs.takes_mask and rng.random() < 0.5, {})
    return False


def spoilt_configs(rng):
    model, processor = rng.choice(CONFIGS)
    if processor and rng.random() < 0.7:
        return model, json.loads(spoilt_json(rng, json.dumps(processor)))
    return json.loads(spoilt_json(rng, json.dumps(model))), processor
