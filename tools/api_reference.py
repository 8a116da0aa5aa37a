"""Writes docs/reference/api.md from the docstrings: `python -m tools.api_reference`."""

import inspect
import pkgutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import click
import griffe

from anychip.cli import main
from tools import public_api

Row = tuple[str, str]
PAGE = public_api.ROOT / "docs" / "reference" / "api.md"
INTRODUCTION = """# API reference

This page lists every public name, argument and flag. A program written against them works in every
later release. The text comes from the docstrings, so `help()` gives the same, with the types.

The examples assume `import anychip`, `import numpy`, `from anychip import hal` and
`device = anychip.open()`. Files such as `cat.jpg` and `detector.onnx` stand for your own."""
SUBJECTS = {
    "anychip": "The guides explain [devices](../guides/devices.md), [images](../guides/images.md), "
    "[recipes](../guides/preprocess.md), [models](../guides/models.md), "
    "[results](../guides/results.md), [video](../guides/video.md), "
    "[quantising](../guides/quantize.md) and [comparing](../guides/compare.md).",
    "anychip.comparison": "These are the parts of a [comparison](../guides/compare.md).",
    "anychip.compat": "This module makes [Chainer](../guides/models.md#chainer) work on today's "
    "NumPy.",
    "anychip.data": "This module converts and reads [video datasets](../guides/datasets.md).",
    "anychip.training": "The guides explain [training](../guides/training/training.md), "
    "[callbacks](../guides/training/callbacks.md), [detection](../guides/training/detection.md) "
    "and [adversarial steps](../guides/training/adversarial.md). With Chainer there is also "
    "`AdversarialUpdater(iterator, optimizers, weights, **standard)`.",
    "anychip_sim.ascend": "This is [the Ascend simulator](../chips/ascend-simulator.md).",
    "anychip_sim.xilinx": "This is [the Xilinx simulator](../chips/xilinx-simulator.md).",
    "anychip.hal": "You need this module only to [write a backend](../internals/backends.md).",
}
_LISTS = {"parameters": "Arguments", "raises": "Raises"}


class _Elided:
    def __repr__(self) -> str:
        return "..."


def arguments(thing: griffe.Object) -> str:
    """From the live object, since attrs works out defaults. Types are left to `help()`."""
    live = pkgutil.resolve_name(thing.path)
    signature = inspect.signature(live.__init__ if thing.is_class else live)
    parameters = []
    for parameter in signature.parameters.values():
        default = parameter.default
        if default is not parameter.empty and not isinstance(
            default, str | int | float | tuple | None
        ):
            default = _Elided()
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def signature(name: str, thing: griffe.Object) -> str:
    text = textwrap.fill(
        name + arguments(thing), 80, subsequent_indent="    ", break_on_hyphens=False
    )
    return f"```py\n{text}\n```"


def one_line(text: str) -> str:
    return " ".join(text.split())


def as_list(title: str, items: Mapping[str, str]) -> Iterator[str]:
    if items:
        yield f"**{title}**"
        lines = (f"- `{name}`: {one_line(text)}".removesuffix(": ") for name, text in items.items())
        yield "\n".join(lines)


def prose(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph


def sections(thing: griffe.Object) -> list[Any]:
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    return thing.docstring.parse("google", **options) if thing.docstring else []


def listed(section: Any) -> dict[str, str]:
    """An error has no name, but only a type."""
    return {str(getattr(e, "name", e.annotation)): e.description for e in section.value}


def explanation(thing: griffe.Object) -> Iterator[str]:
    """The docstring as Markdown. Its attributes are left for `attributes`."""
    for section in sections(thing):
        kind = section.kind.value
        if kind == "text":
            yield from prose(section.value)
        elif kind in ("returns", "yields"):
            yield f"**{kind.title()}:** {one_line(section.value[0].description)}"
        elif kind in _LISTS:
            yield from as_list(_LISTS[kind], listed(section))
        elif kind != "attributes":
            raise ValueError(f"{thing.path} has a section that this page cannot show: {kind}")


def attributes(kind: griffe.Class, has_constructor: bool) -> dict[str, str]:
    """Those that the docstring lists, then the others that are not the constructor's arguments."""
    found: dict[str, str] = {}
    for section in sections(kind):
        if section.kind.value == "attributes":
            found |= listed(section)
    live = pkgutil.resolve_name(kind.path)
    fields = attrs.fields_dict(live) if has_constructor and attrs.has(live) else {}
    for key, member in public_api.members(kind).items():
        if not member.is_function and key not in fields:
            text = member.docstring.value if member.docstring else ""
            found.setdefault(key, text.partition(">>>")[0])
    return found


def class_entry(name: str, kind: griffe.Class) -> Iterator[str]:
    if issubclass(pkgutil.resolve_name(kind.path), Exception):
        yield from explanation(kind)
        yield f"It derives from `{kind.bases[0]}`."
        return
    has_constructor = "__init__" in kind.all_members and name not in public_api.MADE_FOR_YOU
    if has_constructor:
        yield signature(name, kind)
    yield from explanation(kind)
    yield from as_list("Attributes", attributes(kind, has_constructor))
    for key, member in public_api.members(kind).items():
        if member.is_function:
            yield f"#### `{name}.{key}`"
            yield signature(f"{name}.{key}", member)
            yield from explanation(member)


def module_entry(api: public_api.Api, module: str) -> Iterator[str]:
    yield from (f"## {module}", SUBJECTS[module])
    for name, thing in sorted(api[module].items(), key=lambda item: _order(*item)):
        if module != "anychip" and thing is api["anychip"].get(name):
            continue
        yield f"### `{name}`"
        if isinstance(thing, griffe.Class):
            yield from class_entry(name, thing)
            continue
        if thing.is_function:
            yield signature(name, thing)
        yield from explanation(thing)


def _order(name: str, thing: griffe.Object) -> tuple[bool, bool, str]:
    """Functions come first, as a program starts with them, and errors last."""
    return not thing.is_function, name.endswith("Error"), name


def command_rows(command: click.Command, words: list[str]) -> Iterator[Row]:
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if inner := command.get_command(context, name):
                yield from command_rows(inner, [*words, name])
        return
    usage = command.collect_usage_pieces(context)[1:]
    options = [option for option in command.params if isinstance(option, click.Option)]
    flags = [" ".join(option.opts + option.secondary_opts) for option in options]
    yield f"`{' '.join(words + usage)}`", ", ".join(f"`{flag}`" for flag in flags)


def commands_entry(rows: Iterable[Row]) -> Iterator[str]:
    yield "## Commands"
    yield "[The command line](cli.md) describes the commands, and `--help` explains each flag."
    table = (f"| {command} | {flags} |" for command, flags in rows)
    yield "\n".join(["| Command | Flags |", "|---|---|", *table])


def reference(api: public_api.Api) -> str:
    *modules, for_backends = ("\n\n".join(module_entry(api, module)) for module in api)
    commands = commands_entry(command_rows(main, ["anychip"]))
    return "\n\n".join([INTRODUCTION, *modules, *commands, for_backends]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(public_api.load()))
