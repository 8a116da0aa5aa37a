"""Frames that are alike are one job, the host does not wait for it, and arrays stay on the card."""

import gc
import weakref

import numpy as np
import onnx.parser
import pytest
import torch

import anychip
from anychip._support import trace
from anychip_cuda.driver import CudaDriver
from anychip_cuda.gpu import Gpu
from anychip_cuda.renderer import Renderer
from anychip_sim.cuda import runtime
from tests.helpers import noise

RECIPE = anychip.Preprocess(12, 10, "letterbox", mean=0.4, std=0.3)
PIXELS = noise(5, 18, 30, 3)


def model_of(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')


class Foreign:
    """An array of a library that is not torch."""

    def __init__(self, tensor):
        self.ndim = tensor.ndim
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def nv12_frames(gpu, batch):
    return [gpu.image(frame).convert("nv12") for frame in batch]


FORMS = {
    "a batch": lambda _, batch: batch,
    "planes": lambda _, batch: batch.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1),
    "every other frame, cut": lambda _, batch: batch[::2, 1:, 3:],
    "one frame repeated": lambda _, batch: batch[:1].expand(3, -1, -1, -1),
    "gray": lambda _, batch: batch[..., :1],
    "tensors": lambda _, batch: [batch[at].clone() for at in (3, 0, 4, 1)],
    "images": lambda gpu, batch: tuple(gpu.image(frame, "bgr") for frame in batch),
    "nv12": nv12_frames,
}


@pytest.mark.parametrize("form", FORMS)
def test_frames_that_are_alike_are_one_run_with_each_ones_result(gpu, mocker, form):
    frames = FORMS[form](gpu, torch.tensor(PIXELS))
    alone = [gpu.preprocess([frame, PIXELS[0]], RECIPE) for frame in frames]
    render, before = mocker.spy(Renderer, "render"), gpu.stats.operations["preprocess"]
    batch = gpu.preprocess(frames, RECIPE)
    assert [len(run.offsets) for run in render.call_args.args[1]] == [len(frames)]
    np.testing.assert_array_equal(batch, [each.numpy()[0] for each in alone])
    assert batch.geometry == tuple(each.geometry[0] for each in alone)
    assert len(batch) == len(batch.source) == gpu.stats.operations["preprocess"] - before


@pytest.mark.parametrize(
    "other",
    [
        lambda frame: frame[1:],
        lambda frame: frame.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        lambda frame: frame[..., :1].expand(-1, -1, 3),
        lambda frame: frame.numpy(),
    ],
)
@pytest.mark.parametrize("as_images", [False, True])
def test_frames_that_differ_are_each_read_in_their_own_way(gpu, other, as_images):
    frames = [torch.tensor(PIXELS[0]), other(torch.tensor(PIXELS[1]))]
    frames = [gpu.image(frame, copy=False) for frame in frames] if as_images else frames
    expected = [gpu.preprocess([frame], RECIPE).numpy()[0] for frame in frames]
    np.testing.assert_array_equal(gpu.preprocess(frames, RECIPE), expected)


def test_a_stack_keeps_each_images_own_geometry_and_the_list_as_it_was(gpu):
    whole = gpu.image(PIXELS[0])
    frames = [whole.crop(2, 2, 10, 10), whole.resize(10, 10)]
    kept, batch = tuple(frames), gpu.preprocess(frames, RECIPE)
    frames.clear()
    assert batch.source == kept
    assert [geometry.steps[0] for geometry in batch.geometry] == [k.geometry.steps[0] for k in kept]


@pytest.mark.parametrize("frames", [torch.zeros(2, 4, 4, 3), torch.zeros(2, 3, 8, 8).byte()])
def test_a_batch_that_is_not_pixels_gets_the_usual_error(gpu, frames):
    with pytest.raises(anychip.ArgumentError, match=r"uint8|channels last"):
        gpu.preprocess(frames, RECIPE)


def test_a_model_takes_a_batch_of_frames_as_one_run(gpu, mocker):
    text = "(float[N, 3, 10, 12] x) => (float[N, 3, 10, 12] y) { y = Neg(x) }"
    model, frames = gpu.load(model_of(text), preprocess=RECIPE), torch.tensor(PIXELS)
    expected, render = gpu.preprocess(list(PIXELS), RECIPE), mocker.spy(Renderer, "render")
    outputs = model(frames)
    assert len(render.call_args.args[1]) == 1
    np.testing.assert_array_equal(outputs[0], -expected.numpy())
    assert outputs.geometry == expected.geometry


