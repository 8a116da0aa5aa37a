"""How much of a model the FPGA does, and why the rest stays on the host."""

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs

from anychip.hal import Table
from anychip_xilinx.streamlining.partition import Matrix

_MOST_NAMES = 6  # in a note. The table has them all.


@attrs.frozen
class Work:
    """It is counted in the multiply-adds of dense and convolution layers."""

    matrices: Sequence[Matrix]

    @property
    def on_host(self) -> list[Matrix]:
        return [matrix for matrix in self.matrices if matrix.obstacle]

    @property
    def share_on_chip(self) -> str:
        on_chip = [matrix for matrix in self.matrices if not matrix.obstacle]
        return self._share(on_chip) if self.on_host else "100%"

    def notes(self) -> Iterator[str]:
        count = len(self.matrices)
        yield (
            f"The FPGA does {self.share_on_chip} of the model's multiply-adds, in "
            f"{count - len(self.on_host)} of its {count} matrix layers."
        )
        for obstacle in dict.fromkeys(matrix.obstacle for matrix in self.on_host):
            assert obstacle
            kept = [matrix for matrix in self.on_host if matrix.obstacle == obstacle]
            others = [matrix.layer for matrix in kept if matrix.layer != obstacle.layer]
            also = f" It keeps {listed(others)} there." if others else ""
            yield (
                f"{obstacle.layer} stays on the host, as {obstacle.cause}.{also} That is "
                f"{self._share(kept)} of the work. {obstacle.cure}"
            )

    def table(self) -> Table:
        rows: list[list[str | int]] = []
        for matrix in self.matrices:
            place = "FPGA"
            if obstacle := matrix.obstacle:
                is_own = obstacle.layer == matrix.layer
                place = f"host: {obstacle.cause}" if is_own else f"host, for {obstacle.layer}"
            rows.append([matrix.layer, matrix.work, self._share([matrix]), place])
        title = f"The model's work ({self.share_on_chip} on the FPGA)"
        return Table(title, ["Layer", "Multiply-adds", "Share", "Runs on"], rows)

    def _share(self, matrices: Sequence[Matrix]) -> str:
        """Rounding never makes a part look like the whole, or like nothing."""
        share = sum(matrix.work for matrix in matrices) / sum(m.work for m in self.matrices)
        return f"{math.floor(1000 * share) / 10:g}%" if share >= 0.001 else "under 0.1%"


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(itertools.islice(names, _MOST_NAMES)) + rest
