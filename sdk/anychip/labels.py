"""Class names, from the files that come with models."""

import csv
import os
import re
from collections.abc import Mapping
from typing import Any

from anychip import limits
from anychip._checks import brief
from anychip._documents import read_document
from anychip._files import Path, path_text, reading
from anychip.errors import FileError

_NUMBERED = re.compile(r"""[{"']?(\d{1,7})["']?(?:\s*[:,;|=]\s*|[.)]?\s+)(\S.*)""")
_INDEX_COLUMNS = {"index", "idx", "id", "class_id", "class_index"}
_NAME_COLUMNS = ("display_name", "name", "class_name", "label", "class")


def read_labels(path: Path) -> list[str]:
    """Class names by index.

    A text or CSV file has one name a line, or numbered lines. JSON or YAML has a list or a map
    from index to name, alone or under `id2label` (Hugging Face), `label_names` (timm) or `names`
    (Ultralytics). An index that the file skips gets its number as its name.
    """
    suffix = os.path.splitext(path_text(path))[1].lower()
    if suffix in (".json", ".yaml", ".yml"):
        pairs = _from_document(read_document(path), path)
    else:
        pairs = _from_lines(_lines(path), is_table=suffix in (".csv", ".tsv"))
    if not pairs:
        raise FileError(f"{path} has no class names. Write one on each line.")
    names: dict[int, str] = {}
    for index, name in pairs:
        if index in names:
            raise FileError(f"{path} names class {index} twice. Keep one.")
        names[index] = name
    return [names.get(index, str(index)) for index in range(max(names) + 1)]


def _from_document(document: Any, path: Path) -> list[tuple[int, str]]:
    if isinstance(document, Mapping):
        inner = [key for key in ("id2label", "label_names", "names", "labels") if key in document]
        document = document[inner[0]] if inner else document
    if isinstance(document, list):
        document = dict(enumerate(document))
    if not isinstance(document, Mapping):
        raise FileError(f"{path} must hold a list of class names, not {brief(document)}.")
    pairs = []
    for key, value in document.items():
        if isinstance(value, list) and value:  # Keras: ["n01440764", "tench"]
            value = value[-1]
        index, name = (value, key) if _is_index(value) and not _is_index(key) else (key, value)
        if not _is_index(index) or type(name) not in (str, int):
            raise FileError(
                f"{path} has {brief(key)}: {brief(value)}, which is no index with a name. "
                "Write a list of quoted names."
            )
        pairs.append((int(index), str(name)))
    return pairs


def _is_index(value: object) -> bool:
    return type(value) in (str, int) and re.fullmatch(r"\d{1,7}", str(value)) is not None


def _lines(path: Path) -> list[str]:
    with reading(path, limits.JSON_BYTES) as file:
        data = file.read(limits.JSON_BYTES)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    lines = (line.strip() for line in text.splitlines())
    return [line for line in lines if line.strip(",;\t ") and not line.startswith("# ")]


def _from_lines(lines: list[str], is_table: bool) -> list[tuple[int, str]]:
    if table := _under_header(lines):
        return table
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    titles = next((i for i, match in enumerate(numbered) if match), len(lines))
    rows = [(int(match[1]), _unquoted(match[2])) for match in numbered if match]
    # Names such as "20 km/h" start with a number too, but do not count from 0 or 1.
    if len(rows) == len(lines) - titles > titles and min(rows)[0] <= 1:
        return rows
    return list(enumerate(map(_unquoted, lines) if is_table else lines))


def _under_header(lines: list[str]) -> list[tuple[int, str]] | None:
    """The rows of a table whose header, perhaps under a title, has an index and a name column."""
    for start in range(min(len(lines), 5)):
        for separator in ",;\t|":
            rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in next(rows)]
            indices = [i for i, cell in enumerate(header) if cell in _INDEX_COLUMNS]
            names = [header.index(cell) for cell in _NAME_COLUMNS if cell in header]
            if indices and names:
                cells = [[cell.strip() for cell in row] + [""] * len(header) for row in rows]
                return [
                    (int(r[indices[0]]), r[names[0]]) for r in cells if _is_index(r[indices[0]])
                ]
    return None


def _unquoted(name: str) -> str:
    name = name.rstrip(",;} \t")
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "'\""
    return name[1:-1].replace('""', '"') if quoted else name
