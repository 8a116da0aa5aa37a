"""The xilinx compile options."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from anychip import ArgumentError
from anychip.hal import brief, flag, integer, number, read_document
from anychip_xilinx.boards import RESOURCES

DEFAULTS: Mapping[str, Any] = {
    "target_fps": None,
    "budget": None,
    "clock_ns": 10.0,
    "folding": None,
    "pad_input": None,
    "check_fit": True,
    "timeout": 172_800,  # Vivado can take a day over a large design.
}
_WIDEST_INPUT = 1 << 20
_RESOURCE_NAMES = {"BRAM": "BRAM_18K", **{name: name for name in RESOURCES}}


def settle(options: Mapping[str, Any]) -> dict[str, Any]:
    pad, budget = options["pad_input"], _budget(options["budget"])
    if not (pad is None or isinstance(pad, bool)):
        pad = integer("pad_input", number("pad_input", pad, 1, _WIDEST_INPUT))
    return {
        "target_fps": _target(options["target_fps"]) or ("max" if budget else None),
        "budget": budget,
        "clock_ns": number("clock_ns", options["clock_ns"], 1, 1000),
        "folding": _folding(options["folding"]),
        "pad_input": pad,
        "check_fit": flag("check_fit", options["check_fit"]),
        "timeout": integer("timeout", options["timeout"], 1),
    }


def _target(fps: Any) -> int | str | None:
    if fps is max or (isinstance(fps, str) and fps.strip().lower() == "max"):
        return "max"
    if isinstance(fps, str) and fps.strip().isalpha():
        raise ArgumentError(f"target_fps must be a number or max, not {brief(fps)}.")
    return None if fps is None else math.ceil(number("target_fps", fps, 1, 1e10))


def _budget(budget: Any) -> dict[str, int | str] | None:
    """The most of each resource, as a count or as text that ends in a percent sign."""
    if budget is None:
        return None
    if isinstance(budget, str) and re.search("[=:]", budget):  # A comma may also group digits.
        words = re.split(r"[,; ]+(?=[A-Za-z])", budget.strip(",; "))
        pairs = [re.split("[=:]", word, maxsplit=1) for word in words]
        keys, values = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
    elif isinstance(budget, Mapping):
        keys, values = list(budget), list(budget.values())
    else:
        share = _amount("budget", budget)
        if share == 1 or isinstance(share, str):
            return dict.fromkeys(RESOURCES, "100%" if share == 1 else share)
        keys, values = [], []
    names = [_RESOURCE_NAMES.get(str(key).strip().upper().removesuffix("S")) for key in keys]
    if not names or None in names:
        raise ArgumentError(
            f"budget must be a share of the board such as 50%, or the most of any of "
            f"{', '.join(RESOURCES)}, as in LUT=50%,DSP=100."
        )
    if twice := [name for name in RESOURCES if names.count(name) > 1]:
        raise ArgumentError(f"budget gives {twice[0]} twice. Keep one.")
    amounts = zip(filter(None, names), values, strict=True)
    return {name: _amount(f"{name} of budget", amount) for name, amount in amounts}


def _amount(what: str, amount: Any) -> int | str:
    if isinstance(amount, str) and amount.strip().endswith("%"):
        return f"{number(f'{what}, in percent,', amount.strip()[:-1], 0, 100):g}%"
    # `number` reads groups of digits only where the value cannot be a fraction.
    is_grouped = isinstance(amount, str) and re.match(r" *[1-9]\d*[, ']\d{3}", amount)
    value = number(what, amount, 1 if is_grouped else 0, 1e9)
    return f"{100 * value:g}%" if 0 < value < 1 else integer(what, value, 0)


def _folding(folding: Any) -> dict[str, dict[str, Any]] | None:
    """FINN's folding file, or its content."""
    if folding is None:
        return None
    layers = read_document(folding) if isinstance(folding, str | os.PathLike) else folding
    if not (
        isinstance(layers, Mapping)
        and all(isinstance(settings, Mapping) or settings is None for settings in layers.values())
    ):
        raise ArgumentError(
            f"folding is {brief(folding)}. Give each layer's settings, as in "
            '{"MVAU_hls_0": {"PE": 16, "SIMD": 40}}, or a JSON or YAML file of them.'
        )
    return {
        str(name).strip(): dict(
            _setting(name, key, value) for key, value in (settings or {}).items()
        )
        for name, settings in layers.items()
    }


def _setting(layer: str, key: Any, value: Any) -> tuple[str, Any]:
    name = str(key).strip()
    if name.upper() in ("PE", "SIMD") and layer != "Defaults":
        what = f"{name} of {layer}"
        return name.upper(), integer(what, number(what, value, 1, _WIDEST_INPUT))
    if isinstance(value, str) and value.strip().isidentifier():  # FINN's keywords are lower case.
        return name, value.strip().lower()
    return name, int(value) if isinstance(value, bool) else value
