"""Tasks, videos, `quantize` and `validate` under threads, Ctrl-C and a full disk."""

import gc
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import anychip
from anychip.testing.pictures import photo
from tests.anychip.quantizing.models import cnn, nearest_centre, points
from tests.anychip.tasks.helpers import LETTERBOX, giving
from tests.anychip.tasks.test_formats import PROTOTYPES, WEIGHTS, yolov8
from tests.anychip.video.helpers import numbers
from tests.helpers import disk_of, slow
from tests.video_clips import write_clip
from tests.waiting import wait_until

CPU = "cpu,threads=1"
RECIPE = anychip.Preprocess(16, 16)


def on_eight_threads(work):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(work, range(8)))


@pytest.fixture
def photos(tmp_path):
    """Two photos for each of the classes of `cnn`."""
    for seed in range(20):
        (folder := tmp_path / "photos" / str(seed % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(32, 32, seed=seed)).save(folder / f"{seed}.png")
    return tmp_path / "photos"


@pytest.fixture
def jobs(photos):
    bundle = anychip.compile(cnn(), preprocess=RECIPE)
    return {
        "quantize": lambda: anychip.quantize(bundle, photos, backend=CPU, max_drop=1).quantization,
        "validate": lambda: anychip.validate(bundle, photos, backend=CPU).score,
    }


def test_eight_threads_predict_and_draw():
    def work(number):
        result = model.predict(photo(256 + 40 * number, 128, seed=number))
        return result.to_dict(), result.draw().numpy().tobytes()

    task = anychip.Task("yolov8-seg", names=["ant", "Biène", "корова"])
    graph = giving(output0=yolov8(WEIGHTS), output1=PROTOTYPES)
    with anychip.open("cpu,threads=2") as device:
        model = device.load(graph, preprocess=LETTERBOX, task=task)
        assert on_eight_threads(work) == list(map(work, range(8)))


@pytest.mark.parametrize("spec", ["cpu,threads=2", "ascend-sim,strict=true"])
def test_eight_threads_copy_a_video_each(tmp_path, spec):
    def work(number):
        copy = tmp_path / f"{number}.mp4"
        with device.video(clip) as video, device.video_writer(copy, fps=25) as writer:
            for frame in video:
                writer.write(frame)
        return numbers(device, copy)

    clip = write_clip(tmp_path / "clip.mp4", 6, b_frames=2)
    with anychip.open(spec) as device:
        assert on_eight_threads(work) == [list(range(6))] * 8


def test_eight_threads_share_one_video_and_one_writer(tmp_path):
    def work(_):
        for frame in video:
            writer.write(frame.numpy())

    clip, copy = write_clip(tmp_path / "clip.mp4", 40), tmp_path / "copy.mp4"
    with anychip.open("cpu,threads=2") as device:
        with device.video(clip) as video, device.video_writer(copy, fps=25) as writer:
            on_eight_threads(work)
        assert sorted(numbers(device, copy)) == list(range(40))


@pytest.mark.parametrize("name", ["quantize", "validate"])
def test_eight_threads_get_the_answer_of_one(jobs, name):
    assert on_eight_threads(lambda _: jobs[name]()) == [jobs[name]()] * 8


@pytest.mark.parametrize("name", ["quantize", "validate"])
@pytest.mark.parametrize("places", [8, slow(80)])
def test_ctrl_c_leaves_no_thread_or_file_and_spoils_no_later_run(jobs, name, places, monkeypatch):
    def run(interrupted_call):
        def profile(frame, event, _argument):
            is_ours = event == "call" and f"{os.sep}anychip{os.sep}" in frame.f_code.co_filename
            if is_ours and next(calls) == interrupted_call:
                raise KeyboardInterrupt

        calls = itertools.count()
        sys.setprofile(profile)
        try:
            jobs[name]()
        finally:
            sys.setprofile(None)
        return next(calls)

    def in_use():
        return threading.active_count(), len(os.listdir("/dev/fd"))

    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # for one that lands in a finaliser
    expected = jobs[name]()
    threads, files = in_use()
    interrupted = 0
    for call in np.linspace(0, run(None), places, endpoint=False, dtype=int):
        try:
            run(call)
        except KeyboardInterrupt:
            interrupted += 1
    gc.collect()
    assert interrupted > places / 2
    wait_until(lambda: in_use()[0] <= threads and in_use()[1] <= files)
    assert jobs[name]() == expected


@pytest.mark.parametrize("size", [100, 1800])
def test_a_calibration_on_a_full_disk_names_the_cure(size):
    bundle = anychip.compile(nearest_centre())
    anychip.compile(bundle)  # so that the cache has it
    with pytest.raises(anychip.FileError, match="TMPDIR"), disk_of(size):
        anychip.quantize(bundle, points(10)[0], backend=CPU)


def test_a_task_on_a_full_disk_keeps_the_old_file(tmp_path):
    old, path = anychip.Task("yolox"), tmp_path / "task.yaml"
    old.save(path)
    with pytest.raises(anychip.FileError, match="free space"), disk_of(50):
        anychip.Task("detr").save(path)
    assert (anychip.Task.load(path), list(tmp_path.glob(".anychip-*"))) == (old, [])
