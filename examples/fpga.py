"""Train a face classifier in float, then quantise it to 4 bits, deploy it and validate it.

    python -m examples.fpga                                  # on a simulated board behind SSH
    python -m examples.fpga xilinx,host=xilinx@192.168.2.99  # on a real one, which needs Vivado

The images are scikit-image's sample of Labeled Faces in the Wild (Huang, Mattar, Lee and
Learned-Miller): 100 faces and 100 patches of background.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage.data
import torch
from numpy.typing import NDArray
from torch import nn

import anychip

RECIPE = anychip.Preprocess(25, 25, channels="gray", mean=0.5, std=0.5)


def train(images: NDArray[np.uint8], labels: NDArray[np.int64], folder: Path) -> anychip.Bundle:
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(288, 2)
    )
    run = anychip.training.fit(
        network,
        (images, labels),
        None,
        config={"epochs": 20, "batch_size": 16},
        loss="cross_entropy",
        preprocess=RECIPE,
        output_dir=folder,
        backend="cpu",
    )
    return run.compile()


@contextlib.contextmanager
def simulated_board() -> Iterator[str]:
    command = [sys.executable, "-m", "anychip", "sim", "xilinx", "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(iter(server.stdout or ())).strip()
        finally:
            server.terminate()


def main() -> None:
    images = np.rint(skimage.data.lfw_subset() * 255).astype(np.uint8)  # type: ignore[no-untyped-call]
    labels, held_out = np.repeat([1, 0], 100), np.arange(200) % 4 == 0

    with contextlib.ExitStack() as stack:
        board = sys.argv[1] if len(sys.argv) > 1 else stack.enter_context(simulated_board())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "faces.npz", inputs=images[held_out], labels=labels[held_out])

        trained = train(images[~held_out], labels[~held_out], folder / "run")
        bundle = anychip.quantize(
            trained, images[~held_out], backend=board, bits=4, target_fps=50_000
        )
        speed = next(table for table in bundle.tables if table.title.startswith("Speed"))
        print(f"Compiled for {bundle.target}: an estimated {speed.rows[0][0]:,} frames a second")

        options = dict(pair.split("=", 1) for pair in board.split(",")[1:])
        key_files = {key: options.get(key) for key in ("identity", "known_hosts")}
        print("Deployed as", anychip.deploy(bundle, options["host"], name="faces", **key_files))

        result = anychip.validate(bundle, folder / "faces.npz", backend=board)
        print(f"{result.ok} of {result.ok + result.nok} held-out images are right")
        print(f"{result.different} outputs differ from cpu's by more than rounding")


if __name__ == "__main__":
    main()
