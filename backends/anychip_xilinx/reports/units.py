"""One of FINN's hardware layers at one folding, and the rules that it must keep."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from anychip_xilinx.boards import Board

_WIDEST_HLS_WORD = 8191  # ap_uint's limit
_MOST_HLS_FOLDS = 1024  # of a dense layer's input
_LEAST_WINDOW_WORDS = 3  # With fewer, FINN takes the logarithm of 0 for its counters' width.
_BITS_IN_A_LUT = 2  # of a comparison: a six-input LUT feeds the carry chain with two pairs


@attrs.frozen(kw_only=True)
class Unit:
    """As FINN's worker describes it. Widths are those of a stream's words."""

    name: str
    tensor: str  # its first output
    sources: Sequence[str | None]  # None is a DMA.
    is_last: bool
    folding: Mapping[str, Any]
    cycles: int
    resources: Mapping[str, int]
    input_bits: Sequence[int]
    input_words: int
    output_bits: int
    output_words: int
    weight_bits: int = 0
    is_streamed: bool = False  # Its weights come by DMA.
    columns: int = 0
    compared_bits: int = 0  # by its own thresholds, at once
    overruns: bool = False  # It is a window generator whose stride leaves its buffer.

    @property
    def comparator_luts(self) -> int:
        """FINN's estimate leaves these out."""
        return self.compared_bits // _BITS_IN_A_LUT

    def dma_cycles(self, board: Board) -> int:
        """Of its slowest DMA, for a frame. FINN's estimate leaves these out too."""
        streams = [(self.input_bits[0], self.input_words)] * (self.sources[0] is None)
        streams += [(self.output_bits, self.output_words)] * self.is_last
        streams += [(self.weight_bits, self.cycles)] * self.is_streamed
        frames = (math.ceil(bits / 8) * 8 * words for bits, words in streams)
        # A DMA's bus is the widest that divides its frame.
        return max((bits // math.gcd(bits, board.bus_bits) for bits in frames), default=0)

    def frame_cycles(self, board: Board) -> int:
        return max(self.cycles, self.dma_cycles(board))

    def converter_bits(self, others: Mapping[str, "Unit"]) -> Iterator[tuple[str, int]]:
        """Each source among `others` with another width, and the word that joins the two."""
        for source, bits in zip(self.sources, self.input_bits, strict=True):
            if source and source in others and others[source].output_bits != bits:
                yield source, math.lcm(others[source].output_bits, bits)

    def problems(self, others: Mapping[str, "Unit"]) -> Iterator[str]:
        """Why FINN or Vivado would fail on it, or build what gives wrong results.

        Of its sources, only those among `others` are looked at.
        """
        name, simd = self.name, self.folding.get("SIMD", 1)
        if "_hls" in name:
            widths = max(self.input_bits), self.output_bits, self.weight_bits
            for stream, bits in zip(("input", "output", "weight"), widths, strict=True):
                if bits > _WIDEST_HLS_WORD:
                    yield f"The {stream} stream of {name} has {bits:,} bits, past HLS's 8,191"
            if self.columns > simd * _MOST_HLS_FOLDS:
                yield f"HLS needs {name}'s SIMD to be 1/1024 of its inputs, or more"
        if name.startswith("ConvolutionInputGenerator") and self.output_words < _LEAST_WINDOW_WORDS:
            yield (
                f"FINN cannot generate {name} with under {_LEAST_WINDOW_WORDS} words of output for "
                "a frame, so it needs a lower SIMD or no parallel_window"
            )
        if self.overruns:
            yield f"{name} has a stride past its kernel, for which FINN needs parallel_window"
        if self.is_streamed and math.ceil(self.weight_bits / 4) % 2:
            yield (
                f"FINN cannot stream {name}'s weights in words of {self.weight_bits} bits, as it "
                "needs an even count of hexadecimal digits"
            )
        for source, bits in self.converter_bits(others):
            # Unless one width divides the other, HLS converts by way of a common multiple.
            if bits > max(others[source].output_bits, *self.input_bits, _WIDEST_HLS_WORD):
                yield (
                    f"Converting the {others[source].output_bits}-bit stream of {source} for "
                    f"{name} needs a word of {bits:,}, past HLS's 8,191"
                )
        if name.startswith(("VVAU", "Pool")) and (generator := self.sources[0] or "") in others:
            window = others[generator].folding
            if window["SIMD"] != self.folding["PE"] or (simd > 1 and not window["parallel_window"]):
                yield (
                    f"{generator} would give {name} its values in the wrong order. Its SIMD must "
                    "be that layer's PE, with parallel_window if that layer has a SIMD"
                )


def cycles_of(units: Sequence[Unit], board: Board) -> int:
    """Between two frames, which the slowest unit or DMA sets."""
    return max(unit.frame_cycles(board) for unit in units)


def problems_of(units: Sequence[Unit]) -> Iterator[str]:
    named = {unit.name: unit for unit in units}
    for unit in units:
        yield from unit.problems(named)
