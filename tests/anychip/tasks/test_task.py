import pickle

import numpy as np
import pytest

import anychip
from anychip import Task


@pytest.mark.parametrize(
    ("written", "format"),
    [("YOLO11", "yolov8"), ("yolov11_seg", "yolov8-seg"), (" RT-DETR", "rtdetr"), ("SSD", "ssd")],
)
def test_formats_as_people_write_them(written, format):
    assert Task(written) == Task(format)


@pytest.mark.parametrize("names", [["a", "b"], ("a", "b"), {1: "b", 0: "a"}, np.array(["a", "b"])])
def test_names_in_any_collection(names):
    assert Task("classify", names=names).names == ("a", "b")


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_a_file_gives_the_task_back(tmp_path, suffix):
    task = Task("yolov8-pose", names=["no", "1.0", "狗"], iou=0.5, keypoint_shape=(5, 2))
    task.save(tmp_path / f"task.{suffix}")
    assert Task.load(tmp_path / f"task.{suffix}") == task == pickle.loads(pickle.dumps(task))


def test_a_typed_file_finds_its_labels_beside_it(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    (tmp_path / "task.yml").write_text("Format: YOLOX\nnames: labels.txt\nMax boxes: 1e2\niou:\n")
    assert Task.load(tmp_path / "task.yml") == Task("yolox", names=["cat", "dog"], max_boxes=100)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "yolo8"}, "Did you mean 'yolov8'"),
        ({"format": "detect"}, "Use 'auto'"),
        ({"names": ["a"]}, "has no format"),
        ({"format": "ssd", "confidance": 0.5}, "Did you mean 'confidence'"),
        ({"format": "ssd", "confidence": 50}, "from 0 to 1"),
        ({"format": "ssd", "max_boxes": 0}, "at least 1"),
        ({"format": "ssd", "names": []}, "no class names"),
        ({"format": "ssd", "names": {"a", "b"}}, "a list or a label file"),
        ({"format": "ssd", "names": [None]}, "no index with a name"),
        ({"format": "ssd", "keypoint_shape": 17}, r"such as \(17, 3\)"),
    ],
)
def test_wrong_values(keys, message):
    with pytest.raises(anychip.ArgumentError, match=message):
        Task.from_dict(keys)


def test_tensorflows_label_map(tmp_path):
    (tmp_path / "map.pbtxt").write_text(
        'item {\n  name: "/m/01"\n  id: 1\n  display_name: "person"\n'
        '  keypoints { id: 0 label: "nose" }\n}\n'
        "item { id: 3 name: 'stop sign' }\n"
    )
    assert Task("ssd", names=tmp_path / "map.pbtxt").names == ("0", "person", "2", "stop sign")


def test_a_wild_class_number_is_refused():
    assert len(Task("ssd", names={100_000: "last"}).names) == 100_001
    with pytest.raises(anychip.ArgumentError, match="1,440,764, and may skip at most 100,000"):
        Task("classify", names={0: "goldfish", 1440764: "tench"})


def test_a_task_that_could_not_be_read_back_is_not_saved(tmp_path):
    task = Task("classify", names=[str(number) * 500 for number in range(1000)])
    with pytest.raises(anychip.FileError, match=r"limit for its kind is 1,048,576.*\.json"):
        task.save(tmp_path / "task.yaml")
    task.save(tmp_path / "task.json")
    assert (Task.load(tmp_path / "task.json"), len(list(tmp_path.glob("task.*")))) == (task, 1)
