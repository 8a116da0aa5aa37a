"""Configs in the form of the ST model zoo's own."""

import json
import re
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from click.testing import CliRunner
from keras.src.utils import file_utils
from PIL import Image

import anychip
from anychip.cli import main
from anychip.errors import AccuracyError
from anychip.training.config.images import recipe_of
from anychip.training.config.keys import Keys
from anychip.training.project import Project
from anychip.training.st.chain import Quantizing
from tests.anychip.training import datasets

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # theirs, of NumPy's API

CLASSIFICATION = """
operation_mode: training
general: {project_name: colours, model_path: None}
dataset: {class_names: [red, blue, green], training_path: colours, validation_split: 0.25}
preprocessing:
  rescaling: {scale: 1/127.5, offset: -1}
  resizing: {aspect_ratio: fit, interpolation: nearest}
  color_mode: rgb
training:
  model: {name: mobilenet, version: v1, alpha: 0.25, input_shape: "(32, 32, 3)"}
  frozen_layers: None
  batch_size: 6
  epochs: 1
  optimizer: {Adam: {learning_rate: 0.02}}
"""
DETECTION = """
operation_mode: training
general: {model_type: st_ssd_mobilenet_v1}
dataset: {class_names: [dog, cat], training_path: pets}
preprocessing:
  rescaling: {scale: 1/255, offset: 0}
  resizing: {aspect_ratio: fit, interpolation: nearest}
  color_mode: rgb
training:
  model: {alpha: 0.5, input_shape: "(64, 64, 3)", pretrained_weights: None}
  batch_size: 4
  epochs: 1
  optimizer: {Adam: {learning_rate: 0.001}}
  callbacks: {EarlyStopping: {monitor: val_map}}
postprocessing: {confidence_thresh: 0.4, NMS_thresh: 0.7, yolo_anchors: [0.2, 0.2]}
"""
FROM_FILE = {"training.model": None, "general.model_path": "small.keras"}
ON_TORCH = {
    "operation_mode": "chain_tqe",
    "model.function": f"{__name__}:colour_reader",
    "model.input_shape": "(8, 8, 3)",
    "training.model": None,
    "training.loss": "cross_entropy",
    "training.epochs": 10,
}


def colour_reader(num_classes):
    layers = (torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(144, num_classes))
    return torch.nn.Sequential(*layers)


@pytest.fixture(autouse=True)
def colours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for channel, name in enumerate(("red", "green", "blue")):
        (tmp_path / "colours" / name).mkdir(parents=True)
        for index in range(8):
            pixels = rng.integers(0, 80, (37, 45, 3), np.uint8)
            pixels[..., channel] += 170
            Image.fromarray(pixels).save(tmp_path / "colours" / name / f"{index}.png")
    datasets.write(tmp_path / "classes.yaml", CLASSIFICATION)
    datasets.write(tmp_path / "boxes.yaml", DETECTION)
    return tmp_path / "colours"


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """The files that Keras can get, by name. Any other fails as it does with no network."""
    files = {}

    def get_file(name, origin, **_):
        if name not in files:
            raise Exception(f"URL fetch failure on {name}")
        return files[name]

    monkeypatch.setattr(file_utils, "get_file", get_file)
    return files


@pytest.fixture
def pets(tmp_path):
    for index in range(8):
        boxes = [[index % 2, 5 * index, 10, 5 * index + 30, 30]]
        datasets.draw(tmp_path / f"pets/{index}.png", boxes)
        datasets.write(tmp_path / f"pets/{index}.txt", datasets.yolo_lines(boxes))
    return tmp_path / "pets"


def train(changes, *more, file="classes.yaml"):
    flags = [f"-s{key}={json.dumps(value)}" for key, value in changes.items()]
    return CliRunner().invoke(main, ["train", file, "-o", "run", *flags, *more])


def project(changes, file="classes.yaml"):
    keys = Keys(file, changes)
    return keys, Project(keys, keys.folder)


def small_model(outputs=3, dropout=0.1):
    layers = keras.layers
    keras.utils.set_random_seed(0)
    activation = "sigmoid" if outputs == 1 else "softmax"
    features = (layers.DepthwiseConv2D(3), layers.GlobalAveragePooling2D())
    dropouts = () if dropout is None else (layers.Dropout(dropout),)
    head = layers.Dense(outputs, activation)
    return keras.Sequential([keras.Input((8, 8, 3)), *features, *dropouts, head])


