"""torch's losses by the names that torch and Keras give them."""

from typing import Any

import torch
from torch import Tensor, nn

from anychip._support.checks import brief, choices_for
from anychip.errors import ArgumentError
from anychip.training.losses import plain_name

_LOSSES: dict[str, type[nn.Module]] = {
    "cross_entropy": nn.CrossEntropyLoss,
    "sparse_categorical_crossentropy": nn.CrossEntropyLoss,
    "categorical_crossentropy": nn.CrossEntropyLoss,
    "nll": nn.NLLLoss,
    "bce": nn.BCELoss,
    "binary_crossentropy": nn.BCELoss,
    "bce_with_logits": nn.BCEWithLogitsLoss,
    "binary_cross_entropy_with_logits": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mean_squared_error": nn.MSELoss,
    "l1": nn.L1Loss,
    "mae": nn.L1Loss,
    "mean_absolute_error": nn.L1Loss,
    "smooth_l1": nn.SmoothL1Loss,
    "huber": nn.HuberLoss,
}


def loss_named(name: str) -> nn.Module:
    for known, loss in _LOSSES.items():
        if plain_name(known) == plain_name(name):
            return loss()
    raise ArgumentError(f"Unknown loss {brief(name)}. {choices_for(name, _LOSSES)}")


def check_takes(name: str, loss: Any, outputs: Any) -> None:
    """On Keras these names take probabilities, which here would go through a second softmax."""
    if not (isinstance(loss, nn.CrossEntropyLoss) and isinstance(outputs, Tensor)):
        return
    if outputs.ndim < 2 or outputs.shape[1] < 2 or outputs.min() < 0:
        return
    sums = outputs.float().sum(1)
    if torch.allclose(sums, torch.ones_like(sums), atol=2 * torch.finfo(outputs.dtype).eps):
        raise ArgumentError(
            f"On torch, {name} takes logits, and the model gives probabilities. "
            "Remove its last softmax."
        )
