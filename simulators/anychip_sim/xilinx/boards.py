"""The simulated boards. This table is the simulator's own, apart from the driver's."""

import attrs


@attrs.frozen
class Board:
    name: str
    part: str  # as a bitfile's header has it
    is_ultrascale: bool = True
    # Contiguous memory is set at boot. These are assumed, and `memory` changes them.
    memory_mib: int = 512

    @property
    def memory_base(self) -> int:
        return 0x4000_0000 if self.is_ultrascale else 0x1680_0000

    @property
    def register_base(self) -> int:
        return 0xA000_0000 if self.is_ultrascale else 0x4000_0000

    @property
    def pll_mhz(self) -> float:
        return 1500.0 if self.is_ultrascale else 1000.0

    @property
    def processor(self) -> str:
        return "aarch64" if self.is_ultrascale else "armv7l"

    @property
    def cpu_mhz(self) -> float:
        return 1200.0 if self.is_ultrascale else 650.0


BOARDS = (
    Board("Pynq-Z1", "7z020clg400", is_ultrascale=False, memory_mib=128),
    Board("Pynq-Z2", "7z020clg400", is_ultrascale=False, memory_mib=128),
    Board("Ultra96", "xczu3eg-sbva484", memory_mib=128),
    Board("Ultra96-V2", "xczu3eg-sbva484", memory_mib=128),
    Board("AUP-ZU3_8GB", "xczu3eg-sfvc784"),
    Board("KV260_SOM", "xck26-sfvc784"),
    Board("ZCU102", "xczu9eg-ffvb1156"),
    Board("ZCU104", "xczu7ev-ffvc1156"),
    Board("ZCU111", "xczu28dr-ffvg1517"),
    Board("RFSoC2x2", "xczu28dr-ffvg1517"),
    Board("RFSoC4x2", "xczu48dr-ffvg1517"),
)
DEFAULT_BOARD = "Pynq-Z1"


def board_named(name: str) -> Board:
    """In any letter case, with or without its punctuation and its suffix."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    for board in BOARDS:
        if plain(name) in (plain(board.name), plain(board.name.partition("_")[0])):
            return board
    choices = ", ".join(board.name for board in BOARDS)
    raise ValueError(f"Unknown board {name!r}. The choices are: {choices}.")
