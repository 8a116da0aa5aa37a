"""FINN's packing of weights into hexadecimal words, for a whole array at once.

FINN's own takes minutes over a large network. Only code that no Vivado will read uses this one.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from finn.util.data_packing import pack_innermost_dim_as_hex_string as finns_own

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_PLACES = np.array([8, 4, 2, 1], np.uint8)  # of a digit's bits


def pack(
    ndarray: Any, dtype: Any, pad_to_nbits: int, reverse_inner: bool = False, prefix: str = "0x"
) -> Any:
    values, bits = np.asarray(ndarray, np.float32), dtype.bitwidth()
    width, spare = max(pad_to_nbits, 4), max(pad_to_nbits, 4) - values.shape[-1] * bits
    is_sound = dtype.is_integer() and all(map(dtype.allowed, np.unique(values)))
    if not is_sound or spare < 0 or width % 4:  # FINN's own says what is wrong.
        return finns_own(ndarray, dtype, pad_to_nbits, reverse_inner, prefix)
    codes = (values > 0 if dtype.name == "BIPOLAR" else values).astype(np.int64)
    lanes = codes.reshape(-1, codes.shape[-1])[:, :: -1 if reverse_inner else 1]
    every_bit = np.zeros((len(lanes), width), np.uint8)
    for place in range(bits):
        every_bit[:, spare + place :: bits] = lanes >> (bits - 1 - place) & 1
    digits = _DIGITS[every_bit.reshape(len(lanes), -1, 4) @ _PLACES]
    words = digits.view(f"S{width // 4}").astype(str).reshape(codes.shape[:-1])
    return np.char.add(prefix, words)


@contextlib.contextmanager
def in_place_of_finns() -> Iterator[None]:
    name = finns_own.__name__
    modules = [module for key, module in sys.modules.items() if key.startswith("finn.")]
    users = [module for module in modules if vars(module).get(name) is finns_own]
    for module in users:
        setattr(module, name, pack)
    try:
        yield
    finally:
        for module in users:
            setattr(module, name, finns_own)
