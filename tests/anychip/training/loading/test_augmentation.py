"""Augmentation through the loader, against Pillow, colorsys and the pixels themselves."""

import colorsys
import random

import attrs
import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import anychip
from anychip._support.documents import read_value
from anychip.runtime.device import open_cpu
from anychip.training.augmentation.pipeline import KINDS
from anychip.training.config.keys import Keys
from anychip.training.distributed import ProcessGroup
from anychip.training.loading.loader import Loader
from anychip.training.loading.sources import as_examples
from anychip.training.loading.transforms import ImageTransform
from tests.helpers import ROOT

PIXELS = anychip.Preprocess(64, 48, layout="nhwc", dtype="uint8")
PHOTO = np.random.default_rng(0).integers(30, 220, (48, 64, 3), np.uint8)
MOVES = [
    "random_flip: {mode: horizontal_and_vertical, change_rate: 1}",
    "random_translation: {width_factor: 0.2, height_factor: 0.2, fill_mode: constant}",
    "random_rotation: {factor: 0.5, fill_mode: constant}",
    "random_zoom: {width_factor: 0.4, height_factor: 0.3, fill_mode: constant}",
    "random_shear: {factor: 0.05, fill_mode: constant}",
    "random_shear_x: {factor: 0.05, fill_mode: constant}",
    "random_shear_y: {factor: 0.05, fill_mode: nearest}",
    "random_crop: {crop_center_x: '(0.4, 0.6)', crop_center_y: [0.4, 0.6]}",
    "random_flip: vertical, random_rotation: {factor: 0.1, fill_mode: constant}, "
    "random_zoom: {width_factor: 0.2, fill_mode: nearest}",
]


@pytest.fixture
def load():
    def make(data, steps="", recipe=PIXELS, augment=None, more="", threads=None, **options):
        keys = Keys(read_value(f"{{data_augmentation: {{{steps}}}, {more}}}"))
        options = {"batch_size": 64, **options}
        loader = Loader(data=data, examples=as_examples(data, "training"), **options)
        transform = ImageTransform.of(device, recipe, loader.sample())
        loader = loader.prepared_by(transform, keys, augment, threads)
        assert not [key for key in keys.ignored() if "augmentation" in key]
        return loader

    with open_cpu() as device:
        yield make


def first(loader, epoch=0):
    batch = next(loader.batches(epoch))
    return batch.inputs, batch.targets


def changed(load, steps, count=1, **options):
    return first(load((np.stack([PHOTO] * count), np.zeros(count, int)), steps, **options))[0]


def painted(box, width=64, height=48):
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    return image


def extent(is_set):
    y, x = np.nonzero(is_set)
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


def scenes(count=12):
    rng = np.random.default_rng(1)
    corners = rng.integers(0, 30, (count, 2))
    return [(painted([x, y, x + 16, y + 14]), [[1, x, y, x + 16, y + 14]]) for x, y in corners]


@pytest.mark.parametrize("steps", MOVES)
def test_a_box_stays_around_its_object(load, steps):
    box = [22, 14, 38, 30]
    images, boxes = first(load([(painted(box), [[3, *box]])] * 24, steps))
    assert len(np.unique(boxes, axis=0)) > 1
    for image, (row,) in zip(images, boxes, strict=True):
        assert row[0] == 3
        np.testing.assert_allclose(row[1:], extent(image[..., 0] > 100), atol=1.3)


@pytest.mark.parametrize(
    "steps",
    [
        "random_translation: {width_factor: 0.9, height_factor: 0.9}",
        "random_translation: {width_factor: 0.9, height_factor: 0.9, fill_mode: wrap}",
        "random_zoom: {width_factor: [0.5, 2]}",
        "random_mosaic: {change_rate: 1}",
    ],
)
def test_every_copy_of_an_object_has_a_box(load, steps, monkeypatch):
    monkeypatch.setattr("anychip.training.augmentation.sample._LEAST_SHOWN", 0)
    images, boxes = first(load(scenes(), steps))
    assert boxes.shape[1] > 1
    for image, rows in zip(images, boxes, strict=True):
        outer, inner = np.zeros((2, 48, 64), bool)
        for _, x1, y1, x2, y2 in rows[rows[:, 0] >= 0]:
            outer[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))] = True
            inner[int(np.ceil(y1)) : int(y2), int(np.ceil(x1)) : int(x2)] = True
        is_object = image[..., 0] > 127
        assert outer[is_object].all()
        assert is_object[inner].all()


