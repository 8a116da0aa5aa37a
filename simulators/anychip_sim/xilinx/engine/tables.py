"""A layer of narrow weights and activations as look-ups. native/tables.h has the method."""

import attrs
import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.engine.coding import Array
from anychip_sim.xilinx.engine.layout import aligned_copy, cover, in_panels, in_runs

_PANEL, _WIDE_PANEL = 64, 128  # columns. A row of the second fills an AVX-512 vector.
_FEWEST_COLUMNS = 17  # Up to a multiplying panel's width, that is quicker.
_MOST_ROWS = 32  # of a table
_GROUPS, _NIBBLE_RUNS = (2, 3, 4, 5), (1, 2, 3, 4)
_CACHED_BYTES = 28 << 10  # of tables, so that they stay in the nearest cache
_CACHED_WEIGHTS = 1 << 16  # whose tables stay in some cache from block to block
_ROW_FETCH, _BLOCK_FRAMES = 7, 64  # The first is in look-ups. Both are rough.
_INT16_MAX = 2**15 - 1


@attrs.frozen(eq=False)
class Tables:
    _simd: str
    _levels: int
    _group: int  # activations
    _from_bits: bool  # It takes frames of packed bits.
    _starts: Array
    _offsets: Array
    _tables: Array
    _runs: tuple[int, int]  # groups whose sum fits a nibble, and such runs whose sum fits a byte
    _thresholds: Array
    _columns: int

    @classmethod
    def where_suited(
        cls,
        simd: str,
        weights: Array,
        thresholds: Array,
        top: int,
        starts: Array,
        offsets: Array,
        from_bits: bool = False,
    ) -> "Tables | None":
        """`offsets` has each row of `weights`'s place in a window."""
        columns, reaches = weights.shape[1], top * np.abs(weights)
        if columns < _FEWEST_COLUMNS or reaches.max() > 15 or reaches.sum(0).max() >= _INT16_MAX:
            return None
        sizes = [4] if from_bits else [size for size in _GROUPS if (top + 1) ** size <= _MOST_ROWS]
        # A large layer's tables come from memory, for the few windows of a block to share.
        is_large = weights.size > _CACHED_WEIGHTS
        row_cost = _ROW_FETCH / (_BLOCK_FRAMES * len(starts)) if is_large else 0
        for size, run, firsts in _ways(offsets, sizes, top + 1, row_cost):
            # Zero weights allow longer runs, so the layer's own decide.
            run_reaches = in_runs(reaches.astype(np.int8), offsets, firsts, size * run).sum(1)
            if run_reaches.max() <= 15:
                break
        else:
            return None

        groups = in_runs(weights, offsets, firsts, size * run).reshape(-1, size, columns)
        least = top * np.minimum(groups, 0).sum(1)  # Sums count from it, so none is negative.
        steps = (thresholds.T - least.sum(0)).clip(0, _INT16_MAX)
        is_wide = simd == "avx512" and -columns % _WIDE_PANEL < _PANEL
        panel = _WIDE_PANEL if is_wide else _PANEL
        pairs = in_panels(steps, panel).reshape(len(steps), -1, panel // 2, 2)
        halves = pairs.transpose(1, 0, 3, 2)
        tables = _tables(groups, least, top, panel)
        return cls(
            simd,
            top + 1,
            size,
            from_bits,
            starts,
            firsts // size if from_bits else firsts,
            aligned_copy(tables, np.uint8),
            (run, _byte_run(run_reaches, _CACHED_BYTES // (run * tables[0, 0].size))),
            aligned_copy(halves.reshape(-1, len(steps), panel), np.int16),
            columns,
        )

    def __call__(self, codes: Array) -> Array:
        out = np.empty((len(codes) * len(self._starts), self._columns), np.uint8)
        _native.multiply_by_table(
            self._simd,
            codes.ravel(),
            codes[0].size,
            self._starts,
            self._offsets,
            self._levels,
            self._group,
            self._from_bits,
            self._tables,
            *self._runs,
            self._thresholds,
            out,
        )
        return out


def _ways(
    offsets: Array, sizes: list[int], levels: int, row_cost: float
) -> list[tuple[int, int, Array]]:
    """A group's size, a run's length and where the runs start, with the quickest way first."""

    def look_ups(way: tuple[int, int, Array]) -> float:
        size, run, firsts = way
        rows: int = run * levels**size
        # Adding a run to the sums takes about as long as one more look-up.
        return len(firsts) * (run + 1 + rows * row_cost)

    ways = [(size, run, cover(offsets, size * run)) for size in sizes for run in _NIBBLE_RUNS]
    return sorted(ways, key=look_ups)


def _byte_run(reaches: Array, most: int) -> int:
    """How many runs at a time keep every column's sum within a byte."""
    length = min(most, len(reaches), 255)
    while np.add.reduceat(reaches, np.arange(0, len(reaches), length)).max() > 255:
        length -= 1
    return length


def _tables(groups: Array, least: Array, top: int, panel: int) -> Array:
    """Each activation of a group multiplies the rows by its levels. Bytes wrap on the way."""
    tables = _as_nibbles(-least[:, None], panel)
    for place in range(groups.shape[1]):
        weights = _as_nibbles(groups[:, place : place + 1], panel)
        tables = np.concatenate([tables + code * weights for code in range(top + 1)], 2)
    return tables


def _as_nibbles(values: Array, panel: int) -> Array:
    """Panels first. A panel's first half is in the low nibbles, and its second in the high ones."""
    panels = np.moveaxis(in_panels(values.astype(np.uint8), panel), -2, 0)
    nibbles: Array = panels[..., : panel // 2] + 16 * panels[..., panel // 2 :]
    return nibbles
