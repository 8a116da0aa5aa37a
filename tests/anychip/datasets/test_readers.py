import json

import numpy as np
import pytest

import anychip
from anychip.datasets import files
from anychip.datasets.boxes import check_boxes
from anychip.imaging.geometry import Size
from anychip.training import (
    DetectionData,
    LabelledImage,
    Postprocess,
    read_coco,
    read_voc,
    read_yolo,
)
from anychip.training.config.keys import Keys
from anychip.training.loading.loader import Loader
from anychip.training.loading.sources import as_examples
from anychip.training.loading.targets import TargetForm
from anychip.training.loading.transforms import ImageTransform
from tests.anychip.training import datasets
from tests.anychip.training.datasets import BOXES, HEIGHT, NAMES, WIDTH, coco, voc, write, yolo


def check(data, names="abc"):
    assert data.classes == NAMES
    assert [image.path.stem.lower() for image in data.images] == list(names)
    for image, name in zip(data.images, names, strict=True):
        found = image.in_pixels(Size(WIDTH, HEIGHT))[:, :5]
        np.testing.assert_allclose(found, np.reshape(BOXES[name], (-1, 5)), atol=1e-9)


def check_boxes_cover_their_colours(images, boxes):
    for image, rows in zip(images, boxes, strict=True):
        shown = [kind for kind in (0, 1) if (image[kind] > 0.6).any()]
        assert rows[:, 0].tolist() == shown + [-1] * (len(rows) - len(shown))
        for kind, row in zip(shown, rows, strict=False):
            ys, xs = np.nonzero(image[kind] > 0.6)
            bounds = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            np.testing.assert_allclose(row[1:], bounds, atol=0.75)


@pytest.mark.parametrize(
    ("make", "read", "images", "labels", "path", "split"),
    [
        (voc, read_voc, "JPEGImages", "Annotations", ".", None),
        (voc, read_voc, "jpegimages", "annotations", "annotations", None),
        (voc, read_voc, "my photos é", "my photos é", ".", None),
        (voc, read_voc, "images", "xml", ".", None),
        (voc, read_voc, "Valid", "Valid", ".", "val"),
        (coco, read_coco, "val2017", "annotations/instances_val2017.json", ".", "val"),
        (coco, read_coco, "images/val2017", "annotations/instances_val2017.json", ".", "val2017"),
        (coco, read_coco, "valid", "valid/_annotations.coco.json", ".", "validation"),
        (coco, read_coco, "data", "labels.json", "labels.json", None),
        (yolo, read_yolo, ".", ".", ".", None),
        (yolo, read_yolo, "images", "labels", ".", None),
        (yolo, read_yolo, "VOC2007/JPEGImages", "VOC2007/labels", ".", None),
        (yolo, read_yolo, "Images/val", "Labels/val", ".", "val"),
        (yolo, read_yolo, "images/val", "labels/val", "images/val", None),
        (yolo, read_yolo, "valid/images", "valid/labels", ".", "val"),
    ],
)
def test_each_usual_layout_gives_the_same_boxes(tmp_path, make, read, images, labels, path, split):
    make(tmp_path, images, labels)
    for stray in ("._a.png", ".DS_Store", "Thumbs.db", "notes.md"):
        write(tmp_path / images / stray, "stray")
    (image := tmp_path / images / "a.png").rename(image.with_name("A.PNG"))
    check(read(tmp_path / path, split))


