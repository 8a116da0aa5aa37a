"""What a callback is, and what it may do to the loop that calls it."""

import math
from typing import Any, Protocol

Logs = dict[str, float]


class Loop(Protocol):
    @property
    def model(self) -> Any: ...
    @property
    def learning_rate(self) -> float: ...
    @learning_rate.setter
    def learning_rate(self, rate: float) -> None: ...
    @property
    def weights_suffix(self) -> str: ...
    def save_weights(self, path: str) -> None: ...
    def get_weights(self) -> Any: ...
    def set_weights(self, weights: Any) -> None: ...
    def stop(self) -> None:
        """End training after this epoch."""


class Callback:
    """Override any of these. Epochs count from 0."""

    def on_train_begin(self, loop: Loop) -> None:
        pass

    def on_epoch_begin(self, loop: Loop, epoch: int) -> None:
        pass

    def on_epoch_end(self, loop: Loop, epoch: int, logs: Logs) -> None:
        """Later callbacks see what this one adds to `logs`."""

    def on_train_end(self, loop: Loop) -> None:
        pass

    def get_state(self) -> Any:
        """For the checkpoint: numbers, text and NumPy arrays, in any lists and dicts.

        Attributes that are single numbers, flags or text are saved without this.
        """
        return None

    def set_state(self, state: Any) -> None:
        """Called after `on_train_begin`, when a run resumes."""


def has_diverged(logs: Logs) -> bool:
    """An epoch's last update can ruin the weights without showing in its own loss."""
    return not math.isfinite(logs.get("loss", 0) + logs.get("val_loss", 0))


def scalars(logs: dict[str, Any]) -> Logs:
    """A metric may have a value for each class."""
    return {
        name: float(value)
        for name, value in logs.items()
        if hasattr(value, "__float__") and not getattr(value, "shape", ())
    }
