"""Train FINN's intrusion detector with 2-bit weights and activations, then compile and validate it.

    python -m examples.intrusion unsw_nb15_binarized.npz

The file is UNSW-NB15 (Moustafa and Slay, UNSW Canberra) as 593 bits a row, from
https://zenodo.org/records/4519767. A file of packed `bits` with their `label` works too.
"""

import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import anychip

_FEATURES, _WIDTH, _BITS = 593, 64, 2
Rows = tuple[NDArray[Any], NDArray[Any]]


def network() -> nn.Module:
    with warnings.catch_warnings(action="ignore"):  # of optional packages
        from brevitas.nn import QuantLinear, QuantReLU

    layers: list[nn.Module] = []
    for inputs in (_FEATURES, _WIDTH, _WIDTH):
        layers += [QuantLinear(inputs, _WIDTH, weight_bit_width=_BITS), nn.BatchNorm1d(_WIDTH)]
        layers += [QuantReLU(bit_width=_BITS)]
    return nn.Sequential(*layers, QuantLinear(_WIDTH, 1, weight_bit_width=_BITS))


def read(path: Path) -> Rows:
    with np.load(path) as file:
        if "bits" in file:
            return np.unpackbits(file["bits"], 1, _FEATURES, "little"), file["label"]
        rows = np.concatenate([file["train"], file["test"]]).astype(np.uint8)
    return rows[:, :-1], rows[:, -1]


def split_rows(bits: NDArray[Any], labels: NDArray[Any]) -> list[Rows]:
    """70% to train, 10% to validate and 20% to test. Equal rows, which are many, stay together."""
    kinds, kind = np.unique(np.packbits(bits, 1), axis=0, return_inverse=True)
    part = np.random.default_rng(0).choice(3, len(kinds), p=(0.7, 0.1, 0.2))[kind]
    return [(bits[part == index].astype(np.float32), labels[part == index]) for index in range(3)]


@click.command()
@click.argument("dataset", type=click.Path(exists=True, path_type=Path))
@click.option("--epochs", default=10, show_default=True)
@click.option("--backend", default="xilinx-sim", envvar="ANYCHIP_BACKEND", show_default=True)
@click.option("--output-dir", default="runs/intrusion", type=click.Path(path_type=Path))
def main(dataset: Path, epochs: int, backend: str, output_dir: Path) -> None:
    """Run it again to resume."""
    train, val, test = split_rows(*read(dataset))
    decay = {"initial_lr": 3e-3, "hold_steps": 1, "decay_steps": epochs, "end_lr": 0}
    callbacks = {"LRCosineDecay": decay, "ModelCheckpoint": {"monitor": "val_accuracy"}}
    torch.manual_seed(0)
    run = anychip.training.fit(
        network(),
        train,
        val,
        config={"epochs": epochs, "batch_size": 256, "callbacks": callbacks},
        loss="bce_with_logits",
        metrics=["accuracy"],
        output_dir=output_dir,
        backend=backend,
        resume=True,
    )
    print(f"Brevitas: {run.evaluate(test)['accuracy']:.2%} of {len(test[1]):,} unseen rows")

    bundle = run.compile(input_type="binary", output_type="bipolar", target_fps=1_000_000)
    bundle.save(output_dir / "model.anychip")
    np.savez(output_dir / "test.npz", inputs=test[0].astype(np.uint8), labels=test[1])
    result = anychip.validate(bundle, output_dir / "test.npz", backend=backend)
    print(f"{result.device}: {result.accuracy:.2%}, and {result.unequal} outputs differ from cpu's")


if __name__ == "__main__":
    main()
