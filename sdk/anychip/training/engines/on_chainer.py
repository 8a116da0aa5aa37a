"""Training on Chainer, with its optimizers, serializers and reporter."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from anychip.compat import import_chainer
from anychip.errors import ArgumentError
from anychip.training.accuracy import Predictions
from anychip.training.config.optimizer import Optimizer
from anychip.training.engines.base import Setup, check_same_weights
from anychip.training.engines.stepped import SteppedEngine, call_model
from anychip.training.freezing.on_chainer import holding_frozen_norms
from anychip.training.loading.loader import Minibatch
from anychip.training.loading.pytree import tree_map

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
        if setup.own_optimizer is not None:
            raise ArgumentError(
                "An optimizer instance works only on torch and Keras. Name it in the config."
            )
        super().__init__(model, setup)
        place = setup.device
        self._device = chainer.get_device(
            "@numpy" if place.kind == "cpu" else f"@cupy:{place.index}"
        )
        model.to_device(self._device)
        self._loss_link = setup.loss if isinstance(setup.loss, chainer.Link) else chainer.Link()
        self._loss_link.to_device(self._device)
        self._weights = _ModelAndLoss(model, self._loss_link)
        flags = self.trainable()
        config = _as_chainer_names_it(setup.optimizer or Optimizer())
        self.optimizer = config.build(chainer.optimizers, chainer.Optimizer).setup(self._weights)
        self.set_trainable(flags)  # Setting up enables every weight.
        if config.clip_norm:
            self.optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(config.clip_norm))
        # Adam's `lr` is derived from its `alpha`, and RMSprop's `alpha` is a decay.
        hyperparameters = self.optimizer.hyperparam.get_dict()
        self._rate = next((name for name in ("lr", "alpha") if name in hyperparameters), None)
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
        with chainer.using_config("train", True), holding_frozen_norms([self.model]):
            self.optimizer.update(self._forward, batch, figures)
        return figures

    def _end_epoch(self) -> None:
        self.optimizer.new_epoch()

    def _measure(self, batch: Minibatch) -> Mapping[str, Any]:
        figures: dict[str, Any] = {}
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            self._forward(batch, figures)
        return figures

    def _check_loss(self, batch: Minibatch) -> None:
        if self._loss_link is self.setup.loss:  # It has chosen what to register.
            return
        inputs, targets = tree_map(self._array, (batch.inputs, batch.targets))
        with chainer.using_config("train", False), self._reporter.scope({}):
            with chainer.no_backprop_mode():
                outputs = call_model(self.model, inputs)
            loss = self._losses(outputs, targets)["loss"]
        in_model = set(map(id, self.model.params()))
        for weight in _weights_behind(loss):
            if id(weight) not in in_model:
                raise ArgumentError(
                    f"The loss uses a weight of shape {list(weight.shape)} that is not in the "
                    "model, so nothing would train it. Make the loss a Chain, with the weights to "
                    "train inside its init_scope, and those to hold still outside it."
                )

    def _forward(self, batch: Minibatch, figures: dict[str, Any]) -> Any:
        inputs, targets = tree_map(self._array, (batch.inputs, batch.targets))
        reported: dict[str, Any] = {}
        with self._reporter.scope(reported):
            outputs = call_model(self.model, inputs)
            losses = self._losses(outputs, targets)
        loss = chainer.functions.mean(losses["loss"]) if losses["loss"].ndim else losses["loss"]
        losses = {name.strip("/"): value for name, value in reported.items()} | losses
        for name, value in (losses | self._metrics(outputs, targets)).items():
            figures[name] = value if isinstance(value, Predictions) else self._mean(value)
        return loss

    def _mean(self, value: Any) -> Any:
        return self._device.xp.asarray(chainer.as_array(value)).mean(dtype=float)

    def _to_numpy(self, tensors: Any) -> Any:
        return tree_map(_on_host, tensors)

    def _as_floats(self, targets: Any) -> Any:
        """Chainer's binary loss takes whole numbers."""
        return (
            targets.astype(chainer.get_dtype()) if self.loss_kind.targets == "values" else targets
        )

    def predict(self, inputs: Any) -> Any:
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            return self._to_numpy(call_model(self.model, tree_map(self._array, inputs)))

    def _array(self, value: Any) -> Any:
        array = np.asarray(chainer.as_array(value))
        if array.dtype.kind == "f":
            array = array.astype(chainer.get_dtype(), copy=False)
        return self._device.send(array)

    def parameters(self) -> Sequence[Any]:
        return list(self.model.params())

    def trainable(self) -> dict[str, bool]:
        rules = {name: weight.update_rule for name, weight in self._weights.namedparams()}
        return {name: rule is None or bool(rule.enabled) for name, rule in rules.items()}

    def set_trainable(self, flags: Mapping[str, bool]) -> None:
        for name, weight in self._weights.namedparams():
            weight.update_rule.enabled = flags[name]

    def loss_weights(self) -> Any:
        return {name: _on_host(weight) for name, weight in self._weights.of_loss(False).items()}

    def set_loss_weights(self, weights: Any) -> None:
        current = self._weights.of_loss(False)
        check_same_weights(weights, current)
        for name, weight in current.items():
            weight.array[...] = self._device.send(weights[name])

    def get_weights(self) -> Any:
        return _serialize(self.model)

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
        return _serialize(self.optimizer)

    def set_optimizer_state(self, state: Any) -> None:
        _deserialize(state, self.optimizer)


class _ModelAndLoss(chainer.Link):  # type: ignore[misc, name-defined]
    """One optimizer's weights. A Chain would rename the model, and its weights in a checkpoint."""

    def __init__(self, model: Any, loss: Any) -> None:
        super().__init__()
        self._model = model
        self._loss = loss

    def of_loss(self, include_uninit: bool) -> dict[str, Any]:
        named = list(self._loss.namedparams(include_uninit))
        if not named:
            return {}
        taken = set(map(id, self._model.params()))
        return {f"/(loss){name}": weight for name, weight in named if id(weight) not in taken}

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Any]]:
        yield from self._model.namedparams(include_uninit)
        yield from self.of_loss(include_uninit).items()

    def params(self, include_uninit: bool = True) -> Iterator[Any]:
        yield from self._model.params(include_uninit)
        yield from self.of_loss(include_uninit).values()


def _weights_behind(result: Any) -> Iterator[Any]:
    waiting = [result.node]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if node.creator_node:
            waiting += node.creator_node.inputs
            continue
        variable = node.get_variable_or_none()
        if isinstance(variable, chainer.Parameter):
            yield variable


def _on_host(value: Any) -> Any:
    return np.array(chainer.backend.CpuDevice().send(chainer.as_array(value)))


def _serialize(owner: Any) -> dict[str, Any]:
    """Without the weights that no call has made yet."""
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(owner)
    return {
        name: np.array(array)
        for name, array in serializer.target.items()
        if not array.dtype.hasobject
    }


def _deserialize(state: Mapping[str, Any], owner: Any) -> None:
    chainer.serializers.NpzDeserializer(tree_map(np.array, state), strict=False).load(owner)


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
