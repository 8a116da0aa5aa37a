"""Damaged videos, and the parsers of our own that read beside FFmpeg."""

import contextlib
import io

import pytest

import anychip
from anychip.video import cuts
from anychip.video.matroska_breaks import Breaks
from tests.fuzz.mutation import fuzz, spoilt_bytes
from tests.video_clips import write_clip

CLIPS = {
    "index-first.mp4": {"b_frames": 2, "muxer_options": {"movflags": "faststart"}},
    "fragments.mp4": {"codec": "hevc", "muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "clip.mkv": {"rotation": 90},
    "live.webm": {"codec": "vp9", "muxer_options": {"live": "1"}},
    "clip.ts": {"b_frames": 2},
    "clip.avi": {"codec": "mpeg4"},
    "clip.h264": {},
    "clip.h265": {"codec": "hevc"},
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [
        write_clip(folder / name, 6, (128, 128), key_interval=3, **options)
        for name, options in CLIPS.items()
    ]


@pytest.fixture(params=["cpu,threads=1", "ascend-sim"])
def device(request):
    """Only a chip's packets are rewritten as Annex B."""
    with anychip.open(request.param) as opened:
        yield opened


@pytest.fixture
def spoilt(clips, tmp_path):
    def write(rng):
        clip = rng.choice(clips)
        path = tmp_path / clip.name
        path.write_bytes(spoilt_bytes(rng, clip.read_bytes(), rng.choice([None, 100, 1000])))
        return path

    return write


@fuzz(60)
def test_a_video_gives_frames_in_order_or_a_video_error(device, spoilt, rng):
    options = {"on_error": rng.choice(["raise", "skip"]), "start": rng.choice([0, 0, 0.15])}
    indices = []
    with (
        contextlib.suppress(anychip.VideoError, anychip.ArgumentError),
        device.video(spoilt(rng), **options) as video,
    ):
        for frame in video:
            assert frame.numpy().shape == (frame.height, frame.width, 3)
            indices.append(frame.index)
    assert indices == sorted(set(indices))
    return indices


@fuzz(200)
def test_a_walk_over_any_container_ends(spoilt, rng):
    path = spoilt(rng)
    with open(path, "rb") as file:
        breaks = Breaks(file)
        breaks.before(rng.randint(0, file.seek(0, io.SEEK_END)))
        breaks.before_end()
    return not any(cuts.is_cut(str(path), format) for format in cuts._STEPS)
