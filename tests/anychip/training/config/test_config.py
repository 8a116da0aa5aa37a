import numpy as np
import pytest

import anychip
from anychip._support.documents import read_value
from anychip.training import Postprocess
from anychip.training.config import Config
from anychip.training.config.fields import with_switches
from anychip.training.config.images import Resolutions, augmentation_names, recipe_of
from anychip.training.config.keys import Keys
from anychip.training.config.optimizer import Optimizer
from anychip.training.loading.splits import Splits
from tests.anychip.training import datasets


def keys(text):
    return Keys(read_value(text))


def test_sts_own_configs(training_data):
    read = {path.name: Keys(path) for path in (training_data / "st_configs").glob("*.yaml")}
    configs = sorted((Config.of(each) for each in read.values()), key=lambda each: each.epochs)
    assert [(c.epochs, c.batch_size, c.optimizer) for c in configs] == [
        (4, 64, Optimizer("Adam", 0.005)),
        (400, 64, Optimizer("Adam", 0.0025)),
        (1000, 64, Optimizer("Adam", 0.001)),
    ]
    (sizes,) = filter(None, map(Resolutions.of, read.values()))
    assert (sizes.period, [w for w, _ in sizes.sizes]) == (10, [192, 224, 256, 288])
    (recipe,) = filter(None, (recipe_of(each, "nhwc", None) for each in read.values()))
    assert recipe == anychip.Preprocess(256, 256, layout="nhwc")
    found = set(map(Postprocess.of, read.values()))
    assert Postprocess(confidence=0.6, nms_iou=0.5, iou=0.3, max_boxes=10) in found
    assert not any(each.ignored() for each in read.values())


def test_sts_preprocessing_gives_sts_numbers(device):
    text = """
    Training: {model: {input_shape: "(2, 4, 3)"}}
    preprocessing:
      rescaling: {scale: 1/127.5, offset: -1}
      normalization: {mean: [0.1, 0.2, 0.3], std: [1, 2, 4]}
      resizing: {aspect_ratio: Fit, interpolation: nearest}
      color_mode: RGB
    """
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
    tensor = device.preprocess(pixels.repeat(2, 0), recipe_of(keys(text), "nhwc", None)).numpy()
    np.testing.assert_allclose(
        tensor[0], (pixels / 127.5 - 1 - [0.1, 0.2, 0.3]) / [1, 2, 4], 0, 1e-6
    )


@pytest.mark.parametrize("shape", ["(32,64,1)", "[32, 64, 1]", "32x64x1", "[1, 32, 64]"])
def test_shapes_as_typed_and_a_recipes_own_keys(shape):
    text = f"model:\n input_shape: {shape}\npreprocessing: {{antialias: yes, resizing: {{aspect_ratio: padding}}}}"  # noqa: E501
    assert recipe_of(keys(text), "nchw", None) == anychip.Preprocess(
        64, 32, channels="gray", fit="letterbox", fill=0, antialias=True
    )


@pytest.mark.parametrize(
    "sizes", ["[(8, 8), (9,9)]", "[[8, 8], [9, 9]]", "[8x8, 9X9]", "[8, 9]", "'(8,8), (9,9)'"]
)
def test_image_sizes_as_typed(sizes):
    text = f"data_augmentation:\n random_periodic_resizing:\n  period: 3\n  image_sizes: {sizes}"
    assert Resolutions.of(keys(text)).sizes == ((8, 8), (9, 9))


@pytest.mark.parametrize(
    "text",
    [
        "optimizer: {adam: {Learning_Rate: 1e-2}}",
        "optimizer: {name: adam, lr: 1/100}",
        "optimizer: adam\noptimizer_arguments: {lr: 0.01}",
    ],
)
def test_optimizers_as_typed(text):
    assert Optimizer.of(keys(text)) == Optimizer("adam", 0.01)


