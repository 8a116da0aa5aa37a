"""Where the random numbers of an example's augmentation come from."""

import attrs
import numpy as np


@attrs.frozen
class Seeds:
    """Nothing else goes in, so neither a resume nor the number of processes changes a picture."""

    seed: int = 0
    epoch: int = 0
    step: int = 0
    example: tuple[int, ...] = (0,)

    def generator(self, purpose: int) -> np.random.Generator:
        return self._generator(purpose, *self.example)

    def shared_by_batch(self, purpose: int) -> np.random.Generator:
        return self._generator(BATCH, purpose, self.step)

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence([self.seed, self.epoch], spawn_key=key))


PARTNERS, STEPS, USER, BATCH = range(4)
