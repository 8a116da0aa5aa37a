"""Classify real photos with a pretrained ResNet-18, on the CPU and on a chip, side by side.

    python -m examples.classify [PHOTO...]

The chip is the one that ANYCHIP_BACKEND names, or else a simulated Ascend.
"""

import os
import sys
from pathlib import Path

import onnx
from rich.console import Console
from rich.table import Table

import anychip
from examples import resnet18
from examples.photos import sample

OUTPUT = Path("build/demo")


def classify(bundle: anychip.Bundle, photos: list[str], backend: str) -> list[str]:
    """The same lines run on every chip."""
    with anychip.open(backend) as device:
        print(f"{backend}: {device.description}")
        model = device.load(anychip.compile(bundle, backend=backend))
        results = [result.to_dict() for result in model.predict(photos)]
        return [f"{result['scores'][0]:4.0%} {result['names'][0]}" for result in results]


def main(photos: list[str]) -> None:
    bundle = resnet18.bundle()
    chip = os.environ.get("ANYCHIP_BACKEND", "cpu")
    backends = ["cpu", "ascend-sim" if chip in ("", "cpu") else chip]
    columns = [classify(bundle, photos, backend) for backend in backends]
    table = Table("Photo", *backends, box=None, padding=(0, 2))
    for photo, *answers in zip(photos, *columns, strict=True):
        table.add_row(Path(photo).name, *answers)
    Console(markup=False, emoji=False).print("", table)

    OUTPUT.mkdir(parents=True, exist_ok=True)
    onnx.save(resnet18.pretrained(), OUTPUT / "resnet18.onnx")
    bundle.save(OUTPUT / "resnet18.anychip")
    (OUTPUT / "labels.txt").write_text("\n".join(resnet18.class_names()), encoding="utf-8")
    print(f"\nTry your own:\n  .venv/bin/anychip run {OUTPUT}/resnet18.anychip PHOTO")


if __name__ == "__main__":
    main(sys.argv[1:] or [sample("chelsea.png"), sample("coffee.png")])
