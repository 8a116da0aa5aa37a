"""Finds the foldings of all units together that reach a rate within limits on resources."""

import bisect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from anychip_xilinx.boards import RESOURCES, SHELL, Board
from anychip_xilinx.compiler.knapsack import pack
from anychip_xilinx.reports.units import Unit, cycles_of, problems_of

_MOST_PACKINGS = 100
_LEAST_SAVING = 0.02  # of a design's size, for a slower one to be worth a row of a sweep

Design = Sequence[Unit]
Groups = Sequence[Sequence[Design]]  # for each unit, or pair of them, its foldings


@attrs.frozen
class Limits:
    """Of the whole design, with its DMAs and interconnect."""

    amounts: Mapping[str, float]
    is_cautious: bool  # It counts the LUTs of thresholds, for which FINN has no estimate.

    @property
    def room(self) -> list[int]:
        """What is left for the units, of each resource."""
        return [math.floor(self.amounts[name]) - SHELL[name] for name in RESOURCES]

    def used(self, units: Design) -> list[int]:
        used = {name: sum(unit.resources[name] for unit in units) for name in RESOURCES}
        if self.is_cautious:
            used["LUT"] += sum(unit.comparator_luts for unit in units)
        return list(used.values())

    def allow(self, design: Design) -> bool:
        return all(used <= room for used, room in zip(self.used(design), self.room, strict=True))

    def size(self, units: Design, more_luts: int = 0) -> float:
        """The sum of their shares of each limit."""
        used = {name: sum(unit.resources[name] for unit in units) for name in RESOURCES}
        used["LUT"] += more_luts + sum(unit.comparator_luts for unit in units)
        return sum(used[name] / max(self.amounts[name], 1e-6) for name in RESOURCES)


class Search:
    """The groups come in the order of the data's flow."""

    def __init__(self, board: Board, groups: Groups) -> None:
        self._board = board
        self._groups = [
            [(cycles_of(units, board), units) for units in group if not any(problems_of(units))]
            for group in groups
        ]
        self._counts = sorted({cycles for group in self._groups for cycles, _ in group})

    def cheapest(self, cycles: float, limits: Limits) -> Design | None:
        """A small design that fits, and takes at most `cycles` for a frame."""
        groups = self._within(cycles)
        design = _each_cheapest(groups, limits)
        return design if design and limits.allow(design) else _packed(groups, limits)

    def smallest(self, limits: Limits) -> Design | None:
        """Whether it fits or not."""
        return _each_cheapest(self._within(math.inf), limits)

    def fastest(self, limits: Limits) -> Design | None:
        counts = self._counts
        at = bisect.bisect_left(counts, True, key=lambda n: bool(self.cheapest(n, limits)))
        return self.cheapest(counts[at], limits) if at < len(counts) else None

    def sweep(self, fastest: Design, limits: Limits) -> list[Design]:
        """From the smallest design to `fastest`. Each is quicker and larger than the last."""
        designs, bound = [fastest], cycles_of(fastest, self._board)
        while bound < self._counts[-1]:
            bound *= 2
            design = self.cheapest(bound, limits) or designs[0]
            saving = _LEAST_SAVING if bound < self._counts[-1] else 0
            is_smaller = limits.size(design) < (1 - saving) * limits.size(designs[0])
            if is_smaller and cycles_of(design, self._board) > cycles_of(designs[0], self._board):
                designs.insert(0, design)
        return designs

    @property
    def least_cycles(self) -> int:
        """With no limit on resources."""
        return max(min(cycles for cycles, _ in group) for group in self._groups)

    def _within(self, most: float) -> Groups:
        return [[units for cycles, units in group if cycles <= most] for group in self._groups]


def _price(units: Design, before: Mapping[str, Unit], limits: Limits) -> float:
    converters = sum(bits for _, bits in units[0].converter_bits(before))
    # FINN has no estimate for several units, but a wider one is never smaller.
    return limits.size(units, converters + sum(unit.output_bits for unit in units))


def _each_cheapest(groups: Groups, limits: Limits) -> Design | None:
    """Each group's cheapest folding that goes with those before it."""
    chosen: dict[str, Unit] = {}
    for group in groups:
        by_price = sorted(group, key=lambda units: _price(units, chosen, limits))
        units = next((units for units in by_price if not any(units[0].problems(chosen))), None)
        if units is None:
            return None
        chosen |= {unit.name: unit for unit in units}
    return list(chosen.values())


def _packed(groups: Groups, limits: Limits) -> Design | None:
    """Trades one resource for another. Where two streams cannot be joined, it tries without."""
    cases = [[sorted(group, key=lambda units: _price(units, {}, limits)) for group in groups]]
    for _ in range(_MOST_PACKINGS):
        if not cases:
            break
        case = cases.pop()
        if not all(case):
            continue
        chosen = pack([list(map(limits.used, group)) for group in case], limits.room)
        if chosen is None:
            continue
        design = [unit for group, at in zip(case, chosen, strict=True) for unit in group[at]]
        source = next(_unjoinable_sources(design), None)
        if source is None:
            return design
        cases += _split(case, source)
    return None


def _unjoinable_sources(design: Design) -> Iterator[Unit]:
    named = {unit.name: unit for unit in design}
    for unit in design:
        for name in filter(None, unit.sources):
            if any(unit.problems({name: named[name]})):
                yield named[name]


def _split(groups: Groups, source: Unit) -> Iterator[list[list[Design]]]:
    """Either `source` has another width, or it keeps this one and its readers suit it."""

    def widths(units: Iterable[Unit]) -> set[int]:
        return {unit.output_bits for unit in units if unit.name == source.name}

    def suits(units: Design) -> bool:
        is_joined = not any(units[0].problems({source.name: source}))
        return is_joined and widths(units) <= {source.output_bits}

    yield [[units for units in g if source.output_bits not in widths(units)] for g in groups]
    yield [list(filter(suits, group)) for group in groups]
