"""Brings streams with different scales to one unit, by whole factors, so that integers add up."""

from fractions import Fraction

import numpy as np

from anychip_xilinx.network import Array
from anychip_xilinx.streamlining import layers
from anychip_xilinx.streamlining.layers import Layer
from anychip_xilinx.streamlining.signals import Part

# Each is the error that is allowed, as a share of the values' range. The first is under float32's
# own. The second is looser, since every bit of it widens the multipliers of the layer behind.
_SUM_TOLERANCE = 2.0**-26
_UNIT_TOLERANCE = 2.0**-21
_DIVISORS = (*range(1, 256), *(2**bits for bits in range(8, 23)))


def add(first: Part, second: Part) -> Part:
    """The two streams have the same shape."""
    (gain, offset), (other_gain, other_offset) = first.gain_and_offset(), second.gain_and_offset()
    reaches = first.layer.reach, second.layer.reach
    found = {pair: _factors(pair, reaches) for pair in set(zip(gain, other_gain, strict=True))}
    unit, *factors = np.array([found[pair] for pair in zip(gain, other_gain, strict=True)]).T
    a, b = layers.scaled(first.layer, factors[0]), layers.scaled(second.layer, factors[1])
    total = Layer("add", [a, b], a.shape, a.low + b.low, a.high + b.high)
    return Part.linear(total, unit, offset + other_offset)


def _factors(gains: tuple[float, float], reaches: tuple[int, int]) -> tuple[float, int, int]:
    """A unit, and the least multiples of it that are close enough to the two gains."""
    large, small = (abs(gain) * max(reach, 1) for gain, reach in zip(gains, reaches, strict=True))
    if small > large:
        unit, second, first = _factors(gains[::-1], reaches[::-1])
        return unit, first, second
    if not large:
        return 0.0, 1, 1
    exact = Fraction(gains[1]) / Fraction(abs(gains[0]))
    allowed = _SUM_TOLERANCE * max(reaches[0], 1) / max(reaches[1], 1)
    most = 1
    while abs((ratio := exact.limit_denominator(most)) - exact) > allowed:
        most *= 2
    count = ratio.denominator
    return abs(gains[0]) / count, count if gains[0] > 0 else -count, ratio.numerator


def in_one_unit(part: Part, with_offset: bool) -> tuple[Layer, float, Array]:
    """A stream whose channels share a unit, that unit, and what each channel's zero stands for.

    `with_offset` asks for a stream whose zero stands for zero, as padding needs.
    """
    gain, offset = part.gain_and_offset()
    taken = offset if with_offset else np.zeros_like(offset)
    reach = max(part.layer.reach, 1)
    largest = np.abs(gain).max() or np.abs(taken).max() or 1.0
    for divisor in _DIVISORS:
        unit = largest / divisor
        factors, shifts = np.rint(gain / unit), np.rint(taken / unit)
        error = np.abs(gain - factors * unit) * reach + np.abs(taken - shifts * unit)
        if error.max() <= _UNIT_TOLERANCE * largest * reach:
            break
    return layers.shifted(layers.scaled(part.layer, factors), shifts), unit, offset - taken


def centred(part: Part) -> Part:
    """The same values, from a stream whose zero stands for zero. Each channel keeps its gain."""
    gain, offset = part.gain_and_offset()
    if not offset.any():
        return part
    own = np.where(gain, gain, offset + (offset == 0))
    layer, unit, _ = in_one_unit(Part.linear(part.layer, gain / own, offset / own), True)
    return Part.linear(layer, own * unit, 0)
