"""What a bundle that was compiled with target_fps=max says of rate against resources."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from anychip import Bundle, ModelError
from anychip_xilinx.boards import RESOURCES, Board, board_named
from anychip_xilinx.compiler.folding import COMPARATORS, SWEEP_TITLE, usual_limits
from anychip_xilinx.reports.estimates import part_on_chip


@attrs.frozen
class Point:
    fps: int  # of the FPGA alone
    resources: Mapping[str, int]  # those that the board has
    comparator_luts: int


@attrs.frozen
class Sweep:
    model: str
    board: Board
    clock_ns: float
    limits: Mapping[str, int]
    has_folding: bool
    part: str | None  # the FPGA's share of the work, if the host has matrix layers too
    points: Sequence[Point]

    @classmethod
    def of(cls, bundle: Bundle, model: str) -> "Sweep":
        table = next((table for table in bundle.tables if table.title == SWEEP_TITLE), None)
        if table is None:
            raise ModelError(f"No other folding of {model} can be built. Set less in `folding`.")
        board, options = board_named(bundle.target.options["board"]), bundle.manifest.options
        names = [name for name in RESOURCES if name in table.columns]
        points = []
        for row in table.rows:
            cells = dict(zip(table.columns, row, strict=True))
            resources = {name: int(cells[name]) for name in names}
            points.append(Point(int(row[0]), resources, int(cells[COMPARATORS])))
        limits = usual_limits(board, options["budget"])
        return cls(
            model,
            board,
            options["clock_ns"],
            {name: math.floor(limits[name]) for name in names},
            bool(options["folding"]),
            part_on_chip(bundle.tables),
            points,
        )

    @property
    def title(self) -> str:
        what = f"The FPGA's {self.part} of {self.model}" if self.part else self.model
        return f"{what} on the {self.board.name} at {1000 / self.clock_ns:.4g} MHz (estimated)"

    @property
    def rate_title(self) -> str:
        return "This part's rate" if self.part else "Frames a second"

    @property
    def is_within_limits(self) -> bool:
        return all(
            used <= self.limits[name]
            for point in self.points
            for name, used in point.resources.items()
        )

    def as_json(self) -> dict[str, Any]:
        designs = [
            {
                "model_fps": None if self.part else point.fps,
                "fpga_fps": point.fps,
                "resources": point.resources,
                "comparator_luts": point.comparator_luts,
            }
            for point in self.points
        ]
        return {
            "model": self.model,
            "board": self.board.name,
            "clock_ns": self.clock_ns,
            "estimated": True,
            "work_on_fpga": self.part or "100%",
            "board_resources": {name: self.board.room[name] for name in self.limits},
            "limits": self.limits,
            "designs": designs,
        }
