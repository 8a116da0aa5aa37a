"""The PYNQ boards that FINN builds for, and what each has room for."""

from collections.abc import Mapping

import attrs

from anychip import ArgumentError
from anychip.hal import brief, choices_for

RESOURCES = ("LUT", "BRAM_18K", "URAM", "DSP")
# The DMAs, FIFOs and interconnect, which FINN's estimates leave out. From two public builds.
SHELL = {"LUT": 7000, "BRAM_18K": 3, "URAM": 0, "DSP": 0}
CROWDED = {"LUT": 0.7, "BRAM_18K": 0.8, "URAM": 0.8, "DSP": 0.8}  # FINN's own rule of thumb


@attrs.frozen
class Board:
    name: str  # as FINN spells it
    part: str  # the die and the package, as in a bitfile's header
    _room: tuple[int, int, int, int]
    image_name: str | None = None  # where its PYNQ image says another

    @property
    def room(self) -> Mapping[str, int]:
        return dict(zip(RESOURCES, self._room, strict=True))

    @property
    def bus_bits(self) -> int:
        """Of a DMA's port to memory."""
        return 64 if self.part.startswith("7z") else 128

    def answers_to(self, name: str) -> bool:
        return _plain(name) in (_plain(self.name), _plain(self.image_name or self.name))

    def has_part(self, part: str) -> bool:
        return _plain(part).removeprefix("xc").startswith(_plain(self.part).removeprefix("xc"))


BOARDS = (
    Board("Pynq-Z1", "7z020clg400", (53_200, 280, 0, 220)),
    Board("Pynq-Z2", "7z020clg400", (53_200, 280, 0, 220)),
    Board("Ultra96", "xczu3eg-sbva484", (71_000, 412, 0, 360)),
    Board("Ultra96-V2", "xczu3eg-sbva484", (71_000, 412, 0, 360), "Ultra96"),
    Board("AUP-ZU3_8GB", "xczu3eg-sfvc784", (71_000, 412, 0, 360), "AUP-ZU3"),
    Board("KV260_SOM", "xck26-sfvc784", (117_120, 288, 64, 1248), "KV260"),
    Board("ZCU102", "xczu9eg-ffvb1156", (274_000, 1824, 0, 2520)),
    Board("ZCU104", "xczu7ev-ffvc1156", (230_000, 610, 92, 1728)),
    Board("ZCU111", "xczu28dr-ffvg1517", (425_000, 2160, 80, 4272)),
    Board("RFSoC2x2", "xczu28dr-ffvg1517", (425_000, 2160, 80, 4272)),
    Board("RFSoC4x2", "xczu48dr-ffvg1517", (425_000, 2160, 80, 4272)),
)


def find_board(name: str) -> Board | None:
    return next((board for board in BOARDS if board.answers_to(name)), None)


def board_named(name: str) -> Board:
    if board := find_board(name):
        return board
    choices = choices_for(name, [board.name for board in BOARDS])
    raise ArgumentError(f"Unknown board {brief(name)}. {choices}")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
