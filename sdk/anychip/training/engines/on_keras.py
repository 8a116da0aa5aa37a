"""Training on Keras with TensorFlow, in one call of its own `model.fit`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from anychip._support.checks import brief
from anychip._support.frameworks import tensorflow_under
from anychip.errors import ArgumentError
from anychip.training.accuracy import is_accuracy
from anychip.training.callbacks.base import Callback, Logs
from anychip.training.callbacks.on_keras import NATIVE, Adapter, KerasLoop
from anychip.training.config.optimizer import Optimizer
from anychip.training.engines import keras_loss
from anychip.training.engines.base import Engine, Setup, check_same_weights
from anychip.training.engines.keras_accuracy import Accuracy
from anychip.training.engines.keras_rates import RateFactors
from anychip.training.engines.tf_data import Source, arrays_of, as_array
from anychip.training.fine_tuning import on_keras as fine_tuning
from anychip.training.fine_tuning.layers import Layer, Layers
from anychip.training.fine_tuning.start import Match
from anychip.training.freezing import on_keras as freezing
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.loading.pytree import leaves, tree_map
from anychip.training.losses import LossKind

tf = tensorflow_under(keras)


class KerasEngine(KerasLoop, Engine):
    framework = "keras"
    native_callbacks = NATIVE
    callback_bases = (keras.callbacks.Callback,)

    def __init__(self, model: Any, setup: Setup) -> None:
        Engine.__init__(self, model, setup)
        self.layout = "nhwc" if keras.config.image_data_format() == "channels_last" else "nchw"
        shapes = [tensor.shape[1:] for tensor in getattr(model, "inputs", None) or ()]
        if len(shapes) == 1 and len(shapes[0]) == 3 and all(shapes[0]):
            self.input_shape = shapes[0]
        place = setup.device
        self._device = "/CPU:0" if place.kind == "cpu" else f"/GPU:{place.index}"
        self._compiled: object = object()  # the model's record of this run's `compile`
        self._loss_weights: list[Any] = []
        self._follower = freezing.FollowFreezing()
        self._rate_factors = RateFactors(model, {})
        with tf.device(self._device):
            self._arguments = self._compile_arguments()
        self.optimizer = self._arguments["optimizer"]
        if setup.own_optimizer is not None:
            inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
            rate = inner.get_config().get("learning_rate")
            self.first_rate = rate if isinstance(rate, float) else None  # It may be a schedule.
        self.loss_kind = LossKind.of(self._arguments.get("loss"))
        self.has_accuracy = any(map(is_accuracy, leaves(self._arguments.get("metrics"))))

    def _compile_arguments(self) -> dict[str, Any]:
        """A compiled model keeps whatever the run does not set."""
        setup, model = self.setup, self.model
        arguments = dict(model._compile_config.config) if model.compiled else {}
        if setup.loss is not None:
            arguments["loss"] = keras_loss.with_torch_names(setup.loss)
        if setup.metrics:
            arguments["metrics"] = [_metric(name, metric) for name, metric in setup.metrics.items()]
        if setup.own_optimizer is not None:
            if not isinstance(setup.own_optimizer, keras.optimizers.Optimizer):
                raise ArgumentError(
                    f"optimizer must be an instance of one of Keras's, not "
                    f"{brief(setup.own_optimizer)}. A name goes in the config."
                )
            arguments["optimizer"] = setup.own_optimizer
        elif setup.optimizer or not model.compiled:
            config = setup.optimizer or Optimizer()
            arguments["optimizer"] = config.build(
                keras.optimizers, keras.optimizers.Optimizer, global_clipnorm=config.clip_norm
            )
        arguments["optimizer"] = keras.optimizers.get(arguments["optimizer"])
        return arguments

    @property
    def has_stopped(self) -> bool:
        return bool(self.model.stop_training)

    @has_stopped.setter
    def has_stopped(self, value: bool) -> None:
        self.model.stop_training = value

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Mixed precision ends with it, so that the export is in float32."""
        half = self.setup.half
        mixed = []
        if half:
            mixed = [
                layer
                for layer in self.model._flatten_layers()
                if layer.dtype_policy.name == "float32"
            ]
            # As Keras advises, the outputs stay in float32.
            mixed = [layer for layer in mixed if layer not in _last_layers(self.model)]
        try:
            for layer in mixed:
                layer.dtype_policy = f"mixed_{half}"
            with tf.device(self._device):
                yield
        finally:
            for layer in mixed:
                layer.dtype_policy = "float32"
            if mixed:
                self.model.train_function = self.model.test_function = None
                self.model.predict_function = None

    def seed(self, seed: int) -> None:
        """Keras's generators are variables of the model."""

    def _compile(self) -> None:
        """Again, if another run has compiled the model since."""
        model = self.model
        if getattr(model, "_compile_config", None) is self._compiled:
            return
        arguments = self._arguments | {
            "metrics": tree_map(self._with_our_accuracy, self._arguments.get("metrics"))
        }
        model.compile(**arguments)
        scaling = keras.optimizers.LossScaleOptimizer
        if self.setup.half == "float16" and not isinstance(model.optimizer, scaling):
            model.compile(**arguments | {"optimizer": scaling(self.optimizer)})
        # A model that is saved then names no class of ours, and loads without anychip.
        model._compile_config.config["metrics"] = self._arguments.get("metrics")
        self._compiled = model._compile_config

    def _with_our_accuracy(self, metric: Any) -> Any:
        if not is_accuracy(metric):
            return metric
        return Accuracy(metric, self.first_label, self.loss_kind.ignored_label)

    def dry_run(self, batch: Minibatch) -> Logs:
        model = self.model
        self._compile()
        tensors = keras.tree.map_structure(tf.convert_to_tensor, arrays_of(batch))
        logs = model.test_step(tensors)  # with no tracing, which takes seconds
        self._loss_weights = keras_loss.weights_of(self._arguments.get("loss"), model)
        if self._loss_weights:
            keras_loss.check_plain_step(model)
        elif not model.trainable_weights:
            raise ArgumentError(f"{model.name} has no weights to train.")
        freezing.build_optimizer(model, [*model.trainable_variables, *self._loss_weights])
        self._follower = freezing.FollowFreezing(self._loss_weights)
        self._follower.set_model(model)
        return {name: float(np.mean(value)) for name, value in logs.items()}

    def train(
        self,
        train: Loader,
        val: Loader | None,
        callbacks: Sequence[Any],
        epochs: range,
        on_step: Callable[[], None],
    ) -> None:
        steps = _Steps(on_step)
        training = Source(train, lambda: steps.epoch)
        validation = Source(val) if val else None
        adapted = [
            Adapter(callback) if isinstance(callback, Callback) else callback
            for callback in callbacks
        ]

        def check(*_: object) -> None:
            for source in filter(None, (training, validation)):
                source.check()

        try:
            self._rate_factors.attach()
            with keras_loss.training_too(self.model, self._loss_weights):
                self.model.fit(
                    training.dataset(),
                    validation_data=validation.dataset() if validation else None,
                    initial_epoch=epochs.start,
                    epochs=epochs.stop,
                    callbacks=[steps, keras.callbacks.LambdaCallback(on_epoch_end=check), *adapted],
                    shuffle=False,
                    verbose=0,
                )
        finally:  # With no batch at all, Keras may fail first.
            self._rate_factors.detach()
            check()

    def evaluate(self, loader: Loader) -> Logs:
        self._compile()
        source = Source(loader)
        try:
            logs: Logs = self.model.evaluate(source.dataset(), verbose=0, return_dict=True)
        finally:
            source.check()
        return logs

    def predict(self, inputs: Any) -> Any:
        outputs = self.model.predict_on_batch(tree_map(as_array, inputs))
        return tree_map(lambda a: a.astype("f4") if "float" in a.dtype.name else a, outputs)

    def load_weights(self, path: str) -> None:
        # The file also has the optimizer of its epoch, which may be for other layers.
        optimizer = self.model.optimizer
        self.model.optimizer = None
        try:
            self.model.load_weights(path)
        finally:
            self.model.optimizer = optimizer

    def parameters(self) -> Sequence[Any]:
        return list(self.model.weights)

    def trainable(self) -> dict[str, bool]:
        return freezing.trainable_flags(self.model)

    def set_trainable(self, flags: Mapping[str, bool]) -> None:
        freezing.set_trainable_flags(self.model, flags)
        self.follow_freezing()

    def follow_freezing(self) -> None:
        self._follower.follow()
        self._rate_factors.attach()  # The optimizer may be a new one.

    def build(self, inputs: Any) -> None:
        if not all(layer.built for layer in self.model._flatten_layers()):
            self.predict(inputs)

    def layers(self, key: str) -> Layers:
        return fine_tuning.layers_of(self.model)

    def frozen(self, layers: Sequence[Layer]) -> contextlib.AbstractContextManager[object]:
        return freezing.frozen(self.model, [layer.part for layer in layers])

    def set_rate_factors(self, factors: Mapping[int, float]) -> None:
        self._rate_factors = RateFactors(self.model, factors)

    def match_weights(self, path: Path) -> Match:
        return fine_tuning.match_weights(self.model, path)

    def loss_weights(self) -> Any:
        return [np.array(weight.numpy()) for weight in self._loss_weights]

    def set_loss_weights(self, weights: Any) -> None:
        _assign(weights, self._loss_weights)

    def model_state(self) -> Any:
        return [np.array(variable.numpy()) for variable in self.model.variables]

    def set_model_state(self, state: Any) -> None:
        _assign(state, self.model.variables)
        fine_tuning.refresh_constants(self.model)

    def optimizer_state(self) -> Any:
        return [np.array(variable.numpy()) for variable in self.model.optimizer.variables]

    def set_optimizer_state(self, state: Any) -> None:
        if len(state) != len(self.model.optimizer.variables):
            raise ArgumentError(
                "The checkpoint's optimizer has other settings, or trained other layers. Resume "
                "with the same frozen layers, or start a new run from this one with model.weights."
            )
        _assign(state, self.model.optimizer.variables)


class _Steps(keras.callbacks.Callback):  # type: ignore[misc]
    async_safe = True  # or Keras waits for each step's loss before it starts the next

    def __init__(self, on_step: Callable[[], None]) -> None:
        super().__init__()
        self.epoch = 0
        self._on_step = on_step

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._on_step()
        if not np.isfinite(logs.get("loss", 0)):
            self.model.stop_training = True


def _metric(name: str, metric: Any) -> Any:
    if callable(metric) and not isinstance(metric, keras.Metric):
        return keras.metrics.MeanMetricWrapper(metric, name)
    keras_name = getattr(metric, "name", metric)
    if keras_name != name:
        raise ArgumentError(
            f"Keras would report {name!r} as {keras_name!r}. Use that name, or a function."
        )
    return metric


def _last_layers(model: Any) -> list[Any]:
    return [output._keras_history[0] for output in getattr(model, "outputs", None) or ()]


def _assign(values: Sequence[Any], variables: Sequence[Any]) -> None:
    check_same_weights(dict(enumerate(values)), dict(enumerate(variables)))
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


ENGINE = KerasEngine
