"""Training on Chainer, with its optimizers, serializers and reporter."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from anychip.compat import import_chainer
from anychip.errors import ArgumentError
from anychip.training.config.optimizer import Optimizer
from anychip.training.engines.base import Setup, check_same_weights
from anychip.training.engines.stepped import SteppedEngine, accuracy, called
from anychip.training.feed import Minibatch
from anychip.training.trees import mapped

chainer = import_chainer()


class ChainerEngine(SteppedEngine):
    framework = "chainer"
    weights_suffix = ".npz"

    def __init__(self, model: Any, setup: Setup) -> None:
        if setup.half:
            raise ArgumentError(
                "Chainer fixes a link's precision as it is made, so mixed_precision cannot change "
                "it. Remove that key."
            )
        super().__init__(model, setup)
        place = setup.device
        self._device = chainer.get_device(
            "@numpy" if place.kind == "cpu" else f"@cupy:{place.index}"
        )
        model.to_device(self._device)
        config = _as_chainer_names_it(setup.optimizer or Optimizer())
        self.optimizer = config.made(chainer.optimizers, chainer.Optimizer).setup(model)
        if config.clip_norm:
            self.optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(config.clip_norm))
        # Adam's `lr` is derived from its `alpha`, and RMSprop's `alpha` is a decay.
        own = self.optimizer.hyperparam.get_dict()
        self._rate = next((name for name in ("lr", "alpha") if name in own), None)
        self._reporter = chainer.Reporter()
        self._reporter.add_observers("", model.namedlinks())
        if any(isinstance(link, chainer.links.BatchNormalization) for link in model.links()):
            self.fewest_examples = 2

    @property
    def learning_rate(self) -> float:
        return float(getattr(self.optimizer, self._rate)) if self._rate else 1.0

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not self._rate:
            raise ArgumentError(f"{type(self.optimizer).__name__} has no learning rate to set.")
        setattr(self.optimizer, self._rate, rate)

    def session(self) -> contextlib.AbstractContextManager[object]:
        return chainer.using_device(self._device)  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def on_host(self) -> Iterator[None]:
        self.model.to_device("@numpy")
        try:
            yield
        finally:
            self.model.to_device(self._device)

    def seed(self, seed: int) -> None:
        self._device.xp.random.seed(seed)

    def _update(self, batch: Minibatch) -> Mapping[str, Any]:
        figures: dict[str, Any] = {}
        with chainer.using_config("train", True):
            self.optimizer.update(self._forward, batch, figures)
        return figures

    def _end_epoch(self) -> None:
        self.optimizer.new_epoch()

    def _measure(self, batch: Minibatch) -> Mapping[str, Any]:
        figures: dict[str, Any] = {}
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            self._forward(batch, figures)
        return figures

    def _forward(self, batch: Minibatch, figures: dict[str, Any]) -> Any:
        inputs, targets = mapped(self._array, (batch.inputs, batch.targets))
        reported: dict[str, Any] = {}
        with self._reporter.scope(reported):
            outputs = called(self.model, inputs)
            found = self._losses(outputs, targets)
        loss = chainer.functions.mean(found["loss"]) if found["loss"].ndim else found["loss"]
        found = {name.strip("/"): value for name, value in reported.items()} | found
        for name, metric in self._metrics.items():
            found[name] = metric(outputs.array if metric is accuracy else outputs, targets)
        for name, value in found.items():
            figures[name] = self._device.xp.asarray(chainer.as_array(value)).mean(dtype=float)
        return loss

    def predict(self, inputs: Any) -> Any:
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            return mapped(_on_host, called(self.model, mapped(self._array, inputs)))

    def _array(self, value: Any) -> Any:
        array = np.asarray(chainer.as_array(value))
        if array.dtype.kind == "f":
            array = array.astype(chainer.get_dtype(), copy=False)
        return self._device.send(array)

    def get_weights(self) -> Any:
        return _serialized(self.model)

    def set_weights(self, weights: Any) -> None:
        _deserialize(weights, self.model)

    def save_weights(self, path: str) -> None:
        chainer.serializers.save_npz(path, self.model, compression=False)

    def load_weights(self, path: str) -> None:
        with np.load(path, allow_pickle=False) as weights:
            self.set_weights({name: weights[name] for name in self.get_weights()})

    def model_state(self) -> Any:
        return self.get_weights()

    def set_model_state(self, state: Any) -> None:
        check_same_weights(state, self.get_weights())
        self.set_weights(state)

    def optimizer_state(self) -> Any:
        return _serialized(self.optimizer)

    def set_optimizer_state(self, state: Any) -> None:
        _deserialize(state, self.optimizer)


def _on_host(value: Any) -> Any:
    return np.array(chainer.backend.CpuDevice().send(chainer.as_array(value)))


def _serialized(owner: Any) -> dict[str, Any]:
    """Without the weights that no call has made yet."""
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(owner)
    return {name: np.array(a) for name, a in serializer.target.items() if not a.dtype.hasobject}


def _deserialize(state: Mapping[str, Any], owner: Any) -> None:
    chainer.serializers.NpzDeserializer(mapped(np.array, state), strict=False).load(owner)


ENGINE = ChainerEngine


def _as_chainer_names_it(config: Optimizer) -> Optimizer:
    """What is an argument of SGD in Keras and torch is a class of its own here."""
    if config.name.lower() != "sgd":
        return config
    arguments = dict(config.arguments)
    if arguments.pop("nesterov", False):
        raise ArgumentError(
            "Chainer's SGD has no nesterov. Name NesterovAG, whose steps are longer than those of "
            "Keras and torch, or leave it out."
        )
    if momentum := arguments.pop("momentum", 0):
        return attrs.evolve(
            config, name="MomentumSGD", arguments={"momentum": momentum, **arguments}
        )
    return attrs.evolve(config, arguments=arguments)
