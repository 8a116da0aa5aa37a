"""Checks that test_sanitizers.py runs on a sanitized build: any_array.py MODULE_FILE CHECK."""

import contextlib
import importlib.util
import sys

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

specification = importlib.util.spec_from_file_location("anychip_cpu._native", sys.argv[1])
native = sys.modules[specification.name] = importlib.util.module_from_spec(specification)

import anychip  # noqa: E402
from anychip.hal import Pixels, Yuv  # noqa: E402
from anychip.runtime.device import runtime_of  # noqa: E402
from anychip_cpu import kernels, memory  # noqa: E402

assert kernels._native is native
memory._SMALL_BYTES = 1 << 62  # A pooled block has room to spare, which would hide an overrun.

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
DEVICES = [anychip.open(f"cpu,simd={simd}") for simd in native.instruction_sets()]
sides = st.integers(1, 9) | st.integers(1, 150)


@st.composite
def strided(draw, shape):
    """An array with any strides, on a block that has not one byte more than it needs."""
    packed = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    strides = [
        draw(st.sampled_from([p, p, p, -p, p + 1, 0, 1]) | st.integers(-70, 70)) for p in packed
    ]
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    before, after = -sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    block = np.random.default_rng(0).integers(0, 256, before + after + 1, np.uint8)
    return np.ndarray(shape, np.uint8, block, before, strides)


