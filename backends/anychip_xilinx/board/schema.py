"""The types in design.json. They are checked first, so a later TypeError is not the file's."""

from __future__ import annotations

from typing import Any

import numpy as np

_NUMBER = (int, float)
_DTYPE = "the name of a dtype"
_PORT = {"name": str, "shape": [(int, str, type(None))]}
_STREAM = {"dma": str, "type": str, "shape": [int], "words": int, "lanes": int}
_STAGE = {
    "file": str,
    "inputs": [str],
    "dtypes": [_DTYPE],
    "shapes": [[int]],
    "needs": [str],
    "constants": [str],
    "steps": [{"op": str, "inputs": [str], "outputs": [str], "with": dict}],
    "outputs": [str],
}
DESIGN = {
    "inputs": [{**_PORT, "gain": list, "bias": list}],
    "outputs": [{**_PORT, "dtype": _DTYPE}],
    "before": [_STAGE],
    "after": [_STAGE],
    "accelerator": {
        "bitfile": str,
        "inputs": [_STREAM],
        "outputs": [_STREAM],
        "runtime_weights": [str],
        "weight_layers": [str],
        "external_weights": [{"dma": str, "file": str, "passes": int}],
        "fclk0_mhz": _NUMBER,
        "frame_seconds": _NUMBER,
    },
}


def check_types(value: Any, schema: Any, where: str) -> None:
    """Raises ValueError. A key that is missing is left to whoever needs it."""
    if isinstance(schema, dict) and isinstance(value, dict):
        for key in schema.keys() & value.keys():
            check_types(value[key], schema[key], key)
    elif isinstance(schema, list) and isinstance(value, list):
        for item in value:
            check_types(item, schema[0], where)
    elif not _fits(value, schema):
        raise ValueError(f"{where} holds a value of the wrong type")


def _fits(value: Any, schema: Any) -> bool:
    if schema is _DTYPE:
        return isinstance(value, str) and value in np.sctypeDict
    if isinstance(schema, (dict, list)) or isinstance(value, bool):
        return False
    return isinstance(value, schema)
