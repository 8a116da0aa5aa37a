"""The forms that a calibration takes, and those that are refused."""

import itertools
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import anychip
from anychip.quantizing import inputs as reading
from anychip.testing import networks
from anychip.testing.pictures import encode
from tests.anychip.quantizing.models import cnn, inputs_used, nearest_centre, points
from tests.helpers import noise
from tests.video_clips import write_clip

RECIPE = anychip.Preprocess(16, 16, mean=0.5, std=0.25)
IMAGES = noise(12, 16, 16, 3)
ROWS = points(12)[0]
PAIR = """(float[N, 16] a, int64[N] b) => (float[N, 16] y) <int64[1] axis = {1}> {
    floats = Cast <to = 1> (b)
    column = Unsqueeze(floats, axis)
    sum = Add(a, column)
    y = MatMul(sum, w)
}"""


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, image in enumerate(IMAGES):
        Path(f"photos/{number:02}.png").write_bytes(encode(image, "png"))


def on_images(calibration, batch="N"):
    return anychip.quantize(cnn(batch), calibration, preprocess=RECIPE, max_drop=1)


def on_arrays(calibration, batch="N"):
    return anychip.quantize(nearest_centre(batch=batch), calibration, max_drop=1)


def test_every_form_of_images_gives_the_same_ranges(device):
    paths = sorted(Path("photos").iterdir())
    batch = device.preprocess(IMAGES, RECIPE)
    np.save("stack.npy", IMAGES)
    np.savez("labelled.npz", inputs=IMAGES, labels=np.zeros(12, int))
    forms = [
        paths,
        [path.read_bytes() for path in paths],
        list(map(PIL.Image.fromarray, IMAGES)),
        list(map(device.image, IMAGES)),
        IMAGES,
        batch,
        batch.numpy().astype("f8"),
        "stack.npy",
        "labelled.npz",
    ]
    expected = on_images("photos").quantization
    for form in forms:
        assert on_images(form).quantization == expected


def test_every_form_of_arrays_gives_the_same_ranges():
    np.savez("named.npz", anything=ROWS)
    forms = [list(ROWS), ROWS[:, None], ROWS.astype("f8"), ROWS.tolist(), {"x": ROWS}, "named.npz"]
    expected = on_arrays(ROWS).quantization
    for form in forms:
        assert on_arrays(form).quantization == expected


@pytest.mark.parametrize("batch", [1, 5])
def test_a_fixed_batch_takes_any_number(batch):
    assert inputs_used(on_arrays(ROWS, batch)) == inputs_used(on_images("photos", batch)) == 12


def test_a_stack_of_gray_images():
    assert inputs_used(on_images(IMAGES[..., 0])) == 12


def test_an_extra_axis_keeps_a_sequence_whole():
    graph = "(float[T, 16] x) => (float[T, 16] y) { a = Softmax <axis = 0> (x) y = MatMul(a, w) }"
    sequences = [points(20 + seed, seed)[0][None] for seed in range(9)]
    bundle = anychip.quantize(networks.parse(graph, w=np.eye(16, dtype="f4")), sequences)
    assert inputs_used(bundle) == 9
    assert bundle.quantization.ranges["a"][1] < 0.6  # One row alone would give 1.


def test_several_inputs():
    model, numbers = networks.parse(PAIR, w=np.eye(16, dtype="f4")), np.arange(12, dtype="i4") % 3
    np.savez("both.npz", a=ROWS, b=numbers)
    pairs = list(zip(ROWS, numbers, strict=True))
    forms = [(ROWS, numbers), pairs, [{"b": b, "a": a} for a, b in pairs], "both.npz"]
    first, *others = (anychip.quantize(model, form, max_drop=1).quantization for form in forms)
    assert others == [first] * 3
    with pytest.raises(anychip.InputError, match="lacks b"):
        anychip.quantize(model, ROWS)
    with pytest.raises(anychip.InputError, match=r"\[5, 12\] rows"):
        anychip.quantize(model, (ROWS, numbers[:5]))


