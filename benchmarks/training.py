"""`fit` beside a plain loop in each framework, and the detection loader beside Pillow's."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import anychip
from anychip.imaging.geometry import Size
from benchmarks import photos
from benchmarks.harness import Case, Peer, Result, Target, race

Array = NDArray[Any]
Data = tuple[Array, Array]
# It makes a fresh model, and gives it with its loss and a plain loop that gives the last val_loss.
Learner = Callable[[], tuple[Any, Any, Callable[[Data, Data], float]]]

_EPOCHS, _BATCH, _RATE, _CLASSES = 4, 32, 0.01, 10
_LAYERS = ((3, 32), (32, 64), (64, 64))  # 3x3 convolutions, each halving the sides
_WORKERS = 2


def cases() -> Iterator[Case]:
    # The counts give each framework's run about the same time.
    runs = (("torch", _torch, 4096), ("Keras", _keras, 4096), ("Chainer", _chainer, 1024))
    for name, learner, rows in runs:
        yield f"Training: fit on {name}", functools.partial(_fit, learner, rows)
    yield "Training: detection loader, 640x480 JPEGs to a 416x416 letterbox", _loader


def _fit(learner: Learner, rows: int, name: str, seconds: float) -> list[Result]:
    """Ours also writes a checkpoint, weights and logs after each epoch, and the plot at the end."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + rows // 8, 3, 64, 64), np.float32)
    y = rng.choice(_CLASSES, len(x), p=np.arange(_CLASSES) / sum(range(_CLASSES))).astype("i8")
    if learner is _keras:
        x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    train, val = (x[:rows], y[:rows]), (x[rows:], y[rows:])
    config = {"epochs": _EPOCHS, "batch_size": _BATCH, "optimizer": {"SGD": {"lr": _RATE}}}

    def ours() -> float:
        model, loss, _ = learner()
        with tempfile.TemporaryDirectory() as folder:
            run = anychip.training.fit(
                model, train, val, config=config, loss=loss, output_dir=folder, backend="cpu"
            )
        return run.history["val_loss"][-1]

    agree = functools.partial(np.testing.assert_allclose, rtol=0.005)  # The shuffles differ.
    plain = Peer("a plain loop", lambda: learner()[2](train, val), Target("ratio", 1.05), agree)
    return race(name, ours, [plain], seconds)


def _batches(data: Data, *, shuffled: bool) -> Iterator[Data]:
    order = (np.random.permutation if shuffled else np.arange)(len(data[0]))
    return ((data[0][rows], data[1][rows]) for rows in order.reshape(-1, _BATCH))


def _torch() -> Any:
    import torch
    from torch import nn

    torch.manual_seed(0)
    body = [part for sides in _LAYERS for part in (nn.Conv2d(*sides, 3, 2, 1), nn.ReLU())]
    model = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, _CLASSES))
    loss = nn.CrossEntropyLoss()

    def batch_loss(x: Array, y: Array) -> Any:
        return loss(model(torch.from_numpy(x)), torch.from_numpy(y))

    def plain(train: Data, val: Data) -> float:
        optimizer = torch.optim.SGD(model.parameters(), _RATE)
        for _ in range(_EPOCHS):
            for batch in _batches(train, shuffled=True):
                optimizer.zero_grad()
                batch_loss(*batch).backward()
                optimizer.step()
            with torch.no_grad():
                losses = [batch_loss(*batch).item() for batch in _batches(val, shuffled=False)]
        return float(np.mean(losses))

    return model, loss, plain


def _keras() -> Any:
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(width, 3, 2, "same", activation="relu") for _, width in _LAYERS]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(_CLASSES)]
    model = keras.Sequential([keras.Input((64, 64, 3)), *body, *head])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def plain(train: Data, val: Data) -> float:
        model.compile(keras.optimizers.SGD(_RATE), loss)
        done = model.fit(*train, _BATCH, _EPOCHS, verbose=0, validation_data=val)
        return float(done.history["val_loss"][-1])

    return model, loss, plain


