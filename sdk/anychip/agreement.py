"""Whether two forms of one network compute the same thing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHARE_OF_ROWS = 0.5
_SHARE_OF_RANGE = 0.05


def float_range(array: NDArray[Any], least: float = 0) -> float:
    """What a tolerance is a share of: the largest finite magnitude. Integers must be equal."""
    if array.dtype.kind != "f":
        return 0
    return float(np.abs(array[np.isfinite(array)]).max(initial=least))


def mostly_differ(ours: Sequence[NDArray[Any]], theirs: Sequence[NDArray[Any]]) -> bool:
    """Float rounding flips a level now and then, so only a large gap in most rows counts."""

    def off(a: NDArray[Any], b: NDArray[Any]) -> bool:
        if a.size != b.size:
            return True
        gaps = np.abs(a.reshape(b.shape).astype(np.float64) - b).reshape(*b.shape[:1], -1).max(-1)
        allowed = _SHARE_OF_RANGE * float_range(b)
        return bool(np.mean(gaps > allowed) > _SHARE_OF_ROWS)

    return len(ours) != len(theirs) or any(map(off, ours, theirs))
