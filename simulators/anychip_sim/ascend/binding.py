"""Turns our functions into an `acl` module that is as strict as the vendor's C extension."""

import copy
import operator
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

import attrs

from anychip_sim.ascend.codes import Refusal
from anychip_sim.ascend.core.machine import Machine
from anychip_sim.findings import Call
from anychip_sim.modules import new_module

F = TypeVar("F", bound=Callable[..., Any])

_SUBMODULES = ("rt", "mdl", "media", "util", "op", "blas", "prof", "himpi", "fv")
_NEVER_FAILING = ("util.", "get_recent_err_msg", "app_log")
_NO_VALUE: Any = object()


def _of_type(kind: type, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    def parse(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return convert(value)

    return parse


def _within(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = operator.index(value)
        if not low <= number < high:
            raise TypeError
        return number

    return parse


def _text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise TypeError
    return value


def _float(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError
    return float(value)


# The letters of PyArg_ParseTuple. "k" and "K" want a real int; they, "I" and "B" wrap around.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "k": _of_type(int, lambda value: value & ((1 << 64) - 1)),
    "K": _of_type(int, lambda value: value & ((1 << 64) - 1)),
    "I": lambda value: operator.index(value) & ((1 << 32) - 1),
    "B": lambda value: operator.index(value) & 255,
    "i": _within(-(1 << 31), 1 << 31),
    "h": _within(-(1 << 15), 1 << 15),
    "b": _within(0, 256),
    "f": _float,
    "s": _text,
    "O": lambda value: value,
    "[": _of_type(list),
    "{": _of_type(dict),
}


@attrs.frozen
class Function:
    name: str  # without "acl."
    formats: str  # Those after "|" are optional.
    body: Callable[..., Any]  # takes the machine first
    gives: tuple[Any, ...]
    bare: Any
    echoes: int | None


FUNCTIONS: dict[str, Function] = {}


def function(
    name: str,
    formats: str = "",
    *,
    gives: tuple[Any, ...] = (),
    bare: Any = _NO_VALUE,
    echoes: int | None = None,
) -> Callable[[F], F]:
    """Add a function to `acl`. By default it returns only its code.

    With `gives`, the body's results come before the code, and `gives` stands in when it fails.
    With `bare`, it returns the body's result and no code, and `bare` when it fails.
    With `echoes`, it returns that argument and the code.
    """

    def register(body: F) -> F:
        FUNCTIONS[name] = Function(name, formats, body, gives, bare, echoes)
        return body

    return register


def parse_argument(name: str, letter: str, value: Any) -> Any:
    """For an argument whose type depends on another's value."""
    try:
        return _PARSERS[letter](value)
    except TypeError:
        raise _parse_failure(f"acl.{name}", [value]) from None


def _parse_failure(title: str, arguments: Iterable[Any]) -> TypeError:
    types = ", ".join(type(value).__name__ for value in arguments)
    return TypeError(f"{title} args parse failed (it was given: {types})")


def invoke(
    machine: Machine, call: Call, name: str, body: Callable[..., Any], values: Iterable[Any]
) -> tuple[Any, int]:
    """The result and code of one call by any interface. `name` is for counters and faults."""
    thread = machine.log.thread
    outer = thread.call
    thread.call = call
    machine.calls[name] += 1
    try:
        if machine.faults.waiting and not name.startswith(_NEVER_FAILING):
            machine.faults.count(name)
        return body(machine, *values), 0
    except Refusal as refusal:
        return None, machine.log.record_refusal(refusal)
    finally:
        thread.call = outer


def build_module(machine: Machine) -> ModuleType:
    acl = strict_module("acl")
    for name in _SUBMODULES:
        setattr(acl, name, strict_module(f"acl.{name}"))
    for definition in FUNCTIONS.values():
        submodule, _, name = definition.name.rpartition(".")
        setattr(getattr(acl, submodule) if submodule else acl, name, _bind(machine, definition))
    return acl


def strict_module(name: str) -> ModuleType:
    def missing(attribute: str) -> None:
        raise AttributeError(
            f"{name}.{attribute} is not modelled by the Ascend simulator, or does not exist. "
            "docs/chips/ascend-simulator.md in anychip lists what is.",
            name="",  # so that Python suggests no unrelated function in its place
        )

    module = new_module(name)
    vars(module)["__getattr__"] = missing
    return module


def _bind(machine: Machine, function: Function) -> Callable[..., Any]:
    name = function.name
    title = f"acl.{function.name}"
    required = len(function.formats.partition("|")[0])
    parsers = [_PARSERS[letter] for letter in function.formats.replace("|", "")]
    caller = sys._getframe

    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            raise TypeError(f"{title}() takes no keyword arguments")
        try:
            if not required <= len(arguments) <= len(parsers):
                raise TypeError
            values = [parse(value) for parse, value in zip(parsers, arguments, strict=False)]
        except TypeError:
            raise _parse_failure(title, arguments) from None
        frame = caller().f_back or caller()
        place = Call(title, frame.f_code.co_filename, frame.f_lineno)
        result, code = invoke(machine, place, name, function.body, values)
        if function.bare is not _NO_VALUE:
            return function.bare if code else result
        if function.echoes is not None:
            return arguments[function.echoes], code
        if not function.gives:
            return code
        if code:
            return *map(copy.copy, function.gives), code
        return (*result, 0) if len(function.gives) > 1 else (result, 0)

    call.__name__ = call.__qualname__ = name.rpartition(".")[2]
    return call