def _chainer() -> Any:
    chainer = anychip.compat.import_chainer()
    links, functions = chainer.links, chainer.functions
    np.random.seed(0)
    layers = ((links.Convolution2D(*sides, 3, 2, 1), functions.relu) for sides in _LAYERS)
    model = chainer.Sequential(
        *(part for layer in layers for part in layer),
        lambda x: functions.mean(x, (2, 3)),
        links.Linear(64, _CLASSES),
    )
    loss = functions.softmax_cross_entropy

    def plain(train: Data, val: Data) -> float:
        optimizer = chainer.optimizers.SGD(_RATE).setup(model)
        for _ in range(_EPOCHS):
            for batch in _batches(train, shuffled=True):
                optimizer.update(lambda x, y: loss(model(x), y), *batch)
            with chainer.no_backprop_mode():
                losses = [loss(model(x), y).item() for x, y in _batches(val, shuffled=False)]
        return float(np.mean(losses))

    return model, loss, plain


class PillowDataset:
    def __init__(self, images: list[Any], recipe: anychip.Preprocess) -> None:
        self._images, self._recipe = images, recipe

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Data:
        return self.as_tensors(*self.letterboxed(index))

    def letterboxed(self, index: int) -> Data:
        labelled, recipe = self._images[index], self._recipe
        with Image.open(labelled.path) as image:
            scale = min(recipe.width / image.width, recipe.height / image.height)
            size = Size(round(image.width * scale), round(image.height * scale))
            resized = image.convert("RGB").resize(size, Image.Resampling.BILINEAR)
        corner = (recipe.width - size.width) // 2, (recipe.height - size.height) // 2
        canvas = Image.new("RGB", recipe.size, recipe.fill_rgb)
        canvas.paste(resized, corner)
        boxes = labelled.boxes[:, :5] * (1, *[scale] * 4) + (0, *corner, *corner)
        return np.asarray(canvas), boxes

    def as_tensors(self, pixels: Array, boxes: Array) -> Data:
        pixels = pixels.transpose(2, 0, 1)
        return np.divide(pixels, 255, dtype=np.float32, order="C"), boxes.astype(np.float32)


def write_photos(folder: str) -> Any:
    """A detection dataset of 640x480 JPEGs, for eight batches."""
    from anychip.training import DetectionData, LabelledImage

    boxes = [(0, at, at, at + 90, at + 60) for at in range(0, 390, 30)]
    images = [LabelledImage(Path(folder, f"{n}.jpg"), boxes) for n in range(8 * _BATCH)]
    for image in images:
        image.path.write_bytes(photos.jpeg(photos.pixels(640, 480)))
    return DetectionData(tuple(images), ("cell",))


def last_of(batches: Any) -> Any:
    return functools.reduce(lambda _, batch: batch, batches)


def _loader(name: str, seconds: float) -> list[Result]:
    from torch.utils.data import DataLoader

    recipe = anychip.Preprocess(416, 416, fit="letterbox", antialias=True)

    def agree(ours: Any, theirs: Any) -> None:
        for array, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(array, other, atol=1.01 / 255)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(_WORKERS) as pool:
        data = write_photos(folder)
        images = list(data.images)
        theirs = PillowDataset(images, recipe)
        loader: Any = DataLoader(theirs, _BATCH, num_workers=_WORKERS, persistent_workers=True)  # type: ignore[arg-type]

        def batch(start: int) -> list[Array]:
            pairs = [theirs[index] for index in range(start, start + _BATCH)]
            return [np.stack(column) for column in zip(*pairs, strict=True)]

        calls = {
            "Pillow in a DataLoader": lambda: last_of(loader),
            "Pillow on threads": lambda: last_of(pool.map(batch, range(0, len(images), _BATCH))),
        }
        peers = [Peer(peer, call, Target("speedup", 2), agree) for peer, call in calls.items()]
        return race(
            name, lambda: last_of(data.batches(recipe, _BATCH, workers=_WORKERS)), peers, seconds
        )
