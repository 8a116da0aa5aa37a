from typing import Any

import numpy as np
from numpy.typing import NDArray

def instruction_sets() -> tuple[str, ...]:
    """Those that this processor has, the fastest first."""

def pack(
    instruction_set: str,
    values: NDArray[Any],
    bits: int,
    low: int,
    high: int,
    lanes: int,
    out: NDArray[np.uint8],
    /,
) -> bool:
    """Whether every value is allowed. If not, `out` holds nothing of use.

    `values` is frames by planes by pixels, and a pixel's planes go into neighbouring lanes. `out`
    has a row of whole words for each frame. Both are C-contiguous.
    """
