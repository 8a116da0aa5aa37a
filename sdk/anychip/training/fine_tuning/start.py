"""The weights that a run starts from: the config's key, its file, and how well that fits."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from anychip._support.checks import brief
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError, FileError, ModelError
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.layers import listed
from anychip.training.state.run_directory import WEIGHTS_FOLDER

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
KERAS_SUFFIXES = (".weights.h5", ".keras", ".h5")
LEAST_OF_A_PART = 0.25  # the share of the model that a file for one of its parts must fill
_MODEL_KEYS = ("weights", "model_path", "pretrained_model_path")
_RESUME_KEYS = ("training.resume_training_from", "resume_training_from")
_KEYS = (
    *(f"{section}.{name}" for section in ("model", "training.model") for name in _MODEL_KEYS),
    "general.model_path",
    *_RESUME_KEYS,
)


@attrs.frozen
class Start:
    key: str
    path: Path

    @classmethod
    def of(cls, keys: Keys) -> Self | None:
        """A key that the model's function has been given is that function's to honour."""
        found = []
        for key in _KEYS:
            section, _, name = key.rpartition(".")
            is_free = not section.endswith("model") or name in map(spelling, keys.unread(section))
            if not is_free or is_unset(value := keys.peek(key)):
                continue
            if not isinstance(value, str | os.PathLike):
                raise ArgumentError(f"{key} must be a file or a run's folder, not {brief(value)}.")
            found.append(cls(key, keys.folder / os.path.expanduser(value)))
        if len(found) > 1:
            raise ArgumentError(f"The config has both {found[0].key} and {found[1].key}. Keep one.")
        return found[0] if found else None

    @classmethod
    def take(cls, keys: Keys) -> Self | None:
        start = cls.of(keys)
        for key in _KEYS:
            if keys.peek(key) is not None:
                keys.take(key)
        return start

    def file(self, suffix: str) -> Path:
        """A run's folder stands for its best weights, or for its last if it is to be continued."""
        if self.path.is_file():
            return self.path
        if not self.path.is_dir():
            raise FileError(f"{self.key}: there is no {self.path}. Name a file or a run's folder.")
        name = f"{'last' if self.key in _RESUME_KEYS else 'best'}_weights{suffix}"
        for path in (self.path / WEIGHTS_FOLDER / name, self.path / name):
            if path.is_file():
                return path
        raise FileError(
            f"{self.key}: {self.path} has no {WEIGHTS_FOLDER}/{name}. Name the file itself, or a "
            "run of the same framework."
        )


@attrs.frozen(kw_only=True)
class Match:
    """What a file would give a model. The model does not change until `apply` is called."""

    share: float  # of the model, or of the part of it that the file is for
    fresh: dict[str, Sequence[Any]]  # the weights that get nothing, by their layer's name
    unused: Sequence[str] = ()  # the file's layers that have no place
    apply: Callable[[], None]

    def check(self, path: Path, frozen: Collection[int]) -> None:
        if not is_enough(self.share):
            raise ModelError(
                f"{path} fits {self.share:.0%} of the model, so it is of another network. It has "
                f"nothing of the right size for {listed(list(self.fresh))}."
            )
        stuck = [
            name for name, weights in self.fresh.items() if any(id(w) in frozen for w in weights)
        ]
        if stuck:
            raise ArgumentError(
                f"{path} has nothing of the right size for {listed(stuck)}, which frozen_layers "
                "would keep untrained. Leave that out of frozen_layers."
            )


def share_of(layers: Sequence[tuple[int, bool]]) -> float:
    """From each layer's size, and whether it is filled.

    A new head may have most of the numbers or most of the layers, so the better figure counts.
    """
    filled = [size for size, is_filled in layers if is_filled]
    if not filled:
        return 0
    return max(len(filled) / len(layers), sum(filled) / max(1, sum(size for size, _ in layers)))


def is_enough(share: float) -> bool:
    return share >= 0.5


def two_places(path: Path, names: Sequence[str]) -> ModelError:
    return ModelError(
        f"{path} fits several parts of the model: {listed(names)}. Load it where the model is made."
    )


def check_suffix(path: Path, framework: str, suffixes: tuple[str, ...]) -> None:
    if not path.name.endswith(suffixes):
        raise FileError(
            f"A {framework} model cannot start from {path}. It takes {', '.join(suffixes)} or a "
            "run's folder."
        )


def is_unset(value: object) -> bool:
    """ST's configs write None, which YAML leaves as text."""
    return value is None or value is False or value in ("", "None", "none", [], ())


def names_a_file(keys: Keys, section: str, name: str) -> bool:
    """Whether a key under `model` gives starting weights, and not a word such as `imagenet`."""
    if spelling(name) not in _MODEL_KEYS:
        return False
    value = str(keys.peek(f"{section}.{name}"))
    is_path = "/" in value or value.endswith((*TORCH_SUFFIXES, *KERAS_SUFFIXES))
    return is_path or os.path.exists(keys.folder / value)
