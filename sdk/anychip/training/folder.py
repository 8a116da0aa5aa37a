"""A run's folder: what it holds, and who may write there."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from anychip._files import locked
from anychip.errors import ArgumentError, FileError
from anychip.training.checkpoint import Checkpoint

WEIGHTS_FOLDER, LOG_FOLDER = "saved_models", "logs"
TABLE = f"{LOG_FOLDER}/metrics/train_metrics.csv"
CHECKPOINT, PLOT, BUNDLE = f"{WEIGHTS_FOLDER}/checkpoint.npz", "curves.png", "model.anychip"
RUNS = ("train", "validation")  # TensorBoard's
_WRITTEN = (
    CHECKPOINT,
    TABLE,
    *(f"{WEIGHTS_FOLDER}/{which}_weights.*" for which in ("best", "last")),
    *(f"{LOG_FOLDER}/{run}/events.out.tfevents.*" for run in RUNS),
)


@contextlib.contextmanager
def claimed(folder: Path, overwrite: bool, resume: bool) -> Iterator[Checkpoint | None]:
    """Keeps other runs out of the folder, and gives the checkpoint to resume from."""
    with locked(folder):
        has_checkpoint = (folder / CHECKPOINT).exists()
        if resume and not (overwrite or has_checkpoint) and _files_of_run(folder):
            raise FileError(f"{folder} holds a run with no {CHECKPOINT}, so it cannot be resumed.")
        claim(folder, PLOT, BUNDLE, overwrite=overwrite, resume=resume)
        for partial in folder.glob("**/.anychip-*"):  # of a run that was killed as it wrote
            shutil.rmtree(partial) if partial.is_dir() else partial.unlink()
        yield Checkpoint.load(folder / CHECKPOINT) if resume and has_checkpoint else None


def claim(folder: Path, *also: str, overwrite: bool = False, resume: bool = False) -> None:
    """Make the run's folders, unless they hold a run that is to be neither resumed nor deleted."""
    if overwrite and resume:
        raise ArgumentError("overwrite and resume contradict each other. Pass one.")
    old = _files_of_run(folder, *also)
    if old and not (overwrite or resume):
        raise FileError(
            f"{folder} holds an earlier run. Name another, or ask to resume or to overwrite it."
        )
    try:
        for needed in (folder / WEIGHTS_FOLDER, (folder / TABLE).parent):
            needed.mkdir(parents=True, exist_ok=True)
        for path in old if overwrite else ():
            path.unlink()
    except OSError as error:
        raise FileError(f"Cannot use {error.filename}: {error.strerror}.") from error


def _files_of_run(folder: Path, *also: str) -> list[Path]:
    return [path for pattern in (*_WRITTEN, *also) for path in folder.glob(pattern)]
