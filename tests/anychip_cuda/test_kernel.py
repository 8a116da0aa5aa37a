import contextlib
import inspect
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from triton.runtime.interpreter import InterpreterBuilder

import anychip
from anychip.testing import oracles
from anychip.testing.pictures import encode, photo, tagged
from anychip_cuda import kernel, readers, renderer, taps, toolkit
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import GpuSurface
from anychip_sim.cuda import backend, interpreter
from benchmarks import cuda_kernel
from tests.helpers import largest_error, noise, python, slow

sides = st.integers(1, 6) | st.integers(1, 40)
recipes = st.builds(
    anychip.Preprocess,
    st.integers(4, 40),
    st.integers(4, 40),
    fit=st.sampled_from(["stretch", "letterbox", "crop"]),
    crop_fraction=st.sampled_from([1, 0.7]),
    fill=st.just((10, 200, 90)),
    filter=st.sampled_from(["nearest", "bilinear", "bicubic"]),
    antialias=st.booleans(),
    channels=st.sampled_from(["rgb", "bgr", "gray"]),
    layout=st.sampled_from(["nchw", "nhwc"]),
    dtype=st.sampled_from(["float32", "float16", "uint8"]),
    scale=st.just(1),
)
images = st.tuples(st.sampled_from(["rgb", "bgr", "gray", "nv12"]), sides, sides)


def image(device, format, width, height):
    if format != "nv12":
        return device.image(noise(height, width, *[3] * (format != "gray")), format)
    frame = noise((height + 1) // 2 * 3, width + width % 2)
    return device.image(frame, "nv12", size=(width, height), matrix="bt709")


@pytest.fixture
def card_sized(mocker):
    """With the card's own block size, where every access must lie inside a tensor."""
    mocker.patch.object(backend, "_BLOCK", toolkit.BLOCK)
    spans, data_ptr = [], torch.Tensor.data_ptr

    def noting(tensor):
        storage = tensor.untyped_storage()
        spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        return data_ptr(tensor)

    def checking(access):
        def checked(builder, pointers, *rest):
            places = pointers.data[rest[access == "store"].data][:, None]
            size = pointers.get_element_ty().primitive_bitwidth // 8
            starts, ends = np.array(list(set(spans)), "u8").T
            assert ((starts <= places) & (places + size <= ends)).any(1).all(), f"a stray {access}"
            if pointers.data.ndim == 3:  # The kernel tells the compiler that these are aligned.
                assert not (pointers.data[..., 0] % 16).any(), f"a misaligned {access}"
            return real(builder, pointers, *rest)

        real = getattr(InterpreterBuilder, f"create_masked_{access}")
        mocker.patch.object(InterpreterBuilder, f"create_masked_{access}", checked)

    mocker.patch.object(torch.Tensor, "data_ptr", noting)
    checking("load")
    checking("store")

    @contextlib.contextmanager
    def open_device():
        spans.clear()
        with anychip.open("cuda-sim,fallback=error") as device:
            yield device

    return open_device


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(images, min_size=1, max_size=3), recipes)
def test_a_mixed_batch_matches_cpu_and_stays_in_bounds(card_sized, device, batch, recipe):
    with card_sized() as gpu:
        ours, theirs = (
            d.preprocess([image(d, *each) for each in batch], recipe).numpy() for d in (gpu, device)
        )
    # Each side rounds NV12's colours, and then the result, in its own arithmetic.
    assert largest_error(ours, theirs) <= 1 + any(format == "nv12" for format, _, _ in batch)


@pytest.fixture
def calls(monkeypatch):
    """How often the kernel calls each of its functions."""
    count, call = Counter(), interpreter._call

    def counting(function, *arguments, **constants):
        count[function.fn.__name__] += 1
        return call(function, *arguments, **constants)

    monkeypatch.setattr(interpreter, "_call", counting)
    return count


def stored(array, offset=0):
    """A tensor that ends where its storage does, and starts this far past an aligned address."""
    memory = torch.zeros(array.size + 64, dtype=torch.uint8).numpy()[offset:][: array.size]
    memory[:] = array.ravel()
    return torch.from_numpy(memory).view(array.shape)


