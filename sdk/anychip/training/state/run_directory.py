"""A run's folder: what it holds, and who may write there."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from anychip._support.files import check_replaceable, is_partial, lock_folder
from anychip.errors import ArgumentError, FileError
from anychip.training.state.checkpoint import Checkpoint

WEIGHTS_FOLDER = "saved_models"
LOG_FOLDER = "logs"
TABLE = f"{LOG_FOLDER}/metrics/train_metrics.csv"
CHECKPOINT = f"{WEIGHTS_FOLDER}/checkpoint.npz"
CLASS_NAMES = f"{WEIGHTS_FOLDER}/class_names.json"
PLOT = "curves.png"
BUNDLE = "model.anychip"
INT8_BUNDLE = "model.int8.anychip"
RUNS = ("train", "validation")  # TensorBoard's
_WEIGHTS = [
    f"{WEIGHTS_FOLDER}/{which}_weights{suffix}"
    for which in ("best", "last")
    for suffix in (".pt", ".weights.h5", ".npz")
]
_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.\d{9}\.\d+")  # Other writers name the host.
_SCRATCH_PREFIX, _SCRATCH_SUFFIX = ".anychip-", ".partial-weights"


@contextlib.contextmanager
def lock_run_directory(folder: Path, overwrite: bool, resume: bool) -> Iterator[Checkpoint | None]:
    """Keeps other runs out of the folder, and gives the checkpoint to resume from."""
    with lock_folder(folder):
        has_checkpoint = (folder / CHECKPOINT).exists()
        if resume and not (overwrite or has_checkpoint) and holds_run(folder):
            raise FileError(f"{folder} holds a run with no {CHECKPOINT}, so it cannot be resumed.")
        for name in (PLOT, CLASS_NAMES):
            check_not_foreign(folder, name)
        claim(folder, overwrite=overwrite, resume=resume)
        _remove_partials(folder, has_checkpoint)
        yield Checkpoint.load(folder / CHECKPOINT) if resume and has_checkpoint else None


def check_claimable(folder: Path, *, overwrite: bool, resume: bool) -> None:
    """Refuse a folder with a run that is to be neither resumed nor deleted."""
    if overwrite and resume:
        raise ArgumentError("overwrite and resume contradict each other. Pass one.")
    if holds_run(folder) and not (overwrite or resume):
        raise FileError(
            f"{folder} holds an earlier run. Name another folder, or pass --resume or --overwrite "
            "(in Python, resume=True or overwrite=True)."
        )


def claim(folder: Path, *, overwrite: bool = False, resume: bool = False) -> None:
    """Make the run's folders, and with `overwrite` delete the run that they hold."""
    check_claimable(folder, overwrite=overwrite, resume=resume)
    old = _files_of_run(folder)
    for path in old:
        check_replaceable(path)
    try:
        for needed in (folder / WEIGHTS_FOLDER, (folder / TABLE).parent):
            needed.mkdir(parents=True, exist_ok=True)
        if overwrite:
            for path in old:
                path.unlink()
    except OSError as error:
        raise FileError(f"Cannot use {error.filename}: {error.strerror}.") from error


def holds_run(folder: Path) -> bool:
    return bool(_files_of_run(folder))


def check_not_foreign(folder: Path, name: str) -> None:
    """A run would write `name`, which is the user's own if there is no run beside it."""
    if (folder / name).exists() and not holds_run(folder):
        raise FileError(
            f"{folder / name} is not from an earlier run, and this one would replace it. "
            "Move it, or name another folder."
        )


def scratch_folder(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """For weights, which a framework writes by name."""
    return tempfile.TemporaryDirectory(_SCRATCH_SUFFIX, _SCRATCH_PREFIX, folder / WEIGHTS_FOLDER)


def _files_of_run(folder: Path) -> list[Path]:
    """In an order that lets an overwrite which was killed be repeated."""

    def present(*names: str) -> list[Path]:
        return [folder / name for name in names if (folder / name).exists()]

    logs = (path for run in RUNS for path in (folder / LOG_FOLDER / run).glob("*"))
    files = present(CHECKPOINT, TABLE, *_WEIGHTS)
    files += [path for path in logs if _EVENTS.fullmatch(path.name)]
    plot = present(PLOT) if present(CHECKPOINT) else []  # `keras_callbacks` writes neither.
    return [*plot, *present(CLASS_NAMES), *files] if files else []


def _remove_partials(folder: Path, had_run: bool) -> None:
    """Of a run that was killed as it wrote. Other programs may be writing in `folder` itself."""
    places = [folder / WEIGHTS_FOLDER, (folder / TABLE).parent]
    if had_run:
        places.append(folder)
    with contextlib.suppress(OSError):  # They do no harm where they are.
        for path in [path for place in places for path in place.iterdir() if is_partial(path)]:
            path.unlink()
    for path in (folder / WEIGHTS_FOLDER).glob(f"{_SCRATCH_PREFIX}*{_SCRATCH_SUFFIX}"):
        shutil.rmtree(path, ignore_errors=True)
