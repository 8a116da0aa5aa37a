"""The adversarial step on Chainer."""

from collections.abc import Mapping, Sequence
from typing import Any

from anychip.compat import import_chainer
from anychip.training.adversarial.losses import Objective, Tensor
from anychip.training.freezing.on_chainer import holding_frozen_norms

chainer = import_chainer()


class Step:
    def __init__(
        self, models: Mapping[str, Any], optimizers: Mapping[str, Any], objective: Objective
    ) -> None:
        self._models = models
        self._optimizers = optimizers
        self._objective = objective

    def update(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        with holding_frozen_norms(self._models.values()):
            losses = self._losses(batch)
        # Every gradient comes before any update, or the aligner's would pass through new weights.
        for name, model in self._models.items():
            parameters = list(model.params(include_uninit=False))
            gradients = chainer.grad([losses[f"{name}/loss"]], parameters)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad_var = gradient
        for optimizer in self._optimizers.values():
            optimizer.update()
        return {name: value.array for name, value in losses.items()}

    def evaluate(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            return {name: value.array for name, value in self._losses(batch).items()}

    def _losses(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        send = self._models["predictor"].device.send
        dtype = chainer.get_dtype()
        arrays = {key: send(chainer.as_array(value)) for key, value in batch.items()}
        arrays = {
            key: array.astype(dtype, copy=False) if array.dtype.kind == "f" else array
            for key, array in arrays.items()
        }
        return self._objective(self._models, arrays, self)

    def mean(self, values: Tensor) -> Tensor:
        return chainer.functions.mean(values)

    def masked_mean(self, values: Tensor, mask: Tensor) -> Tensor:
        return chainer.functions.sum(values * mask) / (float(mask.sum()) or 1)

    def softplus(self, values: Tensor) -> Tensor:
        return chainer.functions.softplus(values)

    def broadcast(self, mask: Tensor, like: Tensor) -> Tensor:
        return chainer.backend.get_array_module(like).broadcast_to(
            mask.astype(like.dtype), like.shape
        )

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return chainer.functions.concat(parts, axis)
