import logging
import os
from pathlib import Path
from typing import Any

import click

import anychip
from anychip._support.command_line import backend_option, key_values, printable
from anychip._support.files import check_replaceable

_log = logging.getLogger(__name__)

dataset_option = click.option(
    "--dataset", metavar="PATH", help="In place of all the config's dataset paths."
)
changes_option = click.option(
    "--set",
    "-s",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _ctx, _param, pairs: key_values(pairs),
    help="Change a key, such as training.epochs=3. Repeat it for more.",
)


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--output-dir", "-o", metavar="FOLDER", help="[default: output_dir, or runs/CONFIG]")
@dataset_option
@changes_option
@backend_option
@click.option("--resume", is_flag=True, help="Go on from the folder's checkpoint, if it has one.")
@click.option("--overwrite", is_flag=True, help="Delete the folder's earlier run.")
@click.option("--no-compile", is_flag=True, help="Make no bundle.")
def command(
    config: Path,
    output_dir: str | None,
    dataset: str | None,
    changes: dict[str, Any],
    backend: str | None,
    resume: bool,
    overwrite: bool,
    no_compile: bool,
) -> None:
    """Train the model that a YAML file describes, then test and compile its best weights.

    The file names Python functions, which this runs.
    """
    from anychip.cli._trained_bundles import Bundles
    from anychip.training.config.keys import Keys
    from anychip.training.display import format_logs
    from anychip.training.project import Project
    from anychip.training.st.chain import Quantizing, mode_quantizes

    keys = Keys(config, with_dataset(changes, dataset))
    quantizes = mode_quantizes(keys)
    configured = keys.take("output_dir", "general.output_dir")
    if output_dir:
        folder = Path(output_dir)
    elif configured:
        folder = config.parent / str(configured)
    else:
        folder = Path("runs", config.stem)
    project = Project(keys, config.parent)
    if quantizes and no_compile:
        _log.warning("With --no-compile there is no bundle, and so nothing is quantised.")
    quantizing = Quantizing.of(keys) if quantizes and not no_compile else None
    bundles = None if no_compile else Bundles.of(project, folder, backend, quantizing)
    model = project.model()
    if bundles:
        bundles.check_model(model)
    run = anychip.training.fit(
        model,
        project.splits.train,
        project.splits.val,
        config=keys,
        loss=project.loss,
        output_dir=folder,
        augment=project.augment,
        optimizer=project.optimizer(model),
        detect=project.detect,
        backend=backend,
        resume=resume,
        overwrite=overwrite,
        metrics=project.metrics,
        callbacks=_removing_old_bundles(folder) if overwrite else [],
        custom=project.custom,
        reported=project.reported,
        class_names=project.splits.classes,
        # With either option, the export is not of the inputs that the run knows.
        check_export=not (no_compile or project.compile_options.keys() & {"example", "preprocess"}),
    )
    if not run.is_first_process:
        return
    if run.best_epoch is not None:
        best = {name: values[run.best_epoch] for name, values in run.history.items()}
        click.echo(printable(f"Best: epoch {run.best_epoch + 1}  {format_logs(best)}"))
    if project.splits.test is not None:
        click.echo(printable(f"Test: {format_logs(run.evaluate(project.splits.test))}"))
    if bundles:
        bundles.write(run)


def with_dataset(changes: dict[str, Any], dataset: str | None) -> dict[str, Any]:
    """The config's own paths would win over a new dataset, or be mixed with it."""
    from anychip._support.spelling import spelling

    if dataset is None:
        is_new = "dataset.path" in map(spelling, changes)
        return {"dataset.training_path": None} | changes if is_new else changes
    if not dataset:  # as from an unset shell variable
        raise click.UsageError("--dataset is empty. Name a folder or a file.")
    names = ("training", "validation", "test", "images", "quantization")
    cleared = {f"dataset.{name}_path": None for name in names}
    return cleared | changes | {"dataset.path": os.path.abspath(os.path.expanduser(dataset))}


def _removing_old_bundles(folder: Path) -> list[Any]:
    """They go with the rest of their run, once the new run is known to work."""
    from anychip.training import Callback, Loop
    from anychip.training.state.run_directory import BUNDLE, INT8_BUNDLE, holds_run

    paths = (folder / BUNDLE, folder / INT8_BUNDLE)

    class RemoveOldBundles(Callback):
        def on_train_begin(self, loop: Loop) -> None:
            for path in paths:
                path.unlink(missing_ok=True)

    if not holds_run(folder):
        return []
    for path in paths:
        check_replaceable(path)
    return [RemoveOldBundles()]
