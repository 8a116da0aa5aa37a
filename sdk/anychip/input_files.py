"""A model's inputs as users keep them: image files, folders and NumPy files."""

import os
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from anychip.encoded import IMAGE_SUFFIXES
from anychip.errors import Error, FileError
from anychip.model import Model
from anychip.outputs import Outputs

_UNNAMED = "arr_0"  # as numpy.savez calls it
_ARRAY_SUFFIXES = (".npy", ".npz")


def expand(arguments: Sequence[str]) -> list[str]:
    """Each file, and the images and arrays under each folder in name order."""
    paths = []
    for argument in arguments:
        found = list(_under(argument)) if os.path.isdir(argument) else [argument]
        if not found:
            raise FileError(f"The folder {argument} has no images or .npy files. Check the path.")
        paths += found
    return paths


def is_array_file(path: str) -> bool:
    return path.lower().endswith(_ARRAY_SUFFIXES)


def run_files(
    model: Model, paths: Sequence[str], batch_size: int | None
) -> Iterator[tuple[str, Outputs]]:
    """Each path with its outputs or its error, in order."""
    read_errors: deque[Error | None] = deque()

    def inputs() -> Iterator[Any]:
        for path in paths:
            try:
                value, error = read(path, bool(model.recipe)), None
            except Error as failure:
                value, error = {}, failure  # The model refuses this, which keeps its place.
            read_errors.append(error)
            yield value

    results = model.map(inputs(), "yield", batch_size=batch_size)
    for path, outputs in zip(paths, results, strict=True):
        outputs.error = read_errors.popleft() or outputs.error
        yield path, outputs


def _under(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise FileError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))  # A link may lead back up.
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "." and os.path.realpath(os.path.join(parent, name)) not in seen
        ]
        for name in sorted(files):
            # macOS leaves a hidden ._photo.jpg beside each photo.
            if name.lower().endswith((*IMAGE_SUFFIXES, *_ARRAY_SUFFIXES)) and name[0] != ".":
                yield os.path.join(parent, name)


def read(path: str, takes_images: bool) -> Any:
    """An image's path as it is, or a NumPy file's array, or its arrays by name."""
    if not is_array_file(path):
        if not takes_images:
            raise FileError("The model has no recipe for images. Pass --preprocess FILE.")
        return path
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {_UNNAMED: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = "it is no array of numbers" if "pickle" in str(error) else error
        raise FileError(f"Cannot read {path}: {cause}. Save it with numpy.save.") from error
    if arrays.keys() != {_UNNAMED}:
        return arrays
    (array,) = arrays.values()
    return array[0] if takes_images and array.ndim == 4 and len(array) == 1 else array