def test_an_endless_source_is_cut_short(monkeypatch):
    monkeypatch.setattr(reading, "MOST_INPUTS", 40)
    assert inputs_used(on_arrays(points(7, seed)[0] for seed in itertools.count())) == 40


@pytest.mark.parametrize("name", ["clip.mp4", "clip.h264"])
def test_frames_come_from_the_whole_video(name, device, monkeypatch):
    write_clip(name, frames=40)
    monkeypatch.setattr(reading, "_MOST_FRAMES", 10)
    frames = itertools.islice(device.video(name), 0, None, 4)
    assert on_images(name).quantization == on_images(frames).quantization


def test_an_open_video(device):
    write_clip("clip.mp4")
    assert inputs_used(on_images(device.video("clip.mp4"))) == 12


def test_a_broken_photo_is_named_and_left_out(caplog):
    Path("photos/03.png").write_bytes(encode(IMAGES[3], "png")[:200])
    assert inputs_used(on_images("photos")) == 11
    assert "leaves out 1 of 12 images" in caplog.text
    assert "03.png" in caplog.text
    for number in range(8):
        Path(f"photos/{number:02}.png").write_bytes(b"")
    with pytest.raises(anychip.ImageError, match="8 of 12 images cannot be read"):
        on_images("photos")


def with_value(value):
    rows = ROWS.astype("f8")
    rows[4, 2] = value
    return rows


@pytest.mark.parametrize(
    ("calibration", "error", "message"),
    [
        ([], anychip.InputError, "too few inputs: 0"),
        (ROWS[:3], anychip.InputError, "too few inputs: 3"),
        (ROWS[[0] * 50], anychip.InputError, "all alike"),
        (ROWS[0] + ROWS * 1e-5, anychip.InputError, "all alike"),
        (ROWS[[0, 1] * 25], anychip.InputError, "only 2 are different"),
        (with_value(np.nan), anychip.InputError, r"NaN or infinite values in .*\[4\]"),
        (with_value(1e300), anychip.InputError, "NaN or infinite"),
        (ROWS[:, :9], anychip.InputError, r"not shape \[12, 9\]"),
        (ROWS.astype("u1"), anychip.InputError, "not uint8"),
        ("photos", anychip.RecipeError, "no recipe for images"),
        ("missing", anychip.FileError, "missing"),
        ("", anychip.ArgumentError, "path is empty"),
        (None, anychip.ArgumentError, "not None"),
    ],
)
def test_bad_arrays(calibration, error, message):
    with pytest.raises(error, match=message):
        on_arrays(calibration)


@pytest.mark.parametrize(
    ("calibration", "error", "message"),
    [
        (IMAGES[0] // 2 + IMAGES // 64, anychip.InputError, "all alike"),
        (IMAGES // 64, anychip.InputError, "all alike"),
        (
            IMAGES.transpose(0, 3, 1, 2).astype("f4"),
            anychip.InputError,
            "not what the recipe gives",
        ),
        (["photos", "missing.jpg"], anychip.FileError, "missing.jpg"),
    ],
)
def test_bad_images(calibration, error, message):
    with pytest.raises(error, match=message):
        on_images(calibration)


def test_nan_inside_the_float_model_names_the_input_and_the_layer():
    graph = "(float[N, 16] x) => (float[N, 16] y) { root = Sqrt(x) y = MatMul(root, w) }"
    with pytest.raises(anychip.ModelError, match=r"calibration\[\d+\].* layer 'y' .* NaN"):
        anychip.quantize(networks.parse(graph, w=np.eye(16, dtype="f4")), ROWS)


def test_a_file_of_text_is_not_taken_for_images(tmp_path):
    np.save(tmp_path / "rows.npy", np.full((20, 16), "0.5"))
    with pytest.raises(anychip.InputError, match=r"rows\.npy holds <U3"):
        anychip.quantize(nearest_centre(), tmp_path / "rows.npy")
