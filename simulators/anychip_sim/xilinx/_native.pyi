"""Every array is C-contiguous. native/kernels.h gives the layouts."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Ints = NDArray[np.int32]
_Wide = TypeVar("_Wide", np.int32, np.int64)

def instruction_sets() -> tuple[str, ...]: ...
def multiply(
    instruction_set: str,
    frames: _Bytes,
    frame_bytes: int,
    starts: _Ints,
    offsets: _Ints,
    weights: NDArray[np.int8],
    safe_quads: int,
    thresholds: _Ints | None,
    out: _Bytes | _Ints,
    /,
) -> None: ...
def multiply_by_table(
    instruction_set: str,
    frames: _Bytes,
    frame_bytes: int,
    starts: _Ints,
    offsets: _Ints,
    levels: int,
    group: int,
    from_bits: bool,
    tables: _Bytes,
    nibble_run: int,
    byte_run: int,
    thresholds: NDArray[np.int16],
    out: _Bytes,
    /,
) -> None: ...
def maximum(
    frames: _Bytes, frame_bytes: int, starts: _Ints, offsets: _Ints, out: _Bytes, /
) -> None: ...
def multiply_depthwise(
    frames: _Bytes,
    frame_bytes: int,
    starts: _Ints,
    offsets: _Ints,
    weights: NDArray[np.int16],
    out: _Ints,
    /,
) -> None: ...
def threshold(values: _Ints, thresholds: _Ints, out: _Bytes, /) -> None: ...
def search(values: NDArray[_Wide], thresholds: NDArray[_Wide], out: _Bytes, /) -> None: ...
def look_up(codes: _Bytes, table: _Bytes, out: _Bytes, /) -> None: ...
def unpack(words: _Bytes, bits: int, flip: int, out: _Bytes, /) -> None: ...