def same_weights(first, second):
    return all(map(np.array_equal, first.get_weights(), second.get_weights()))


def test_a_mobilenet_has_its_layers_at_sts_indices_and_starts_at_random():
    _, made = project({"training.dropout": 0.3})
    model = made.model()
    kinds = [type(layer).__name__ for layer in model.layers]
    assert kinds[:3] == ["InputLayer", "Conv2D", "BatchNormalization"]
    assert kinds[85:] == ["ReLU", "GlobalAveragePooling2D", "Dropout", "Dense"]
    assert (model.layers[-2].rate, model.output_shape) == (0.3, (None, 3))
    assert (made.loss, made.metrics) == ("sparse_categorical_crossentropy", ["accuracy"])


def test_two_classes_share_one_sigmoid(caplog):
    _, made = project({"dataset.class_names": ["red", "blue"]})
    head = made.model().layers[-1]
    assert (head.units, head.activation.__name__) == (1, "sigmoid")
    assert (made.loss, made.splits.classes) == ("binary_crossentropy", ("blue", "red"))
    assert "Leaving out the folders that class_names lacks: green." in caplog.text


@pytest.mark.slow
def test_imagenet_weights_are_loaded_and_frozen_layers_keep_them(tmp_path, downloads):
    backbone = keras.applications.MobileNetV2((96, 96, 3), 0.35, False, None)
    backbone.save_weights(tmp_path / "imagenet.weights.h5")
    name = "mobilenet_v2_weights_tf_dim_ordering_tf_kernels_0.35_96_no_top.h5"
    downloads[name] = tmp_path / "imagenet.weights.h5"
    network = {"name": "mobilenet", "version": "v2", "alpha": 0.35, "input_shape": [96, 96, 3]}
    changes = {
        "training.model": network | {"pretrained_weights": "imagenet"},
        "training.dropout": 0.2,
        "training.frozen_layers": "(0:-7, -5)",
    }
    done = train(changes, "--no-compile")
    assert done.exit_code == 0, done.output
    model = project(changes | {"model.pretrained": False})[1].model()
    model.load_weights("run/saved_models/last_weights.weights.h5")
    pairs = zip(backbone.layers, model.layers, strict=False)
    changed = [old.name for old, new in pairs if not same_weights(old, new)]
    assert changed == ["block_16_project_BN", "Conv_1"]
    assert model.get_layer("Conv_1_bn").momentum == 0.99


def test_a_failed_download_names_the_setting_for_random_weights():
    changes = {"training.model.pretrained_weights": "imagenet"}
    with pytest.raises(anychip.FileError, match=r"fetch failure.*--set model.pretrained=false"):
        project(changes)[1].model()
    assert project(changes | {"model.pretrained": False})[1].model().output_shape == (None, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "network", [{"name": "resnet50"}, {"name": "efficientnet", "type": "B0"}], ids=str
)
def test_other_applications_are_one_layer_whose_statistics_stay(network, monkeypatch):
    monkeypatch.setattr(file_utils, "get_file", lambda *_, **__: "imagenet.h5")
    monkeypatch.setattr(keras.Model, "load_weights", lambda *_: None)
    network = network | {"version": "v2", "input_shape": [32, 32, 3]}
    pictures = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    for weights, are_held in (("imagenet", True), (None, False)):
        model = project({"training.model": network | {"pretrained_weights": weights}})[1].model()
        _, backbone, _ = model.layers
        assert not any(isinstance(layer, keras.layers.Rescaling) for layer in backbone.layers)
        norm = next(layer for layer in backbone.layers if hasattr(layer, "moving_mean"))
        model(pictures, training=True)
        assert norm.trainable_weights
        assert (not norm.moving_mean.numpy().any()) == are_held


@pytest.mark.parametrize(
    ("outputs", "names"), [(3, ["red", "green", "blue"]), (1, ["red", "blue"])]
)
def test_model_path_is_trained_to_a_bundle_that_names_its_classes(outputs, names, colours):
    small_model(outputs).save("small.keras")
    done = train(FROM_FILE | {"training.epochs": 25, "dataset.class_names": names})
    assert done.exit_code == 0, done.output
    with anychip.open("cpu") as device:
        model = device.load("run/model.anychip")
        assert [model.predict(colours / name / "0.png").names[0] for name in names] == names
    assert model.class_names == sorted(names)