def test_a_sliver_loses_its_box(load):
    data = [(PHOTO, [[0, 0, 0, 20, 20], [1, 8, 0, 28, 20]])]
    steps = (
        "random_translation: {width_factor: [-0.25, -0.25], height_factor: 0, fill_mode: nearest}"
    )
    assert first(load(data, steps))[1].tolist() == [[[1, 0, 0, 12, 20], [-1, 0, 0, 0, 0]]]


@pytest.mark.parametrize(
    "steps", [*MOVES, "random_mosaic: {change_rate: 1}", "random_rotation: {factor: 0.5}"]
)
@pytest.mark.parametrize("form", ["plain", "first", "one-hot", "half"])
def test_a_mask_stays_on_its_object(load, steps, form):
    images = np.stack([painted([2 * n, 12, 2 * n + 30, 36]) for n in range(8)])
    masks = (images[..., 0] > 0) * 70_000
    masks = {
        "plain": masks,
        "first": masks[:, None].astype(np.float32),
        "one-hot": np.stack([masks == 0, masks > 0], -1),
        "half": masks[:, ::2, ::2],
    }[form]
    moved, targets = first(load((images, masks), steps))
    assert (targets.shape, targets.dtype) == (masks.shape, masks.dtype)
    assert set(np.unique(targets)) == set(np.unique(masks))
    assert (targets != masks).any()
    is_set = (targets[..., 1] if form == "one-hot" else targets.squeeze()) > 0
    if form == "half":
        is_set = is_set.repeat(2, 1).repeat(2, 2)
    allowed = 0.01 if steps == MOVES[-1] else 0.003  # Two warps round the mask twice.
    assert (is_set != (moved[..., 0] > 127)).mean() < (0.025 if form == "half" else allowed)


