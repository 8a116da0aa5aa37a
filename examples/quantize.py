"""Quantise ResNet-18 to int8 for the device that ANYCHIP_BACKEND names, and try it on two photos.

    python -m examples.quantize [CALIBRATION]

CALIBRATION is a folder of typical photos, or a video. The default is 64 crops of four sample
photos, which shows the steps but is too little variety for real work.
"""

import sys
from pathlib import Path

import numpy as np

import anychip
from examples import resnet18
from examples.photos import sample

OUTPUT = Path("build/quantize")
SAMPLES = ("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg")


def crops(device: anychip.Device) -> list[anychip.Image]:
    corners = np.random.default_rng(0).integers(0, 76, (16, 2)).tolist()
    photos = [device.decode(sample(name)) for name in SAMPLES]
    return [photo.crop(2 * x, y, 300, 224) for photo in photos for x, y in corners]


def main(calibration: str | None = None) -> None:
    original = resnet18.bundle()
    with anychip.open() as device:
        quantised = anychip.quantize(original, calibration or crops(device))
        for title, bundle in (("float", anychip.compile(original)), ("int8", quantised)):
            results = device.load(bundle).predict([sample(name) for name in SAMPLES[:2]])
            print(f"{title}:", ", ".join(result.names[0] for result in results))
    OUTPUT.mkdir(parents=True, exist_ok=True)
    quantised.save(OUTPUT / "resnet18.anychip")
    print(f"`anychip inspect {OUTPUT}/resnet18.anychip` shows its size, speed and accuracy.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
