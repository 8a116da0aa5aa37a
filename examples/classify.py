"""Classify real photos with a pretrained ResNet-18, on the device that ANYCHIP_BACKEND names.

python -m examples.classify [PHOTO...]
"""

import sys
from importlib import resources
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import anychip
from examples import resnet18

OUTPUT = Path("build/demo")


def main(photos: list[str]) -> None:
    recipe = anychip.Preprocess.load(hf_hub_download(resnet18.REPOSITORY, "config.json"))
    bundle = anychip.compile(resnet18.pretrained(), preprocess=recipe)
    labels = anychip.read_labels(hf_hub_download("microsoft/resnet-50", "config.json"))

    with anychip.open() as device:
        print(f"ResNet-18 on {device.spec} ({device.description})")
        for outputs in device.load(bundle).map(photos):
            logits = outputs[0][0]
            confidence = 1 / np.exp(logits - logits.max()).sum()
            print(
                f"{Path(outputs.source[0]).name:>14}  {confidence:4.0%}  {labels[logits.argmax()]}"
            )

    OUTPUT.mkdir(parents=True, exist_ok=True)
    bundle.save(OUTPUT / "resnet18.anychip")
    (OUTPUT / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    print(
        f"\nTry your own:\n  .venv/bin/anychip run {OUTPUT}/resnet18.anychip PHOTO "
        f"--labels {OUTPUT}/labels.txt"
    )


if __name__ == "__main__":
    samples = resources.files("skimage") / "data"
    main(sys.argv[1:] or [str(samples / "chelsea.png"), str(samples / "coffee.png")])
