"""YAML, JSON and text files as plain data."""

import io
import json
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from anychip import limits
from anychip._support.files import StrPath, atomic_write, open_for_reading, path_text
from anychip.errors import FileError

if TYPE_CHECKING:  # It is imported on first use, since most programs read no YAML.
    from ruamel.yaml import YAML
    from ruamel.yaml.nodes import Node


def read_document(path: StrPath, *, is_json: bool = False) -> Any:
    """Read a file as plain data, or raise FileError.

    It is read as JSON if `is_json` is set or its name ends in .json, and otherwise as YAML 1.2.

    >>> hal.read_document("recipe.yaml")["width"]
    224
    """
    is_json = is_json or _is_json(path)
    limit = limits.JSON_BYTES if is_json else limits.YAML_BYTES
    with open_for_reading(path, limit) as file:
        data = file.read(limit)
    try:
        if not is_json:
            return _parse_yaml(data)
        document = json.loads(data, object_pairs_hook=_dict_of_unique_keys)
        _check_extent(document, _child_values, limit)
        return document
    except RecursionError:
        raise FileError(
            f"{path} is nested too deeply: the limit is {limits.DOCUMENT_DEPTH} levels. "
            "Check that it is the right file."
        ) from None
    except ValueError as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        kind = "JSON" if is_json else "YAML"
        raise FileError(f"{path} is not valid {kind}: {problem}. Mend it there.") from error


def read_value(text: str) -> Any:
    """A value from the command line: read as YAML where it is that, and otherwise the text."""
    try:
        return _parse_yaml(text)
    except (RecursionError, ValueError):
        return text


def read_lines(path: StrPath, limit: int = limits.JSON_BYTES) -> list[tuple[int, str]]:
    """Read a text file's numbered lines, without empty lines or a spreadsheet's empty rows."""
    with open_for_reading(path, limit) as file:
        data = file.read(limit)
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    numbered = enumerate(map(str.strip, lines), 1)
    return [(number, line) for number, line in numbered if line.strip(",;\t ")]


def write_document(path: StrPath, data: dict[str, Any]) -> None:
    if _is_json(path):
        text = json.dumps(data, indent=2) + "\n"
    else:
        yaml = _yaml()
        stream = io.StringIO()
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(data, stream)
        text = stream.getvalue()
    content = text.encode()
    limit = limits.JSON_BYTES if _is_json(path) else limits.YAML_BYTES
    if len(content) > limit:  # It could not be read back.
        advice = "Shorten its lists." if _is_json(path) else "Save it as .json, which holds more."
        raise FileError(
            f"{path} would have {len(content):,} bytes, and the limit for its kind is {limit:,}. "
            f"{advice}"
        )
    with atomic_write(path) as file:
        file.write(content)


def _is_json(path: StrPath) -> bool:
    return path_text(path).lower().endswith(".json")


def _dict_of_unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


def _check_extent(root: Any, children: Callable[[Any], Iterable[Any]], limit: int) -> None:
    """YAML's aliases let a few lines stand for billions of values, or contain themselves."""
    level = [root]
    remaining = limit
    for _ in range(limits.DOCUMENT_DEPTH + 1):
        level = list(islice(chain.from_iterable(map(children, level)), remaining + 1))
        remaining -= len(level)
        if remaining < 0:
            raise ValueError(f"its aliases stand for more than {limit:,} values")
        if not level:
            return
    raise RecursionError


def _child_values(value: Any) -> Iterable[Any]:
    if type(value) is dict:
        return value.values()
    return value if type(value) is list else ()


def _child_nodes(node: "Node") -> Iterable["Node"]:
    from ruamel.yaml.nodes import MappingNode, SequenceNode

    if isinstance(node, MappingNode):
        # The library's own check for repeats passes over a mapping that has a merge key.
        _dict_of_unique_keys([(k.value, v) for k, v in node.value if isinstance(k.value, str)])
        return chain.from_iterable(node.value)
    return node.value if isinstance(node, SequenceNode) else ()


def _parse_yaml(source: bytes | str) -> Any:
    from ruamel.yaml.error import YAMLError

    yaml = _yaml()
    yaml.composer.warn_double_anchors = False  # YAML allows them.
    # The library raises these for such as `%YAML 1.3`, `!!bool maybe`, or a map inside a key.
    malformed = (AssertionError, LookupError, TypeError)
    try:
        if (root := yaml.compose(source)) is None:
            return None
        _check_extent(root, _child_nodes, limits.YAML_BYTES)
        return yaml.constructor.construct_document(root)
    except YAMLError as error:
        raise ValueError(str(error)) from error
    except malformed as error:
        raise ValueError(f"a directive, a tag or a key cannot be read ({error})") from error


def _yaml() -> "YAML":
    """A new one for each document, since it keeps state. The C parser knows only YAML 1.1."""
    from ruamel.yaml import YAML

    return YAML(typ="safe", pure=True)
