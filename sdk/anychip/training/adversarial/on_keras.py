"""The adversarial step on Keras with TensorFlow, as one traced function."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from anychip._support.frameworks import tensorflow_under
from anychip.training.adversarial.losses import Objective, Tensor
from anychip.training.freezing.on_keras import trainable_flags, trainable_if_unfrozen

keras = sys.modules["keras"]


class Step:
    def __init__(
        self, models: Mapping[str, Any], optimizers: Mapping[str, Any], objective: Objective
    ) -> None:
        self._tf = tf = tensorflow_under(keras)
        self._models = models
        self._optimizers = optimizers
        self._objective = objective
        self._traced: dict[tuple[bool, ...], Any] = {}
        self.evaluate = tf.function(
            lambda batch: self._losses(batch, False), autograph=False, reduce_retracing=True
        )

    def update(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """A trace fixes which layers train, so each choice of them has its own."""
        flags = tuple(
            flag for model in self._models.values() for flag in trainable_flags(model).values()
        )
        if flags not in self._traced:
            step = functools.partial(self._update)  # tf.function would share a method's traces.
            self._traced[flags] = self._tf.function(step, autograph=False, reduce_retracing=True)
        losses: dict[str, Tensor] = self._traced[flags](batch)
        return losses

    def _update(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        scaled = {}
        with self._tf.GradientTape(persistent=True) as tape:
            losses = self._losses(batch, True)
            for name, model in self._models.items():  # with its regularisers, as in Keras's fit
                scaled[name] = self._optimizers[name].scale_loss(
                    sum(model.losses, losses[f"{name}/loss"])
                )
        # Every gradient comes before any update, or the aligner's would pass through new weights.
        gradients = {
            name: tape.gradient(scaled[name], model.trainable_weights)
            for name, model in self._models.items()
        }
        for name, model in self._models.items():
            optimizer = self._optimizers[name]
            if not optimizer.built:
                optimizer.build(trainable_if_unfrozen(model))
            if model.trainable_weights:
                optimizer.apply(gradients[name], model.trainable_weights)
        return losses

    def _losses(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tensor]:
        def call_in_float32(model: Any, *inputs: Tensor) -> Tensor:
            """Under mixed precision it gives float16. A functional model takes one list."""
            is_listed = len(inputs) > 1 and getattr(model, "inputs", None)
            arguments = [list(inputs)] if is_listed else inputs
            return self._tf.cast(model(*arguments, training=training), "float32")

        tensors = {
            key: self._tf.cast(tensor, "float32") if tensor.dtype.is_floating else tensor
            for key, tensor in batch.items()
        }
        models = {
            name: functools.partial(call_in_float32, model) for name, model in self._models.items()
        }
        return self._objective(models, tensors, self)

    def mean(self, values: Tensor) -> Tensor:
        return self._tf.reduce_mean(values)

    def masked_mean(self, values: Tensor, mask: Tensor) -> Tensor:
        tf = self._tf
        return tf.math.divide_no_nan(tf.reduce_sum(values * mask), tf.reduce_sum(mask))

    def softplus(self, values: Tensor) -> Tensor:
        return self._tf.math.softplus(values)

    def broadcast(self, mask: Tensor, like: Tensor) -> Tensor:
        return self._tf.broadcast_to(self._tf.cast(mask, like.dtype), self._tf.shape(like))

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self._tf.concat(parts, axis)
