"""What each of torch's functions means for a network of integers."""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs


class Kind(enum.Enum):
    INPUT = enum.auto()
    MATRIX = enum.auto()
    ACTIVATION = enum.auto()  # It never falls, so thresholds can stand for it.
    SCALING = enum.auto()  # by constants
    ADD = enum.auto()  # of two tensors
    AVERAGE = enum.auto()
    MOVE = enum.auto()  # It picks, repeats or rearranges values.
    OTHER = enum.auto()  # FINN has no layer for it.


_MATRICES = {"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "linear"}
_NEVER_NEGATIVE = {"hardsigmoid", "relu", "relu6", "sigmoid", "softplus"}
_CLAMPS = {"clamp": "min", "clamp_min": "min", "clip": "min", "hardtanh": "min_val"}
_ACTIVATIONS = {*_NEVER_NEGATIVE, *_CLAMPS, "clamp_max", "elu", "leaky_relu", "prelu", "tanh"}
_ADDS = {"add", "iadd", "radd", "sub", "isub", "rsub"}
_SCALINGS = {*_ADDS, "batch_norm", "mul", "imul", "rmul", "neg"}
_DIVISIONS = {"div", "idiv", "truediv", "true_divide"}
_AVERAGES = {
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "mean", "sum"),
}
# These take only a type or a shape from any tensor after the first.
_LIKE_ANOTHER = {"expand_as", "reshape_as", "to", "type_as", "view_as"}
_MOVES = {
    *_LIKE_ANOTHER,
    *("adaptive_max_pool1d", "adaptive_max_pool2d", "amax", "max_pool1d", "max_pool2d"),
    *("cat", "concat", "concatenate", "channel_shuffle", "chunk", "getitem", "narrow", "split"),
    *("flatten", "movedim", "permute", "reshape", "squeeze", "transpose", "unflatten"),
    *("unsqueeze", "view", "clone", "contiguous", "detach", "float", "get"),
    *("alpha_dropout", "dropout", "dropout1d", "dropout2d"),
}


@attrs.frozen
class Call:
    name: str  # of the function, with no underscores around it
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def argument(self, place: int, name: str, default: Any = None) -> Any:
        return self.args[place] if place < len(self.args) else self.kwargs.get(name, default)

    @property
    def operands(self) -> Any:
        """The arguments whose values the result depends on."""
        if self.name.startswith("new_") or self.name.endswith("_like"):
            return ()
        return self.args[:1] if self.name in _LIKE_ANOTHER else (self.args, self.kwargs)

    def kind(self, variables: int, is_first_variable: bool) -> Kind:
        """`variables` is how many of its tensors follow from the model's inputs."""
        name = self.name
        if name in _MOVES or self._repeats_pixels() or self._pads_plainly():
            return Kind.MOVE
        if variables > 1:
            return Kind.ADD if name in _ADDS else Kind.OTHER
        if name in _SCALINGS or (name in _DIVISIONS and is_first_variable):
            return Kind.SCALING
        if name in _MATRICES and is_first_variable:
            return Kind.MATRIX
        if name in _ACTIVATIONS:
            return Kind.ACTIVATION
        return Kind.AVERAGE if name in _AVERAGES else Kind.OTHER

    def is_never_negative(self) -> bool:
        """Whatever its input is."""
        if self.name in _CLAMPS:
            lowest = self.argument(1, _CLAMPS[self.name])
            return isinstance(lowest, int | float) and lowest >= 0
        return self.name in _NEVER_NEGATIVE

    def _repeats_pixels(self) -> bool:
        is_nearest = self.kwargs.get("mode", "nearest") == "nearest"
        return self.name == "interpolate" and is_nearest

    def _pads_plainly(self) -> bool:
        """With zeros, or with a value that never wins a maximum."""
        if self.name != "pad" or self.argument(2, "mode", "constant") != "constant":
            return False
        return self.argument(3, "value") in (None, 0, -math.inf)
