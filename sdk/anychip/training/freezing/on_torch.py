"""The parts of a torch module that stay in evaluation mode while the rest trains."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence

from torch import nn

from anychip.training.fine_tuning.layers import Layer

# A run leaves its whole model in evaluation mode, so the next could not tell these from the rest.
_singled_out = weakref.WeakSet[nn.Module]()


class HeldParts:
    """Make it before the model's modes are changed, since they show what the user wants."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._were_evaluating = {part for part in model.modules() if not part.training}
        self._without_weights: list[nn.Module] = []
        # A whole model or backbone in evaluation mode says nothing: loaders return them so.
        for parent in model.modules():
            if not parent.training:
                continue
            for part in filter(_has_statistics, parent.children()):
                if part.training or _is_frozen(part):
                    _singled_out.discard(part)
                else:
                    _singled_out.add(part)

    def hold(self) -> None:
        """Call it after `train()`."""
        for part in _frozen_parts(self._model):
            # cuDNN passes no gradient back through an RNN in evaluation mode.
            if part in self._were_evaluating and not isinstance(part, nn.RNNBase):
                part.training = False
        chosen = _singled_out.intersection(self._model.modules())
        for part in (*_frozen_norms(self._model), *chosen, *self._without_weights):
            part.training = False

    @contextlib.contextmanager
    def freezing(self, layers: Sequence[Layer]) -> Iterator[None]:
        weights = [weight for layer in layers for weight in layer.weights if weight.requires_grad]
        parts = [
            part for layer in layers if layer.part is not None for part in layer.part.modules()
        ]
        # A norm with no weights has no flag that would show it to be frozen.
        self._without_weights = [
            part for part in filter(_has_statistics, parts) if not list(part.parameters())
        ]
        try:
            for weight in weights:
                weight.requires_grad = False
            yield
        finally:
            self._without_weights = []
            for weight in weights:
                weight.requires_grad = True


def hold_as_in(model: nn.Module, copy: nn.Module) -> None:
    """Single out the same layers in a copy of the model."""
    names = {name for name, part in model.named_modules() if part in _singled_out}
    _singled_out.update(part for name, part in copy.named_modules() if name in names)


@contextlib.contextmanager
def holding_frozen_norms(models: Iterable[nn.Module]) -> Iterator[None]:
    """For models whose modes the user sets."""
    held = [part for model in models for part in _frozen_norms(model) if part.training]
    for part in held:
        part.training = False
    try:
        yield
    finally:
        for part in held:
            part.training = True


def _frozen_norms(model: nn.Module) -> Iterator[nn.Module]:
    return filter(_has_statistics, _frozen_parts(model))


def _frozen_parts(module: nn.Module) -> Iterator[nn.Module]:
    """A layer with no weights is frozen if the block around it is."""
    if _is_frozen(module):
        yield from module.modules()
    else:
        for child in module.children():
            yield from _frozen_parts(child)


def _is_frozen(module: nn.Module) -> bool:
    has_weights = next(module.parameters(), None) is not None
    return has_weights and not any(weight.requires_grad for weight in module.parameters())


def _has_statistics(module: nn.Module) -> bool:
    return bool(getattr(module, "track_running_stats", False))
