"""Writes docs/reference/api.md from the code: `python -m tools.api_reference`."""

import inspect
import pkgutil
from collections.abc import Iterable, Iterator

import attrs
import click
import griffe

from anychip.cli import main
from tools import public_api

Row = tuple[str, str]
PAGE = public_api.ROOT / "docs" / "reference" / "api.md"
INTRODUCTION = """# API reference

These are the public names, arguments and flags. A program written against them works in every later
release. Each section links to the page that explains it, and `help()` gives each name's details.
"""
SUBJECTS = {
    "anychip": "[Devices](devices.md), [images](images.md), [recipes](preprocess.md), "
    "[models](models.md), [results](results.md), [video](video.md), [quantising](quantize.md) "
    "and [comparing](compare.md).",
    "anychip.comparison": "The parts of a [comparison](compare.md).",
    "anychip.compat": "[Chainer](models.md#chainer) on today's NumPy.",
    "anychip.data": "[Video datasets](datasets.md).",
    "anychip.training": "[Training](training.md), [callbacks](callbacks.md), "
    "[detection](detection.md) and [adversarial steps](adversarial.md). With Chainer there is "
    "also `AdversarialUpdater(iterator, optimizers, weights, **standard)`.",
    "anychip_sim.ascend": "[The Ascend simulator](ascend-simulator.md).",
    "anychip_sim.xilinx": "[The Xilinx simulator](xilinx-simulator.md).",
    "anychip.hal": "For those who [write a backend](backends.md).",
}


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


def summary(thing: griffe.Object | griffe.Alias) -> str:
    text = thing.docstring.value if thing.docstring else ""
    return " ".join(text.split("\n\n")[0].split()).replace("|", "\\|")


def class_rows(name: str, kind: griffe.Class) -> Iterator[Row]:
    if name.endswith("Error") or name in ("Refused", "Unsupported"):
        yield f"`{name}`, from `{kind.bases[0]}`", summary(kind)
        return
    has_constructor = "__init__" in kind.all_members and name not in public_api.MADE_FOR_YOU
    shown = arguments(kind) if has_constructor else ""
    yield f"**`{name}{shown}`**", summary(kind)
    live = pkgutil.resolve_name(kind.path)
    fields, attributes = attrs.fields_dict(live) if attrs.has(live) else {}, []
    for key, member in public_api.members(kind).items():
        if isinstance(member, griffe.Function):
            called = name if key == "__call__" else f"{name}.{key}"
            yield f"`{called}{arguments(member)}`", summary(member)
        elif not (shown and key in fields):
            attributes.append(f"`{key}`")
    if attributes:
        yield f"`{name}`'s attributes", ", ".join(attributes)


def module_rows(api: public_api.Api, module: str) -> Iterator[Row]:
    for name, thing in api[module].items():
        if module != "anychip" and thing is api["anychip"].get(name):
            continue
        if isinstance(thing, griffe.Class):
            yield from class_rows(name, thing)
        elif isinstance(thing, griffe.Function):
            yield f"**`{name}{arguments(thing)}`**", summary(thing)
        else:
            yield f"**`{name}`**", summary(thing)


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


def section(title: str, text: str, headings: str, rows: Iterable[Row]) -> str:
    table = "".join(f"| {left} | {right} |\n" for left, right in rows)
    return f"\n## {title}\n\n{text}\n\n| {headings} |\n|---|---|\n{table}"


def reference(api: public_api.Api) -> str:
    modules = [section(m, SUBJECTS[m], "Name | Notes", module_rows(api, m)) for m in api]
    text = "[The command line](cli.md). `--help` explains each flag."
    commands = section("Commands", text, "Command | Flags", command_rows(main, ["anychip"]))
    return "".join([INTRODUCTION, *modules[:-1], commands, modules[-1]])


if __name__ == "__main__":
    PAGE.write_text(reference(public_api.load()))
