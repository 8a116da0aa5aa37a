"""One adversarial update, for models of any of the three frameworks."""

import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from anychip._support.checks import brief, choice, integer, known_keys
from anychip._support.frameworks import framework_of
from anychip.errors import ArgumentError, InputError
from anychip.training.adversarial.losses import CRITERIA, MODELS, LossWeights, losses
from anychip.training.arguments import Network


class AdversarialStep:
    """One update of a predictor against a discriminator, on torch, Keras or Chainer.

    Call it with a batch, which is a dict of `input`, `target` and optionally `mask`.

    Args:
        models: A `predictor`, and optionally an `aligner` and a `discriminator`. That takes
            (input, output), or else one tensor of the two, joined on the channels.
        optimizers: An optimizer for each model, under the same names.
        weights: How much each term of the losses counts.
        channel_axis: The axis of the channels. The default is 1, or the last on Keras.
        loss: "least_squares", or "softplus" for a discriminator that gives logits.

    Raises:
        ArgumentError: The models and the optimizers do not match, or frameworks are mixed.

    >>> import torch
    >>> predictor = torch.nn.Conv1d(2, 2, 1)
    >>> optimizer = torch.optim.SGD(predictor.parameters(), lr=0.1)
    >>> step = anychip.training.AdversarialStep({"predictor": predictor}, {"predictor": optimizer})
    >>> sorted(step({"input": torch.ones(1, 2, 8), "target": torch.zeros(1, 2, 8)}))
    ['predictor/l1', 'predictor/loss']
    """

    def __init__(
        self,
        models: Mapping[str, Network | None],
        optimizers: Mapping[str, Any],
        weights: LossWeights | Mapping[str, float] = LossWeights(),  # noqa: B008
        *,
        channel_axis: int | None = None,
        loss: str = "least_squares",
    ) -> None:
        known_keys("model", [*models, *optimizers], MODELS)
        models = {name: models[name] for name in MODELS if models.get(name) is not None}
        optimizers = {
            name: optimizer for name, optimizer in optimizers.items() if optimizer is not None
        }
        if "predictor" not in models or models.keys() != optimizers.keys():
            raise ArgumentError(
                f"There are models for {sorted(models)} and optimizers for {sorted(optimizers)}. "
                "Give a predictor, and an optimizer for each model."
            )
        framework, *others = {framework_of(model) for model in models.values()}
        if others or framework is None:
            raise ArgumentError(
                "The models must be all torch modules, all Keras models or all Chainer links, "
                f"not {brief([type(model).__name__ for model in models.values()])}."
            )
        if isinstance(weights, Mapping):
            known_keys("loss weight", weights, attrs.fields_dict(LossWeights))
            weights = LossWeights(**weights)
        default = -1 if framework == "keras" else 1
        self._axis = default if channel_axis is None else integer("channel_axis", channel_axis)
        adapter = importlib.import_module(f"{__package__}.on_{framework}")
        objective = functools.partial(
            losses,
            weights=weights,
            channel_axis=self._axis,
            criterion=choice("loss", loss, CRITERIA),
            takes_pair=_takes_pair(models.get("discriminator")),
        )
        self._step = adapter.Step(models, optimizers, objective)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, float]:
        """Update every model, and return the losses from before the update, by name."""
        return _as_floats(self._step.update(self._complete(batch)))

    def evaluate(self, batch: Mapping[str, Any]) -> dict[str, float]:
        """Return the same losses in inference mode, with no update."""
        return _as_floats(self._step.evaluate(self._complete(batch)))

    def _complete(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """With a mask that has the target's rank."""
        if not isinstance(batch, Mapping) or not batch.keys() >= {"input", "target"}:
            raise InputError("A batch is a dict of input, target and optionally mask.")
        shape = tuple(batch["target"].shape)
        mask = batch.get("mask")
        if mask is None:
            mask = np.ones((1,) * len(shape), np.float32)
        elif len(mask.shape) == len(shape) - 1:  # one for all the channels
            mask = mask[(slice(None),) * (self._axis % len(shape)) + (None,)]
        sides = zip(mask.shape, shape, strict=False)
        if len(mask.shape) != len(shape) or any(
            side not in (1, target_side) for side, target_side in sides
        ):
            raise InputError(
                f"The mask has shape {list(batch['mask'].shape)}, and the target {list(shape)}. "
                "Give it the target's shape, with or without the channels."
            )
        return {"input": batch["input"], "target": batch["target"], "mask": mask}


def _takes_pair(discriminator: Any) -> bool:
    if discriminator is None:
        return False
    if type(discriminator).__name__ == "DistributedDataParallel":
        discriminator = discriminator.module
    if framework_of(discriminator) == "keras":
        if len(getattr(discriminator, "inputs", None) or ()) == 2:
            return True
        method = discriminator.call
    else:  # An older Chainer link has only __call__.
        method = getattr(discriminator, "forward", discriminator)
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = inspect.signature(method).parameters.values()
    return sum(p.kind in positional and p.default is p.empty for p in parameters) == 2


def _as_floats(losses: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in losses.items()}