def test_dropout_sets_the_rate_in_a_model_from_a_file():
    small_model(dropout=0).save("small.keras")
    model = project(FROM_FILE | {"training.dropout": 0.5})[1].model()
    dropped = model.layers[-2](np.ones((1, 1000), np.float32), training=True)
    assert 400 < np.count_nonzero(dropped) < 600
    small_model(dropout=None).save("small.keras")
    with pytest.raises(anychip.ArgumentError, match="has no such layer"):
        project(FROM_FILE | {"training.dropout": 0.5})[1].model()


def test_a_file_with_another_head_is_refused():
    small_model(7).save("small.keras")
    with pytest.raises(anychip.ModelError, match=r"shape \[7\], and the dataset has 3 classes"):
        project(FROM_FILE)


def test_a_checkpoint_of_keras_2_resumes_without_its_scaling_and_augmentation():
    class DataAugmentationLayer(keras.layers.Layer):
        def build(self, _):
            self.add_weight(shape=(4,), initializer="zeros", dtype="int32", trainable=False)

        def call(self, pictures):
            return -pictures

    inner = small_model()
    augmentation = DataAugmentationLayer()
    front = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 127.5, -1), augmentation]
    keras.Sequential([*front, inner], name="augmented_model").save("last.h5")
    with h5py.File("last.h5", "r+") as file:
        file.attrs["keras_version"] = "2.8.0"
        text = file.attrs["model_config"]
        file.attrs["model_config"] = text.replace('"depth_mul', '"groups": 1, "depth_mul')
    changes = {"training.model": None, "training.resume_training_from": "last.h5"}
    model = project(changes)[1].model()
    pictures = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    assert np.array_equal(model(pictures), inner(pictures))


def test_a_model_of_keras_2_with_a_backbone_inside_it_loads():
    def layer(kind, name, source=None, **config):
        calls = [[[*source, 0, {}]]] if source else []
        config["name"] = name
        return {"class_name": kind, "name": name, "config": config, "inbound_nodes": calls}

    def model(name, layers, source=None):
        ends = {"input_layers": [[layers[0]["name"], 0, 0]]}
        ends["output_layers"] = [[layers[-1]["name"], 0, 0]]
        return layer("Functional", name, source, layers=layers, **ends)

    picture = {"batch_input_shape": [None, 8, 8, 3], "dtype": "float32"}
    pooling = layer("GlobalAveragePooling2D", "pool", ("inner", 0))
    backbone = model("backbone", [layer("InputLayer", "inner", **picture), pooling], ("outer", 0))
    head = layer("Dense", "head", ("backbone", 1), units=3, use_bias=False)
    whole = model("whole", [layer("InputLayer", "outer", **picture), backbone, head])
    with h5py.File("old.h5", "w") as file:
        file.attrs.update(keras_version="2.8.0", model_config=json.dumps(whole))
        file["model_weights/head/kernel"] = np.diag([1.0, 2, 3])
        file["model_weights"].attrs["layer_names"] = ["head"]
        file["model_weights/head"].attrs["weight_names"] = ["kernel"]
    loaded = project(FROM_FILE | {"general.model_path": "old.h5"})[1].model()
    assert loaded(np.ones((1, 8, 8, 3))).numpy().tolist() == [[1, 2, 3]]


def test_the_held_out_pictures_are_those_of_sts_shuffle(colours):
    files = sorted(colours.glob("*/*.png"))
    for changes, seed in (({}, 123), ({"dataset.seed": 5}, 5)):
        shuffled = list(files)
        np.random.RandomState(seed).shuffle(shuffled)
        splits = project(changes)[1].splits
        assert {path.absolute() for path in splits.val[0]} == set(shuffled[18:])
    assert [splits.classes[label] for label in splits.val[1]] == [
        path.parent.name for path in splits.val[0]
    ]


def test_sts_defaults_come_before_a_built_in_models():
    keys, _ = project({"model.name": "classifier"})
    assert keys.peek("general.global_seed") == 123
    assert keys.peek("data_augmentation") is False
    assert keys.peek("training.callbacks") == {"ModelCheckpoint": {"monitor": "val_accuracy"}}


def test_a_path_may_have_a_variable_and_start_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PICTURES", "colours")
    file = datasets.write(tmp_path / "examples/job.yaml", CLASSIFICATION)
    assert len(project({"dataset.training_path": "${PICTURES}"}, file)[1].splits.train[0]) == 18


