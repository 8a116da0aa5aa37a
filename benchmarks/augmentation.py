"""The loader with the augmentation of ST's detectors, beside OpenCV over Pillow in a DataLoader."""

import tempfile
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

import anychip
from benchmarks.harness import Case, Peer, Result, Target, race
from benchmarks.training import Data, PillowDataset, last_of, write_photos

_BATCH, _WORKERS = 32, 2
# Each range is one value, so that both sides make the same pictures. The work is the same.
_CONTRAST, _BRIGHTNESS, _SHIFT, _TURNS = 1.2, 0.08, 0.05, 0.02
_STEPS = {
    "random_contrast": {"factor": [_CONTRAST] * 2},
    "random_brightness": {"factor": [_BRIGHTNESS] * 2},
    "random_flip": {"mode": "horizontal", "change_rate": 1},
    "random_translation": {
        "width_factor": [_SHIFT] * 2,
        "height_factor": [_SHIFT] * 2,
        "fill_mode": "constant",
    },
    "random_rotation": {"factor": [_TURNS] * 2, "fill_mode": "constant"},
}


def cases() -> Iterator[Case]:
    yield "Training: augmented loader, 640x480 JPEGs to a 416x416 letterbox", _loader


class _Augmented(PillowDataset):
    """It joins the two colour steps in one table, and the shift and the turn in one warp."""

    def __getitem__(self, index: int) -> Data:
        pixels, boxes = self.letterboxed(index)
        height, width = pixels.shape[:2]
        means = np.array(cv2.mean(pixels)[:3])
        levels = ((np.arange(256)[:, None] - means) * _CONTRAST + means).clip(0, 255)
        table = np.rint(levels + round(255 * _BRIGHTNESS)).clip(0, 255).astype(np.uint8)
        pixels = cv2.flip(cv2.LUT(pixels, table[:, None]), 1)
        boxes[:, [1, 3]] = width - boxes[:, [3, 1]]
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 360 * _TURNS, 1)
        matrix[:, 2] += matrix[:, :2] @ (_SHIFT * width, _SHIFT * height)
        pixels = cv2.warpAffine(pixels, matrix, (width, height))
        corners = cv2.transform(boxes[:, [[1, 2], [3, 2], [1, 4], [3, 4]]] - 0.5, matrix) + 0.5
        moved = np.hstack([corners.min(1), corners.max(1)])
        boxes[:, 1:] = moved.clip(0, (width, height, width, height))
        return self.as_tensors(pixels, boxes)


def _one_thread(_: int) -> None:
    cv2.setNumThreads(1)


def _loader(name: str, seconds: float) -> list[Result]:
    from torch.utils.data import DataLoader

    from anychip.runtime.device import open_cpu
    from anychip.training.config.keys import Keys
    from anychip.training.loading.loader import Loader
    from anychip.training.loading.sources import as_examples
    from anychip.training.loading.transforms import ImageTransform

    recipe = anychip.Preprocess(416, 416, fit="letterbox", antialias=True)

    def agree(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours.inputs, theirs[0], atol=4.01 / 255)
        np.testing.assert_allclose(ours.targets, theirs[1], atol=0.01)

    with tempfile.TemporaryDirectory() as folder, open_cpu(_WORKERS) as device:
        data = write_photos(folder)
        images = list(data.images)
        plain = Loader(data=data, examples=as_examples(data, "training"), batch_size=_BATCH)
        transform = ImageTransform.of(device, recipe, plain.sample())
        ours = plain.prepared_by(transform, Keys({"data_augmentation": _STEPS}), None, _WORKERS)
        dataset: Any = _Augmented(images, recipe)
        theirs = DataLoader(
            dataset,
            _BATCH,
            num_workers=_WORKERS,
            persistent_workers=True,
            worker_init_fn=_one_thread,
        )
        peer = Peer(
            "OpenCV over Pillow in a DataLoader",
            lambda: last_of(theirs),
            Target("speedup", 1.5),
            agree,
        )
        return race(name, lambda: last_of(ours.batches()), [peer], seconds)
