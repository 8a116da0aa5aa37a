"""Reads `functions.txt`, and writes the headers and the library's exports from it.

The build runs this file before anything is installed, so it uses only the standard library.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent
_SIGNATURE = re.compile(r"(.*?)(\w+)\((.*)\)(?: = (\S+))?")
_PARAMETER = re.compile(r"((?:(?:out|optional|thread|unused) )*)(.*?)(\w+)(\[\])?")
_HEADER = """\
/* anychip's simulated AscendCL. docs/chips/ascend-programs.md in anychip describes it. */
#pragma once

{includes}
#ifdef __cplusplus
extern "C" {{
#endif

{types}
{declarations}

#ifdef __cplusplus
}}
#endif
"""
_UNMODELLED_HEADERS = {
    "acl/acl_prof.h": "profiling (aclprof)",
    "acl/acl_tdt.h": "data queues (acltdt)",
    "acl/dvpp/hi_dvpp.h": "the second media interface (hi_mpi)",
    "acl/ops/acl_fv.h": "feature search (aclfv)",
}


class Parameter(NamedTuple):
    type: str
    name: str
    marks: frozenset[str]


class Signature(NamedTuple):
    header: str
    result: str
    name: str
    parameters: tuple[Parameter, ...]
    target: str  # what follows "=", or "unmodelled", or nothing
    is_variadic: bool = False


@functools.cache
def signatures() -> dict[str, Signature]:
    return {signature.name: signature for signature in _read_table()}


def types_of(header: str) -> str:
    return (_FOLDER / "headers" / f"{header}.in").read_text()


def headers() -> dict[str, str]:
    """The text of each, by the name that a program includes."""
    texts = {}
    for template in sorted((_FOLDER / "headers").rglob("*.in")):
        name = template.relative_to(_FOLDER / "headers").as_posix().removesuffix(".in")
        lines = types_of(name).splitlines(keepends=True)
        declared = [signature for signature in signatures().values() if signature.header == name]
        texts[name] = _HEADER.format(
            includes="".join(line for line in lines if line.startswith("#include")),
            types="".join(line for line in lines if not line.startswith("#include")).lstrip(),
            declarations="\n".join(f"{_declaration(signature)};" for signature in declared),
        )
    for name, subject in _UNMODELLED_HEADERS.items():
        texts[name] = f'#error "The Ascend simulator does not model {subject}."\n'
    return texts


def write_sources(folder: Path) -> Path:
    """Write the headers and the exports for a build, and return the file to compile."""
    for name, text in headers().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    used = dict.fromkeys(signature.header for signature in signatures().values())
    lines = ['#include "forward.h"', "#pragma GCC visibility push(default)"]
    lines += [f'#include "{header}"' for header in used]
    for signature in signatures().values():
        if signature.target != "native":
            arguments = "".join(f", {parameter.name}" for parameter in signature.parameters)
            lines.append(f"{_declaration(signature)} {{ FORWARD({signature.result}{arguments}); }}")
    source = folder / "exports.cpp"
    source.write_text("\n".join([*lines, "#pragma GCC visibility pop", ""]))
    return source


def _read_table() -> Iterator[Signature]:
    header = ""
    for line in (_FOLDER / "functions.txt").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        if line.startswith("["):
            header = line.strip("[]")
        elif match := _SIGNATURE.fullmatch(line):
            result, name, listed, target = match.groups("")
            texts = listed.split(", ") if listed else []
            parameters = tuple(_parameter(text) for text in texts if text != "...")
            yield Signature(header, result.strip(), name, parameters, target, "..." in texts)
        else:
            result, _, names = line.partition(":")
            yield from (Signature(header, result, name, (), "unmodelled") for name in names.split())


def _parameter(text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text)
    assert match, text
    marks, type, name, brackets = match.groups("")
    return Parameter(type.strip() + ("*" if brackets else ""), name, frozenset(marks.split()))


def _declaration(signature: Signature) -> str:
    listed = [_typed(parameter.type, parameter.name) for parameter in signature.parameters]
    if signature.is_variadic:
        listed.append("...")
    if signature.target == "unmodelled":
        listed.append("ACL_NOT_MODELLED")
    return f"{_typed(signature.result, signature.name)}({', '.join(listed) or 'void'})"


def _typed(type: str, name: str) -> str:
    return f"{type}{name}" if type.endswith("*") else f"{type} {name}"
