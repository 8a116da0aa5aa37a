"""The adversarial step on torch, in one process or under torch.distributed."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from anychip.training.adversarial.losses import Objective
from anychip.training.freezing.on_torch import holding_frozen_norms


class Step:
    def __init__(
        self, models: Mapping[str, Any], optimizers: Mapping[str, Any], objective: Objective
    ) -> None:
        # Gradients for one model at a time bypass this wrapper's averaging, so `update` does that.
        wrapper = torch.nn.parallel.DistributedDataParallel
        self._models = {
            name: model.module if isinstance(model, wrapper) else model
            for name, model in models.items()
        }
        self._optimizers = optimizers
        self._objective = objective
        # An optimizer is often made for only the weights that are unfrozen at the time.
        self._frozen = {
            name: [weight for weight in model.parameters() if not weight.requires_grad]
            for name, model in self._models.items()
        }
        if _is_distributed():
            for model in self._models.values():
                for tensor in model.state_dict().values():
                    distributed.broadcast(tensor, 0)

    def update(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        self._take_unfrozen()
        with holding_frozen_norms(self._models.values()):
            losses = self._losses(batch)
        # Every gradient comes before any update, or the aligner's would pass through new weights.
        gradients: list[tuple[Tensor, Tensor | None]] = []
        for name, model in self._models.items():
            parameters = [weight for weight in model.parameters() if weight.requires_grad]
            if parameters:
                computed = torch.autograd.grad(
                    losses[f"{name}/loss"], parameters, retain_graph=True, allow_unused=True
                )
                gradients += zip(parameters, computed, strict=True)
        for optimizer in self._optimizers.values():
            optimizer.zero_grad()  # or a weight that was just frozen would keep its last gradient
        for parameter, gradient in gradients:
            parameter.grad = None if gradient is None else _all_reduce(gradient)
        for optimizer in self._optimizers.values():
            optimizer.step()
        return {name: _all_reduce(value) for name, value in losses.items()}

    def _take_unfrozen(self) -> None:
        for name, frozen in self._frozen.items():
            unfrozen = [weight for weight in frozen if weight.requires_grad]
            if not unfrozen:
                continue
            frozen[:] = [weight for weight in frozen if not weight.requires_grad]
            groups = self._optimizers[name].param_groups
            known = {id(weight) for group in groups for weight in group["params"]}
            # They join the first group, since a scheduler knows only the groups that it began with.
            groups[0]["params"] += [weight for weight in unfrozen if id(weight) not in known]

    def evaluate(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        modes = [(part, part.training) for m in self._models.values() for part in m.modules()]
        try:
            for model in self._models.values():
                model.eval()
            with torch.no_grad():
                return {name: _all_reduce(value) for name, value in self._losses(batch).items()}
        finally:
            for part, mode in modes:
                part.training = mode

    def _losses(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        like = next(self._models["predictor"].parameters())
        tensors = {key: torch.as_tensor(value, device=like.device) for key, value in batch.items()}
        tensors = {
            key: tensor.to(like.dtype) if tensor.is_floating_point() else tensor
            for key, tensor in tensors.items()
        }
        return self._objective(self._models, tensors, self)

    # A mean divides by the count over all the processes, so their shares add up to the whole.

    def mean(self, values: Tensor) -> Tensor:
        return values.sum() / _all_reduce(values.new_tensor(values.numel()))

    def masked_mean(self, values: Tensor, mask: Tensor) -> Tensor:
        count = _all_reduce(mask.sum())
        return (values * mask).sum() / torch.where(count > 0, count, 1)

    def softplus(self, values: Tensor) -> Tensor:
        return torch.nn.functional.softplus(values)

    def broadcast(self, mask: Tensor, like: Tensor) -> Tensor:
        return mask.to(like.dtype).expand_as(like)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _all_reduce(tensor: Tensor) -> Tensor:
    """Over the processes."""
    if not _is_distributed():
        return tensor.detach()
    total = tensor.detach().clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total