def test_the_recipe_moves_a_users_own_boxes_and_masks(load):
    recipe = anychip.Preprocess(32, 32, fit="letterbox", fill=0, layout="nhwc", dtype="uint8")
    wide, tall = painted([8, 4, 24, 20], 64, 32), painted([0, 32, 32, 96], 64, 128)
    data = [(wide, [[1, 8, 4, 24, 20]]), (tall, np.array([[0, 0, 32, 32, 96]] * 2)), (wide, [])]
    spare = [-1, 0, 0, 0, 0]
    expected = [[[1, 4, 10, 12, 18], spare], [[0, 8, 8, 16, 24]] * 2, [spare] * 2]
    assert first(load(data, recipe=recipe))[1].tolist() == expected
    images, masks = first(load([(x, x[..., 0] // 255) for x in (wide, tall)], recipe=recipe))
    np.testing.assert_array_equal(masks, images[..., 0] // 255)


def test_a_late_box_or_mask_that_is_wrong_is_refused(load):
    with pytest.raises(anychip.InputError, match=r"x1, y1, x2, y2.*not \[0.0, 30.0"):
        first(load([*scenes(), (PHOTO, [[0, 30, 30, 5, 5]])]))
    with pytest.raises(anychip.InputError, match="64x48 picture has a 9x8 mask"):
        first(load([(PHOTO, PHOTO[..., 0])] * 2 + [(PHOTO, np.zeros((8, 9), int))]))


def test_sts_directions_and_units(load):
    square = anychip.Preprocess(48, 48, layout="nhwc", dtype="uint8")
    data = [(PHOTO[:, :48], 0)]
    (turned,), _ = first(load(data, "random_rotation: {factor: [0.25, 0.25]}", square))
    np.testing.assert_array_equal(turned, np.rot90(PHOTO[:, :48]))
    shift = "random_translation: {width_factor: [0.25, 0.25], height_factor: 0"
    for mode, padding in (("reflect", "symmetric"), ("wrap", "wrap"), ("nearest", "edge")):
        expected = np.pad(PHOTO, ((0, 0), (16, 0), (0, 0)), padding)[:, :64]
        np.testing.assert_array_equal(changed(load, f"{shift}, fill_mode: {mode}}}")[0], expected)
    signed = "preprocessing: {rescaling: {scale: 1/127.5, offset: -1}}"
    filled = changed(load, f"{shift}, fill_mode: constant, fill_value: 0.6}}", more=signed)
    assert (filled[0, :, :16] == 204).all()
    brighter = changed(load, "random_brightness: {factor: [0.2, 0.2]}", more=signed)
    np.testing.assert_allclose(brighter[0], PHOTO + 25.5, atol=0.5)
    zoom = "random_zoom: {width_factor: [1, 1], fill_mode: constant}"
    assert first(load([(PHOTO, [[0, 0, 0, 64, 48]])], zoom))[1].tolist() == [[[0, 16, 12, 48, 36]]]


def in_hsv(hue, saturation, value):
    def shift(rgb):
        h, s, v = colorsys.rgb_to_hsv(*rgb / 255)
        return colorsys.hsv_to_rgb((h + hue) % 1, *np.clip([s + saturation, v + value], 0, 1))

    return 255 * np.apply_along_axis(shift, 2, PHOTO)


def blurred():
    padded = np.pad(PHOTO, ((1, 2), (1, 2), (0, 0)), "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, (4, 4), (0, 1)).mean((3, 4))


PIL = Image.fromarray(PHOTO)
MEANS = PHOTO.mean((0, 1))


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("flip", "mode: horizontal", lambda: PHOTO[:, ::-1]),
        ("brightness", "factor: [0.2, 0.2]", lambda: PHOTO + 51.0),
        ("brightness", "factor: [-0.2, -0.2]", lambda: PHOTO - 51.0),
        ("contrast", "factor: [1.5, 1.5]", lambda: (PHOTO - MEANS) * 1.5 + MEANS),
        ("gamma", "gamma: [2, 2]", lambda: PHOTO**2.0 / 255),
        ("hue", "delta: [-0.3, -0.3]", lambda: in_hsv(-0.3, 0, 0)),
        ("saturation", "delta: [0.3, 0.3]", lambda: in_hsv(0, 0.3, 0)),
        ("value", "delta: [-0.3, -0.3]", lambda: in_hsv(0, 0, -0.3)),
        (
            "hsv",
            "hue_delta: [.1, .1], saturation_delta: [-.2, -.2], value_delta: [.3, .3]",
            lambda: in_hsv(0.1, -0.2, 0.3),
        ),
        ("rgb_to_grayscale", "", lambda: PIL.convert("L").convert("RGB")),
        ("posterize", "bits: 3", lambda: ImageOps.posterize(PIL, 3)),
        ("invert", "", lambda: ImageOps.invert(PIL)),
        ("autocontrast", "", lambda: ImageOps.autocontrast(PIL, 10)),
        ("sharpness", "factor: [0.5, 0.5]", lambda: ImageEnhance.Sharpness(PIL).enhance(1.5)),
        ("blur", "filter_size: 4", blurred),
    ],
)
def test_pixels_match_another_implementation(load, name, arguments, expected):
    (image,) = changed(load, f"random_{name}: {{change_rate: 1, {arguments}}}")
    np.testing.assert_allclose(image, np.asarray(expected(), float).clip(0, 255), atol=1.01)


def test_the_steps_whose_result_is_random(load):
    noise = changed(load, "random_gaussian_noise: {stddev: [0.02, 0.02]}") - PHOTO.astype(float)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 5.1), abs=0.2)
    for image in changed(load, "random_solarize: {change_rate: 1}", 4):
        assert any((image == np.asarray(ImageOps.solarize(PIL, at))).all() for at in range(256))
    (hsv,) = changed(load, "random_rgb_to_hsv: {change_rate: 1}")
    distance = abs(hsv - np.asarray(PIL.convert("HSV"), int))
    assert np.minimum(distance, 256 - distance).max() <= 2
    smooth = cv2.GaussianBlur(PHOTO, (0, 0), 2)
    errors = [
        abs(
            first(load([(smooth, 0)], f"random_jpeg_quality: {{jpeg_quality: {q}}}"))[0]
            - 1.0 * smooth
        )
        for q in (5, 100)
    ]
    assert errors[1].mean() < 2 < errors[0].mean()
    erasing = (
        "random_rectangle_erasing: {nrec: 1, area: 0.1, fill_method: uniform, color: [1, 2, 3]"
    )
    hidden = (changed(load, erasing + "}", 32) == (1, 2, 3)).all(3)
    assert hidden.mean((1, 2)).max() == pytest.approx(0.1, abs=0.015)
    assert len(np.unique(hidden, axis=0)) == 32
    assert len(np.unique(changed(load, erasing + ", mode: batch}", 8), axis=0)) == 1
    assert (
        changed(load, "random_rectangle_erasing: {nrec: 2, fill_method: mosaic}") != PHOTO
    ).any()


def test_a_bare_key_changes_its_default_share(load):
    images = changed(load, "random_invert: , random_flip: , random_crop: off", 400, batch_size=400)
    is_inverted = (images == 255 - PHOTO).all((1, 2, 3))
    assert is_inverted.mean() == pytest.approx(0.25, abs=0.06)
    assert (images[~is_inverted] == PHOTO).all()


@pytest.mark.parametrize(
    "options",
    [{"mean": (0.1, 0.2, 0.3), "channels": "bgr"}, {"channels": "gray"}, {"fit": "letterbox"}],
)
def test_a_picture_that_no_step_changes_is_what_the_recipe_gives(load, options):
    recipe = anychip.Preprocess(40, 40, **options)
    unchanged = changed(load, "random_invert: {change_rate: 0}", recipe=recipe)
    np.testing.assert_allclose(unchanged, changed(load, "", recipe=recipe), atol=1.01 / 255)


def test_a_picture_follows_from_the_seed_the_epoch_and_the_example(load):
    steps = "random_mosaic: , random_rotation: {factor: 0.1}, random_gaussian_noise: {stddev: 0.1}"

    def noisy(image, boxes, rng):
        image[0, :3, 0] = rng.integers(256), np.random.randint(256), random.randrange(256)
        return image, boxes

    def pictures(epoch=0, seed=1, **options):
        loader = load(scenes(), steps, augment=noisy, seed=seed, **options)
        return {image.tobytes() for batch in loader.batches(epoch) for image in batch.inputs}

    np.random.seed(0)
    expected = pictures()
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert len(expected) == 12
    assert pictures(batch_size=5, threads=1) == expected
    one, other = (pictures(group=ProcessGroup(rank=rank, size=2)) for rank in (0, 1))
    assert (len(one), one | other) == (6, expected)
    assert not expected & (pictures(epoch=1) | pictures(seed=2))


def test_a_users_own_batches_are_augmented(load):
    class Batches:
        def __iter__(self):
            boxes = np.array([[[2, 0, 0, 8, 8], [-1, 0, 0, 0, 0]]] * 2, np.float32)
            return iter([(np.stack([PHOTO] * 2), boxes)])

    images, boxes = first(load(Batches(), "random_flip: {change_rate: 1}"))
    np.testing.assert_array_equal(images[1], PHOTO[:, ::-1])
    assert boxes[1].tolist() == [[2, 56, 0, 64, 8], [-1, 0, 0, 0, 0]]
    with pytest.raises(anychip.ArgumentError, match="Pass its dataset"):
        load(Batches(), "random_mosaic: ")


def test_the_users_function_moves_any_targets_and_spares_the_data(load):
    def mirror(image, target):
        target["points"][:, 0] = 64 - target["points"][:, 0]
        return image[:, ::-1], target

    points = np.full((2, 3, 2), 10.0)
    images, targets = first(load((np.stack([PHOTO] * 2), {"points": points}), augment=mirror))
    np.testing.assert_array_equal(images[0], PHOTO[:, ::-1])
    assert targets["points"].tolist() == [[[54, 10]] * 3] * 2
    assert (points == 10).all()


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda image: image, "must be a function of"),
        ("flip", "must be a function of"),
        (lambda image, _: image, r"must return \(image, target\)"),
        (lambda image, target: (image / 255, target), r"returned float64\[48, 64, 3\]"),
        (lambda image, target: (image[1:], target), "Keep the picture's size"),
    ],
)
def test_a_function_of_the_wrong_form_is_refused(load, augment, message):
    with pytest.raises(anychip.Error, match=message):
        changed(load, "", augment=augment)


