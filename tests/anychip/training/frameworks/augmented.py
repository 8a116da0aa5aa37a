"""A run with every source of augmentation. As a program, it may be killed in an epoch's middle."""

import os
import signal
import sys

import numpy as np
import torch

import anychip
from tests.anychip.training.frameworks import learners

STEPS = {
    "random_mosaic": {"change_rate": 0.5},
    "random_contrast": {"factor": 0.4},
    "random_flip": {"mode": "horizontal"},
    "random_rotation": {"factor": 0.05},
    "random_crop": {"change_rate": 0.5},
}


def jitter(image, boxes):
    return image // 2 + np.uint8(torch.randint(60, ()).item() + np.random.randint(60)), boxes


def weights(folder, name, steps=STEPS, last_step=None):
    calls = []

    def loss(outputs, boxes):
        calls.append(None)
        if len(calls) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)
        return learners.detector_loss(outputs, boxes.clamp(min=0))

    run = anychip.training.fit(
        learners.detector(),
        anychip.training.read_voc(f"{folder}/pets"),
        None,
        config={
            "training": {"epochs": 3, "batch_size": 5, "optimizer": {"SGD": {"lr": 0.03}}},
            "data_augmentation": steps,
        },
        loss=loss,
        preprocess=anychip.Preprocess(32, 16),
        augment=jitter,
        output_dir=f"{folder}/{name}",
        resume=True,
    )
    return run.model[2].weight.detach().numpy()


if __name__ == "__main__":
    result = weights(sys.argv[1], "run", last_step=int(sys.argv[2]))
    np.save(f"{sys.argv[1]}/{os.environ['RANK']}.npy", result)
