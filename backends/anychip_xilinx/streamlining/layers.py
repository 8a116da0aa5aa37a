"""The integer layers of a dataflow design. Each makes a stream, whose channels come last."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from anychip_xilinx.network import Array

Kind = Literal[
    "input",
    "product",
    "depthwise",
    "threshold",
    "scale",
    "offset",
    "add",
    "concat",
    "pad",
    "max",
    "sum",
    "repeat",
    "spread",
    "reshape",
    "top_k",
]

MOST_STEPS = 255  # of one layer's thresholds
_MOST_BITS = 52  # Thresholds are found in float64.
_SERIALS = itertools.count()


class Unmappable(Exception):
    """Why a node stays on the host, as a clause, and what its author can do, as a sentence."""

    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure


@attrs.frozen
class Window:
    """Each pair is a height and a width."""

    size: tuple[int, ...] = attrs.field(converter=tuple[int, ...])
    stride: tuple[int, ...] = attrs.field(default=(1, 1), converter=tuple[int, ...])
    dilation: tuple[int, ...] = attrs.field(default=(1, 1), converter=tuple[int, ...])

    @property
    def span(self) -> Array:
        return np.asarray((np.array(self.size) - 1) * self.dilation + 1)

    def positions(self, sides: Sequence[int]) -> tuple[int, ...]:
        return tuple(((sides - self.span) // self.stride + 1).tolist())


@attrs.define(eq=False)
class Layer:
    kind: Kind
    inputs: list["Layer"]
    shape: tuple[int, ...]  # of a frame
    low: int
    high: int
    # Weights as rows by output channels, thresholds as channels by steps, or a number a channel.
    values: Array = attrs.Factory(lambda: np.zeros(0))
    window: Window | None = None  # "repeat" and "spread" have only its stride.
    padding: tuple[int, ...] = ()  # top, left, bottom and right
    xnor: bool = False  # Its weights are bits, and it counts the input's bits that equal them.
    bipolar: bool = False  # It gives -1 and +1, in one bit.
    origin: str = ""  # the model's layer that it comes from
    serial: int = attrs.Factory(lambda: next(_SERIALS))  # the order of their making

    def __attrs_post_init__(self) -> None:
        if self.reach >= 2**_MOST_BITS:
            raise Unmappable(
                f"its values would need over {_MOST_BITS} bits", "Put a quantiser before it."
            )

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> int:
        return max(-self.low, self.high)

    @property
    def is_bits(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def datatype(self) -> str:
        return "BIPOLAR" if self.bipolar else datatype_for(self.low, self.high)

    def then(self, kind: Kind, **fields: Any) -> "Layer":
        """A layer that reads this one. It keeps the shape and the range, unless told others."""
        same: dict[str, Any] = {"shape": self.shape, "low": self.low, "high": self.high}
        return Layer(kind, [self], **(same | fields))


def bits_for(low: int, high: int) -> int:
    if low >= 0:
        return max(1, high.bit_length())
    return max(2, max(-low - 1, high).bit_length() + 1)  # FINN's one signed bit is bipolar.


def datatype_for(low: int, high: int) -> str:
    """FINN's name for the narrowest type with these values."""
    name = f"{'U' * (low >= 0)}INT{bits_for(low, high)}"
    return "BINARY" if name == "UINT1" else name


def fills_its_type(low: int, high: int) -> bool:
    """FINN lays thresholds out by the output's bits, and its RTL reads them by their count."""
    return (high - low).bit_length() == bits_for(low, high)


def in_order(outputs: Iterable[Layer]) -> list[Layer]:
    """All that they need, each after its inputs, and otherwise in the order of their making."""
    found, waiting = set(), list(outputs)
    while waiting:
        if (layer := waiting.pop()) not in found:
            found.add(layer)
            waiting += layer.inputs
    return sorted(found, key=lambda layer: layer.serial)


def scaled(source: Layer, factors: Array) -> Layer:
    if (factors == 1).all():
        return source
    factors = _as_stored(factors)
    ends = np.outer([source.low, source.high], factors)
    return source.then("scale", values=factors, low=int(ends.min()), high=int(ends.max()))


def shifted(source: Layer, offsets: Array) -> Layer:
    if not offsets.any():
        return source
    offsets = _as_stored(offsets)
    low, high = source.low + int(offsets.min()), source.high + int(offsets.max())
    return source.then("offset", values=offsets, low=low, high=high)


def _as_stored(numbers: Array) -> Array:
    """FINN keeps constants in float32. One number stands for all channels where it can."""
    numbers = numbers.astype(np.float32).astype(np.float64)
    return numbers[:1] if (numbers == numbers[0]).all() else numbers


def padded(source: Layer, padding: Sequence[int]) -> Layer:
    if not any(padding):
        return source
    top, left, bottom, right = padding
    height, width, channels = source.shape
    shape = top + height + bottom, left + width + right, channels
    low, high = min(source.low, 0), max(source.high, 0)
    return source.then("pad", shape=shape, padding=tuple(padding), low=low, high=high)


def concatenated(sources: Sequence[Layer]) -> Layer:
    if len(sources) == 1:
        return sources[0]
    shape = (*sources[0].shape[:-1], sum(source.channels for source in sources))
    low, high = min(source.low for source in sources), max(source.high for source in sources)
    return Layer("concat", list(sources), shape, low, high)


def range_of_sums(source: Layer, weights: Array) -> dict[str, int]:
    """As a layer's `low` and `high`."""
    positive, negative = weights.clip(0).sum(0), weights.clip(None, 0).sum(0)
    return {
        "low": int((source.low * positive + source.high * negative).min()),
        "high": int((source.high * positive + source.low * negative).max()),
    }