@pytest.mark.parametrize("asked", ["crop", "padding"])
@pytest.mark.parametrize("shape", [(32, 32), (34, 36), (64, 64), (40, 56)])
def test_crop_and_padding_leave_the_pixels_unscaled_as_in_st(asked, shape, colours):
    changes = {
        "preprocessing.resizing.aspect_ratio": asked,
        "training.model.input_shape": [*shape, 3],
    }
    recipe = recipe_of(project(changes)[0], "nhwc", None)
    pixels = np.asarray(Image.open(colours / "red/0.png"))
    expected = tf.image.resize_with_crop_or_pad(pixels, *shape).numpy() / 127.5 - 1
    with anychip.open("cpu") as device:
        np.testing.assert_allclose(
            device.preprocess([pixels], recipe).numpy()[0], expected, 0, 1e-6
        )


def test_pictures_that_no_recipe_leaves_unscaled_need_a_fit(colours):
    Image.new("RGB", (90, 74)).save(colours / "red/large.png")
    changes = {"preprocessing.resizing.aspect_ratio": "padding"}
    with pytest.raises(anychip.ArgumentError, match=r"45x37 and of 90x74.*preprocessing.fit"):
        project(changes)
    keys, _ = project(changes | {"preprocessing.fit": "crop"})
    assert recipe_of(keys, "nhwc", None).fit == "crop"


def test_with_a_function_padding_is_a_letterbox_and_classes_keep_their_order():
    keys, made = project(ON_TORCH | {"preprocessing.resizing.aspect_ratio": "padding"})
    recipe = recipe_of(keys, "nhwc", None)
    assert (recipe.fit, recipe.shortest_edge) == ("letterbox", None)
    assert made.splits.classes == ("red", "blue", "green")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training.model.name": "fdmobilenet"}, "fdmobilenet is .*--set model.name=classifier"),
        ({"general.model_type": "st_yolo_x"}, "st_yolo_x is .*--set model.name=detector"),
        ({"general.model_type": "deeplab_v3"}, "segmentation with deeplab_v3.*model.function"),
        ({"dataset.keypoints": 17, "model.name": "detector"}, "pose estimation"),
        ({"feature_extraction.n_mels": 64}, "audio event detection"),
        ({"preprocessing.Max_distance": 300}, "hand posture"),
        ({"preprocessing.gravity_rot_sup": False}, "human activity"),
        ({"model_specific.n_blocks": 2}, "speech enhancement"),
        ({"operation_mode": "chain_eqe"}, "chain_eqe, which trains nothing.*anychip quantize"),
        ({"operation_mode": "trainin"}, "Did you mean 'training'"),
        ({"training.model.version": "v3"}, "version of mobilenet"),
        ({"training.model.alpha": None}, "needs training.model.alpha"),
        ({"model.name": "classifier", "training.frozen_layers": "(0:90)"}, "layers of mobilenet"),
    ],
)
def test_what_cannot_run_is_refused_before_the_data_is_read(changes, message, tmp_path):
    chain = {"operation_mode": "chain_tqe", "quantization.granularity": "per_tensor"}
    done = train(chain | changes, "--dataset", "nowhere")
    assert done.exit_code == 2
    assert re.search(message, done.stderr), done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_detection_config_runs_on_the_built_in_detector(pets, caplog):
    done = train({"model.name": "detector"}, file="boxes.yaml")
    assert done.exit_code == 0, done.output
    assert "in place of st_ssd_mobilenet_v1" in caplog.text
    assert "unused: training.model.alpha, postprocessing.yolo_anchors." in caplog.text
    assert "Ignoring" not in caplog.text
    bundle = anychip.Bundle.load("run/model.anychip")
    assert (bundle.task.confidence, bundle.task.iou) == (0.4, 0.7)
    assert bundle.class_names == ["dog", "cat"]
    recipe = bundle.recipe
    assert (recipe.size, recipe.fit, recipe.filter) == ((64, 64), "stretch", "nearest")
    assert (*recipe.gain, *recipe.bias) == pytest.approx([1 / 255] * 3 + [0] * 3)


def test_a_picture_with_no_label_file_is_left_out_and_an_empty_one_stays(pets):
    for name in ("unlabelled", "empty"):
        datasets.draw(pets / f"{name}.png", [])
    datasets.write(pets / "empty.txt", "")
    keys, made = project({"model.name": "detector"}, "boxes.yaml")
    images = (*made.splits.train.images, *made.splits.val.images)
    assert {image.path.stem for image in images} == {*"01234567", "empty"}
    assert keys.peek("training.callbacks.ModelCheckpoint.monitor") == "val_loss"


