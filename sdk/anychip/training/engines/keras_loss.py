"""A Keras loss that has weights of its own, which Keras's training step leaves out."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from anychip._support.frameworks import tensorflow_under
from anychip.errors import ArgumentError
from anychip.training.loading.pytree import leaves
from anychip.training.losses import plain_name

tf = tensorflow_under(keras)
_LIBRARIES = {"keras", "tensorflow", "numpy", *sys.stdlib_module_names}


def with_torch_names(loss: Any) -> Any:
    """So that a config means the same on both. Anything else is left to Keras."""
    name = plain_name(loss) if isinstance(loss, str) else None
    if name == "crossentropy":
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if name in ("bcewithlogits", "binarycrossentropywithlogits"):
        return keras.losses.BinaryCrossentropy(from_logits=True)
    return {"l1": "mae", "smoothl1": "huber"}.get(name or "", loss)


def weights_of(loss: Any, model: Any) -> list[Any]:
    """Not those of a whole `keras.Model` that it holds: that is a teacher, or gives features."""
    seen = set(map(id, model.variables))
    return [weight for part in leaves(loss) for weight in _weights(part, None, seen)]


@contextlib.contextmanager
def training_too(model: Any, weights: Sequence[Any]) -> Iterator[None]:
    """Around `model.fit`, whose step then also updates `weights`."""
    if not weights:
        yield
        return
    model.train_step = functools.partial(_train_step, model, weights)
    model.train_function = None
    try:
        yield
    finally:
        del model.train_step
        model.train_function = None


def check_plain_step(model: Any) -> None:
    if type(model).train_step is not keras.Model.train_step:
        raise ArgumentError(
            f"The loss has weights, which the train_step of {model.name} would not train. "
            "Move them into the model, or set their `trainable` to False."
        )


def _train_step(model: Any, loss_weights: Sequence[Any], data: Any) -> Any:
    inputs, targets, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    with tf.GradientTape() as tape:
        outputs = model(inputs, training=True)
        loss = model.compute_loss(inputs, targets, outputs, sample_weight)
        scaled = model.optimizer.scale_loss(loss)
    weights = [*model.trainable_weights, *loss_weights]
    model.optimizer.apply(tape.gradient(scaled, weights), weights)
    mean_loss = next(metric for metric in model.metrics if metric.name == "loss")
    mean_loss.update_state(loss, sample_weight=tf.shape(next(leaves(inputs)))[0])
    return model.compute_metrics(inputs, targets, outputs, sample_weight)


def _weights(value: Any, holder: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen or isinstance(value, keras.Model | keras.Metric):
        return
    seen.add(id(value))
    if not isinstance(value, keras.Variable | tf.Variable):
        for part in leaves(_held_by(value)):
            yield from _weights(part, value, seen)
    elif value.trainable and inspect.isfunction(holder):
        # Variables are trainable by default, and this may be a factor that a callback sets.
        raise ArgumentError(
            f"The loss uses the variable {value.name}, which is in no layer, so nothing would "
            "train it. Make it an attribute of a keras.Loss, or give it trainable=False."
        )
    elif value.trainable:
        yield value


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, keras.Layer):
        return [value._trainable_variables, value._layers]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        return [] if str(value.__module__).partition(".")[0] in _LIBRARIES else _named_in(value)
    if callable(value) and not inspect.isclass(value):
        return [getattr(value, "__dict__", {})]
    return []


def _named_in(function: Any) -> list[Any]:
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # Nothing is bound to it yet.
            named.append(cell.cell_contents)
    return named