@st.composite
def images(draw):
    format = draw(st.sampled_from(["rgb", "bgr", "gray", "nv12"]))
    width, height = draw(sides), draw(sides)
    if format == "nv12":
        row_bytes, rows = (
            width + width % 2 + draw(st.integers(0, 3)),
            height + draw(st.integers(0, 3)),
        )
        keys = {"size": (width, height), "strides": (row_bytes, rows)}
        return draw(strided((rows + (rows + 1) // 2, row_bytes))), format, keys
    channels = () if format == "gray" else (draw(st.sampled_from([3, 4])),)
    return draw(strided((height, width, *channels))), format, {}


recipes = st.builds(
    anychip.Preprocess,
    sides,
    sides,
    fit=st.sampled_from(["stretch", "letterbox", "crop"]),
    crop_fraction=st.just(1) | st.floats(0.01, 1),
    filter=st.sampled_from(["nearest", "bilinear", "bicubic"]),
    antialias=st.booleans(),
    channels=st.sampled_from(["rgb", "bgr", "gray"]),
    layout=st.sampled_from(["nchw", "nhwc"]),
    dtype=st.sampled_from(["float32", "float16", "uint8"]),
)


def results(device, image, recipe, x, y):
    corner = image.crop(x, y, image.width - x, image.height - y)
    boxed = image.letterbox(*recipe.size, filter=recipe.filter, antialias=recipe.antialias)
    made = [device.preprocess([image], recipe), image.paste(corner, 0, 0), boxed]
    views = image.crops([[x, y, *image.size], [x // 2, y // 2, x, y]])
    made.append(device.preprocess(views, recipe))
    return [each.numpy().tobytes() for each in made] + [image.numpy("nv12").tobytes()]


@settings(seeded, max_examples=1200)
@given(images(), recipes, st.data())
def strides_and_instruction_set_change_nothing(source, recipe, data):
    array, format, keys = source
    reference = DEVICES[-1].image(array.copy(), format, **keys)
    x, y = (data.draw(st.integers(0, side - 1)) for side in reference.size)
    expected = results(DEVICES[-1], reference, recipe, x, y)
    for device in DEVICES:
        image = device.image(array, format, copy=False, **keys)
        assert results(device, image, recipe, x, y) == expected


@settings(seeded, max_examples=400)
@given(sides, sides, recipes, st.data())
def three_planes_give_the_bits_of_nv12(width, height, recipe, data):
    half = (height + 1) // 2, (width + 1) // 2
    planes = [data.draw(strided(shape)) for shape in ((height, width), half, half)]
    pixels = Pixels.from_planes(*planes, (width, height), Yuv())
    reference = DEVICES[-1].image(pixels.to_array(), "nv12", size=(width, height))
    x, y = (data.draw(st.integers(0, side - 1)) for side in reference.size)
    expected = results(DEVICES[-1], reference, recipe, x, y)
    for device in DEVICES:
        assert results(device, anychip.Image(runtime_of(device), pixels), recipe, x, y) == expected


@settings(seeded, max_examples=300)
@given(sides, st.integers(1, 9), st.sampled_from([3, 4, 5]), st.booleans(), st.data())
def picked_pixels_stay_in_their_rows(width, height, ratio, is_nearest, data):
    size = ratio * width, ratio * height
    half = (size[1] + 1) // 2, (size[0] + 1) // 2
    planes = [data.draw(strided(shape)) for shape in (size[::-1], half, half)]
    pixels = Pixels.from_planes(*planes, size, Yuv())
    recipe = anychip.Preprocess(width, height, filter="nearest" if is_nearest else "bilinear")
    x, y = (data.draw(st.integers(0, side - 1)) for side in size)
    made = [
        results(device, image, recipe, x, y)
        for device in DEVICES
        for image in (
            anychip.Image(runtime_of(device), pixels),
            device.image(pixels.to_array(), "nv12", size=size),
        )
    ]
    assert all(each == made[-1] for each in made)


@settings(seeded, max_examples=150)
@given(st.integers(200, 1500), st.integers(1, 20), sides, sides, st.booleans(), st.data())
def long_rows_are_filtered_in_bands(width, height, new_width, new_height, antialias, data):
    array = data.draw(strided((height, width, 3)))
    recipe = anychip.Preprocess(new_width, new_height, filter="bicubic", antialias=antialias)
    made = [device.preprocess([array], recipe).numpy().tobytes() for device in DEVICES]
    assert all(each == made[-1] for each in made)


@settings(seeded, max_examples=200)
@given(sides, sides, st.data())
def each_row_of_yuyv_gives_the_bits_of_nv12(width, height, data):
    frame = data.draw(strided((height, (width + 1) // 2 * 4)))
    nv12 = np.vstack([frame[:, 0::2].repeat(2, 0), frame[:, 1::2]])
    expected = DEVICES[-1].image(nv12, "nv12").numpy()[::2, :width]
    for device in DEVICES:
        image = device.image(frame, "yuyv", size=(width, height))
        np.testing.assert_array_equal(image.numpy(), expected)


@settings(seeded, max_examples=300)
@given(sides, sides, sides, sides, st.sampled_from(["nearest", "bilinear", "bicubic"]), st.data())
def paired_channels_resize_as_each_alone(width, height, new_width, new_height, filter, data):
    pairs = data.draw(strided((height, width, 2)))
    both = kernels.resize_plane(pairs, new_width, new_height, filter)
    for c in (0, 1):
        alone = kernels.resize_plane(pairs[..., c], new_width, new_height, filter)
        np.testing.assert_array_equal(both[..., c], alone)


integers = st.integers(-3, 40) | st.sampled_from([-(2**31), 2**31 - 1, 2**30 + 1, 2**24, 2**40])
floats = st.floats() | st.floats(0, 40)
dtypes = st.sampled_from(["u1"] * 6 + ["f2", "f4", "f8", "i1", ">f4"])
shapes = st.lists(st.just(3) | st.integers(0, 40), max_size=3)
arrays = st.builds(np.zeros, shapes, dtypes)
matrices = st.builds(np.full, st.just((3, 4)), st.floats(-1.29, 1.29) | floats) | arrays
spans = st.tuples(st.floats(0, 1) | floats, floats, integers, integers)
formats = st.sampled_from(["rgb", "bgr", "gray", "nv12", "pairs", ""])


@settings(seeded, max_examples=2500)
@given(st.data())
def the_module_checks_its_own_arguments(data):
    """A sound call with one or two arguments spoilt, as a mistake in the SDK would spoil them."""
    nv12 = (np.zeros((10, 34), "u1"), 33, 20, np.eye(3, 4), 16)
    half = np.zeros((10, 17), "u1")
    sources = [
        (np.zeros((20, 34), "u1"), "nv12", nv12),
        (np.zeros((20, 33), "u1"), "nv12", ((half, half), *nv12[1:])),
        (np.zeros((20, 33, 3), "u1"), "rgb", None),
    ]
    source = data.draw(st.sampled_from(sources))
    planes = st.lists(st.just(half) | arrays, max_size=3).map(tuple)
    filter, antialias = (
        data.draw(st.sampled_from(["nearest", "bilinear", "bicubic"])),
        data.draw(st.booleans()),
    )
    canvas = ("rgb", True, (0, 0, 0), (1, 1, 1), (0, 0, 0))
    call = [
        *source,
        (0, 33, 35, 1),
        (0, 20, 9, -1),
        filter,
        antialias,
        np.zeros((3, 9, 37), "f4"),
        canvas,
    ]
    spoilers = {
        0: arrays,
        1: formats,
        2: st.tuples(st.just(nv12[0]) | arrays, integers, integers, matrices, st.integers(0, 255))
        | planes.map(lambda chroma: (chroma, *nv12[1:]))
        | st.none(),
        3: spans,
        4: spans,
        7: arrays,
        8: st.tuples(
            formats, st.booleans(), st.just((0, 0, 0)), *[st.tuples(floats, floats, floats)] * 2
        ),
    }
    for position in data.draw(st.lists(st.sampled_from(list(spoilers)), min_size=1, max_size=2)):
        call[position] = data.draw(spoilers[position])
    for simd in native.instruction_sets():
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            native.render(*call, simd)
    row = [1, 1, 32, 19, 35, 9, 1, -1]
    row[data.draw(st.integers(0, 7))] = data.draw(integers)
    table = data.draw(st.just(np.array(row).astype("i4")) | arrays)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        native.render_regions(*call[:3], table, filter, antialias, call[7][None], call[8], simd)
    with contextlib.suppress(ValueError):
        out = data.draw(st.just(np.zeros(1020, "u1")) | arrays)
        native.pack_nv12(call[0], data.draw(matrices), out, simd)


def extreme_shapes_keep_their_level():
    for (width, height), size in [
        ((70000, 1), (1, 900)),
        ((1, 70000), (900, 1)),
        ((1, 1), (1024, 700)),
        ((1 << 20, 1), (3, 2)),
    ]:
        for device in DEVICES:
            image = device.image(np.broadcast_to(np.uint8(255), (height, width, 3)), copy=False)
            for filter in ("nearest", "bilinear", "bicubic"):
                for antialias in (False, True):
                    assert (
                        image.resize(*size, filter=filter, antialias=antialias).numpy().min() == 255
                    )


def overrun():
    """An array that lies about its size, to show that the sanitizer is watching."""
    lie = np.lib.stride_tricks.as_strided(np.zeros(3000, np.uint8), (11, 100, 3), (300, 3, 1))
    # The portable kernels, as it cannot see a masked load. guard_pages.py checks those.
    DEVICES[-1].image(lie, copy=False).resize(50, 50)


if __name__ == "__main__":
    globals()[sys.argv[2]]()