def test_deterministic_ops_is_passed_on(monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda on, **_: calls.append(on))
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: calls.append("tf"))
    project(ON_TORCH)[1].model()
    assert not calls
    project(ON_TORCH | {"general.deterministic_ops": True})[1].model()
    assert calls == [True, "tf"]


@pytest.mark.parametrize("backend", ["cpu", "ascend-sim"])
def test_a_chain_writes_and_tests_both_bundles(backend, tmp_path):
    done = train(ON_TORCH, "-b", backend)
    assert done.exit_code == 0, done.output
    for kind in ("float", "int8"):
        assert f"Validation of the {kind} bundle on {backend}: accuracy 1\n" in done.stdout
    assert not anychip.Bundle.load("run/model.anychip").quantization
    assert anychip.Bundle.load("run/model.int8.anychip").quantization.bits == 8

    assert train(ON_TORCH, "--overwrite", "--no-compile").exit_code == 0
    assert not list(tmp_path.glob("run/*.anychip"))


@pytest.mark.slow
def test_for_an_fpga_the_float_bundle_is_the_cpus():
    done = train(ON_TORCH, "-b", "xilinx-sim")
    assert done.exit_code == 0, done.output
    assert "float bundle on cpu: accuracy 1\n" in done.stdout
    assert "int8 bundle on xilinx-sim: accuracy 1\n" in done.stdout


def test_a_refused_quantisation_keeps_the_run_and_can_be_repeated(monkeypatch, caplog):
    quantize = anychip.quantize

    def lossy(*arguments, max_drop, **options):
        if max_drop < 0.05:
            raise AccuracyError("It loses too much.", 0.05)
        return quantize(*arguments, max_drop=max_drop, **options)

    monkeypatch.setattr(anychip, "quantize", lossy)
    assert train(ON_TORCH).exit_code == 1
    assert "--resume and a larger --set quantization.max_drop" in caplog.text
    assert anychip.Bundle.load("run/model.anychip").task.format == "classify"
    done = train(ON_TORCH | {"quantization.max_drop": 0.1}, "--resume")
    assert "Epoch" not in done.output
    assert "int8 bundle on cpu: accuracy 1" in done.stdout


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization.granularity": "per_tensor"}, "scale for each channel"),
        ({"quantization.quantization_input_type": "int8"}, "Set it to uint8 or float"),
        ({"quantization.quantization_output_type": "uint8"}, "Set it to float"),
        ({"quantization.quantization_type": "QAT"}, "quantises after training"),
        ({"quantization.extra_options": "calib_moving_average"}, "option of ST's quantiser"),
        ({"dataset.quantization_split": 0}, "calibrate on noise"),
        ({"dataset.quantization_split": 30}, "from 0 to 1"),
    ],
)
def test_a_quantisation_that_no_bundle_has_is_refused_before_training(changes, message, tmp_path):
    done = train(ON_TORCH | changes)
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


def test_what_would_stop_the_quantising_stops_the_run_before_it_trains(tmp_path):
    datasets.draw(tmp_path / "few/only.png", [])
    assert "has 1 examples" in train(ON_TORCH | {"dataset.quantization_path": "few"}).stderr
    assert "quantise again" in train(ON_TORCH | {"training.quantization_aware": 4}).stderr
    mine = datasets.write(tmp_path / "run/model.int8.anychip", "mine")
    assert "is not from an earlier run" in train(ON_TORCH).stderr
    assert list(mine.parent.iterdir()) == [mine]


@pytest.mark.parametrize(("share", "count"), [(None, 200), (0.4, 80), (0.01, 50)])
def test_the_calibration_is_a_share_of_its_source(share, count, tmp_path):
    for index in range(200):
        datasets.write(tmp_path / f"typical/{index}.jpg", "")
    data = (np.arange(200.0)[:, None], np.zeros(200))
    rows = Quantizing.of(Keys({"dataset": {"quantization_split": share}})).calibration(data, 0, 8)
    assert len(np.unique(rows)) == count
    keys = Keys({"dataset": {"quantization_split": share, "quantization_path": "typical"}})
    files = Quantizing.of(keys).calibration(data, 0, 8)
    assert (len(set(files)), files[0].parent.name) == (count, "typical")
