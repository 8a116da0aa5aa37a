"""Class names, from the files that come with models."""

import csv
import os
import re
from collections.abc import Mapping
from typing import Any

from anychip import limits
from anychip._support.checks import brief
from anychip._support.documents import read_document, read_lines
from anychip._support.files import StrPath, path_text
from anychip._support.spelling import spelling
from anychip.errors import Error, FileError

_INDEX = r"(?P<index>\d{1,7})(?:\.0)?"  # Spreadsheets write whole numbers with a point.
_NUMBERED = (
    re.compile(rf"""[{{"']?{_INDEX}["']?(?:\s*[:,;|=]\s*|\s+-\s+|[.)]?\s+)(?P<name>\S.*)"""),
    re.compile(rf"(?P<name>.*\S)\s*[:,;|=\t]\s*{_INDEX}"),
)
_LIST_KEYS = ("id2label", "label_names", "names", "labels", "classes")
_INDEX_COLUMNS = {"index", "idx", "id", "class_id", "class_index"}
_NAME_COLUMNS = ("display_name", "name", "class_name", "label", "class")


def read_labels(path: StrPath) -> list[str]:
    """Read a model's class names from a file.

    Args:
        path: A text or CSV file with one name on each line, or with numbered lines. Or a JSON or
            YAML file with a list of names or a map from index to name, alone or under `id2label`
            (Hugging Face), `label_names` (timm) or `names` (Ultralytics). Or TensorFlow's label
            map, whose name ends in .pbtxt.

    Returns:
        The names by index. An index that the file skips gets its number as its name.

    Raises:
        FileError: The file cannot be read, has no names, or names a class twice.

    >>> anychip.read_labels("labels.txt")[:2]
    ['class 0', 'class 1']
    """
    suffix = os.path.splitext(path_text(path))[1].lower()
    if suffix in (".json", ".yaml", ".yml"):
        return names_in(read_document(path), path, FileError)
    lines = [line for _, line in read_lines(path) if not line.startswith("# ")]
    if suffix == ".pbtxt":
        return _by_index(_from_label_map("\n".join(lines)), path, FileError)
    try:
        pairs = _from_lines(lines, is_table=suffix in (".csv", ".tsv"))
    except csv.Error as error:
        raise FileError(f"{path} is no list of names ({error}). Check the path.") from error
    return _by_index(pairs, path, FileError)


def names_in(document: Any, path: StrPath, error: type[Error]) -> list[str]:
    """The names in a list, a map or a model's config. `path` is what messages call it."""
    return _by_index(_from_document(document, path, error), path, error)


def _by_index(pairs: list[tuple[int, str]], path: StrPath, error: type[Error]) -> list[str]:
    if not any(name for _, name in pairs):
        raise error(f"{path} has no class names. Write one on each line.")
    names: dict[int, str] = {}
    for index, name in pairs:
        if index in names:
            raise error(f"{path} names class {index} twice. Keep one.")
        names[index] = name
    if max(names) + 1 - len(names) > limits.SKIPPED_CLASSES:
        raise error(
            f"{path} has {len(names):,} names, with numbers up to {max(names):,}, and may skip at "
            f"most {limits.SKIPPED_CLASSES:,}. Number the classes as the model does."
        )
    return [names.get(index) or str(index) for index in range(max(names) + 1)]


def _from_label_map(text: str) -> list[tuple[int, str]]:
    """TensorFlow's `item { id: 1 name: "person" }`. An item's keypoints have ids too."""
    pairs = []
    for item in re.split(r"\bitem\s*:?\s*\{", re.sub(r"keypoints\s*\{[^{}]*\}", "", text))[1:]:
        index = re.search(rf"\bid\s*:\s*{_INDEX}", item)
        names = {key: name for key, _, name in re.findall(r"""(\w+)\s*:\s*(["'])(.*?)\2""", item)}
        if index:
            pairs.append((int(index["index"]), names.get("display_name") or names.get("name", "")))
    return pairs


def _from_document(document: Any, path: StrPath, error: type[Error]) -> list[tuple[int, str]]:
    if isinstance(document, Mapping):
        document = next((document[key] for key in _LIST_KEYS if key in document), document)
    if isinstance(document, list):
        document = dict(enumerate(document))
    if not isinstance(document, Mapping):
        raise error(f"{path} must hold a list of class names, not {brief(document)}.")
    items = list(document.items())
    if all(type(key) is str and type(value) is int for key, value in items):  # class_to_idx
        items = [(value, key) for key, value in items]
    pairs = []
    for index, name in items:
        if isinstance(name, list):  # synonyms, or Keras's ["n01440764", "tench"]
            name = ", ".join(
                n for n in name if isinstance(n, str) and not re.fullmatch(r"n\d{8}", n)
            )
        if not _is_index(index) or type(name) not in (str, int):
            raise error(
                f"{path} has {brief(index)}: {brief(name)}, which is no index with a name. "
                "Write a list of quoted names."
            )
        pairs.append((int(float(index)), str(name)))
    return pairs


def _is_index(value: object) -> bool:
    return type(value) in (str, int) and re.fullmatch(_INDEX, str(value)) is not None


def _from_lines(lines: list[str], is_table: bool) -> list[tuple[int, str]]:
    if (table := _from_table(lines)) is not None:
        return table
    # One line is a row, or a list as Python prints it, unless it is a lone "0 person".
    if len(lines) == 1 and not re.match(r"0\W+[^\W\d]", lines[0]):
        cells = next(csv.reader([lines[0].strip("[]")], skipinitialspace=True))
        return list(enumerate(map(_unquote, cells)))
    for pattern in _NUMBERED:
        matches = [pattern.fullmatch(line) for line in lines]
        title_lines = next((i for i, match in enumerate(matches) if match), len(lines))
        rows = [(int(match["index"]), _unquote(match["name"])) for match in matches if match]
        all_rows_match = len(rows) == len(lines) - title_lines
        if all_rows_match and len(rows) > title_lines and _are_numbered(rows):
            return rows
    if is_table and lines and lines[0].strip('"').lower() in _NAME_COLUMNS:
        lines = lines[1:]
    return list(enumerate(map(_unquote, lines) if is_table else lines))


def _are_numbered(rows: list[tuple[int, str]]) -> bool:
    """Names such as "20 km/h", or "1 euro" and "2 euro", start with a number too."""
    return min(rows)[0] <= 1 and len({name for _, name in rows}) > len(rows) / 2


def _from_table(lines: list[str]) -> list[tuple[int, str]] | None:
    """The rows of a table whose header, perhaps under a title, has an index and a name column."""
    for start in range(min(len(lines), 5)):
        for separator in ",;\t|":
            spaced = (f"{line} " for line in lines[start:])  # A quoted cell may run over lines.
            rows = csv.reader(spaced, delimiter=separator, skipinitialspace=True)
            header = list(map(spelling, next(rows)))
            indices = [i for i, cell in enumerate(header) if cell in _INDEX_COLUMNS]
            names = [header.index(cell) for cell in _NAME_COLUMNS if cell in header]
            if indices and names:
                cells = [[cell.strip() for cell in row] + [""] * len(header) for row in rows]
                return [
                    (int(float(row[indices[0]])), row[names[0]])
                    for row in cells
                    if _is_index(row[indices[0]])
                ]
    return None


def _unquote(name: str) -> str:
    name = name.rstrip(",;} \t")
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "'\""
    return name[1:-1].replace('""', '"') if quoted else name
