import pytest

import anychip
from anychip.datasets.finding import BOX_FORMATS, FORMATS, Survey
from tests.anychip.training.datasets import coco, draw, voc, write, yolo


def read(path, usable=FORMATS, split=None):
    survey = Survey.of(path)
    dataset = survey.read(survey.choose(usable, "it needs another"), split)
    return dataset.format, dataset.split, len(dataset.labelled)


def images(root, *names):
    for name in names:
        draw(root / f"{name}.png", [])
    return root


def test_voc_in_its_wrapper_its_lists_and_its_parts(tmp_path):
    root = voc(tmp_path / "VOCdevkit/VOC2012")
    assert read(tmp_path) == read(root / "Annotations") == ("voc", None, 3)
    train = write(root / "ImageSets/Main/train.txt", "a\nb")
    with pytest.raises(anychip.FileError, match="a train split, but none for validation"):
        read(tmp_path)
    write(root / "ImageSets/Main/test.txt", "a")
    assert read(tmp_path) == ("voc", "test", 1)
    write(root / "ImageSets/Main/val.txt", "c")
    assert read(tmp_path) == ("voc", "val", 1)
    assert (read(root, split="train"), read(train)) == (("voc", "train", 2), ("voc", None, 2))
    voc(tmp_path / "VOCdevkit/VOC2007")
    with pytest.raises(anychip.FileError, match=r"looks like a split\. Name the dataset's own"):
        read(tmp_path / "VOCdevkit")


def test_coco_by_its_file_or_its_folder(tmp_path):
    coco(tmp_path, "train2017", "annotations/instances_train2017.json")
    file = coco(tmp_path, "val2017", "annotations/instances_val2017.json")
    assert (read(tmp_path), read(file)) == (("coco", "val", 3), ("coco", None, 3))
    with pytest.raises(anychip.ArgumentError, match="one split already"):
        read(file, split="train")


def test_yolo_by_its_description_or_its_folders(tmp_path):
    yolo(tmp_path, "images/train", "labels/train")
    yolo(tmp_path, "images/held", "labels/held")
    file = write(tmp_path / "pets.yaml", "train: images/train\nval: images/held\nnames: [cat, dog]")
    write(tmp_path / "settings.yaml", "epochs: 3")
    assert read(tmp_path) == read(file) == ("yolo", "val", 3)
    assert read(tmp_path / "images/held") == ("yolo", None, 3)


def test_class_folders_with_splits_or_with_classes_that_are_named_as_parts(tmp_path):
    images(tmp_path / "a", "Train/cat/1", "Train/dog/2", "Valid/cat/3")
    assert read(tmp_path / "a") == ("folders", "val", 1)
    assert read(tmp_path / "a", split="train") == ("folders", "train", 2)
    assert read(images(tmp_path / "b", "bus/1", "train/2", "masks/3")) == ("folders", None, 3)
    with pytest.raises(anychip.FileError, match="has no val split"):
        read(tmp_path / "b", split="val")


def test_several_formats_or_the_wrong_one_are_named(tmp_path):
    voc(tmp_path)
    with pytest.raises(anychip.FileError, match=r"looks like voc \(Annotations/a.xml\), but it"):
        read(tmp_path, ["folders"])
    yolo(tmp_path, "JPEGImages")
    with pytest.raises(anychip.FileError, match=r"several formats: .*yolo.* Pick one with format"):
        read(tmp_path, BOX_FORMATS)
    with pytest.raises(anychip.FileError, match="no format that anychip reads"):
        read(images(tmp_path / "loose", "a"))


@pytest.mark.parametrize(("make", "format"), [(voc, "voc"), (coco, "coco")])
def test_labels_in_utf_16_are_recognised(tmp_path, make, format):
    make(tmp_path)
    for file in [*tmp_path.rglob("*.xml"), *tmp_path.rglob("*.json")]:
        file.write_text(file.read_text(), "utf-16")
    assert read(tmp_path) == (format, None, 3)


def test_a_path_that_the_system_refuses_to_look_at_is_another_machines(tmp_path):
    """A name that is too long stands in for another user's folder, which root could read."""
    foreign = "/" + "x" * 300
    images(tmp_path, "images/a")
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "val.txt", f"{foreign}/images/a.png")
    write(tmp_path / "data.yaml", f"path: {foreign}\nval: val.txt\nnames: [cat]")
    assert read(tmp_path) == ("yolo", "val", 1)