def laid_out(layout, width, height, offset):
    """A tensor of noise, and its format."""
    if layout == "planar":
        return stored(noise(3, height, width), offset).permute(1, 2, 0), "rgb"
    if layout == "rgba":
        return stored(noise(height, width, 4), offset)[..., :3], "rgb"
    shape = {"gray": (height, width), "nv12": (height * 3 // 2, width)}.get(layout)
    return stored(noise(*shape or (height, width, 3)), offset), layout


def both(gpu, device, sources, recipe, boxes=None):
    results = []
    for each, take in (gpu, lambda tensor: tensor), (device, torch.Tensor.numpy):
        batch = [each.image(take(tensor), format, copy=False) for tensor, format in sources]
        results.append(each.preprocess(batch[0].crops(boxes) if boxes else batch, recipe).numpy())
    return results


READERS = {
    "rgb": "read_interleaved",
    "bgr": "read_interleaved",
    "planar": "read_planes",
    "gray": "read_planes",
    "nv12": "read_nv12",
    "rgba": "read_bytes",
}


@pytest.mark.parametrize("layout", READERS)
@pytest.mark.parametrize(
    ("width", "offset", "options"),
    [
        (96, 0, {"antialias": True}),
        (82, 0, {"layout": "nhwc", "channels": "bgr", "dtype": "uint8"}),
        (66, 7, {"filter": "bicubic", "antialias": True, "dtype": "float16"}),
        (96, 13, {"filter": "bicubic", "channels": "gray"}),
    ],
)
def test_each_reader_matches_cpu_and_stays_in_bounds(
    card_sized, device, calls, mocker, layout, width, offset, options
):
    mocker.patch.object(renderer, "_ENOUGH_PROGRAMS", 1)  # so that a program makes several tiles
    recipe = anychip.Preprocess(41, 30, "letterbox", fill=(10, 200, 90), scale=1, **options)
    with card_sized() as gpu:
        ours, theirs = both(gpu, device, [laid_out(layout, width, 34, offset)], recipe)
    assert largest_error(ours, theirs) <= 1 + (layout == "nv12")
    assert calls[READERS[layout]]
    assert bool(calls["skip"]) == ((width, offset) != (96, 0) and layout != "rgba")


@pytest.mark.parametrize("layout", ["rgb", "planar", "nv12"])
def test_wide_crops_at_each_corner_stay_in_bounds(card_sized, device, calls, layout):
    boxes = [(0, 0, 50, 18), (2, 0, 51, 19), (20, 16, 70, 34), (21, 15, 70, 34), (36, 2, 70, 34)]
    recipe = anychip.Preprocess(32, 16, antialias=True, scale=1)
    with card_sized() as gpu:
        ours, theirs = both(gpu, device, [laid_out(layout, 70, 34, 3)], recipe, boxes)
    assert largest_error(ours, theirs) <= 1 + (layout == "nv12")
    assert calls[READERS[layout]]


@pytest.mark.parametrize("size", [(70, 150), (150, 40)], ids=["rows-first", "columns-first"])
def test_every_layout_in_one_batch_in_either_order_of_passes(card_sized, device, mocker, size):
    mocker.patch.object(renderer, "_ENOUGH_PROGRAMS", 1)
    sources = [laid_out(layout, *size, 5) for layout in ("bgr", "planar", "nv12")]
    recipe = anychip.Preprocess(40, 20, filter="bicubic", antialias=True, channels="bgr", scale=1)
    with card_sized() as gpu:
        ours, theirs = both(gpu, device, sources, recipe)
    assert largest_error(ours[:2], theirs[:2]) <= 1
    assert largest_error(ours[2], theirs[2]) <= 2


def test_the_bounds_check_sees_a_planted_overrun(card_sized, mocker):
    band = taps.band

    def too_low(*arguments):
        made = band(*arguments)
        made.table[len(made.table) - made.lines :] += 90
        return made

    mocker.patch.object(taps, "band", too_low)
    with card_sized() as gpu, pytest.raises(anychip.DeviceError, match="a stray load"):
        gpu.image(noise(20, 20, 3)).resize(15, 15)


def test_the_bounds_check_sees_a_wide_load_on_rows_too_short_for_it(card_sized, device, mocker):
    mocker.patch.object(readers, "OVERREACH", 0)
    with card_sized() as gpu, pytest.raises(anychip.DeviceError, match="a stray load"):
        both(gpu, device, [laid_out("gray", 2, 34, 1)], anychip.Preprocess(2, 34))


@pytest.mark.parametrize("size", [(30000, 2), (2, 30000)])
def test_a_huge_reduction_keeps_its_small_weights(gpu, size):
    bright = 255 - noise(*size[::-1]) // 64
    ours = gpu.image(bright, "gray").resize(1, 1, antialias=True).numpy()
    assert np.abs(ours - bright.mean()).max() < 0.6


def test_nv12s_colours_are_rounded_to_the_nearest_level(card_sized):
    frame, yuv = noise(51, 96), anychip.hal.Yuv("bt709")
    u, v = (np.kron(frame[34:, i::2], np.ones((2, 2))) for i in range(2))
    samples = np.stack([np.maximum(frame[:34], 16), u, v, np.ones_like(u)], 2)
    with card_sized() as gpu:
        source = gpu.image(frame, "nv12", matrix="bt709")
        ours = gpu.preprocess([source], anychip.Preprocess(96, 34, layout="nhwc", scale=1)).numpy()
    assert np.abs(ours[0] - (samples @ yuv.to_rgb().T).clip(0, 255)).max() < 0.501


def test_float16_factors_rarely_change_a_level(gpu):
    pixels = noise(150, 211, 3)
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].double()
    exact = torch.nn.functional.interpolate(planes, (101, 97), mode="bilinear", antialias=True)
    ours = gpu.image(pixels).resize(97, 101, antialias=True).numpy()
    assert np.abs(ours - exact[0].permute(1, 2, 0).numpy()).max() < 0.6


@pytest.mark.parametrize("order", [[0], [0, 1, 2, 3], [3, 2, 1, 0], [1, 1], [2, 0, 3]])
def test_a_run_is_uploaded_once_and_never_waits(mocker, order):
    card = Gpu(backend.CudaSimBackend.vendor_libraries(mocker.Mock()), 0)
    drawer, size = renderer.Renderer(card), anychip.hal.Size(9, 6)
    upload, wait = mocker.spy(card, "upload"), mocker.spy(card.cuda.Stream, "synchronize")
    batches = [torch.from_numpy(noise(4, 6, 9, 3) // divisor) for divisor in (1, 2)]
    for is_first, frames in zip([True, False], batches, strict=True):
        upload.reset_mock()
        first = GpuSurface(frames[order[0]], "rgb", size)
        offsets = (np.array(order) - order[0]) * frames.stride(0)
        run = renderer.Run(first.addressing, None, anychip.hal.Placement.unchanged(size), offsets)
        with card.work():
            wait.reset_mock()
            out = drawer.render([run], anychip.hal.Resampling(), renderer.Canvas("rgb"))
            assert not wait.called
        assert upload.called == is_first
        np.testing.assert_array_equal(out, frames[order])


def test_the_estimate_counts_the_trips_that_the_kernel_makes(card_sized, calls, mocker):
    mocker.patch.object(renderer, "_ENOUGH_PROGRAMS", 12)
    estimated, getitem = Counter(), interpreter.Interpreted.__getitem__

    def estimating(function, grid):
        def launch(*arguments, **constants):
            names = inspect.signature(kernel.render).parameters
            named = dict(zip(names, arguments, strict=False)) | constants
            estimated.update(cuda_kernel.trips(named))
            getitem(function, grid)(*arguments, **constants)

        return launch

    mocker.patch.object(interpreter.Interpreted, "__getitem__", estimating)
    with card_sized() as gpu:
        batch = [gpu.image(stored(noise(40, width, 3)), copy=False) for width in (192, 171)]
        gpu.preprocess(batch, anychip.Preprocess(128, 64, "letterbox", antialias=True))
    assert estimated == {
        "programs": calls["_source"],
        "tiles": calls["_resize"],
        "bare tiles": calls["write"] - calls["_resize"],
        "new passes": calls["_to_factors"] - calls["_source"],
        "kept passes": calls["_add_horizontal"] - calls["_to_factors"] + calls["_source"],
        "byte chunks": calls["read_bytes"],
        "aligned chunks": calls["read_interleaved"] - calls["_load_unaligned"],
        "unaligned chunks": calls["_load_unaligned"],
    }


def test_a_batch_of_any_sizes_and_turns_is_one_decode_and_one_launch(gpu, device, mocker):
    from anychip_sim.cuda import codecs

    decode, launch = mocker.spy(codecs, "decode_jpeg"), mocker.spy(renderer, "launch")
    files = [encode(photo(40 + 3 * turn, 30), "jpeg", exif=tagged(turn)) for turn in range(1, 9)]
    recipe = anychip.Preprocess(24, 24, "letterbox", scale=1)
    ours, theirs = (d.preprocess([*files, photo(9, 50)], recipe).numpy() for d in (gpu, device))
    assert largest_error(ours, theirs) <= 1
    assert (decode.call_count, launch.call_count, gpu.stats.fallbacks) == (1, 1, 0)


@pytest.mark.parametrize("size", [(40, 200), (200, 40)], ids=["rows-first", "columns-first"])
def test_bicubic_clips_between_its_passes_in_pillows_order(gpu, size):
    edges = np.kron(noise(size[1] // 4, size[0] // 4, 3) > 127, np.full((4, 4, 1), 255, np.uint8))
    ours = gpu.image(edges).resize(70, 70, filter="bicubic", antialias=True).numpy()
    assert largest_error(ours, oracles.resize(edges, 70, 70, "bicubic", True)) <= 1


@pytest.mark.parametrize("antialias", [False, True])
def test_nearest_takes_the_very_pixels_that_its_library_does(antialias):
    for samples in range(1, 60):
        ramp = np.arange(samples, dtype=np.uint8)[None]
        for resized in range(1, 60):
            axis = taps.Axis(samples, resized, 0, resized)
            band = taps.band(axis, anychip.hal.Resampling("nearest", antialias), skips=False)
            ours = band.table[-resized:] - 1  # An output's only sample is the last that it needs.
            assert (ours == oracles.resize(ramp, resized, 1, "nearest", antialias)[0]).all()


@pytest.mark.parametrize(("capability", "target"), [(80, "sm_80"), (90, "sm_90a")])
@pytest.mark.parametrize(("which", "count"), [("some", 3), slow("rgb", 36), slow("nv12", 36)])
def test_the_kernel_compiles_for_real_cards_with_no_spills(
    tmp_path, monkeypatch, capability, target, which, count
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    done = python("-m", "tests.anychip_cuda.compile_for_cards", capability, which)
    assert done.stdout.splitlines() == [f"{target} spills 0 bytes"] * count, done.stderr


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(images, st.lists(st.tuples(*[st.integers(0, 40)] * 4), min_size=1, max_size=3), recipes)
def test_views_match_cpu_and_stay_in_bounds(card_sized, device, source, boxes, recipe):
    with card_sized() as gpu:
        ours, theirs = (
            d.preprocess(image(d, *source).crops(boxes), recipe).numpy() for d in (gpu, device)
        )
    assert largest_error(ours, theirs) <= 1 + (source[0] == "nv12")


def test_views_are_one_launch_and_equal_crops(gpu, mocker):
    frame, recipe = image(gpu, "nv12", 60, 40), anychip.Preprocess(24, 24, "letterbox")
    rectangles = [(2, 4, 20, 10), (3, 4, 21, 10), (2, 5, 20, 11), (33, 17, 27, 23), (1, 1, 8, 6)]
    expected = gpu.preprocess([frame.crop(*each) for each in rectangles], recipe).numpy()
    launch = mocker.spy(renderer, "launch")
    boxes = torch.tensor([(x, y, x + width, y + height) for x, y, width, height in rectangles])
    np.testing.assert_array_equal(gpu.preprocess(frame.crops(boxes), recipe), expected)
    assert (launch.call_count, gpu.stats.fallbacks) == (1, 0)
