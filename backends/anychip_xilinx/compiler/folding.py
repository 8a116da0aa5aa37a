"""Chooses how many values each unit works on at once, within what the board has room for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from anychip.hal import Table
from anychip_xilinx.boards import CROWDED, RESOURCES, SHELL, Board
from anychip_xilinx.compiler.folding_search import Design, Limits, Search
from anychip_xilinx.reports.units import Unit, cycles_of, problems_of

SWEEP_TITLE = "Rate against resources (estimated)"
COMPARATORS = "LUT of comparators"
_BOARDS_WITHOUT_CHECK = 1e6  # as good as no limit, with the resources in the same proportions

Budget = Mapping[str, int | str] | None


@attrs.define
class Folder:
    """Answers the worker's two questions, and keeps what the report needs."""

    board: Board
    options: Mapping[str, Any]
    shortfall: str = ""  # why a target is missed, if more room would help
    tables: list[Table] = attrs.Factory(list)
    _finns_will_do: bool = False

    def wants_choices(self, described: Sequence[Mapping[str, Any]]) -> bool:
        """FINN's own folding stands if it is sound, is quick enough and is likely to route."""
        design = [Unit(**fields) for fields in described]
        is_quick = cycles_of(design, self.board) <= self._most_cycles
        is_sound = not any(problems_of(design))
        self._finns_will_do = is_quick and is_sound and self._hard_limits().allow(design)
        return not (self._finns_will_do and self._uncrowded(is_cautious=False).allow(design))

    def choose(self, described: Sequence[Any]) -> dict[str, Mapping[str, Any]]:
        """Each unit's settings, or none to keep FINN's.

        If nothing fits they are the smallest design's, for the error to quote.
        """
        groups = [[[Unit(**unit) for unit in units] for units in group] for group in described]
        search = Search(self.board, groups)
        tiers = [self._uncrowded(is_cautious=True)]
        if not self._finns_will_do:
            tiers += [*self._tiers()[:-1], self._hard_limits()]
        fitting = (search.cheapest(self._most_cycles, limits) for limits in tiers)
        design = next(filter(None, fitting), None)
        if not (design or self._finns_will_do):
            design = self._fastest(search)
        return {unit.name: unit.folding for unit in design or ()}

    def _fastest(self, search: Search) -> Design:
        for limits in self._tiers():
            if design := search.fastest(limits):
                break
        else:
            design = search.smallest(limits)
        if not design:
            return []
        cycles = cycles_of(design, self.board)
        design = search.cheapest(cycles, self._uncrowded(is_cautious=True)) or design
        if self.options["target_fps"] == "max":
            self.tables.append(self._sweep_table(search.sweep(design, limits)))
        elif cycles > search.least_cycles:
            self.shortfall = "no folding that fits is so quick"
        return design

    @property
    def _hertz(self) -> int:
        clock_ns: float = self.options["clock_ns"]
        return round(1e9 / clock_ns)

    @property
    def _most_cycles(self) -> float:
        target = self.options["target_fps"]
        if target == "max":
            return 0
        return self._hertz // target if target else math.inf

    def _tiers(self) -> list[Limits]:
        """What is likely to route, and then what the board has."""
        usual = usual_limits(self.board, self.options["budget"])
        whole = _limited(self.board.room, budget_on(self.board, self.options["budget"]))
        return [Limits(usual, True), Limits(usual, False), Limits(whole, False)]

    def _uncrowded(self, is_cautious: bool) -> Limits:
        """What is likely to route, even where the budget allows more."""
        budget = budget_on(self.board, self.options["budget"])
        return Limits(_limited(usual_limits(self.board, None), budget), is_cautious)

    def _hard_limits(self) -> Limits:
        """Past these, the design is refused."""
        boards = 1 if self.options["check_fit"] else _BOARDS_WITHOUT_CHECK
        room = {name: boards * amount for name, amount in self.board.room.items()}
        return Limits(_limited(room, budget_on(self.board, self.options["budget"])), False)

    def _sweep_table(self, designs: Sequence[Design]) -> Table:
        """Each rate is rounded down, so that it is reached when it is given as the target."""
        room = self.board.room
        names = [name for name in RESOURCES if room[name]]
        rows: dict[int, list[Any]] = {}
        for design in reversed(designs):
            rate = self._hertz // cycles_of(design, self.board)
            used = {n: SHELL[n] + sum(unit.resources[n] for unit in design) for n in names}
            fullest = max(names, key=lambda name: used[name] / room[name])
            share = f"{used[fullest] / room[fullest]:.0%} of the {fullest}"
            comparators = sum(unit.comparator_luts for unit in design)
            if rate or not rows:  # No target is under one frame a second.
                rows[rate] = [rate, *used.values(), comparators, share]
        columns = ["The FPGA's frames a second", *names, COMPARATORS, "Fullest"]
        return Table(SWEEP_TITLE, columns, [rows[rate] for rate in sorted(rows)])


def budget_on(board: Board, budget: Budget) -> dict[str, float]:
    """With each percentage as an amount."""
    return {
        name: float(most[:-1]) * board.room[name] / 100 if isinstance(most, str) else most
        for name, most in (budget or {}).items()
    }


def usual_limits(board: Board, budget: Budget) -> dict[str, float]:
    """Where target_fps=max stops: at the budget, or else at what is likely to route."""
    crowded = {name: CROWDED[name] * amount for name, amount in board.room.items()}
    return _limited(board.room, crowded | budget_on(board, budget))


def _limited(room: Mapping[str, float], budget: Mapping[str, float]) -> dict[str, float]:
    return {name: min(amount, budget.get(name, amount)) for name, amount in room.items()}
