"""`preprocess` does not wait for its kernel, so whatever comes next must be ordered after it.

Each test holds the kernel up behind other work. A missing wait then shows as wrong pixels.
"""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils.dlpack import from_dlpack

import anychip
from anychip import Device
from anychip.testing import networks, oracles
from anychip.testing.pictures import photo
from anychip.testing.test_models import close
from anychip.testing.tolerances import RGB

RECIPE = anychip.Preprocess(networks.SIDE, networks.SIDE)
PIXELS = np.stack([photo(96, 80, seed) for seed in range(4)])
LEVELS = np.stack([oracles.levels(frame, RECIPE) for frame in PIXELS]).transpose(0, 3, 1, 2)
_BUSY_CYCLES = 10**9  # about half a second

Start = Callable[[], tuple[anychip.Batch, torch.Tensor]]


@pytest.fixture
def cuda(device: Device) -> Any:
    """`torch.cuda`, or the simulator's."""
    backend: Any = device.backend
    return backend.vendor_libraries().cuda


@pytest.fixture(params=["one-tensor", "tensors", "images"])
def start(request: pytest.FixtureRequest, device: Device, card: torch.device) -> Start:
    """Call `preprocess` on frames that the busy current stream has yet to write."""
    pixels = torch.tensor(PIXELS, device=card)

    def prepare(is_busy: bool) -> tuple[anychip.Batch, torch.Tensor]:
        frames = torch.zeros_like(pixels)
        sources: Any = frames if request.param == "one-tensor" else list(frames)
        if request.param == "images":
            sources = [device.image(frame, copy=False) for frame in frames]
        if is_busy:
            if card.type == "cuda":
                with torch.cuda.device(card):
                    vars(torch.cuda)["_sleep"](_BUSY_CYCLES)
            frames.copy_(pixels)
        return device.preprocess(sources, RECIPE), frames

    def run() -> tuple[anychip.Batch, torch.Tensor]:
        # Compiling and first allocations would outlast the wait. This also leaves black, and not
        # the right answer, in the memory that the batch is likely to get.
        prepare(is_busy=False)[0].numpy()
        return prepare(is_busy=True)

    return run


def check(batch: Any) -> None:
    RGB.check(np.asarray(batch) * 255, LEVELS)


def test_the_call_returns_while_the_card_is_busy(start: Start, card: torch.device) -> None:
    """Without this, the other tests could pass with no ordering at all."""
    if card.type != "cuda":
        pytest.skip("The simulator's streams are never busy.")
    batch, _ = start()
    assert not torch.cuda.current_stream(card).query()
    check(batch.numpy())


def test_the_host_gets_the_finished_batch(start: Start) -> None:
    check(start()[0].numpy())


def test_the_callers_own_stream_goes_on_after_the_kernel(
    start: Start, cuda: Any, card: torch.device
) -> None:
    with cuda.stream(cuda.Stream(card)):
        check(from_dlpack(start()[0]).clone().cpu())


@pytest.mark.parametrize("producer", ["default", "other"])
def test_a_consumer_on_another_stream_waits(
    start: Start, cuda: Any, card: torch.device, producer: str
) -> None:
    streams = [cuda.default_stream(card), cuda.Stream(card)]
    first, second = streams if producer == "default" else streams[::-1]
    with cuda.stream(first):
        batch, _ = start()
    with cuda.stream(second):
        check(from_dlpack(batch).cpu())


@pytest.mark.parametrize("kind", ["torch-module", "onnx-model"])
def test_a_run_on_another_stream_waits(
    device: Device, start: Start, cuda: Any, card: torch.device, kind: str
) -> None:
    expected = LEVELS.astype(np.float32) / 255
    if kind == "torch-module":
        model = device.load(torch.nn.Tanh(), example=expected)
        outputs = np.tanh(expected)
    else:
        model = device.load(networks.classifier())
        outputs = networks.classify(expected)
    model(np.zeros_like(expected))  # The first run is slow.
    batch, _ = start()
    with cuda.stream(cuda.Stream(card)):
        close(model(batch)[0], outputs)


def test_the_source_can_be_overwritten_at_once(start: Start) -> None:
    batch, frames = start()
    frames.fill_(255)
    check(batch.numpy())


def test_the_source_can_be_dropped_at_once(start: Start, cuda: Any, card: torch.device) -> None:
    batch, frames = start()
    del frames
    gc.collect(0)
    # These would take the freed memory, and are written on a stream that waits for nothing.
    others = [torch.empty(PIXELS.shape, dtype=torch.uint8, device=card) for _ in range(8)]
    with cuda.stream(cuda.Stream(card)):
        for other in others:
            other.fill_(255)
    check(batch.numpy())
    if card.type == "cuda":
        torch.cuda.synchronize(card)
