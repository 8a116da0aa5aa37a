"""A config's keys by their dotted paths, with a record of those that were read."""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anychip._support.checks import brief
from anychip._support.documents import read_document
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError

KeyPath = tuple[str, ...]
# Each is a real section, which a run may have no use for.
_LOOKALIKES = {
    "preprocessing": "postprocessing",
    "postprocessing": "preprocessing",
    "quantization": "quantization_aware",
}


class Keys(Mapping[str, Any]):
    """Letter case does not matter, a hyphen is an underscore, and an empty value is no value.

    As a mapping it is the config itself, so `fit` takes one whose keys are partly read.
    """

    def __init__(self, config: object, changes: Mapping[str, Any] | None = None) -> None:
        document = read_document(config) if isinstance(config, str | os.PathLike) else config
        if document is None and config is not None:
            raise ArgumentError(f"{config} is empty. Name a model and a dataset in it.")
        if not isinstance(document, Mapping):
            raise ArgumentError(
                f"A config maps keys such as `training` to values, unlike {brief(document)}."
            )
        for path, value in (changes or {}).items():
            document = _with_value(document, path.split("."), value)
        # Paths in the config are relative to it.
        self.folder = Path(config).parent if isinstance(config, str | os.PathLike) else Path()
        self._document: Mapping[Any, Any] = document
        self._changed = {_parts(path) for path in changes or ()}
        self._asked: set[KeyPath] = set()

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def peek(self, path: str) -> Any:
        """The value, which does not thereby count as read."""
        value: Any = self._document
        for name in _parts(path):
            if not isinstance(value, Mapping):
                return None
            matches = [inner for key, inner in value.items() if spelling(key) == name]
            if len(matches) > 1:
                raise ArgumentError(f"The config gives {path} twice. Keep one.")
            value = matches[0] if matches else None
        return value

    def take(self, *paths: str, default: Any = None) -> Any:
        """The value at the first of `paths` that has one. One that was changed comes first."""
        for path in sorted(paths, key=lambda path: _parts(path) not in self._changed):
            self._asked.add(_parts(path))
            if (value := self.peek(path)) is not None:
                return value
        return default

    def put(self, path: str, value: Any) -> None:
        self._document = _with_value(self._document, path.split("."), value)

    def set_default(self, value: Any, *paths: str) -> None:
        """Put the value at the first of `paths`, unless the config has one at any of them."""
        if all(self.peek(path) is None for path in paths):
            self.put(paths[0], value)

    def unread(self, path: str) -> list[str]:
        """The keys of a section that nothing has taken yet."""
        section = self.peek(path)
        if not isinstance(section, Mapping):
            return []
        names = map(str, section)
        return [name for name in names if _parts(f"{path}.{name}") not in self._asked]

    def ignored(self) -> list[str]:
        return [path + self._guess(path) for path in self._unread(self._document, ())]

    def _guess(self, path: str) -> str:
        *section, name = _parts(path)
        beside = {
            asked[len(section)]
            for asked in self._asked
            if list(asked[:-1][: len(section)]) == section
        }
        beside -= {name, _LOOKALIKES.get(name, name)}
        nearest = difflib.get_close_matches(name, beside, n=1, cutoff=0.8)
        return f" (did you mean {nearest[0]}?)" if nearest else ""

    def _unread(self, section: Mapping[Any, Any], above: KeyPath) -> Iterator[str]:
        for key, value in section.items():
            path = (*above, str(key))
            spelt = tuple(map(spelling, path))
            if spelt in self._asked or value is None:
                continue
            if isinstance(value, Mapping) and any(
                asked[: len(path)] == spelt for asked in self._asked
            ):
                yield from self._unread(value, path)
            else:
                yield ".".join(path)


def _parts(path: str) -> KeyPath:
    return tuple(map(spelling, path.split(".")))


def _with_value(section: object, names: list[str], value: Any) -> Any:
    if not names:
        return value
    old = section if isinstance(section, Mapping) else {}
    key = next((key for key in old if spelling(key) == spelling(names[0])), names[0])
    return {**old, key: _with_value(old.get(key), names[1:], value)}