def test_splits_are_listed_as_each_tool_lists_them(tmp_path):
    root = voc(tmp_path / "voc")
    listing = write(root / "ImageSets/Main/val.txt", "\ufeffb  1\r\n\r\nC:\\old\\a.jpg\r\n")
    check(read_voc(root, "val"), "ba")
    check(read_voc(listing), "ba")

    root = yolo(tmp_path / "yolo", "all/images", "all/labels")
    (root / "classes.txt").unlink()
    write(root / "some.txt", "/home/someone/all/images/b.png\n./all/images/a.png\n")
    text = "path: /elsewhere\ntrain: ../all/images\nval: [some.txt]\nnames: {0: cat, 1: dog}"
    check(read_yolo(write(root / "pets.yaml", text), "train"))
    check(read_yolo(root / "pets.yaml", "val"), "ba")
    check(read_yolo(root / "all", classes=NAMES))
    assert read_yolo(root / "all").classes == ("0", "1")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", " , "),
        lambda text: text.replace(".", ","),
        lambda text: text.replace(".", ",").replace(" ", ";"),
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n,,,,\r\n"),
        lambda text: "# mine\nclass x y w h\n" + text.replace("\n1 ", "\n1.0 "),
        lambda text: "0 .1 .1 .4 .1 .4 .5 .1 .5\n" + text.splitlines()[1],  # an outline
    ],
)
def test_yolo_labels_as_people_save_them(tmp_path, change):
    write(yolo(tmp_path) / "labels/a.txt", change(datasets.yolo_lines(BOXES["a"])))
    check(read_yolo(tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("xmin", "XMin").replace("annotation>", "Annotation>"),
        lambda text: text.replace("<annotation>", '<annotation xmlns="urn:x">'),
        lambda text: text.replace(">8<", ">\n 8,0 <").replace(">4<", ">4.0<"),
        lambda text: text.replace(">dog<", "> dog <").replace("<difficult>0", "<difficult>"),
        lambda text: text.replace("xmin", "_").replace("xmax", "xmin").replace("_", "xmax"),
        lambda text: text.replace(f">{WIDTH}</w", ">0</w"),
        lambda text: text.replace("<bndbox>", "<part><name>paw</name><bndbox/></part><bndbox>"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_voc_labels_as_tools_save_them(tmp_path, change):
    write(voc(tmp_path) / "Annotations/a.xml", change(datasets.xml(BOXES["a"])))
    write(tmp_path / "Annotations/b.xml", datasets.xml(BOXES["b"]).replace("dog", "DOG"))
    write(tmp_path / "Annotations/project.xml", "<settings/>")
    check(read_voc(tmp_path))


def test_coco_ids_as_text_other_machines_paths_and_crowds(tmp_path):
    file, document = coco(tmp_path), datasets.coco_document()
    document["images"][0] |= {"id": "0", "file_name": "..\\upload\\images\\a.png", "width": None}
    document["annotations"][0] |= {"category_id": "3", "iscrowd": 1}
    datasets.draw(tmp_path / "thumbnails/a.png", [])
    check(data := read_coco(write(file, json.dumps(document).encode("utf-8-sig"))))
    assert data.images[0].path.parent.name == "images"
    assert data.images[0].boxes[:, 5].tolist() == [1, 0]
    assert next(data.batches(anychip.Preprocess(8, 8), 1))[1][0, :, 0].tolist() == [1]


@pytest.mark.parametrize(
    ("make", "read", "file", "text", "message"),
    [
        (voc, read_voc, "Annotations/a.xml", "<annotation>", r"a\.xml is not valid XML"),
        (voc, read_voc, "Annotations/d.xml", "<annotation/>", r"no image for .*d\.xml"),
        (voc, read_voc, "Annotations/a.xml", datasets.xml([[0, "x", 1, 2, 3]]), "xmin in .*'x'"),
        (voc, read_voc, "JPEGImages/a.jpg", "", "could mean"),
        (coco, read_coco, "labels.json", "{", "not valid JSON"),
        (coco, read_coco, "labels.json", "[]", "not a COCO file"),
        (coco, read_coco, "more.json", "{}", "must have one JSON file"),
        (coco, read_coco, "labels.json", json.dumps(datasets.coco_document({"z": []})), "z.png"),
        (yolo, read_yolo, "labels/a.txt", "\n0 20 12 24 16", "line 2 .* not in pixels"),
        (yolo, read_yolo, "labels/a.txt", "2 .1 .1 .1 .1", "numbered from 0 to 1"),
        (yolo, read_yolo, "labels/a.txt", "0 .1 .1 .1", "must be a class, the centre"),
        (yolo, read_yolo, "labels/a.txt", "0 .1 .1 .1 nan", "must be a class, the centre"),
        (voc, read_yolo, "notes.md", "", "No image in .* has a .txt file"),
        (yolo, read_voc, "notes.md", "", "has no labelled images"),
    ],
)
def test_a_bad_file_is_named(tmp_path, make, read, file, text, message):
    make(tmp_path)
    write(tmp_path / file, text)
    with pytest.raises(anychip.FileError, match=message):
        read(tmp_path)


def test_classes_are_picked_and_ordered_by_name(tmp_path, caplog):
    data = read_voc(voc(tmp_path), classes=["bird", "Dog"])
    assert [image.boxes[:, 0].tolist() for image in data.images] == [[1], [1], []]
    assert "1 cat" in caplog.text
    with pytest.raises(anychip.ArgumentError, match="There are 2 dog, 1 cat"):
        read_voc(tmp_path, classes=["person"])


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_boxes_move_with_the_image(tmp_path, device, fit):
    data, recipe = read_voc(voc(tmp_path)), anychip.Preprocess(48, 40, fit=fit, fill=0)
    datasets.draw(data.images[1].path, BOXES["b"], scale=2)  # since it was labelled
    ((images, boxes),) = data.batches(recipe)
    check_boxes_cover_their_colours(images, boxes)
    np.testing.assert_array_equal(images, device.preprocess([i.path for i in data.images], recipe))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_flips_and_sizes_move_the_boxes_too_and_follow_the_global_step(tmp_path, device, layout):
    data, sizes = read_voc(voc(tmp_path)), tuple(Size(16 * n, 8 * n + 1) for n in (2, 3, 4, 5))
    augmentation = {
        "random_periodic_resizing": {"period": 2, "image_sizes": [list(size) for size in sizes]},
        "random_flip": {"mode": "horizontal_and_vertical", "change_rate": 0.75},
    }
    transform = ImageTransform(
        device, anychip.Preprocess(8, 8, layout=layout), TargetForm("boxes")
    ).for_training(Keys({"data_augmentation": augmentation}), None, 1)
    loader = Loader(
        data=data, examples=as_examples(data, ""), batch_size=1, seed=0, transform=transform
    )
    seen, corners = [], set()
    for batch in (batch for epoch in range(16) for batch in loader.batches(epoch)):
        images = batch.inputs if layout == "nchw" else batch.inputs.transpose(0, 3, 1, 2)
        check_boxes_cover_their_colours(images, batch.targets)
        seen.append(sizes.index(images.shape[:1:-1]))
        if batch.labelled[0].path.stem == "b":
            corners.add(tuple(batch.targets[0, 0, 1:3] == 0))
    assert seen[:10] == [0, 0, 1, 1, 2, 2, 3, 3, 0, 0]
    assert len(corners) == 4


def test_an_image_that_was_turned_after_labelling_is_refused(tmp_path):
    from PIL import Image

    Image.new("RGB", (HEIGHT, WIDTH)).save(voc(tmp_path) / "JPEGImages/b.png")
    with pytest.raises(anychip.FileError, match=r"b\.png is 40x80 .* are for 80x40"):
        list(read_voc(tmp_path).batches(anychip.Preprocess(8, 8)))


def test_postprocessing_equals_whole_nms():
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 60, (600, 2))
    rows = np.c_[rng.integers(0, 2, 600), rng.random(600), starts, starts + 40]
    likely = rows[rows[:, 1] >= 0.1]
    kept = likely[anychip.nms(likely[:, 2:], likely[:, 1], 0.4, classes=likely[:, 0])]
    for most in (1, 15, 500):
        found = Postprocess(confidence=0.1, nms_iou=0.4, max_boxes=most)(rows)
        np.testing.assert_array_equal(found, kept[:most])
    assert Postprocess()([]).shape == (0, 6)
    with pytest.raises(anychip.InputError, match="the class first"):
        Postprocess()(rows[:, ::-1])


def test_bccd_gives_the_golden_boxes(training_data):
    cases = json.loads((training_data / "detection_metrics/map_golden.json").read_bytes())
    data = read_voc(training_data / "bccd", "test", classes=["RBC", "WBC", "Platelets"])
    ours = [[at, *box[:5]] for at, image in enumerate(data.images) for box in image.boxes.tolist()]
    assert sorted(ours) == sorted(cases["cases"]["bccd_test"]["truth"])
    assert [len(read_voc(training_data / "bccd", name)) for name in ("train", "val")] == [205, 87]


@pytest.mark.parametrize("gone", ["a 7", "a (2)", "a.9"])
def test_a_listed_name_is_not_taken_for_a_shorter_one(tmp_path, gone):
    voc(tmp_path, boxes={"a": [], "a 2": [], "cafe\u0301": []})
    listing = write(tmp_path / "ImageSets/Main/cat.txt", "a 2 -1\ncaf\u00e9  1\n")
    assert [image.path.stem[:3] for image in read_voc(listing).images] == ["a 2", "caf"]
    with pytest.raises(anychip.FileError, match="no XML file"):
        read_voc(write(listing, gone))


def test_yolo_labels_are_found_below_an_unrelated_images_folder(tmp_path):
    check(read_yolo(yolo(tmp_path / "Images/pets", images=".")))


def test_yolo_keypoints_are_no_outline_and_no_image_is_passed_over(tmp_path):
    root = yolo(tmp_path)
    for file in root.glob("labels/*.txt"):
        write(file, file.read_text().replace("\n", " 0.1 0.9 2 0.8 0.2 1\n"))
    write(root / "data.yaml", "names: [cat, dog]\nkpt_shape: [2, 3]")
    check(read_yolo(root))
    write(root / "images/scan.tif", "")
    assert "scan.tif" in [image.path.name for image in read_yolo(root).images]


@pytest.mark.parametrize(
    ("labels", "frames"),
    [
        ("Annotations/{}/0.xml", "JPEGImages/{}/0.png"),
        ("{}/labels/0.xml", "{}/frames/0.png"),
        ("all/{}/boxes/left/0.xml", "all/{}/rgb/left/0.png"),
    ],
)
def test_frames_of_one_name_are_found_in_linear_work(tmp_path, mocker, labels, frames):
    def steps(clips):
        names = [f"clip{number}" for number in range(clips)]
        paths = [tmp_path / frames.format(name) for name in names]
        counted = mocker.patch.object(files, "_fold", side_effect=str.lower)
        index = files.Index(paths)
        assert [index.find(tmp_path / labels.format(name)) for name in names] == paths
        return counted.call_count

    assert steps(200) <= 10 * steps(20)


def test_a_missing_frame_does_not_get_another_clips_image(tmp_path):
    datasets.draw(tmp_path / "clip1/0.png", [])
    document = datasets.coco_document({"clip1/0": BOXES["a"], "clip2/0": BOXES["b"]})
    with pytest.raises(anychip.FileError, match=r"clip1/0\.png and clip2/0\.png both lead to"):
        read_coco(write(tmp_path / "labels.json", json.dumps(document)))
    write(voc(tmp_path / "voc") / "Annotations/d.xml", datasets.xml(BOXES["b"], name="a.png"))
    with pytest.raises(anychip.FileError, match=r"a\.xml and .*d\.xml both lead to"):
        read_voc(tmp_path / "voc")


def test_voc_names_the_images_that_it_leaves_out(tmp_path, caplog):
    datasets.draw(voc(tmp_path) / "JPEGImages/d.png", [])
    check(read_voc(tmp_path))
    assert "Leaving out 1 images that have no XML file" in caplog.text


@pytest.mark.parametrize("first_label", [0, 1])
@pytest.mark.parametrize(
    ("name", "text"), [("classes.txt", "1 cat\n2 dog\n"), ("data.yaml", "names: {1: cat, 2: dog}")]
)
def test_yolo_names_that_are_numbered_from_1(tmp_path, name, text, first_label):
    (yolo(tmp_path) / "classes.txt").unlink()
    write(tmp_path / name, text)
    for stem in "ab":
        boxes = [[kind + first_label, *corners] for kind, *corners in BOXES[stem]]
        write(tmp_path / f"labels/{stem}.txt", datasets.yolo_lines(boxes))
    check(read_yolo(tmp_path))
    check(read_yolo(tmp_path, classes=anychip.read_labels(tmp_path / name)))
    for stem in "ab":  # One of them holds only the label 1, which could be either class.
        check(read_yolo(write(tmp_path / "one.txt", f"images/{stem}.png")), stem)


def test_yolo_classes_that_are_digits_and_letters_keep_their_0(tmp_path):
    write(yolo(tmp_path) / "classes.txt", "0\n1\nA\n")
    assert read_yolo(tmp_path).classes == ("0", "1", "A")


@pytest.mark.parametrize(
    ("boxes", "size"),
    [
        ([], None),
        ([[0, 2, 2, 9, 9, 1]], None),
        ([[0, 5, 5, 5, 9]], None),
        ([[0, 90, 5, 99, 9]], (WIDTH, HEIGHT)),
        ([[0, 0.1, 0.1, 0.6, 0.9]], (WIDTH, HEIGHT)),
    ],
)
def test_data_with_no_usable_box_is_refused(boxes, size):
    bad, good = LabelledImage("a.png", boxes, size), LabelledImage("b.png", BOXES["b"])
    with pytest.raises(anychip.InputError, match="no usable box"):
        check_boxes(DetectionData([bad], NAMES), "training")
    check_boxes(DetectionData([bad, good], NAMES), "training")
