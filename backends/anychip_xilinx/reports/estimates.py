"""FINN's estimates beside the board's limits: what it computes, but does not check."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from anychip import ModelError
from anychip.hal import Table
from anychip_xilinx.boards import CROWDED, RESOURCES, SHELL, Board
from anychip_xilinx.reports.units import Unit, problems_of

_PART_TITLE = "Speed of the FPGA's {} of the work alone (estimated)"


def part_on_chip(tables: Sequence[Table]) -> str | None:
    """From a bundle's tables: the FPGA's share of the work, if the host has matrix layers too."""
    pattern = "(.+)".join(map(re.escape, _PART_TITLE.split("{}")))
    matches = (re.fullmatch(pattern, table.title) for table in tables)
    return next((match[1] for match in matches if match), None)


@attrs.frozen
class Estimates:
    board: Board
    cycles: Mapping[str, int]
    resources: Mapping[str, Mapping[str, float]]
    performance: Mapping[str, Any]
    units: Sequence[Unit] = ()  # An imported package describes none.

    @classmethod
    def read(
        cls, reports: Mapping[str, bytes], board: Board, units: Sequence[Unit] = ()
    ) -> "Estimates":
        names = ("layer_cycles", "layer_resources", "network_performance")
        cycles, resources, performance = (json.loads(reports[f"estimate_{n}.json"]) for n in names)
        return cls(board, cycles, resources, performance, units)

    @property
    def bottleneck(self) -> tuple[str, int]:
        """With its cycles for a frame."""
        slowest = [(self.performance["max_cycles_node_name"], self.performance["max_cycles"])]
        slowest += [(f"the DMA of {u.name}", u.dma_cycles(self.board)) for u in self.units]
        return max(slowest, key=lambda pair: pair[1])

    @property
    def fps(self) -> float:
        clock = self.performance["estimated_throughput_fps"] * self.performance["max_cycles"]
        return float(round(clock) / self.bottleneck[1])

    def needed(self, resource: str) -> int:
        return round(self.resources["total"].get(resource, 0)) + SHELL[resource]

    def check(self, fit: bool, budget: Mapping[str, float]) -> None:
        """Raise ModelError for what would stop Vivado, most of an hour from now."""
        if problem := next(problems_of(self.units), None):
            raise ModelError(f"{problem}. Change that layer in `folding`.")
        if over := self._describe_excess(budget):
            raise ModelError(
                f"No folding keeps to the budget: with the DMAs and interconnect, the design needs "
                f"an estimated {over}. Raise the budget, or use fewer bits."
            )
        if fit and (over := self._describe_excess(self.board.room)):
            raise ModelError(
                f"The design does not fit the {self.board.name}: with the DMAs and interconnect, "
                f"it needs an estimated {over}. Use fewer bits or a larger board, stream the "
                "largest weights with mem_mode in `folding`, or try anyway with check_fit=false."
            )

    def notes(self, target: int | str | None, part: str | None, shortfall: str) -> Iterator[str]:
        """`part` is the FPGA's share of the work, if the host has matrix layers too."""
        name, cycles = self.bottleneck
        if target and part:
            yield (
                f"target_fps={target if target == 'max' else format(target, ',')} is not met: the "
                f"FPGA does only {part} of the work, so the host sets the model's rate. That part "
                f"alone is folded for an estimated {self.fps:,.0f} a second."
            )
        elif isinstance(target, int) and self.fps < target:
            cause = f"{name} takes {cycles:,} cycles, and can be folded no further"
            cure = "Shorten clock_ns, or leave that layer out of `folding` if it is there"
            if shortfall:
                cure = "Use a larger board or budget, or fewer bits"
            yield (
                f"target_fps={target:,} is missed: the estimate is {self.fps:,.0f} a second, as "
                f"{shortfall or cause}. {cure}."
            )
        room = self.board.room
        if over := self._describe_excess(room):
            yield f"The design does not fit the {self.board.name}. It needs an estimated {over}."
        elif crowded := self._describe_excess({r: CROWDED[r] * room[r] for r in RESOURCES}, room):
            yield (
                f"The {self.board.name} is crowded, so Vivado may fail to route the design or to "
                f"meet its clock. It needs an estimated {crowded}."
            )
        elif (
            self.needed("LUT") + (more := sum(u.comparator_luts for u in self.units)) > room["LUT"]
        ):
            yield (
                f"FINN's estimate leaves out the comparators of thresholds. They may take {more:,} "
                f"LUT more, past what the {self.board.name} has. Use activations of fewer bits."
            )

    def tables(self, part: str | None = None, origins: Mapping[str, str] = {}) -> list[Table]:
        """`origins` has the model's layer for each unit's output."""
        units, (slowest, _) = {unit.name: unit for unit in self.units}, self.bottleneck
        layers: list[list[Any]] = []
        for name, cycles in self.cycles.items():
            folding = units[name].folding if name in units else {}
            row = [name, folding.get("PE", ""), folding.get("SIMD", ""), cycles]
            row += [round(self.resources[name].get(resource, 0)) for resource in RESOURCES]
            row += [origins[units[name].tensor]] if units else []
            layers.append([*row, "bottleneck" if name == slowest else ""])
        columns = ["Layer", "PE", "SIMD", "Cycles", *RESOURCES, *["In the model"] * bool(units)]
        room = self.board.room
        shares: list[list[Any]] = [
            [r, self.needed(r) - SHELL[r], SHELL[r], room[r], f"{self.needed(r) / room[r]:.0%}"]
            for r in RESOURCES
            if room[r]
        ]
        return [
            Table("Layers (FINN's estimates)", [*columns, "Note"], layers),
            self._speed_table(part),
            Table(
                f"Share of the {self.board.name} (estimated)",
                ["Resource", "Layers", "Shell", "Board", "Share"],
                shares,
            ),
        ]

    def _speed_table(self, part: str | None) -> Table:
        row = [round(self.fps), round(self.performance["estimated_latency_ns"]), self.bottleneck[0]]
        if not part:
            columns = ["Frames a second", "Latency in ns", "Bottleneck"]
            return Table("Speed (estimated)", columns, [row])
        columns = ["The model's rate", "This part's rate", "Its latency in ns", "Its bottleneck"]
        return Table(_PART_TITLE.format(part), columns, [["set by the host", *row]])

    def _describe_excess(
        self, limits: Mapping[str, float], shown: Mapping[str, float] | None = None
    ) -> str:
        def describe(resource: str) -> str:
            most = max(self.cycles, key=lambda name: self.resources[name].get(resource, 0))
            amount = (shown or limits)[resource]
            return f"{self.needed(resource):,} of {amount:,.0f} {resource} (most in {most})"

        return " and ".join(describe(r) for r, most in limits.items() if self.needed(r) > most)
