"""The fabric's four clocks, each a PLL's rate over two 6-bit divisors."""

import functools
import itertools
import warnings
from typing import Any

from anychip_sim.xilinx.boards import Board

_DIVISORS = range(1, 64)
_DEFAULT_MHZ = 100.0


@functools.cache
def divisors_for(pll_mhz: float, mhz: float) -> tuple[int, int]:
    pairs = itertools.product(reversed(_DIVISORS), _DIVISORS)
    return min(pairs, key=lambda pair: abs(pair[0] * pair[1] - pll_mhz / mhz))


def _rate(index: int) -> Any:
    return property(
        lambda clocks: clocks.get_pl_clk(index),
        lambda clocks, mhz: clocks.set_pl_clk(index, clk_mhz=mhz),
    )


class Clocks:
    """pynq.ps.Clocks."""

    __slots__ = ("_board", "_products")  # A misspelt name is then an error.
    fclk0_mhz, fclk1_mhz, fclk2_mhz, fclk3_mhz = map(_rate, range(4))

    def __init__(self, board: Board) -> None:
        self.reset(board)

    def reset(self, board: Board) -> None:
        self._board, self._products = board, [board.pll_mhz / _DEFAULT_MHZ] * 4

    @property
    def cpu_mhz(self) -> float:
        return self._board.cpu_mhz

    def get_pl_clk(self, clk_idx: int) -> float:
        return round(self._board.pll_mhz / self._products[_index(clk_idx)], 6)

    def set_pl_clk(
        self,
        clk_idx: int,
        div0: int | None = None,
        div1: int | None = None,
        clk_mhz: float = _DEFAULT_MHZ,
    ) -> None:
        pll = self._board.pll_mhz
        if div0 is None and div1 is None:
            div0, div1 = divisors_for(pll, clk_mhz)
            if abs((nearest := pll / div0 / div1) - clk_mhz) > clk_mhz / 100:
                warnings.warn(
                    f"The nearest rate that the dividers give is {nearest:g} MHz.", stacklevel=3
                )
        first = round(pll / clk_mhz / (div1 or 1)) if div0 is None else div0
        second = round(pll / clk_mhz / (first or 1)) if div1 is None else div1
        if first not in _DIVISORS or second not in _DIVISORS:
            raise ValueError("A frequency divider is out of range: each goes from 1 to 63.")
        self._products[_index(clk_idx)] = first * second


def _index(number: int) -> int:
    if number not in range(4):
        raise ValueError("Valid PL clock index is 0 - 3.")
    return number
