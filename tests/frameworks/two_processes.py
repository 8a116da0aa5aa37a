"""Under torchrun: three steps on unequal shares of one batch, from unequal starting weights."""

import sys

import numpy as np
from torch import distributed

from tests.frameworks.stand_ins import SHAPES, Torch, random_batch, random_weights

distributed.init_process_group("gloo")
rank = distributed.get_rank()
nets = Torch(list(SHAPES), {key: array + rank for key, array in random_weights().items()})
share = {key: (array[:2], array[2:])[rank] for key, array in random_batch(7).items()}
for _ in range(3):
    reported = nets.step(share)
np.savez(f"{sys.argv[1]}/{rank}.npz", **nets.weights(), **reported)
distributed.destroy_process_group()
