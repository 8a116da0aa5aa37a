"""Labelled data for `validate`, and files of arrays for `quantize`."""

import contextlib
import io
import json

import numpy as np
import pytest
from PIL import Image

import anychip
from anychip.quantizing.inputs import Reader
from anychip.runtime.model import runner_of
from tests.anychip.quantizing.models import nearest_centre, points
from tests.anychip.tasks.helpers import IMAGE, LETTERBOX, NAMES, giving
from tests.anychip.tasks.test_formats import MAPS, yolov8
from tests.fuzz.mutation import fuzz, spoilt_bytes, spoilt_json, spoilt_text


def png(array):
    Image.fromarray(np.asarray(array, np.uint8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


COCO = {
    "categories": [{"id": id, "name": name} for id, name in enumerate(NAMES, 1)],
    "images": [{"id": 7, "file_name": "a.png", "width": 256, "height": 128}],
    "annotations": [{"image_id": 7, "category_id": 1, "bbox": [9, 8, 70, 60], "iscrowd": 0}] * 2,
}
VOC = """<annotation><filename>a.png</filename><size><width>256</width><height>128</height></size>
<object><name>ant</name><difficult>0</difficult>
<bndbox><xmin>9</xmin><ymin>8</ymin><xmax>70</xmax><ymax>60</ymax></bndbox></object></annotation>"""
STRIPES = np.indices(IMAGE.shape[:2])[1] % 3
# The files of each format. An image lies in `images` as well.
DATASETS = {
    "coco": {"labels.json": json.dumps(COCO)},
    "voc": {"Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a 1\n"},
    "yolo": {
        "data.yaml": "path: .\nval: [val.txt]\nnames: [ant, bee, cow]\n",
        "val.txt": "images/a.png\n",
        "labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.3 0.1 0.2 0.4\n",
    },
    "masks": {
        "masks/a.png": png(STRIPES[..., None] * (100, 0, 0)),
        "labelmap.txt": "ant:0,0,0::\nbee:100,0,0::\ncow:200,0,0::\n",
        "val.txt": "a\n",
    },
}


@pytest.fixture(scope="module", params=DATASETS)
def case(request):
    is_masks = request.param == "masks"
    model = giving(output=MAPS[None] if is_masks else yolov8())
    task = anychip.Task("semantic" if is_masks else "yolov8", names=NAMES)
    bundle = anychip.compile(model, preprocess=LETTERBOX, task=task, cache=False)
    return bundle, DATASETS[request.param]


def spoilt(rng, name, content):
    if isinstance(content, bytes):
        return spoilt_bytes(rng, content)
    if name.endswith(".json"):
        return spoilt_json(rng, content)
    return spoilt_text(rng, content)


@fuzz(60)
def test_a_dataset_gives_a_score_or_an_error(case, tmp_path, rng):
    bundle, sound = case
    name = rng.choice(list(sound))
    files = sound | {"images/a.png": png(IMAGE), name: spoilt(rng, name, sound[name])}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with contextlib.suppress(anychip.Error):
        assert 0 <= anychip.validate(bundle, tmp_path, backend="cpu,threads=1").score <= 1
        return True
    return False


@pytest.fixture
def reader():
    with anychip.open("cpu,threads=1") as device:
        yield Reader(device, runner_of(device.load(nearest_centre())))


@fuzz(150)
def test_a_calibration_file_gives_finite_rows_or_an_error(reader, tmp_path, rng):
    inputs, labels = points(8)
    inputs = inputs.astype(rng.choice(["f4", "f4", ">f4", "f8", "f2", "i8", "c8", "U3", "?"]))
    inputs = rng.choice([inputs, inputs, inputs[:0], inputs[0, 0], inputs[None], inputs.T])
    if rng.random() < 0.5:
        np.save(path := tmp_path / "inputs.npy", inputs)
    else:
        np.savez(path := tmp_path / "inputs.npz", x=inputs, y=labels)
    if rng.random() < 0.5:
        path.write_bytes(spoilt_bytes(rng, path.read_bytes(), 128))
    with contextlib.suppress(anychip.FileError, anychip.InputError):
        rows = [sample.arrays["x"] for sample in reader.read(path)]
        assert all(row.shape[1:] == (16,) and np.isfinite(row).all() for row in rows)
        return rows
    return False