def test_ignored_keys_are_listed_with_a_guess():
    given = keys("training: {epochs: 1, batchsize: 8, dropout: }\nmlflow: {uri: x}")
    Config.of(given)
    assert given.ignored() == ["training.batchsize (did you mean batch_size?)", "mlflow"]
    given = keys("postprocessing: {NMS_thresh: 0.5}")
    recipe_of(given, "nchw", None)
    assert given.ignored() == ["postprocessing"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {epoch: 3}", "no training.epochs"),
        ("epochs: 0", "epochs must be at least 1"),
        ("{epochs: 1, Epochs: 2}", "gives epochs twice"),
        ("{epochs: 1, mixed_precision: int8}", "float16 or bfloat16"),
        ("{epochs: 1, optimizer: {Adam: , SGD: }}", "one name with its arguments"),
        ("[epochs]", "A config maps keys"),
    ],
)
def test_a_wrong_config_is_explained(text, message):
    with pytest.raises(anychip.ArgumentError, match=message):
        Config.of(keys(text))


def test_a_dataset_with_no_splits_is_divided_alike_each_time(tmp_path):
    datasets.drawn_at_random(tmp_path / "pets", 10)
    text = (
        "dataset: {format: Pascal VOC, path: pets, validation_split: 0.3, class_names: 'dog, cat'}"
    )
    once, again = (Splits.read(keys(text), tmp_path, None) for _ in range(2))
    train, val, same = ([i.path for i in d.images] for d in (once.train, once.val, again.val))
    assert (len(train), len({*train, *val}), same) == (7, 10, val)
    assert (once.test, once.val.classes) == (None, ("dog", "cat"))


def test_folders_of_classes_and_arrays(tmp_path):
    for name in ("Train/cat/1", "Train/dog/2", "Train/dog/3", "valid/Dog/4"):
        datasets.draw(tmp_path / f"{name}.png", [])
    splits = Splits.read(keys("dataset: {format: folders, path: .}"), tmp_path, None)
    assert (splits.classes, splits.train[1].tolist()) == (("cat", "dog"), [0, 1, 1])
    assert (splits.val[0].tolist(), splits.val[1].tolist()) == ([tmp_path / "valid/Dog/4.png"], [1])

    np.savez(tmp_path / "rows.npz", inputs=np.eye(5), labels=[1, 0, 1, 1, 0])
    splits = Splits.read(keys("dataset: {format: npz, path: rows.npz}"), tmp_path, None)
    assert [part[0].shape for part in (splits.train, splits.val)] == [(4, 5), (1, 5)]


def test_one_label_file_is_divided_and_not_used_for_every_split(tmp_path):
    datasets.coco(tmp_path)
    text = "dataset: {format: coco, path: labels.json, class_names: {1: cat, 0: dog}}"
    splits = Splits.read(keys(text), tmp_path, None)
    assert (len(splits.train), len(splits.val), splits.test) == (2, 1, None)
    assert splits.classes == ("dog", "cat")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("format: voc, path: voc", "no train split"),
        ("format: yolo, path: yolo/data.yaml", "lists images/vall, which does not exist"),
        ("format: npz, path: rows.npz", "Give each input one label"),
        ("format: voc, path: voc, class_names: 2", "must be a list of names"),
    ],
)
def test_a_dataset_that_would_be_misread_is_refused(tmp_path, section, message):
    datasets.write(datasets.voc(tmp_path / "voc") / "ImageSets/Main/test.txt", "a")
    described = "{train: images, val: images/vall, names: [cat, dog]}"
    datasets.write(datasets.yolo(tmp_path / "yolo") / "data.yaml", described)
    np.savez(tmp_path / "rows.npz", inputs=np.eye(5), labels=[1, 0, 1, 1])
    with pytest.raises(anychip.Error, match=message):
        Splits.read(keys(f"dataset: {{{section}}}"), tmp_path, None)


def test_a_yolo_description_as_the_training_path_gives_its_own_split(tmp_path):
    for split in ("train", "val"):
        datasets.yolo(tmp_path, f"images/{split}", f"labels/{split}")
    datasets.write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [a, b]")
    text = "dataset: {format: yolo, training_path: data.yaml, validation_path: data.yaml}"
    splits = Splits.read(keys(text), tmp_path, None)
    folders = [{image.path.parent.name for image in e.images} for e in (splits.train, splits.val)]
    assert folders == [{"train"}, {"val"}]


