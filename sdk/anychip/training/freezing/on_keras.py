"""Layers of a Keras model that are frozen or unfrozen after its training step was traced."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras


def trainable_flags(model: Any) -> dict[str, bool]:
    return {name: bool(part.trainable) for name, part in _parts(model).items()}


def set_trainable_flags(model: Any, flags: Mapping[str, bool]) -> None:
    for name, part in _parts(model).items():
        if part.trainable != flags[name]:
            part.trainable = flags[name]


@contextlib.contextmanager
def frozen(model: Any, layers: Sequence[Any]) -> Iterator[None]:
    before = trainable_flags(model)
    for layer in layers:
        for part in layer._flatten_layers():  # A flag that does not change is not passed down.
            part.trainable = False
    changed = {name: True for name, flag in trainable_flags(model).items() if flag != before[name]}
    try:
        yield
    finally:
        set_trainable_flags(model, trainable_flags(model) | changed)


def trainable_if_unfrozen(model: Any) -> list[Any]:
    """Keras has no public list of these."""
    weights = (w for layer in model._flatten_layers() for w in layer._trainable_variables)
    return list({id(weight): weight for weight in weights}.values())


def build_optimizer(model: Any, weights: Sequence[Any]) -> None:
    """An optimizer takes no weights but those that it was built for."""
    if not model.optimizer.built:
        model.optimizer.build(weights)
    elif not {*map(id, weights)} <= {*map(id, model.optimizer._trainable_variables)}:
        _renew_optimizer(model, weights)


class FollowFreezing(keras.callbacks.Callback):  # type: ignore[misc]
    """It does what compiling again does. `loss_weights` are trained beside the model's."""

    def __init__(self, loss_weights: Sequence[Any] = ()) -> None:
        super().__init__()
        self._loss_weights = loss_weights
        self._flags: dict[str, bool] = {}

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._flags = trainable_flags(model)

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self.follow()

    def follow(self) -> None:
        if (flags := trainable_flags(self.model)) != self._flags:
            self._flags = flags
            _renew_optimizer(self.model, [*self.model.trainable_variables, *self._loss_weights])
            self.model.make_train_function(force=True)


def _renew_optimizer(model: Any, weights: Sequence[Any]) -> None:
    """It keeps the settings and the learning rate. Its moments start from zero."""
    old = model.optimizer
    new = type(old).from_config(old.get_config())
    old_inner, new_inner = (
        getattr(optimizer, "inner_optimizer", optimizer) for optimizer in (old, new)
    )
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(old_inner, name):  # Its config leaves them out.
            setattr(new_inner, name, getattr(old_inner, name))
    new.build(weights)
    if not isinstance(old_inner.get_config()["learning_rate"], float):  # A schedule goes by step.
        new_inner._iterations.assign(old_inner._iterations)
    model.optimizer = new


def _parts(model: Any) -> dict[str, Any]:
    """Each layer comes before those inside it, whose flags it sets too."""
    layers = {f"layer {index}": layer for index, layer in enumerate(model._flatten_layers())}
    return layers | {f"weight {index}": weight for index, weight in enumerate(model.weights)}
