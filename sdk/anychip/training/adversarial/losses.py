"""The forward pass and its losses, written once for every framework."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

import attrs

from anychip._support.checks import brief
from anychip.errors import ArgumentError, InputError

Tensor = Any
MODELS = ("predictor", "aligner", "discriminator")
CRITERIA = ("least_squares", "softplus")


def _weight(_weights: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ArgumentError(f"{field.name} must be a number from 0, not {brief(value)}.")


@attrs.frozen(kw_only=True)
class LossWeights:
    """How much each term counts in the losses of an `AdversarialStep`. Each is 0 or more.

    Attributes:
        l1: The weight of the mean absolute error, for the predictor and the aligner.
        predictor_fake: The weight of the predictor's failure to fool the discriminator.
        discriminator_true: The weight of the discriminator's error on the targets.
        discriminator_fake: The weight of the discriminator's error on the predictions.
    """

    l1: float = attrs.field(default=1.0, validator=_weight)
    predictor_fake: float = attrs.field(default=1.0, validator=_weight)
    discriminator_true: float = attrs.field(default=1.0, validator=_weight)
    discriminator_fake: float = attrs.field(default=1.0, validator=_weight)


class Operations(Protocol):
    """What the losses need of a framework, beyond arithmetic."""

    def broadcast(self, mask: Tensor, like: Tensor) -> Tensor: ...
    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...
    def mean(self, values: Tensor) -> Tensor: ...
    def softplus(self, values: Tensor) -> Tensor: ...
    def masked_mean(self, values: Tensor, mask: Tensor) -> Tensor:
        """Zero for a mask of zeros."""


# `losses`, with its settings chosen.
Objective = Callable[[Mapping[str, Any], Mapping[str, Tensor], Operations], dict[str, Tensor]]


def losses(
    models: Mapping[str, Callable[..., Tensor]],
    batch: Mapping[str, Tensor],
    operations: Operations,
    weights: LossWeights,
    channel_axis: int,
    criterion: str,
    takes_pair: bool,  # The discriminator has an argument for the input and one for the output.
) -> dict[str, Tensor]:
    """By their reported names. Each model minimises its own `NAME/loss`."""
    target = batch["target"]
    aligned = models["aligner"](batch["input"]) if "aligner" in models else batch["input"]
    predicted = models["predictor"](aligned)
    if tuple(predicted.shape) != tuple(target.shape):
        raise InputError(
            f"The predictor gives shape {list(predicted.shape)}, and the target has "
            f"{list(target.shape)}. Pad or crop them to one length."
        )
    mask = operations.broadcast(batch["mask"], target)
    l1 = operations.masked_mean(abs(predicted - target), mask)
    terms = {"predictor/l1": l1, "predictor/loss": weights.l1 * l1}
    if "aligner" in models:
        terms["aligner/loss"] = weights.l1 * l1
    if "discriminator" in models:

        def judge(output: Tensor) -> Tensor:
            if takes_pair:
                return models["discriminator"](aligned, output * mask)
            return models["discriminator"](operations.join([output * mask, aligned], channel_axis))

        def error(scores: Tensor, is_true: bool) -> Tensor:
            if criterion == "softplus":
                return operations.mean(operations.softplus(-scores if is_true else scores))
            return operations.mean((scores - 1 if is_true else scores) ** 2)

        on_fake, on_true = judge(predicted), judge(target)
        fooling, fake, true = error(on_fake, True), error(on_fake, False), error(on_true, True)
        terms["predictor/loss"] = terms["predictor/loss"] + weights.predictor_fake * fooling
        terms["discriminator/fake"] = fake
        terms["discriminator/true"] = true
        terms["discriminator/loss"] = (
            weights.discriminator_fake * fake + weights.discriminator_true * true
        )
    return terms
