"""Argument checks, whose messages say what was wanted and what came."""

import operator
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np

from anychip._support.spelling import spelling
from anychip.errors import ArgumentError, Error

Name = TypeVar("Name", bound=str)

_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 80
_REPR.maxlevel = 2
brief = _REPR.repr
"""Return a value's repr, cut short enough for an error message."""
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def choices_for(wrong: object, known: Collection[str]) -> str:
    """Return the end of a message about an unknown name: the nearest one, and all of them.

    >>> hal.choices_for("fp61", ["fp16", "int8"])
    "Did you mean 'fp16'? The choices are: fp16, int8."
    """
    import difflib

    if not known:
        return "There are none."
    names = {name.lower(): name for name in known}
    nearest = []
    if isinstance(wrong, str):
        nearest = difflib.get_close_matches(wrong[:80].lower(), names, n=1)
    guess = f"Did you mean {names[nearest[0]]!r}? " if nearest else ""
    return f"{guess}The choices are: {', '.join(sorted(known))}."


def choice(
    what: str, value: object, known: Collection[Name], error: type[Error] = ArgumentError
) -> Name:
    """Return the name in `known` that `value` spells in any letter case, or raise `error`.

    The names in `known` are in lower case. `what` is what the message calls the value.

    >>> hal.choice("precision", "FP16", ["fp16", "fp32"])
    'fp16'
    """
    spelling = value.strip().lower() if isinstance(value, str) else None
    for name in known:
        if name == spelling:
            return name
    raise error(f"Unknown {what} {brief(value)}. {choices_for(spelling, known)}")


def known_keys(
    what: str, keys: Iterable[str], known: Collection[str], error: type[Error] = ArgumentError
) -> None:
    for key in keys:
        if key not in known:
            raise error(f"Unknown {what} {brief(key)}. {choices_for(key, known)}")


def integer(
    what: str,
    value: Any,
    low: int | None = None,
    high: int | None = None,
    error: type[Error] = ArgumentError,
) -> int:
    """Return `value` as an int from `low` to `high`, or raise `error`. A whole float passes.

    >>> hal.integer("batch_size", 8.0, low=1)
    8
    """
    if type(value) is int and low is None and high is None:
        return value
    try:
        is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
        number = int(value) if is_whole else operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise error(f"{what} must be a whole number, not {brief(value)}.")
    if low is not None and number < low:
        raise error(f"{what} must be at least {low}, not {number}.")
    if high is not None and number > high:
        raise error(f"{what} must be at most {high}, not {number}.")
    return number


def flag(what: str, value: object, error: type[Error] = ArgumentError) -> bool:
    """Return `value` as a bool, or raise `error`. It may be true, yes, on, 1 or an opposite.

    >>> hal.flag("fuse", "off")
    False
    """
    spelling = str(value).strip().lower() if isinstance(value, str | int | np.bool_) else None
    if spelling in ("true", "yes", "on", "1"):
        return True
    if spelling in ("false", "no", "off", "0"):
        return False
    raise error(f"{what} must be true or false, not {brief(value)}.")


def as_switch(value: Any) -> Any:
    """YAML leaves yes, no, on and off as text, which Python would take to be true."""
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


def checked_field(
    convert: Callable[[str, Any], Any], default: Any = attrs.NOTHING, *, kw_only: bool = False
) -> Any:
    """An attrs field whose converter is told the field's name, for its message."""

    def converter(value: Any, field: "attrs.Attribute[Any]") -> Any:
        return convert(field.name, value)

    named_converter = attrs.Converter(converter, takes_field=True)
    if kw_only:  # Passing False would override a class's own kw_only.
        return attrs.field(default=default, converter=named_converter, kw_only=True)
    return attrs.field(default=default, converter=named_converter)


def arguments_in(
    document: Mapping[Any, Any],
    what: str,
    fields: Collection[str],
    error: type[Error] = ArgumentError,
) -> dict[str, Any]:
    """A typed file's values by the spellings of their keys, less those that were left empty."""
    arguments = {spelling(key): value for key, value in document.items()}
    if len(arguments) < len(document):
        raise error(f"A key is given twice in {brief(list(document))}. Keep one.")
    known_keys(what, arguments, fields, error)
    return {key: value for key, value in arguments.items() if value is not None}


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error message, which may run to pages."""
    return str(error).strip().partition("\n")[0].rstrip(".")
