"""What `fit` needs of a framework."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import attrs

from anychip._support.frameworks import Framework
from anychip.errors import ArgumentError
from anychip.hal import Half, TrainingDevice
from anychip.training.callbacks.base import Logs
from anychip.training.config.optimizer import Optimizer
from anychip.training.distributed import ProcessGroup
from anychip.training.fine_tuning.layers import Layer, Layers
from anychip.training.fine_tuning.start import Match
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.losses import LossKind


@attrs.frozen(kw_only=True)
class Setup:
    loss: Any
    metrics: Mapping[str, Any]
    optimizer: Optimizer | None
    half: Half | None
    device: TrainingDevice
    group: ProcessGroup
    own_optimizer: Any = None  # the user's instance

    def __attrs_post_init__(self) -> None:
        if self.own_optimizer is not None and self.optimizer and not self.optimizer.is_function:
            raise ArgumentError("The run has both optimizer= and training.optimizer. Keep one.")


class Engine(ABC):
    """It is also the `Loop` that callbacks are given. States are trees of NumPy arrays."""

    framework: ClassVar[Framework]
    weights_suffix: str
    native_callbacks: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    callback_bases: ClassVar[tuple[type, ...]] = ()  # of the framework's own callbacks
    layout: Literal["nchw", "nhwc"] = "nchw"
    input_shape: tuple[int, ...] | None = None  # of one example, if the model declares it
    fewest_examples = 1  # that a training step can take
    first_label = 0  # of the targets that the built-in accuracy is given
    first_rate: float | None = None  # of the user's own optimizer, as it was given
    own_detect: Callable[[Any], Any] | None = None  # for a model that decodes its own boxes
    loss_kind: LossKind
    has_accuracy: bool
    optimizer: Any
    has_stopped: bool
    learning_rate: float

    def __init__(self, model: Any, setup: Setup) -> None:
        self.model = model
        self.setup = setup
        self.group = setup.group

    def stop(self) -> None:
        self.has_stopped = True

    def session(self) -> contextlib.AbstractContextManager[object]:
        """Around all the work of a run."""
        return contextlib.nullcontext()

    def on_host(self) -> contextlib.AbstractContextManager[object]:
        """Around an export, whose example is in the host's memory."""
        return contextlib.nullcontext()

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Of the framework's own generators, unless `model_state` has them."""

    @abstractmethod
    def dry_run(self, batch: Minibatch) -> Logs:
        """The loss and metrics, with no update. It makes whatever weights are made on first use."""

    @abstractmethod
    def train(
        self,
        train: Loader,
        val: Loader | None,
        callbacks: Sequence[Any],
        epochs: range,
        on_step: Callable[[], None],
    ) -> None: ...

    @abstractmethod
    def evaluate(self, loader: Loader) -> Logs: ...

    @abstractmethod
    def predict(self, inputs: Any) -> Any: ...

    @abstractmethod
    def parameters(self) -> Sequence[Any]:
        """The framework's own objects, which another model may share."""

    @abstractmethod
    def trainable(self) -> dict[str, bool]:
        """For each part that can be frozen, whether it trains."""

    @abstractmethod
    def set_trainable(self, flags: Mapping[str, bool]) -> None: ...

    def follow_freezing(self) -> None:  # noqa: B027
        """Called once callbacks may have frozen or unfrozen layers."""

    def build(self, inputs: Any) -> None:  # noqa: B027
        """Make the layers that are made on first use."""

    def layers(self, key: str) -> Layers:
        """For the config's `key`, which picks some."""
        raise self._only_on_torch_and_keras(key)

    def frozen(self, layers: Sequence[Layer]) -> contextlib.AbstractContextManager[object]:
        raise self._only_on_torch_and_keras("frozen_layers")

    def set_rate_factors(self, factors: Mapping[int, float]) -> None:
        """By the `id` of each weight. Call it before the first step."""
        raise self._only_on_torch_and_keras("learning_rate_factors")

    def match_weights(self, path: Path) -> Match:
        raise self._only_on_torch_and_keras("Starting from a file of weights")

    def take_new_weights(self) -> None:
        """Train the quantisers too that the model has gained. Call it before the first step."""
        raise NotImplementedError

    def run_forward(self, batch: Minibatch, is_training: bool) -> None:
        """Run the model alone, for its quantisers to see the batch."""
        raise NotImplementedError

    def _only_on_torch_and_keras(self, what: str) -> ArgumentError:
        return ArgumentError(
            f"{what} works only on torch and Keras. On {self.framework}, leave it out, and do it "
            "in your own code."
        )

    @abstractmethod
    def loss_weights(self) -> Any:
        """A copy of those that the loss has of its own."""

    @abstractmethod
    def set_loss_weights(self, weights: Any) -> None: ...

    @abstractmethod
    def get_weights(self) -> Any: ...

    @abstractmethod
    def set_weights(self, weights: Any) -> None: ...

    @abstractmethod
    def save_weights(self, path: str) -> None: ...

    @abstractmethod
    def load_weights(self, path: str) -> None: ...

    @abstractmethod
    def model_state(self) -> Any:
        """A copy of the weights, and of all else in the model that the next step depends on."""

    @abstractmethod
    def set_model_state(self, state: Any) -> None: ...

    @abstractmethod
    def optimizer_state(self) -> Any: ...

    @abstractmethod
    def set_optimizer_state(self, state: Any) -> None: ...


def check_same_weights(saved: Mapping[Any, Any], current: Mapping[Any, Any]) -> None:
    for name in (*current, *saved):
        before, now = (
            list(side[name].shape) if name in side else "none" for side in (saved, current)
        )
        if before != now:
            raise ArgumentError(
                f"The checkpoint is of another model: for weight {name} it has {before}, and this "
                f"one has {now}. Name another folder."
            )
