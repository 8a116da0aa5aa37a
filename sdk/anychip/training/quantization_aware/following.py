"""Follows a model's inputs through its own `forward`, and applies quantisers on the way.

torch.fx would rewrite `forward`, which fixes its branches on `self.training`, fails on those on
shapes, and loses the model's class and the order of its layers. Here the model's code runs as it
is, and each call of a torch function is known by where it is made and by what it reads.
"""

import collections
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from anychip.training.loading.pytree import leaves
from anychip.training.quantization_aware.operations import Call, Kind


@attrs.frozen(cache_hash=True)
class Site:
    """A tensor's name, which is the same in every pass.

    With `origins` in it, a branch that runs only in training does not renumber the others.
    """

    layer: str  # the innermost module that is running
    function: str
    origins: tuple[str, ...] = ()  # the last matrix layer behind each operand
    repeat: int = 0  # how many such calls came before
    part: int | str = 0  # the number of an output, or "weight"


@attrs.frozen(eq=False)
class Step:
    """How a tensor came from the model's inputs."""

    site: Site
    kind: Kind
    sources: Sequence["Step"] = attrs.field(default=(), repr=False)
    origin: str = ""
    shape: tuple[int, ...] = ()
    is_never_negative: bool = False
    weight_shape: tuple[int, ...] = ()  # of its matrix, if it has one


class Follower(TorchFunctionMode):
    """For one pass. It leaves a step in `steps` for each tensor, in the order of their making."""

    def __init__(self, model: nn.Module, quantizers: Mapping[Site, nn.Module]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._quantizers = quantizers
        self._names = {id(module): name for name, module in model.named_modules()}
        self._running = [""]
        self._thread = threading.get_ident()
        self._repeats = collections.Counter[Site]()
        self._step_of: Any = WeakTensorKeyDictionary()
        self._rounded: Any = WeakTensorKeyDictionary()  # what stands in for a tensor

    def run(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        for number, tensor in enumerate(_tensors((args, kwargs))):
            site = Site("", "input", part=number)
            self._record(tensor, Step(site, Kind.INPUT, shape=tuple(tensor.shape)))
        with (
            register_module_forward_pre_hook(self._enter_layer),
            register_module_forward_hook(self._leave_layer, always_call=True),
            self,
        ):
            return forward(*args, **kwargs)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        args = self._current(args)
        kwargs = {name: self._current(value) for name, value in (kwargs or {}).items()}
        call = Call(getattr(func, "__name__", "").strip("_"), args, kwargs)
        sources = [self._step_of[x] for x in _tensors(call.operands) if x in self._step_of]
        if not sources:
            return func(*args, **kwargs)

        site = Site(self._running[-1], call.name, tuple(source.origin for source in sources))
        self._repeats[site] += 1
        site = attrs.evolve(site, repeat=self._repeats[site] - 1)
        first = call.argument(0, "input")
        kind = call.kind(len(sources), isinstance(first, Tensor) and first in self._step_of)
        if quantizer := self._quantizers.get(attrs.evolve(site, part="weight")):
            if "weight" in kwargs:
                kwargs = kwargs | {"weight": quantizer(kwargs["weight"])}
            else:
                args = (args[0], quantizer(args[1]), *args[2:])
        result = func(*args, **kwargs)

        for number, tensor in enumerate(_tensors(first if call.name == "setitem" else result)):
            if tensor.ndim or tensor.is_floating_point():  # An export makes tensors of sizes too.
                place = attrs.evolve(site, part=number)
                self._record(tensor, _step(place, kind, call, sources, tensor))
        return self._current(result) if isinstance(result, Tensor) else result

    def _record(self, tensor: Tensor, step: Step) -> None:
        self.steps.append(step)
        self._step_of[tensor] = step
        if quantizer := self._quantizers.get(step.site):
            self._rounded[tensor] = rounded = quantizer(tensor)
            self._step_of[rounded] = step

    def _current(self, value: Any) -> Any:
        """The model may still hold the float tensor, as it does after a bare `x.relu_()`."""
        if type(value) in (list, tuple):
            return type(value)(map(self._current, value))
        while isinstance(value, Tensor) and value in self._rounded:
            value = self._rounded[value]
        return value

    def _enter_layer(self, module: nn.Module, _inputs: Any) -> None:
        if self._is_ours(module):
            self._running.append(self._names[id(module)])

    def _leave_layer(self, module: nn.Module, _inputs: Any, _outputs: Any) -> None:
        if self._is_ours(module):
            self._running.pop()

    def _is_ours(self, module: nn.Module) -> bool:
        """The hooks see every module, on every thread."""
        return id(module) in self._names and threading.get_ident() == self._thread


def _step(site: Site, kind: Kind, call: Call, sources: Sequence[Step], result: Tensor) -> Step:
    keeps_sign = kind in (Kind.MOVE, Kind.AVERAGE) or (kind is Kind.ADD and "add" in call.name)
    weights = []
    if kind is Kind.MATRIX:
        weights = [call.argument(1, "weight")]
    elif kind is Kind.OTHER:
        weights = [x for x in _tensors(call.operands) if isinstance(x, nn.Parameter) and x.ndim > 1]
    return Step(
        site=site,
        kind=kind,
        sources=sources,
        origin=site.layer if kind is Kind.MATRIX else sources[0].origin,
        shape=() if result.is_nested else tuple(result.shape),
        is_never_negative=call.is_never_negative()
        or (keeps_sign and all(source.is_never_negative for source in sources)),
        weight_shape=tuple(weights[0].shape) if weights else (),
    )


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]
