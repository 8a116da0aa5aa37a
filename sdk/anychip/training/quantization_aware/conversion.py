"""From a float module to a copy that has quantisers, and the same class and names of layers."""

import collections
import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from anychip._support.explaining import explaining
from anychip._support.frameworks import is_quantised
from anychip.errors import ArgumentError, ModelError
from anychip.imaging.recipe import Preprocess
from anychip.training.fine_tuning.layers import QUANTIZERS
from anychip.training.freezing.on_torch import hold_as_in
from anychip.training.quantization_aware.bits import KEY
from anychip.training.quantization_aware.following import Follower, Site, Step
from anychip.training.quantization_aware.placing import Placement
from anychip.training.quantization_aware.quantizer import Quantizer

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Forward:
    """It takes the place of the model's `forward`, and calls that."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.original = model.forward
        self.quantizers: dict[Site, Quantizer] = {}

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Follower(self.model, self.quantizers).run(self.original, args, kwargs)


def float_copy(model: nn.Module, loss: Any) -> tuple[nn.Module, Any]:
    """With the loss, which is copied too if it holds some of the model."""
    if isinstance(model, _WRAPPERS) or hasattr(model, "_orig_mod"):
        raise ArgumentError(
            f"{KEY} cannot see into {type(model).__name__}. Pass the model that it wraps."
        )
    for name, part in model.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise ArgumentError(
                f"{KEY} cannot see into {name or 'the model'}, which is TorchScript. Pass the "
                "module that it was made from."
            )
    held = loss.parameters() if isinstance(loss, nn.Module) else ()
    is_shared = not set(map(id, held)).isdisjoint(map(id, model.parameters()))
    # torch copies no computed tensor, such as the weight that `weight_norm` leaves.
    attributes = [value for part in model.modules() for value in vars(part).values()]
    copies = {id(x): x.detach().clone() for x in attributes if torch.is_tensor(x) and not x.is_leaf}
    with explaining(f"{KEY} cannot copy {type(model).__name__}", "Make it work with deepcopy."):
        copied = copy.deepcopy(model, copies)
        loss = copy.deepcopy(loss, copies) if is_shared else loss
    if isinstance(forward := copied.forward, Forward):  # It is an earlier run's.
        copied.forward = forward.original
        for part in list(copied.modules()):
            part._modules.pop(QUANTIZERS, None)
    if is_quantised(copied):
        raise ArgumentError(
            f"{type(model).__name__} has Brevitas's layers already. Train it without {KEY}."
        )
    hold_as_in(model, copied)
    return copied, loss


def steps_of(model: nn.Module, call: Callable[[], object]) -> list[Step]:
    """What the model does with its inputs, when `call` runs it."""
    follower, original = Follower(model, {}), model.forward
    model.forward = lambda *args, **kwargs: follower.run(original, args, kwargs)
    try:
        call()
    finally:
        model.forward = original
    return follower.steps


def add_quantizers(model: nn.Module, placement: Placement, recipe: Preprocess | None) -> None:
    """Each goes inside its matrix layer, so that it is frozen or slowed with that."""
    forward = Forward(model)
    counts = collections.Counter[tuple[str, str]]()
    like = next(weight for weight in model.parameters() if weight.is_floating_point())
    for role, places in (("weight", placement.weights), ("input", placement.activations)):
        for site, place in places.items():
            layer = model.get_submodule(place.layer)
            pixels = _range_of(recipe) if recipe and site == placement.image else None
            is_signed = pixels[0] < 0 if pixels else place.is_signed
            quantizer = Quantizer(place.bits, is_signed, place.channels).to(like)
            quantizer.requires_grad_(any(weight.requires_grad for weight in layer.parameters()))
            if pixels:
                quantizer.fix_range(*pixels)
            # With the bits in its name, a scale is loaded only where it still applies.
            stem = "pixels" if pixels else role
            name = f"{stem}{counts[place.layer, stem] or ''}_{place.bits}bit"
            counts[place.layer, stem] += 1
            _holder_in(layer, place.layer)[name] = quantizer.train(layer.training)
            forward.quantizers[site] = quantizer
    model.forward = forward


def quantizers_of(model: nn.Module) -> list[Quantizer]:
    return [part for part in model.modules() if isinstance(part, Quantizer)]


def _holder_in(layer: nn.Module, name: str) -> nn.ModuleDict:
    if isinstance(layer, nn.Sequential):  # It would run the quantisers as one of its layers.
        raise ModelError(
            f"{name or 'The model'} is a Sequential that also multiplies by weights in its own "
            "forward. Use nn.Linear or nn.Conv2d for that."
        )
    if QUANTIZERS not in layer._modules:
        layer.add_module(QUANTIZERS, nn.ModuleDict())
    holder = layer.get_submodule(QUANTIZERS)
    assert isinstance(holder, nn.ModuleDict)
    return holder


def _range_of(recipe: Preprocess) -> tuple[float, float]:
    """Of the values that it makes from uint8 pixels."""
    pairs = zip(recipe.gain, recipe.bias, strict=True)
    ends = [level * gain + bias for gain, bias in pairs for level in (0, 255)]
    return min(ends), max(ends)
