"""Chooses how many values each unit works on at once, within what the board has room for."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from anychip.hal import Table
from anychip_xilinx.boards import CROWDED, RESOURCES, SHELL, Board
from anychip_xilinx.reports.units import Unit, problems_of

SWEEP_TITLE = "Rate against resources (estimated)"
_MOST_REPRICINGS = 16

Design = Sequence[Unit]


@attrs.frozen
class Limits:
    """Of the whole design, with its DMAs and interconnect."""

    amounts: Mapping[str, float]
    is_cautious: bool  # It counts the LUTs of thresholds, for which FINN has no estimate.

    def used(self, units: Design) -> dict[str, int]:
        used = {name: sum(unit.resources[name] for unit in units) for name in RESOURCES}
        used["LUT"] += self.is_cautious * sum(unit.comparator_luts for unit in units)
        return used

    def exceeded(self, design: Design) -> list[str]:
        used = self.used(design)
        return [name for name in RESOURCES if used[name] + SHELL[name] > self.amounts[name]]


@attrs.frozen
class Search:
    board: Board
    groups: Sequence[Sequence[Design]]  # for each unit, or pair of them, all of its foldings

    def cheapest(self, cycles: float, limits: Limits) -> Design | None:
        """A resource that runs short is made dearer, until the design fits."""
        groups = [[d for d in group if self.cycles_of(d) <= cycles] for group in self.groups]
        prices = {name: 1 / max(amount, 1e-6) for name, amount in limits.amounts.items()}
        for _ in range(_MOST_REPRICINGS):
            design = _assemble(groups, prices)
            short = limits.exceeded(design) if design else []
            if not short:
                return design
            prices |= {name: 1.5 * prices[name] for name in short}
        return None

    def fastest(self, limits: Limits) -> Design | None:
        counts = sorted({self.cycles_of(design) for group in self.groups for design in group})
        at = bisect.bisect_left(counts, True, key=lambda n: bool(self.cheapest(n, limits)))
        return self.cheapest(counts[at], limits) if at < len(counts) else None

    def sweep(self, fastest: Design, limits: Limits) -> list[Design]:
        """From the smallest design up, each at least twice as quick as the last."""
        designs = [fastest]
        while design := self.cheapest(2 * self.cycles_of(designs[0]), limits):
            if limits.used(design) == limits.used(designs[0]):
                break
            designs.insert(0, design)
        return designs

    def cycles_of(self, design: Design) -> int:
        return max(unit.frame_cycles(self.board) for unit in design)

    @property
    def least_cycles(self) -> int:
        """With no limit on resources."""
        return max(min(map(self.cycles_of, group)) for group in self.groups)


def _assemble(groups: Sequence[Sequence[Design]], prices: Mapping[str, float]) -> Design | None:
    """Each group's cheapest folding that goes with those before it."""
    chosen: dict[str, Unit] = {}

    def price(units: Design) -> float:
        converters = sum(bits for _, bits in units[0].converter_bits(chosen))
        luts = converters + sum(unit.comparator_luts for unit in units)
        counted = sum(unit.resources[name] * prices[name] for unit in units for name in RESOURCES)
        # FINN has no estimate for several units, but a wider one is never smaller.
        return counted + (luts + sum(unit.output_bits for unit in units)) * prices["LUT"]

    for group in groups:
        for units in sorted(group, key=price):
            chosen |= {unit.name: unit for unit in units}
            if not any(problem for unit in units for problem in unit.problems(chosen)):
                break
        else:
            return None
    return list(chosen.values())


@attrs.define
class Folder:
    """Answers the worker's two questions, and keeps what the report needs."""

    board: Board
    options: Mapping[str, Any]
    shortfall: str = ""  # why a target is missed
    tables: list[Table] = attrs.Factory(list)

    def wants_choices(self, described: Sequence[Mapping[str, Any]]) -> bool:
        """FINN's own folding stands if it is sound, is quick enough and fits."""
        design = [Unit(**fields) for fields in described]
        is_slow = Search(self.board, []).cycles_of(design) > self._most_cycles
        return bool(is_slow or any(problems_of(design)) or self._limits()[-1].exceeded(design))

    def choose(self, described: Sequence[Any]) -> dict[str, Mapping[str, Any]]:
        """Each unit's settings, or none if nothing fits."""
        groups = [[[Unit(**unit) for unit in units] for units in group] for group in described]
        search, tiers = Search(self.board, groups), self._limits()
        fitting = (search.cheapest(self._most_cycles, limits) for limits in tiers)
        design = next(filter(None, fitting), None)
        for limits in tiers:
            if not design and (design := search.fastest(limits)):
                if self.options["target_fps"] == "max":
                    self.tables.append(self._sweep_table(search.sweep(design, limits)))
                elif search.least_cycles <= self._most_cycles:
                    self.shortfall = "no quicker folding fits"
        return {unit.name: unit.folding for unit in design or ()}

    @property
    def _most_cycles(self) -> float:
        target = self.options["target_fps"]
        if target == "max":
            return 0
        return 1e9 / self.options["clock_ns"] / target if target else math.inf

    def _limits(self) -> list[Limits]:
        """What is likely to route, and then what the board has."""
        room, budget = self.board.room, budget_on(self.board, self.options["budget"])
        crowded = {name: CROWDED[name] * room[name] for name in RESOURCES} | budget
        whole = {name: room[name] * (1 if self.options["check_fit"] else 1e6) for name in RESOURCES}
        return [Limits(crowded, True), Limits(crowded, False), Limits(whole | budget, False)]

    def _sweep_table(self, designs: Sequence[Design]) -> Table:
        room, rows = self.board.room, []
        names = [name for name in RESOURCES if room[name]]
        for design in designs:
            cycles = Search(self.board, []).cycles_of(design)
            used = {n: SHELL[n] + sum(unit.resources[n] for unit in design) for n in names}
            fullest = max(names, key=lambda name: used[name] / room[name])
            share = f"{used[fullest] / room[fullest]:.0%} of the {fullest}"
            row: list[Any] = [math.floor(1e9 / self.options["clock_ns"] / cycles), *used.values()]
            rows.append([*row, share])
        return Table(SWEEP_TITLE, ["The FPGA's frames a second", *names, "Fullest"], rows)


def budget_on(board: Board, budget: Mapping[str, int | str] | None) -> dict[str, float]:
    """With each percentage as an amount."""
    return {
        name: float(most[:-1]) / 100 * board.room[name] if isinstance(most, str) else most
        for name, most in (budget or {}).items()
    }
