"""The file that a command's --plot names."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from anychip._support.files import atomic_write
from anychip._support.output_files import check_output, head_of
from anychip.errors import ArgumentError, UnavailableError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_PLOT_BYTES = 1 << 20  # Ours are smaller.


def check_plot(path: str, inputs: Iterable[object] = ()) -> None:
    """Check, before the work starts, that a plot can be written to `path`.

    It must end in .png, .svg or .pdf, and Matplotlib must be installed. An earlier plot may be
    replaced, but not one of `inputs`, a read-only file or a file of another kind.

    >>> hal.check_plot("rates.txt")
    Traceback (most recent call last):
    anychip.errors.ArgumentError: rates.txt must end in .png, .svg or .pdf.
    """
    _format_of(path)
    if importlib.util.find_spec("matplotlib") is None:
        raise UnavailableError("A plot needs Matplotlib: pip install matplotlib")
    check_output(path, "a plot", _is_plot, inputs)


@contextlib.contextmanager
def plotting(path: str, title: str, inches: tuple[float, float]) -> Iterator[Figure]:
    """Give a Matplotlib figure, and write it to `path` if the block ends without an error.

    Text is drawn as it is, and never read as a formula. Call `check_plot` first.

    >>> with hal.plotting("rates.svg", "Rates", (6, 4)) as figure:
    ...     lines = figure.subplots().plot([1, 2], [30, 55])
    """
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(inches, layout="constrained")
        figure.suptitle(ascii(title)[1:-1])  # The font lacks most other letters.
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=_format_of(path))


def _format_of(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower().lstrip(".")
    if suffix not in _FORMATS:
        raise ArgumentError(f"{path} must end in .png, .svg or .pdf.")
    return suffix


def _is_plot(path: str) -> bool:
    """Matplotlib signs a PNG or an SVG near its start, and a PDF near its end."""
    return b"Matplotlib" in head_of(path, _PLOT_BYTES)
