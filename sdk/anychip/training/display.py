"""What the user sees of a run: a bar, a line for each epoch, and a plot of the curves."""

import importlib.util
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from anychip._support.files import atomic_write
from anychip._support.progress_bar import bar
from anychip.errors import UnavailableError
from anychip.training.callbacks.base import Callback, Logs, Loop, scalars

_CHARTS_ACROSS = 3
_CHART_INCHES = (4, 3)


class Display(Callback):
    """On standard error. The bar shows only in a terminal."""

    def __init__(self, epochs: int, steps: int | None, *, quiet: bool) -> None:
        self._epochs = epochs
        self._steps = steps
        self._began = 0.0
        self.bar = bar(quiet=quiet)
        self._task = self.bar.add_task("Starting", total=steps)

    def print_line(self, text: str) -> None:
        self.bar.console.print(text)

    def step(self) -> None:
        self.bar.advance(self._task)

    def on_epoch_begin(self, loop: Loop, epoch: int) -> None:
        self._began = time.perf_counter()
        self.bar.reset(self._task, description=self._title(epoch), total=self._steps)

    def on_epoch_end(self, loop: Loop, epoch: int, logs: Logs) -> None:
        self.print_line(
            f"{self._title(epoch)}  {time.perf_counter() - self._began:.1f} s  {format_logs(logs)}"
        )

    def _title(self, epoch: int) -> str:
        return f"Epoch {epoch + 1}/{self._epochs}"


def format_logs(logs: Logs) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in scalars(logs).items())


def check_can_plot() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise UnavailableError("Training needs Matplotlib: pip install matplotlib")


def plot(history: Mapping[str, Sequence[float]], path: Path) -> None:
    """A chart for each metric, with its training and validation curves."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = list(dict.fromkeys(name.removeprefix("val_") for name in history))
    across = min(len(names), _CHARTS_ACROSS)
    down = math.ceil(len(names) / _CHARTS_ACROSS)
    figure = Figure((across * _CHART_INCHES[0], down * _CHART_INCHES[1]))
    # Matplotlib's own layout would draw everything twice.
    grid = figure.add_gridspec(
        down, across, left=0.2 / across, right=0.98, bottom=0.16 / down, top=1 - 0.1 / down,
        wspace=0.3, hspace=0.4,
    )  # fmt: skip
    for place, name in enumerate(names):
        chart = figure.add_subplot(grid[place], xlabel="epoch")
        chart.set_title(name, parse_math=False, y=1)  # Finding its place would lay out the ticks.
        chart.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for key, label, colour in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if values := history.get(key):
                chart.plot(range(1, len(values) + 1), values, f"{colour}.-", ms=3, label=label)
        if name != "learning_rate":
            chart.legend(loc="center right")
    with atomic_write(path) as file:
        figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