def test_yes_and_no_are_class_names_and_still_work_as_switches():
    given = keys("names: [no, yes, on, 010]\noptimizer: {SGD: {momentum: 0.9, nesterov: no}}")
    assert given.take("names") == ["no", "yes", "on", 10]
    assert Optimizer.of(given).arguments == {"momentum": 0.9, "nesterov": False}
    assert augmentation_names(keys("data_augmentation: {random_flip: off}")) == []

    def make(language="en", pretrained=True, **more):
        pass

    arguments = read_value("{language: no, pretrained: No, head: {bias: off}}")
    assert with_switches(make, arguments) == {
        "language": "no",
        "pretrained": False,
        "head": {"bias": False},
    }


def test_a_changed_key_wins_over_its_other_spelling():
    assert Config.of(Keys({"training": {"epochs": 9}}, {"epochs": 2})).epochs == 2


@pytest.mark.parametrize(
    ("labels", "targets", "expected"),
    [
        (np.float32([[4], [2]]), "values", np.float32([[4], [2]])),
        (np.float32([[4], [2]]), None, np.float32([[4], [2]])),
        (np.int32([-1, 1]), "values", np.int32([-1, 1])),
        (np.int16([[-3, 7], [2, 0]]), None, np.int16([[-3, 7], [2, 0]])),
        (np.eye(2), "values", np.eye(2)),
        (np.eye(2), "binary", np.eye(2)),
        (np.float32([[2], [0]]), "classes", np.int64([2, 0])),
        (np.eye(2), "classes", np.int64([0, 1])),
        (np.int8([-1, 1]), "binary", np.int64([0, 1])),
        (np.full((2, 2), 0.5), "classes", np.full((2, 2), 0.5)),
    ],
)
def test_npz_labels_become_classes_only_for_a_classifier(tmp_path, labels, targets, expected):
    np.savez(tmp_path / "rows.npz", inputs=np.eye(2), labels=labels)
    text = "dataset: {format: npz, path: rows.npz, validation_split: 0}"
    found = Splits.read(keys(text), tmp_path, None, targets).train[1]
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("names", ["names.txt", "{1: dog, 2: cat}"])
def test_class_names_that_are_numbered_from_1(tmp_path, names):
    def read(kind, path):
        text = f"dataset: {{format: {kind}, path: {path}, class_names: {names}}}"
        splits = Splits.read(
            Keys(read_value(text), {"dataset.validation_split": 0}), tmp_path, None
        )
        assert splits.classes == ("dog", "cat")
        return splits.train

    datasets.write(tmp_path / "names.txt", "1 dog\n2 cat\n")
    for name in ("cat", "dog"):
        datasets.draw(tmp_path / f"pets/{name}/0.png", [])
    assert read("folders", "pets")[1].tolist() == [1, 0]
    for labels in ([2, 1], [1, 0]):
        np.savez(tmp_path / "rows.npz", inputs=np.eye(2), labels=labels)
        assert read("npz", "rows.npz")[1].tolist() == [1, 0]
    datasets.draw(tmp_path / "yolo/a.png", [])
    datasets.write(tmp_path / "yolo/a.txt", "2 .5 .5 .2 .2\n1 .5 .5 .2 .2")
    assert read("yolo", "yolo").images[0].boxes[:, 0].tolist() == [1, 0]


def test_no_image_in_class_folders_is_passed_over_or_misfiled(tmp_path, caplog):
    for name in ("cat/a.tiff", "cat/b.gif", "dog/download", "loose.png"):
        datasets.draw(tmp_path / "pets" / name, [])
    text = "dataset: {format: folders, path: pets, validation_split: 0}"
    assert Splits.read(keys(text), tmp_path, None).train[1].tolist() == [0, 0, 1]
    assert "Leaving out 1 images that are in no class's folder" in caplog.text
    for name in ("seg_train/cat/a.png", "seg_test/cat/b.png"):
        datasets.draw(tmp_path / "nested" / name, [])
    with pytest.raises(anychip.FileError, match="seg_test looks like a split"):
        Splits.read(keys("dataset: {format: folders, path: nested}"), tmp_path, None)


def test_an_empty_file_is_named(tmp_path):
    (tmp_path / "job.yaml").write_text("# to do\n")
    with pytest.raises(anychip.ArgumentError, match=r"job\.yaml is empty"):
        Keys(tmp_path / "job.yaml")
