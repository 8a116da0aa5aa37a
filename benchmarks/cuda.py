"""python -m benchmarks.cuda: the cuda backend on a real card, beside torchvision.

It names any case that it has to skip for a missing package. `make test-gpu` runs the same cases.
"""

import importlib
import io
import itertools
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from PIL import Image
from rich.console import Console
from torch.utils.dlpack import from_dlpack

import anychip
from benchmarks import photos
from benchmarks.harness import Peer, Result, Target, race

WIDTHS = (1920, 2048)  # Only the first is exactly 3:1.
_SECONDS = 3
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_FILL = 114
_LEVEL = 1 / 255 / min(_STD)


@attrs.frozen
class Scene:
    """Frames of 16:9, letterboxed to a square."""

    device: anychip.Device
    width: int = 1920
    side: int = 640
    batch: int = 64
    mapped_batches: int = 8
    video_frames: int = 120

    @property
    def resized(self) -> list[int]:
        return [self.side * 9 // 16, self.side]

    @property
    def borders(self) -> list[int]:
        return [0, (self.side - self.resized[0]) // 2]

    @cached_property
    def card(self) -> torch.device:
        return from_dlpack(self.device.image(np.zeros((1, 1, 3), np.uint8))).device

    def recipe(self, antialias: bool = False) -> anychip.Preprocess:
        options: dict[str, Any] = {
            "fill": _FILL,
            "antialias": antialias,
            "mean": _MEAN,
            "std": _STD,
        }
        return anychip.Preprocess(self.side, self.side, "letterbox", **options)

    def pixels(self) -> Any:
        return photos.pixels(self.width, self.width * 9 // 16)

    def preprocess(self, sources: Any, recipe: anychip.Preprocess) -> Any:
        """Our side. The call does not wait for its kernel, so this does, as the peer does."""
        batch = self.device.preprocess(sources, recipe)
        _wait_for(self.card)
        return batch

    def transform(self, planes: torch.Tensor, antialias: bool) -> torch.Tensor:
        """The peer: a whole batch at once, with no Python for each image."""
        from torchvision.transforms.v2 import functional

        boxed = functional.pad(
            functional.resize(planes, self.resized, antialias=antialias), self.borders, _FILL
        )
        scaled = functional.to_dtype(boxed, torch.float32, scale=True)
        return _finished(functional.normalize(scaled, _MEAN, _STD, inplace=True))


class _Files(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, files: list[bytes], scene: Scene) -> None:
        self._files = files
        self._resized = scene.resized
        self._borders = scene.borders

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        from torchvision.transforms import functional

        image = functional.resize(Image.open(io.BytesIO(self._files[index])), self._resized)
        boxed = functional.to_tensor(functional.pad(image, self._borders, _FILL))
        return functional.normalize(boxed, _MEAN, _STD)


def _wait_for(card: torch.device) -> None:
    if card.type == "cuda":
        torch.cuda.synchronize(card)


def _finished(tensor: torch.Tensor) -> torch.Tensor:
    _wait_for(tensor.device)
    return tensor


def _within(largest: float) -> Callable[[Any, Any], None]:
    def agree(ours: Any, theirs: Any) -> None:
        assert (from_dlpack(ours) - theirs).abs().max() <= largest

    return agree


def _close_on_average(ours: Any, theirs: Any) -> None:
    """For a peer with a chroma filter of its own."""
    assert (from_dlpack(ours) - theirs).abs().mean() <= 2 * _LEVEL


def _from_pixels(name: str, scene: Scene, *, as_images: bool, antialias: bool) -> list[Result]:
    frames = torch.tensor(scene.pixels(), device=scene.card).repeat(scene.batch, 1, 1, 1)
    sources = [scene.device.image(frame, copy=False) for frame in frames] if as_images else frames
    recipe = scene.recipe(antialias)
    planes = frames.permute(0, 3, 1, 2).contiguous()
    # Plain bilinear reads two rows for each that it makes, or one at exactly 3:1.
    if antialias:
        rows = frames.shape[1]
    elif scene.width == 3 * scene.side:
        rows = scene.resized[0]
    else:
        rows = 2 * scene.resized[0]
    moved = scene.batch * 3 * (rows * scene.width + 4 * scene.side**2)  # A copy reads and writes.
    source, target = torch.zeros((2, moved // 2), dtype=torch.uint8, device=scene.card)
    peers = [
        Peer(
            "torchvision",
            lambda: scene.transform(planes, antialias),
            Target("speedup", 4),
            _within(1.1 * _LEVEL),
        ),
        Peer(
            "a copy of as many bytes",
            lambda: _finished(target.copy_(source)),
            Target("speedup", 0.5),
            lambda *_: None,
        ),
    ]
    return race(name, lambda: scene.preprocess(sources, recipe), peers, _SECONDS)


def _from_jpeg(name: str, scene: Scene) -> list[Result]:
    files = [photos.jpeg(scene.pixels())] * scene.batch
    recipe = scene.recipe()
    scene.preprocess(files, recipe)  # If torchcodec is missing or too old, this says so.
    peers = [_torchcodec(files, scene)]
    try:
        peers.append(_nvimagecodec(files, scene))
    except ModuleNotFoundError:
        print("nvImageCodec is not installed, so torchcodec is the only peer.", file=sys.stderr)
    return race(name, lambda: scene.preprocess(files, recipe), peers, _SECONDS)


def _torchcodec(files: list[bytes], scene: Scene) -> Peer:
    from torchcodec.decoders import decode_jpeg

    data = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]
    return Peer(
        "torchcodec and torchvision",
        lambda: scene.transform(torch.stack(decode_jpeg(data, device=scene.card)), False),
        Target("speedup", 1.3),
        _within(1.1 * _LEVEL),
    )


def _nvimagecodec(files: list[bytes], scene: Scene) -> Peer:
    """NVIDIA's own library, which spreads a batch over the hardware decoder and every core."""
    nvimgcodec = importlib.import_module("nvidia.nvimgcodec")
    decoder = nvimgcodec.Decoder(device_id=scene.card.index)

    def theirs() -> torch.Tensor:
        frames = torch.stack([from_dlpack(image) for image in decoder.decode(files)])
        return scene.transform(frames.permute(0, 3, 1, 2), False)

    return Peer("nvImageCodec and torchvision", theirs, Target("speedup", 1.3), _close_on_average)


def _to_logits(name: str, scene: Scene) -> list[Result]:
    from torchvision.models import resnet18

    torch.manual_seed(0)  # Its speed does not depend on its weights, so none are downloaded.
    network = resnet18().eval().to(scene.card)
    card = scene.card
    files = [photos.jpeg(scene.pixels())] * scene.batch * scene.mapped_batches
    model = scene.device.load(network, preprocess=scene.recipe(antialias=True))  # as Pillow
    # A worker makes a whole batch, so small batches let every core work.
    workers = torch.get_num_threads()
    loader = torch.utils.data.DataLoader(
        _Files(files, scene),
        max(1, min(scene.batch, len(files) // workers)),
        num_workers=workers,
        pin_memory=card.type == "cuda",
        persistent_workers=True,
    )

    def ours() -> Any:
        return np.concatenate([outputs[0] for outputs in model.map(files, batch_size=scene.batch)])

    @torch.no_grad()
    def theirs() -> Any:
        return (
            torch.cat([network(batch.to(card, non_blocking=True)) for batch in loader])
            .cpu()
            .numpy()
        )

    def agree(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours, theirs, atol=0.02 * np.abs(theirs).max())

    peer = Peer(
        f"a DataLoader of {workers} workers, and eager torch", theirs, Target("speedup", 3), agree
    )
    return race(name, ours, [peer], _SECONDS)


def _from_video(name: str, scene: Scene) -> list[Result]:
    import av

    from anychip.testing import clips

    recipe = scene.recipe()
    card = scene.card

    def ours() -> Any:
        with scene.device.video(path) as video:
            for frame in video:
                tensor = scene.device.preprocess([frame], recipe)
        return _finished(from_dlpack(tensor))

    def theirs() -> torch.Tensor:
        with av.open(str(path)) as container:
            container.streams.video[0].thread_type = "AUTO"
            for frame in container.decode(video=0):
                rgb = torch.from_numpy(frame.to_ndarray(format="rgb24")).to(card)
                tensor = scene.transform(rgb.permute(2, 0, 1)[None], False)
        return tensor

    peer = Peer(
        "PyAV on every core, and torchvision", theirs, Target("speedup", 1.5), _close_on_average
    )
    with tempfile.TemporaryDirectory() as folder:
        size = scene.width, scene.width * 9 // 16
        path = clips.write(Path(folder, "clip.mp4"), scene.video_frames, size=size, b_frames=2)
        return race(name, ours, [peer], _SECONDS)


CASES: dict[str, Callable[[str, Scene], list[Result]]] = {
    "Images on the card to tensor": partial(_from_pixels, as_images=True, antialias=False),
    "A batch on the card to tensor": partial(_from_pixels, as_images=False, antialias=False),
    "Images on the card, antialiased": partial(_from_pixels, as_images=True, antialias=True),
    "A batch on the card, antialiased": partial(_from_pixels, as_images=False, antialias=True),
    "JPEG bytes to tensor": _from_jpeg,
    "JPEG bytes to ResNet-18 logits": _to_logits,
    "H.264 file to tensors": _from_video,
}


def measure(case: str, scene: Scene) -> list[Result]:
    return CASES[case](f"{case}, {scene.width} wide", scene)


def main() -> None:
    """Always on `cuda`: a simulator's times would say nothing."""
    from benchmarks import report  # It needs ONNX Runtime, which the cases do not.

    out = Console(markup=False, width=None if sys.stdout.isatty() else 200)
    try:
        with anychip.open("cuda,fallback=error") as device:
            out.print(device.description)
            for width, case in itertools.product(WIDTHS, CASES):
                try:
                    out.print(report.as_table(measure(case, Scene(device, width))))
                except (ModuleNotFoundError, anychip.FallbackError) as error:
                    print(f"Skipped {case}: {error}", file=sys.stderr)
    except anychip.UnavailableError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
