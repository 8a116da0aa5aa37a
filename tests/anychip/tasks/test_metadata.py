import numpy as np
import pytest

import anychip
from anychip import Preprocess, Task
from tests.anychip.tasks.helpers import CELLS, LETTERBOX, NAMES, SIDE, giving

YOLOV5 = {"stride": 32, "names": dict(enumerate(NAMES))}
ULTRALYTICS = YOLOV5 | {"task": "detect", "imgsz": [SIDE, SIDE]}
PROTOTYPES = {"output1": np.zeros((1, 32, 16, 16))}
POSE = {"task": "pose", "kpt_shape": [2, 2]}


def exported(shape, metadata, **others):
    return giving(output0=np.zeros(shape), **others, metadata=ULTRALYTICS | metadata)


@pytest.mark.parametrize(
    ("model", "format", "recipe"),
    [
        (exported((1, 7, CELLS), {}), "yolov8", LETTERBOX),
        (exported((1, 39, CELLS), {"task": "segment"}, **PROTOTYPES), "yolov8-seg", LETTERBOX),
        (exported((1, 11, CELLS), POSE), "yolov8-pose", LETTERBOX),
        (exported((1, 300, 6), {}), "boxes", LETTERBOX),
        (exported((1, 300, 10), POSE | {"end2end": True}), "boxes", LETTERBOX),
        (exported((1, 300, 10), POSE | {"args": {"nms": True}}), "boxes", LETTERBOX),
        (exported((1, 300, 6), {"head": "RTDETRDecoder"}), "rtdetr", Preprocess(SIDE, SIDE)),
        (exported((1, 300, 7), {"description": "rtdetr-l"}), "rtdetr", Preprocess(SIDE, SIDE)),
        (
            exported((1, 3), {"task": "classify"}),
            "classify",
            Preprocess(SIDE, SIDE, "crop", antialias=True),
        ),
        (giving(output0=np.zeros((1, 3 * CELLS, 8)), metadata=YOLOV5), "yolov5", LETTERBOX),
    ],
)
def test_auto_takes_the_task_the_names_and_the_recipe(model, format, recipe):
    bundle = anychip.compile(model, task="auto")
    assert (bundle.task.format, bundle.class_names, bundle.recipe) == (format, NAMES, recipe)


def test_an_open_size_is_the_exports_and_the_type_the_inputs():
    image = ("images", "float16", [1, 1, "height", "width"])
    model = exported((1, 7, 42), {"imgsz": [32, 64]}, image=image)
    expected = Preprocess(64, 32, "letterbox", channels="gray", dtype="float16")
    assert anychip.compile(model, task="auto").recipe == expected


@pytest.mark.parametrize("format", ["auto", "yolov8"])
def test_the_users_own_values_win(format):
    model = exported((1, 7, CELLS), {})
    bundle = anychip.compile(model, task=Task(format, iou=0.5), preprocess=Preprocess(SIDE, SIDE))
    assert (bundle.task, bundle.recipe.fit) == (Task("yolov8", names=NAMES, iou=0.5), "stretch")
    assert anychip.compile(model, task=Task(format, names=[*"xyz"])).class_names == [*"xyz"]


def test_metadata_is_not_read_unasked():
    bundle = anychip.compile(exported((1, 7, CELLS), {}))
    assert bundle.task is bundle.recipe is bundle.class_names is None
    assert bundle.manifest.to_dict()["format_version"] == 1


@pytest.mark.parametrize(
    ("model", "task", "message"),
    [
        (giving(output=np.zeros((1, 7, CELLS))), "auto", "no metadata.*would fit are: yolov8"),
        (exported((1, 8, CELLS), {"task": "obb"}), "auto", "'obb', which anychip has no format"),
        (exported((1, 7, CELLS), {"names": "exit(1)"}), "auto", "metadata .* cannot be read"),
        (exported((1, 7, CELLS), {"names": "'/etc/hosts'"}), "auto", "metadata .* cannot be read"),
        (exported((1, 7, CELLS), {"names": "[" * 9999}), "auto", "metadata .* cannot be read"),
        (exported((1, 7, CELLS), {"imgsz": "' '"}), "auto", "metadata .* cannot be read"),
        (exported((1, 11, CELLS), POSE), "ssd", "metadata says yolov8-pose"),
    ],
)
def test_refusals(model, task, message):
    with pytest.raises(anychip.ModelError, match=message):
        anychip.compile(model, task=task)