@pytest.mark.parametrize(
    "target",
    [
        0.5,
        np.ones((17, 2)),
        np.array([[0, 0.2, 0.2, 0.4, 0.4]]),
        np.array([[0, 30, 30, 8, 8]]),
        np.full((48, 64), 0.5),
        PHOTO,
        {"label": 1},
    ],
)
def test_targets_that_cannot_move_take_only_the_other_steps(load, target):
    data = [(PHOTO, target)] * 2
    with pytest.raises(anychip.ArgumentError, match="random_flip moves the picture"):
        load(data, "random_invert: , random_flip: horizontal")
    images, targets = first(load(data, "random_invert: {change_rate: 1}"))
    np.testing.assert_array_equal(images[0], 255 - PHOTO)
    np.testing.assert_equal(targets, first(load(data))[1])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("random_rotaton: {factor: 1}", "Unknown augmentation.*random_rotation"),
        ("random_rotation: {factr: 1}", "random_rotation: Unknown argument 'factr'"),
        ("random_rotation: {change_rate: 1}", "factor is missing"),
        ("random_rotation: {factor: 15}", "range -15 to 15. Keep it within -1 to 1"),
        ("random_rotation: {factor: [0.2, 0.1]}", r"\(low, high\)"),
        ("random_rotation: 0.1", "Its arguments are"),
        ("random_posterize: {bits: 2.5}", "whole numbers"),
        ("random_invert: {change_rate: 50}", "from 0 to 1"),
        ("random_rectangle_erasing: {color: [0, 0, 0]}", "fill_method uniform"),
        ("random_mosaic: ", "no one class"),
    ],
)
def test_a_mistake_in_the_config_is_refused(load, steps, message):
    with pytest.raises(anychip.ArgumentError, match=message):
        changed(load, steps)


def test_with_no_period_each_batch_comes_at_every_size(load):
    sizes = "random_periodic_resizing: {image_sizes: [[64, 48], [32, 24]]}"
    masks = np.arange(5)[:, None, None] * np.ones((48, 64), int)
    loader = load((np.stack([PHOTO] * 5), masks), sizes, batch_size=3, seed=0)
    batches = list(loader.batches(1))
    assert loader.steps == 4
    assert [batch.inputs.shape[:3] for batch in batches] == [b.targets.shape for b in batches]
    assert [batch.inputs.shape[2] for batch in batches] == [64, 32, 64, 32]
    rows = [batch.targets[:, 0, 0].tolist() for batch in batches]
    assert (rows[::2], sorted(rows[0] + rows[2])) == (rows[1::2], [0, 1, 2, 3, 4])


def test_the_docs_have_every_step_and_argument():

    page = (ROOT / "docs/guides/training/augmentation.md").read_text()
    arguments = {name for kind in KINDS.values() for name in attrs.fields_dict(kind)} - {"units"}
    assert [name for name in (*KINDS, *arguments) if f"`{name}`" not in page] == []
