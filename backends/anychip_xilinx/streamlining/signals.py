"""A tensor of the model as the FPGA has it: streams of integers, and what they stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from anychip_xilinx.network import Array
from anychip_xilinx.streamlining import layers
from anychip_xilinx.streamlining.layers import Layer, Unmappable

_HEADROOM = 256  # Weights that are written at run time can give larger sums than the model's.
_FARTHEST = 2**52


@attrs.frozen
class Step:
    """A function of each value that never turns back. A constant has a number for each channel."""

    function: Callable[..., Array]
    constants: tuple[Array, ...] = ()
    origin: str = ""


@attrs.frozen
class Part:
    """A stream, and the steps that lead from its integers to the tensor's values."""

    layer: Layer
    steps: tuple[Step, ...] = ()
    # float32 repeats the model's own arithmetic, and so rounds ties as that does. A sum's rounding
    # depends on the runtime, so it is taken as exact.
    dtype: type[np.floating[Any]] = np.float32

    @classmethod
    def linear(cls, layer: Layer, gain: Any, offset: Any) -> "Part":
        gain, offset = (np.broadcast_to(np.float64(a), layer.channels) for a in (gain, offset))
        return cls(layer, (Step(np.multiply, (gain,)), Step(np.add, (offset,))), np.float64)

    def __call__(self, integers: Array) -> Array:
        """The last axis of `integers` is the channels, or 1."""
        values = integers.astype(self.dtype)
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step.function(values, *step.constants)
        return np.broadcast_to(values, (*integers.shape[:-1], self.layer.channels))

    @property
    def domain(self) -> tuple[int, int]:
        """Of the integers, with room to spare."""
        far = min(_HEADROOM * max(self.layer.reach, 1), _FARTHEST)
        return -far, far

    @property
    def curve(self) -> Step | None:
        """The last step that is not linear."""
        linear = (np.add, np.subtract, np.multiply, np.divide, np.negative)
        return next((step for step in reversed(self.steps) if step.function not in linear), None)

    def gain_and_offset(self) -> tuple[Array, Array]:
        if curve := self.curve:
            raise Unmappable(
                f"it takes the floats of {curve.origin}",
                "Put a quantiser of 8 bits or fewer after that layer.",
            )
        gain, offset = np.ones(self.layer.channels), np.zeros(self.layer.channels)
        for step in self.steps:
            offset = step.function(offset, *step.constants)
            if step.function not in (np.add, np.subtract):
                gain = step.function(gain, *step.constants)
        return gain, offset

    def rising(self) -> "Part":
        """The same values, from a stream in which a greater integer never means less."""
        first, last = self(np.array(self.domain)[:, None])
        signs = np.where(last < first, -1, 1).astype(np.float32)
        return self.reading(layers.scaled(self.layer, signs), Step(np.multiply, (signs,)))

    def reading(self, layer: Layer, back: Step) -> "Part":
        """From another stream, which `back` turns into this one."""
        if layer is self.layer:
            return self
        return attrs.evolve(self, layer=layer, steps=(back, *self.steps))


@attrs.frozen
class Signal:
    """The parts have the same pixels. They count as one stream, with their channels side by side.

    So a concatenation, a transpose or a reshape changes only `places`.
    """

    parts: tuple[Part, ...]
    places: Array  # where in a frame each of the tensor's values is

    @classmethod
    def of(cls, parts: Sequence[Part], shape: Sequence[int]) -> "Signal":
        """The tensor has the stream's own order."""
        return cls(tuple(parts), np.arange(sum(part.layer.size for part in parts)).reshape(shape))

    @property
    def channels(self) -> int:
        return sum(part.layer.channels for part in self.parts)

    @property
    def pixels(self) -> tuple[int, ...]:
        return self.parts[0].layer.shape[:-1]

    def split(self, array: Array, axis: int = 0) -> list[Array]:
        """An array with an axis of channels, for each part."""
        return np.split(array, np.cumsum([part.layer.channels for part in self.parts[:-1]]), axis)

    def joined(self) -> Part:
        """As one stream. Its values must be linear in the integers."""
        gains, offsets = zip(*(part.gain_and_offset() for part in self.parts), strict=True)
        layer = layers.concatenated([part.layer for part in self.parts])
        return Part.linear(layer, np.concatenate(gains), np.concatenate(offsets))

    def by_channel(self, constant: Array) -> Array | None:
        """A constant that meets the tensor, as a number for each channel, if it is that."""
        numbers = np.full(self.channels, constant.flat[0])
        if constant.size == 1:
            return numbers
        spread, channels = np.broadcast_to(constant, self.places.shape), self.places % self.channels
        numbers[channels] = spread
        return numbers if (numbers[channels] == spread).all() else None

    def reshaped(self, shape: tuple[int, ...]) -> "Signal":
        """The same order of values, in pixels of other sizes."""
        part = self.parts[0] if len(self.parts) == 1 else self.joined()
        every = np.arange(part.layer.size).reshape(-1, shape[-1]) % part.layer.channels

        def relaid(constant: Array) -> Array:
            if (constant[every] != constant[every[0]]).any():
                raise reordering()
            numbers: Array = constant[every[0]]
            return numbers

        steps = tuple(
            attrs.evolve(s, constants=tuple(map(relaid, s.constants))) for s in part.steps
        )
        layer = part.layer.then("reshape", shape=shape)
        return Signal((attrs.evolve(part, layer=layer, steps=steps),), self.places)

    def in_pixels(self, places: Array) -> tuple["Signal", Array]:
        """`places` are the tensor's, arranged as pixels by channels.

        Gives a signal with those pixels, and which of its channels each of the tensor's is.
        """
        pixels, channels = places.shape[:-1], places.reshape(-1, places.shape[-1])[0]
        starts = np.arange(np.prod(pixels, dtype=int)).reshape(*pixels, 1) * self.channels
        if pixels == self.pixels and np.array_equal(places, starts + channels):
            return self, channels
        order, signal = places.ravel(), self
        if not np.array_equal(np.sort(order), np.arange(sum(p.layer.size for p in self.parts))):
            raise reordering()
        if (np.diff(order) != 1).any():
            signal = Signal((_permuted(self.parts, order),), self.places)
        return signal.reshaped(places.shape), np.arange(places.shape[-1])


def reordering() -> Unmappable:
    return Unmappable(
        "it needs its input's values in another order than the FPGA streams them",
        "Keep each pixel's channels together between layers, with no transpose of pixels.",
    )


def _permuted(parts: Sequence[Part], order: Array) -> Part:
    """A dense layer can give its outputs in any order, as a decoder's first one must."""

    def pick(values: Array) -> Array:
        return values[order] if len(values) > 1 else values

    def rebuilt(layer: Layer) -> Layer:
        if layer.kind == "product":
            return attrs.evolve(layer, values=layer.values[:, order])
        if layer.kind not in ("threshold", "scale", "offset"):
            raise reordering()
        return attrs.evolve(layer, inputs=[rebuilt(layer.inputs[0])], values=pick(layer.values))

    part, *others = parts
    if others or part.layer.size != part.layer.channels:
        raise reordering()
    steps = tuple(attrs.evolve(s, constants=tuple(map(pick, s.constants))) for s in part.steps)
    return attrs.evolve(part, layer=rebuilt(part.layer), steps=steps)
