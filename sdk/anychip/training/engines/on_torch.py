"""Training on torch, in one process or with DistributedDataParallel."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from anychip._support.checks import brief
from anychip._support.torch_lock import torch_lock
from anychip._support.triton_guard import check_triton_can_load
from anychip.errors import ArgumentError
from anychip.training.accuracy import Predictions
from anychip.training.callbacks.base import Logs
from anychip.training.config.optimizer import Optimizer
from anychip.training.engines import torch_named_losses, torch_own_loss
from anychip.training.engines.base import Setup, check_same_weights
from anychip.training.engines.stepped import SteppedEngine, call_model
from anychip.training.engines.torch_loss import LossParts, check_loss
from anychip.training.engines.torch_rates import GroupRates
from anychip.training.fine_tuning import on_torch as fine_tuning
from anychip.training.fine_tuning.layers import Layer, Layers, listed
from anychip.training.fine_tuning.start import Match
from anychip.training.freezing.on_torch import HeldParts
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.loading.pytree import tree_map
from anychip.training.losses import LossKind
from anychip.training.state.scalar_state import ScalarState


class TorchEngine(SteppedEngine):
    framework = "torch"
    weights_suffix = ".pt"

    def __init__(self, model: Any, setup: Setup) -> None:
        check_triton_can_load()
        # The user's own wrapper keeps its options, and stays out of the weights' names.
        self._wrapped = model if isinstance(model, DistributedDataParallel) else None
        model = model.module if self._wrapped else model
        self._loss_name = setup.loss if isinstance(setup.loss, str) else None
        self._has_own_loss = setup.loss is None and torch_own_loss.takes_targets(model)
        self._gives_losses_in_eval = False
        if self._loss_name is not None:
            setup = attrs.evolve(setup, loss=torch_named_losses.loss_named(self._loss_name))
        elif self._has_own_loss:
            if setup.metrics:
                raise ArgumentError(
                    "The run has no loss, so the model gives its own, and no outputs for "
                    f"{listed(list(setup.metrics))}. Pass a loss, or leave out the metrics."
                )
            setup = attrs.evolve(setup, loss=torch_own_loss.summed)
            self.own_detect = torch_own_loss.detect
        super().__init__(model, setup)
        if self._loss_name and LossKind.of(self._loss_name).targets == "values":  # One-hot rows.
            self.loss_kind = LossKind("values")
        place = setup.device
        self._device = torch.device("cpu" if place.kind == "cpu" else f"{place.kind}:{place.index}")
        self._trained_parts = nn.ModuleDict({"model": self.model})
        if isinstance(setup.loss, nn.Module):  # It may have weights of its own.
            self._trained_parts["loss"] = setup.loss
        self._trained_parts.to(self._device)
        self._held = HeldParts(self.model)
        self._loss_parts = LossParts(setup.loss, self.model)
        self._list_weights()
        self._dtype = self._unfrozen()[0].dtype
        self._outside_wrapper: list[Tensor] | None = None
        self._config = setup.optimizer or Optimizer()
        if setup.own_optimizer is None:
            weights = list(self._parameters.values())
            with torch_lock():
                self.optimizer = self._config.build(torch.optim, torch.optim.Optimizer, weights)
        elif isinstance(setup.own_optimizer, torch.optim.Optimizer):
            self.optimizer = setup.own_optimizer
        else:
            raise ArgumentError(
                "optimizer must be an instance of one of torch's, not "
                f"{brief(setup.own_optimizer)}. A name goes in the config."
            )
        self._rates = GroupRates(self.optimizer)
        if setup.own_optimizer is not None:
            self.first_rate = self.learning_rate
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise ArgumentError("LBFGS runs the model many times in a step. Choose another.")
        self._scaler: Any = None
        if setup.half == "float16":
            make = place.loss_scaler or (lambda: torch.amp.GradScaler(place.kind))
            self._scaler = make()
        self._counters = ScalarState(dict(self._trained_parts.named_modules()))
        if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in self.model.modules()):
            self.fewest_examples = 2

    @property
    def learning_rate(self) -> float:
        return self._rates.get()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._rates.set(rate)

    def _list_weights(self) -> None:
        # The frozen ones too, for when they are unfrozen. Until then they get no gradient.
        self._parameters = dict(self.model.named_parameters("model"))
        self._unfrozen_at_first = [
            name for name, weight in self._parameters.items() if weight.requires_grad
        ]
        self._parameters |= {
            f"loss.{name}": weight for name, weight in self._loss_parts.weights.items()
        }

    def take_new_weights(self) -> None:
        self._list_weights()
        self.set_rate_factors({})

    def run_forward(self, batch: Minibatch, is_training: bool) -> None:
        self.model.train(is_training)  # Not `_set_training`, which would join the processes.
        self._held.hold()
        with torch.no_grad():
            self._outputs_and_targets(self.model, batch)
        self.model.eval()

    def _unfrozen(self) -> list[nn.Parameter]:
        unfrozen = [weight for weight in self._parameters.values() if weight.requires_grad]
        if not unfrozen:
            raise ArgumentError(f"{type(self.model).__name__} has no weights to train.")
        return unfrozen

    def _optimized(self) -> list[str]:
        """The names of the optimizer's weights, in its own order."""
        names = {id(weight): name for name, weight in self._parameters.items()}
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        if not all(id(weight) in names for weight in weights):
            raise ArgumentError(
                "The optimizer has weights that are in neither the model nor the loss. "
                "Make it from this model's parameters."
            )
        return [names[id(weight)] for weight in weights]

    def follow_freezing(self) -> None:
        optimized = set(self._optimized())
        missing = [
            name for name, flag in self.trainable().items() if flag and name not in optimized
        ]
        if missing:
            raise ArgumentError(
                f"The optimizer lacks {listed(missing)}, so nothing would train that. Freeze it, "
                "or make the optimizer with it, even if it is frozen at first."
            )

    def layers(self, key: str) -> Layers:
        return fine_tuning.layers_of(self.model)

    @contextlib.contextmanager
    def frozen(self, layers: Sequence[Layer]) -> Iterator[None]:
        if self._wrapped:
            raise ArgumentError(
                "DistributedDataParallel would wait for the gradients of frozen_layers. "
                "Pass the model itself, which fit then wraps."
            )
        with self._held.freezing(layers):
            self._unfrozen()
            yield

    def set_rate_factors(self, factors: Mapping[int, float]) -> None:
        if self.setup.own_optimizer is not None:
            raise ArgumentError(
                "The run has both an optimizer instance and learning_rate_factors. Give the "
                "instance a parameter group for each rate."
            )
        groups: dict[float, list[Tensor]] = {1.0: []}
        for weight in self._parameters.values():
            groups.setdefault(factors.get(id(weight), 1.0), []).append(weight)
        weights = [{"params": group} for group in groups.values()]
        self.optimizer = self._config.build(torch.optim, torch.optim.Optimizer, weights)
        self._rates = GroupRates(self.optimizer, list(groups))

    def match_weights(self, path: Path) -> Match:
        return fine_tuning.match_weights(self.model, path)

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        with torch_lock():
            before = torch.get_num_threads()
            torch.set_num_threads(self.setup.device.threads or before)
            try:
                yield
            finally:
                torch.set_num_threads(before)
                self._loss_parts.restore_modes()

    @contextlib.contextmanager
    def on_host(self) -> Iterator[None]:
        self.model.cpu()
        try:
            yield
        finally:
            self.model.to(self._device)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def _set_training(self, is_training: bool) -> None:
        self._trained_parts.train(is_training)
        if not is_training:
            return
        self._held.hold()
        self._loss_parts.hold()
        if self.group.size > 1 and self._outside_wrapper is None:
            self._join_processes()

    def _join_processes(self) -> None:
        """The wrapper averages the gradients of only those weights that are unfrozen now."""
        inside = self._unfrozen_at_first
        if not self._wrapped:
            inside = [
                name
                for name, weight in self.model.named_parameters("model")
                if weight.requires_grad
            ]
            device_ids = None if self._device.type == "cpu" else [self._device]
            self._wrapped = DistributedDataParallel(self.model, device_ids) if inside else None
        self._outside_wrapper = [
            weight for name, weight in self._parameters.items() if name not in inside
        ]
        for weight in self._outside_wrapper:
            torch.distributed.broadcast(weight.detach(), 0)

    def _average_other_gradients(self) -> None:
        weights = [weight for weight in self._outside_wrapper or () if weight.requires_grad]
        if not weights:
            return
        users = torch.tensor([float(w.grad is not None) for w in weights], device=self._device)
        torch.distributed.all_reduce(users)  # A weight may serve only another process's examples.
        for weight in itertools.compress(weights, users.tolist()):
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            torch.distributed.all_reduce(weight.grad)
            weight.grad /= self.group.size

    def _end_epoch(self) -> None:
        """Each process's last batch has moved its own running statistics."""
        if self.group.size > 1:
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0)

    def _update(self, batch: Minibatch) -> Mapping[str, Any]:
        self.optimizer.zero_grad()
        loss, figures = self._forward(self._wrapped or self.model, batch)
        weighted: Any = loss if batch.weight == 1 else loss * batch.weight
        scaler = self._scaler
        clip_norm = self._config.clip_norm
        (scaler.scale(weighted) if scaler else weighted).backward()
        self._average_other_gradients()
        if clip_norm:
            if scaler:
                scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters.values(), clip_norm)
        if scaler:
            scaler.step(self.optimizer)
            scaler.update()
        else:
            self.optimizer.step()
        return figures

    def _measure(self, batch: Minibatch) -> Mapping[str, Any]:
        with torch.no_grad(), contextlib.ExitStack() as stack:
            if self._has_own_loss and not self._gives_losses_in_eval:
                stack.enter_context(torch_own_loss.giving_losses(self.model))
            return self._forward(self.model, batch)[1]

    def evaluate(self, loader: Loader) -> Logs:
        if not self._has_own_loss:
            return super().evaluate(loader)
        # A detector's loss is of anchors drawn at random, which should be the same each time.
        with torch.random.fork_rng(devices=[]):
            self.seed(0)
            return super().evaluate(loader)

    def _count(self, batch: Minibatch) -> int:
        if self._has_own_loss and batch.count and _has_dict_for_each_image(batch.targets):
            return len(batch.targets)
        return batch.count

    def _check_loss(self, batch: Minibatch) -> None:
        self.follow_freezing()
        if self._has_own_loss:
            with torch.no_grad(), self._autocast():
                result = self._outputs_and_targets(self.model, batch)[0]
            self._gives_losses_in_eval = torch_own_loss.are_losses(result)
            return
        with torch.no_grad(), self._autocast():
            outputs = call_model(self.model, tree_map(self._tensor, batch.inputs))
            if self._loss_name:
                torch_named_losses.check_takes(self._loss_name, self.setup.loss, outputs)
            targets = tree_map(_detach, tree_map(self._target, batch.targets))
            check_loss(
                lambda: self._losses(outputs, targets)["loss"], [*self._trained_parts.parameters()]
            )

    def _outputs_and_targets(self, model: Any, batch: Minibatch) -> tuple[Any, Any]:
        inputs = tree_map(self._tensor, batch.inputs)
        targets = tree_map(self._target, batch.targets)
        if not self._has_own_loss:
            return call_model(model, inputs), targets
        if batch.labelled:
            targets = torch_own_loss.as_dicts(targets)
        elif _has_dict_for_each_image(targets):
            targets = list(targets)
        return model(_as_one_argument(inputs), targets), targets

    def _forward(self, model: Any, batch: Minibatch) -> tuple[Tensor, dict[str, Any]]:
        with self._autocast():
            outputs, targets = self._outputs_and_targets(model, batch)
            figures = self._losses(outputs, targets)
        if figures["loss"].ndim:
            figures["loss"] = figures["loss"].mean()
        loss = figures["loss"]
        with torch.no_grad():
            figures |= self._metrics(outputs, targets)
            return loss, {name: _mean(value) for name, value in figures.items()}

    def predict(self, inputs: Any) -> Any:
        if self.model.training:
            self._set_training(False)
        with torch.no_grad(), self._autocast():
            tensors = tree_map(self._tensor, inputs)
            if not self._has_own_loss:
                return self._to_numpy(call_model(self.model, tensors))
            outputs = self._to_numpy(self.model(_as_one_argument(tensors)))
        return (
            torch_own_loss.as_rows(outputs) if torch_own_loss.are_detections(outputs) else outputs
        )

    def _to_numpy(self, tensors: Any) -> Any:
        # Brevitas's QuantTensor is a tuple, with its scale and bit width.
        if isinstance(tensors, tuple) and hasattr(tensors, "value"):
            return _to_wide_array(tensors.value)
        if isinstance(tensors, Mapping):
            return {name: self._to_numpy(part) for name, part in tensors.items()}
        if isinstance(tensors, list | tuple):
            return [self._to_numpy(part) for part in tensors]
        return _to_wide_array(tensors)

    def _as_floats(self, targets: Any) -> Any:
        return targets.to(self._dtype)

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        if not (half := self.setup.half):
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, getattr(torch, half))

    def _tensor(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):  # torch warns of arrays that it may not write to.
            value = torch.from_numpy(np.require(value, requirements=("C", "W")))
        elif not isinstance(value, Tensor):
            return torch.as_tensor(np.array(value)) if hasattr(value, "__array__") else value
        dtype = self._dtype if value.is_floating_point() else None
        return value.to(self._device, dtype)

    def _target(self, value: Any) -> Any:
        """torch's losses take no 32-bit classes."""
        tensor = self._tensor(value)
        return tensor.long() if getattr(tensor, "dtype", None) == torch.int32 else tensor

    def parameters(self) -> Sequence[Any]:
        return list(self.model.parameters())

    def trainable(self) -> dict[str, bool]:
        return {name: weight.requires_grad for name, weight in self._parameters.items()}

    def set_trainable(self, flags: Mapping[str, bool]) -> None:
        for name, weight in self._parameters.items():
            weight.requires_grad = flags[name]

    def loss_weights(self) -> Any:
        return {
            name: _to_array(weight)
            for name, weight in self._loss_parts.weights.items()
            if weight.requires_grad
        }

    def set_loss_weights(self, weights: Any) -> None:
        for name, weight in self._loss_parts.weights.items():
            if name in weights:
                weight.detach().copy_(_to_tensor(weights[name]))

    def get_weights(self) -> Any:
        return tree_map(_to_array, self.model.state_dict())

    def set_weights(self, weights: Any) -> None:
        self.model.load_state_dict(tree_map(_to_tensor, weights))

    def save_weights(self, path: str) -> None:
        weights = self.model.state_dict()
        weights.update(
            {name: value.cpu() for name, value in weights.items() if isinstance(value, Tensor)}
        )
        in_memory = io.BytesIO()  # torch's own writer reports a full disk as a RuntimeError.
        torch.save(weights, in_memory)
        Path(path).write_bytes(in_memory.getbuffer())

    def load_weights(self, path: str) -> None:
        self.model.load_state_dict(torch.load(path, self._device, weights_only=True))

    def model_state(self) -> Any:
        """Not the state_dict, from which Brevitas would take its calibration to be over."""
        parts = self._trained_parts
        return {
            "parameters": tree_map(_to_array, dict(parts.named_parameters())),
            "buffers": tree_map(_to_array, dict(parts.named_buffers())),
            "extra": {
                name: tree_map(_to_array, part.get_extra_state())
                for name, part in parts.named_modules()
                if type(part).get_extra_state is not nn.Module.get_extra_state
            },
            "counters": self._counters.changed(),
        }

    def set_model_state(self, state: Any) -> None:
        parts = self._trained_parts
        saved = state["parameters"] | state["buffers"]
        check_same_weights(state["parameters"], dict(parts.named_parameters()))
        for name, tensor in itertools.chain(parts.named_parameters(), parts.named_buffers()):
            if name in saved and saved[name].shape == tensor.shape:
                tensor.detach().copy_(_to_tensor(saved[name]))
            elif name in saved:  # A buffer may take its shape from the first batch.
                tensor.data = _to_tensor(saved[name]).to(tensor)
        for name, extra in state["extra"].items():
            parts.get_submodule(name).set_extra_state(tree_map(_to_tensor, extra))
        self._counters.restore(state["counters"])

    def optimizer_state(self) -> Any:
        names = self._optimized()
        states = self.optimizer.state_dict()["state"]
        return {
            "state": {names[place]: tree_map(_to_array, state) for place, state in states.items()},
            "scaler": tree_map(_to_array, self._scaler.state_dict()) if self._scaler else None,
        }

    def set_optimizer_state(self, state: Any) -> None:
        # Format 1 numbers the weights that were unfrozen, where later ones name them.
        numbered = dict(enumerate(self._unfrozen_at_first))
        saved = {numbered.get(key, key): values for key, values in state["state"].items()}
        state_dict = self.optimizer.state_dict()
        for place, name in enumerate(self._optimized()):
            if name in saved:
                state_dict["state"][place] = tree_map(_to_tensor, saved[name])
        self.optimizer.load_state_dict(state_dict)
        if self._scaler and state["scaler"]:
            self._scaler.load_state_dict(tree_map(_to_tensor, state["scaler"]))


def _has_dict_for_each_image(targets: Any) -> bool:
    return isinstance(targets, list | tuple) and all(isinstance(t, Mapping) for t in targets)


def _as_one_argument(inputs: Any) -> Any:
    """torchvision's usual collate function gives a tuple of images, and its models take a list."""
    return list(inputs) if isinstance(inputs, tuple) else inputs


def _detach(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def _mean(value: Any) -> Tensor | Predictions:
    if isinstance(value, Predictions):
        return value
    tensor = torch.as_tensor(value).detach().float()
    return tensor.mean() if tensor.ndim else tensor


def _to_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    dtype = torch.float32 if value.dtype == torch.bfloat16 else value.dtype  # NumPy lacks it.
    return value.detach().to("cpu", dtype, copy=True).numpy()


def _to_wide_array(value: Any) -> Any:
    is_half = getattr(value, "dtype", None) == torch.float16
    return _to_array(value.float() if is_half else value)


def _to_tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


ENGINE = TorchEngine