@pytest.mark.parametrize("frames", [torch.tensor(PIXELS), list(PIXELS)], ids=["stack", "jobs"])
def test_the_host_waits_only_when_it_reads_the_result(gpu, mocker, frames):
    waits = [mocker.spy(kind, "synchronize") for kind in (runtime.Stream, runtime.Event)]
    ordering = mocker.spy(runtime.Stream, "wait_event")
    batch = gpu.preprocess(frames, RECIPE)
    assert [wait.call_count for wait in waits] == [0, 0]
    written = ordering.call_args.args[1]
    ordering.reset_mock()
    batch.numpy()
    assert ordering.call_args.args[1] is written
    assert waits[0].call_count == 1


def test_a_models_stream_follows_the_kernel_that_writes_its_input(gpu, mocker):
    text = "(float[N, 3, 10, 12] x) => (float[N, 3, 10, 12] y) { y = Neg(x) }"
    model, ordering = gpu.load(model_of(text)), mocker.spy(runtime.Stream, "wait_event")
    batch = gpu.preprocess(torch.tensor(PIXELS), RECIPE)
    written = ordering.call_args.args[1]
    ordering.reset_mock()
    model(batch)
    assert ordering.call_args.args[1] is written


def test_it_waits_for_another_librarys_frames_and_under_a_trace(gpu, mocker):
    wait, frames = mocker.spy(runtime.Stream, "synchronize"), torch.tensor(PIXELS)
    gpu.preprocess(Foreign(frames), RECIPE)
    assert wait.call_count == 1
    with trace.recording():
        gpu.preprocess(frames, RECIPE)
    assert wait.call_count == 2


def test_frames_are_kept_until_the_kernel_is_done_and_only_so_many_batches(gpu):
    frame = torch.tensor(PIXELS[0])
    reference = weakref.ref(frame)
    gpu.preprocess([frame], RECIPE)
    del frame
    gc.collect()
    assert reference() is not None
    for _ in range(5):
        gpu.preprocess([torch.tensor(PIXELS[1])], RECIPE)
    assert reference() is None


@pytest.mark.parametrize("batch", ["N", "4"])
@pytest.mark.parametrize("way", ["map", "stream", "run_each"])
def test_arrays_on_the_card_stay_there(gpu, mocker, batch, way):
    model = gpu.load(model_of(f"(float[{batch}, 2] x) => (float[{batch}, 2] y) {{ y = Neg(x) }}"))
    rows, buffer = torch.arange(14.0).view(7, 2), torch.zeros(2)
    copies = [mocker.spy(Gpu, name) for name in ("upload", "download")]
    if way == "run_each":
        results = model.run_each(rows)[0]
    else:
        outputs = getattr(model, way)(buffer.copy_(row) for row in rows)
        outputs = (each.outputs for each in outputs) if way == "stream" else outputs
        results = np.concatenate([each[0] for each in outputs])
    np.testing.assert_array_equal(results, -rows)
    assert [copy.call_count for copy in copies] == [0, 0]


def test_an_array_that_runs_at_once_is_not_copied_on_the_card(gpu, mocker):
    text = "(float[N, 3, 10, 12] x, float[N, 2] z) => (float[N, 2] y) { y = Neg(z) }"
    beside = gpu.load(model_of(text), preprocess=RECIPE)
    alone = gpu.load(model_of("(float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"))
    rows = torch.arange(10.0).view(2, 5).T
    join = mocker.spy(CudaDriver, "join")
    np.testing.assert_array_equal(alone.run_each(rows)[0], -rows)
    np.testing.assert_array_equal(beside(torch.tensor(PIXELS), rows)[0], -rows)
    assert not join.called
    join = mocker.patch.object(CudaDriver, "join", return_value=None)  # as by default
    fixed = gpu.load(model_of("(float[4, 2] x) => (float[4, 2] y) { y = Neg(x) }"))
    np.testing.assert_array_equal(fixed.run_each(rows)[0], -rows)
    assert join.called


def test_arrays_beside_images_stay_there_and_mix_with_the_hosts(gpu, mocker):
    text = "(float[N, 3, 10, 12] x, float[N, 2] z) => (float[N, 2] y) { y = Neg(z) }"
    model, rows = gpu.load(model_of(text), preprocess=RECIPE), torch.arange(10.0).view(5, 2)
    download = mocker.spy(Gpu, "download")
    np.testing.assert_array_equal(model(torch.tensor(PIXELS), rows)[0], -rows)
    mixed = [(PIXELS[0], rows[0]), (PIXELS[1], rows[1].numpy())]
    np.testing.assert_array_equal([each[0][0] for each in model.map(mixed)], -rows[:2])
    assert not download.called
