"""FINN's element types."""

from __future__ import annotations

import re
from typing import NamedTuple

_NAMED = {"BINARY": (1, 0, 1), "BIPOLAR": (1, -1, 1), "TERNARY": (2, -1, 1)}
_NAME = re.compile(r"(?P<kind>INT|UINT|FLOAT)(?P<bits>\d+)|FIXED<(?P<all>\d+),(?P<whole>-?\d+)>")


class DataType(NamedTuple):
    name: str
    bits: int
    low: int  # the least and the greatest number of steps
    high: int
    step: float = 1.0

    @classmethod
    def named(cls, name: str) -> DataType:
        if name in _NAMED:
            return cls(name, *_NAMED[name])
        match = _NAME.fullmatch(name)
        bits = int(match["bits"] or match["all"]) if match else 0
        if not match or bits not in ((16, 32) if match["kind"] == "FLOAT" else [*range(1, 57), 64]):
            raise ValueError(f"{name} is not a stream type that the driver packs")
        if match["kind"] == "UINT":
            return cls.named("BINARY") if bits == 1 else cls(name, bits, 0, 2**bits - 1)
        step = 2.0 ** (int(match["whole"]) - bits) if match["whole"] else 1.0
        return cls(name, bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, step)

    @property
    def is_float(self) -> bool:
        return self.name.startswith("FLOAT")

    @property
    def allowed(self) -> str:
        if self.bits == 1:
            return f"{self.low} or {self.high}"
        kind = "whole numbers" if self.step == 1 else f"multiples of {self.step:g}"
        return f"{kind} from {self.low * self.step:g} to {self.high * self.step:g}"
