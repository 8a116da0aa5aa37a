"""The deployed `run` script's program."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from . import BoardError, Model, Result
from .classes import TOP
from .server import serve

if TYPE_CHECKING:
    from numpy.typing import NDArray


def main() -> None:
    parser = argparse.ArgumentParser("run", description="Run the deployed model on the FPGA.")
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="each input's .npy, then each output's; with no outputs, a classifier's are printed",
    )
    parser.add_argument("--top", type=int, default=TOP, help="how many classes to print")
    parser.add_argument("--json", action="store_true", help="print the classes as JSON")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.epilog = (
        "`run PROGRAM.py ARGUMENT...` runs your program, which can import anychip_board."
    )
    arguments = parser.parse_args()
    if arguments.serve:
        serve()
        return
    try:
        with Model() as model:
            count = len(model.inputs)
            sources, targets = arguments.files[:count], arguments.files[count:]
            inputs = map(_load, sources)
            if len(sources) == count and not targets and (model.is_classifier or arguments.json):
                _print(model.predict(*inputs, top=arguments.top), arguments.json)
                return
            if len(targets) != len(model.outputs):
                parser.error(f"name {count} input files, then {len(model.outputs)} output files")
            if arguments.json or arguments.top != TOP:
                parser.error("--json and --top print classes, so name no output files")
            _check_targets(targets, sources)
            outputs = model(*inputs)
        for path, array in zip(targets, outputs):
            _save(path, array)
    except (BoardError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")


def _load(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        try:
            array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise BoardError(
                f"{path} is not a whole .npy file of numbers. Save the input with numpy.save."
            ) from error
    return array


def _print(results: Sequence[Result], as_json: bool) -> None:
    if as_json:
        print(json.dumps([result.to_dict() for result in results]))
        return
    for number, result in enumerate(results):
        print(f"row {number}")
        for rank, name in enumerate(result.names):
            share = "" if result.scores is None else f"{result.scores[rank]:7.2%}  "
            print(f"  {share}{_printable(name)} [{result.classes[rank]}]")


def _printable(name: str) -> str:
    """Escapes what a terminal would obey, and letters that the locale lacks."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _check_targets(targets: Sequence[str], sources: Sequence[str]) -> None:
    """This runs as root, whom no permission stops."""
    taken = {os.path.realpath(path) for path in sources}
    for path in targets:
        if os.path.realpath(path) in taken:
            raise BoardError(f"{path} is named twice. Give each output a file of its own.")
        taken.add(os.path.realpath(path))
        if os.path.exists(path):
            if not _is_array_or_empty(path):
                raise BoardError(f"{path} is not a .npy file. Name another, or delete it first.")
            if not os.stat(path).st_mode & 0o222:
                raise BoardError(f"{path} is read-only. Name another file.")


def _is_array_or_empty(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) in (b"", np.lib.format.MAGIC_PREFIX)


def _save(path: str, array: Any) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            np.save(file, array)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


if __name__ == "__main__":
    main()
