"""Failures on request."""

import re

import attrs

_SPELLING = re.compile(r"stall(?::([a-z]\w*))?(?::([1-9]\d{0,9}))?", re.ASCII)


@attrs.frozen
class Stall:
    """At its `start`th start from now, a DMA stops until the FPGA is programmed again."""

    dma: str = "odma0"
    start: int = 1

    @classmethod
    def parse(cls, text: str) -> "Stall":
        match = _SPELLING.fullmatch(text.strip().lower())
        if not match or not re.fullmatch(r"[io]dma\d+", match[1] or "odma0"):
            raise ValueError(f"Write the fault {text!r} as stall[:DMA][:N], such as stall:idma0:2.")
        return cls(match[1] or "odma0", int(match[2] or 1))
