import contextlib
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo
from tests.video_clips import write_clip

ROOT = Path(__file__).resolve().parent.parent
PLUGIN = ROOT / "tests" / "plugin"
STAND_IN = """(float[N, 3, 224, 224] image) => (float[N, 1000] logits) {
    means = ReduceMean <axes = [2, 3], keepdims = 0> (image)
    logits = MatMul(means, weights)
}"""
DETECTOR = """(float[N, 3, 64, 64] images) => (float[N, 6, 84] output0) {
    means = ReduceMean <axes = [2, 3], keepdims = 1> (images)
    mean = ReduceMean <axes = [1], keepdims = 0> (means)
    zeros = Mul(mean, zero)
    output0 = Add(zeros, rows)
}"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def largest_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.asarray(actual, float) - expected).max()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write_example_files():
    """Those that the docs and the docstrings name, into the working folder."""
    Path("photos").mkdir()
    for name in ("cat.jpg", "street.jpg", "photos/a.jpg"):
        Path(name).write_bytes(encode(photo(640, 480), "jpeg"))
    write_clip("street.mp4")
    Path("labels.txt").write_text("".join(f"class {i}\n" for i in range(1000)))
    onnx.save(networks.parse(STAND_IN, weights=np.ones((3, 1000), "f4")), "resnet18.onnx")
    anychip.Preprocess(224, 224).save("recipe.yaml")
    onnx.save(stand_in_detector(), "detector.onnx")


def stand_in_detector():
    """It has an ultralytics export's layout and metadata, and finds one cat in any image."""
    rows = np.zeros((1, 6, 84), "f4")
    rows[0, :, -1] = (32, 32, 40, 30, 0.9, 0.1)
    model = networks.parse(DETECTOR, rows=rows, zero=np.zeros((1, 1), "f4"))
    metadata = {"task": "detect", "stride": "32", "imgsz": "[64, 64]"}
    onnx.helper.set_model_props(model, metadata | {"names": str({0: "cat", 1: "dog"})})
    return model


@contextlib.contextmanager
def disk_of(size):
    """Python ignores SIGXFSZ, so a write past this size fails as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # It would be left cut off.
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
