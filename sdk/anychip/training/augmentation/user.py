"""The user's own function, `fit(..., augment=)`."""

import contextlib
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from anychip._support.checks import brief
from anychip.errors import ArgumentError, InputError
from anychip.training.augmentation.sample import Pixels
from anychip.training.augmentation.seeds import USER, Seeds

Augment = Callable[..., tuple[Any, Any]]
"""A function from a picture, its target and perhaps `rng` to a new picture and target."""

_FORM = "augment must be a function of (image, target) or (image, target, rng)"


@attrs.frozen
class UserAugment:
    function: Augment
    takes_rng: bool

    @classmethod
    def of(cls, function: Augment) -> "UserAugment":
        try:
            # A torch module's own signature takes anything.
            signature = inspect.signature(getattr(function, "forward", function))
            takes_rng = "rng" in signature.parameters
            signature.bind(None, None, **({"rng": None} if takes_rng else {}))
        except (TypeError, ValueError):
            raise ArgumentError(f"{_FORM}, not {brief(function)}.") from None
        return cls(function, takes_rng)

    def apply(self, images: Pixels, targets: Sequence[Any], seeds: Sequence[Seeds]) -> list[Any]:
        """Change a batch's images in place, and return their new targets."""
        changed = []
        with _keeping_global_generators():
            for row, (target, example) in enumerate(zip(targets, seeds, strict=True)):
                rng = example.generator(USER)
                _seed_global_generators(int(rng.integers(2**32)))
                more = {"rng": rng} if self.takes_rng else {}
                result = self.function(images[row], target, **more)
                if not isinstance(result, tuple | list) or len(result) != 2:
                    raise InputError(f"augment must return (image, target), not {brief(result)}.")
                image = np.asarray(result[0])
                if image.shape != images.shape[1:] or image.dtype != np.uint8:
                    raise InputError(
                        f"augment got uint8{list(images.shape[1:])} and returned "
                        f"{image.dtype}{list(image.shape)}. Keep the picture's size and type."
                    )
                images[row] = image
                changed.append(result[1])
        return changed


def _seed_global_generators(seed: int) -> None:
    """Libraries of transforms draw from these."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """The model's dropout draws from them too."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
