"""attrs fields that take values as a config spells them."""

import contextlib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from anychip._support import checks
from anychip._support.checks import as_switch, checked_field
from anychip._support.numbers import number as read_number
from anychip.errors import ArgumentError
from anychip.training.config.formula import value_of


def with_switches(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A config's arguments for `function`. A parameter that is meant for text keeps its text."""
    parameters = inspect.signature(function).parameters.values()
    texts = {
        parameter.name
        for parameter in parameters
        if isinstance(parameter.default, str) or parameter.annotation in (str, "str")
    }

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: convert(inner) for key, inner in value.items()}
        return as_switch(value)

    return {name: value if name in texts else convert(value) for name, value in arguments.items()}


def as_number(name: str, value: object, low: float = -math.inf) -> float:
    """A config may also hold arithmetic, such as `10**-3`."""
    if isinstance(value, str):
        with contextlib.suppress(ArgumentError):  # It is then refused as no number.
            value = value_of(value)
    return read_number(name, value, low)


def split_items(text: str) -> list[str]:
    """YAML leaves `(0.9, 0.99)` as text. Only commas divide it, as a formula may have spaces."""
    return [item for item in text.strip("()[] ").split(",") if item]


def number(default: Any = attrs.NOTHING, *, low: float = 0) -> Any:
    """It may be None if that is its default."""

    def convert(name: str, value: object) -> float | None:
        if value is None and default is None:
            return None
        return as_number(name, value, low)

    return checked_field(convert, default)


def numbers() -> Any:
    def convert(name: str, values: object) -> tuple[float, ...]:
        if isinstance(values, str):
            values = split_items(values)
        items = values if isinstance(values, list | tuple) else [values]
        return tuple(as_number(name, item, 0) for item in items if item != "")

    return checked_field(convert)


def count(default: Any = attrs.NOTHING, *, low: int = 0) -> Any:
    return checked_field(
        lambda name, value: checks.integer(name, as_number(name, value), low), default
    )


def one_of(names: Collection[str], default: Any = attrs.NOTHING) -> Any:
    return checked_field(lambda name, value: checks.choice(name, value, names), default)


def flag() -> Any:
    return checked_field(checks.flag, False)


def verbosity() -> Any:
    return checked_field(lambda name, value: value in (2, "2") or checks.flag(name, value), False)


def as_dropout(value: Any) -> float:
    if (rate := as_number("dropout", value, 0)) >= 1:
        raise ArgumentError(f"dropout must be from 0 to below 1, not {rate:g}.")
    return rate
