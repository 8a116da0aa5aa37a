"""YAML and JSON files as plain data."""

import json
from collections.abc import Hashable
from typing import Any

import yaml

from anychip import limits
from anychip._files import Path, path_text, reading, replacing
from anychip.errors import FileError


def read_document(path: Path, *, is_json: bool = False) -> Any:
    """JSON if the name ends in .json, otherwise YAML. Both parsers work out the encoding."""
    is_json = is_json or _is_json(path)
    limit = limits.JSON_BYTES if is_json else limits.YAML_BYTES
    with reading(path, limit) as file:
        data = file.read(limit)
    try:
        if is_json:
            return json.loads(data, object_pairs_hook=_without_repeats)
        return yaml.load(data, _Loader)
    except RecursionError:
        raise FileError(f"{path} is nested too deeply. Check that it is the right file.") from None
    except (ValueError, yaml.YAMLError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        kind = "JSON" if is_json else "YAML"
        raise FileError(f"{path} is not valid {kind}: {problem}. Mend it there.") from error


def write_document(path: Path, data: dict[str, Any]) -> None:
    if _is_json(path):
        text = json.dumps(data, indent=2) + "\n"
    else:
        text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None)
    with replacing(path) as file:
        file.write(text.encode())


def _is_json(path: Path) -> bool:
    return path_text(path).lower().endswith(".json")


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """PyYAML lets the second of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _without_repeats([(k.value, v) for k, v in node.value if isinstance(k, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)
