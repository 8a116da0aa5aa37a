import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import anychip
from anychip._support.command_line import backend_option, key_values, printable, showing_steps
from anychip._support.files import check_replaceable

if TYPE_CHECKING:
    from anychip.training import Run
    from anychip.training.project import Project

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
    from anychip._support.device_spec import DeviceSpec
    from anychip.compiler.multi_target import share_out
    from anychip.training.config.keys import Keys
    from anychip.training.display import format_logs
    from anychip.training.project import Project
    from anychip.training.state.run_directory import BUNDLE, check_not_foreign

    keys = Keys(config, with_dataset(changes, dataset))
    configured = keys.take("output_dir", "general.output_dir")
    if output_dir:
        folder = Path(output_dir)
    elif configured:
        folder = config.parent / str(configured)
    else:
        folder = Path("runs", config.stem)
    project = Project(keys, config.parent)
    if not no_compile:  # now, and not after hours of training
        check_not_foreign(folder, BUNDLE)
        check_replaceable(folder / BUNDLE)
        run_options = ("weights", "preprocess", "example", "backend", "task")
        backend_options = {
            k: value for k, value in project.compile_options.items() if k not in run_options
        }
        share_out(
            backend_options, [DeviceSpec.parse(project.compile_options.get("backend", backend))]
        )
    model = project.model()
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
        callbacks=_removing_old_bundle(folder) if overwrite else [],
        custom=project.custom,
        reported=project.reported,
        class_names=project.splits.classes,
    )
    if not run.is_first_process:
        return
    if run.best_epoch is not None:
        best = {name: values[run.best_epoch] for name, values in run.history.items()}
        click.echo(printable(f"Best: epoch {run.best_epoch + 1}  {format_logs(best)}"))
    if project.splits.test is not None:
        click.echo(printable(f"Test: {format_logs(run.evaluate(project.splits.test))}"))
    if not no_compile:
        _compile_and_test(run, project, backend)


def with_dataset(changes: dict[str, Any], dataset: str | None) -> dict[str, Any]:
    """The config's own paths would win over a new dataset, or be mixed with it."""
    from anychip._support.spelling import spelling

    if dataset is None:
        is_new = "dataset.path" in map(spelling, changes)
        return {"dataset.training_path": None} | changes if is_new else changes
    if not dataset:  # as from an unset shell variable
        raise click.UsageError("--dataset is empty. Name a folder or a file.")
    cleared = {
        f"dataset.{name}_path": None for name in ("training", "validation", "test", "images")
    }
    return cleared | changes | {"dataset.path": os.path.abspath(os.path.expanduser(dataset))}


def _removing_old_bundle(folder: Path) -> list[Any]:
    """It goes with the rest of its run, once the new run is known to work."""
    from anychip.training import Callback, Loop
    from anychip.training.state.run_directory import BUNDLE, holds_run

    class RemoveOldBundle(Callback):
        def on_train_begin(self, loop: Loop) -> None:
            (folder / BUNDLE).unlink(missing_ok=True)

    if not holds_run(folder):
        return []
    check_replaceable(folder / BUNDLE)
    return [RemoveOldBundle()]


def _compile_and_test(run: "Run", project: "Project", backend: str | None) -> None:
    from anychip.training import DetectionData, score_detector
    from anychip.training.state.run_directory import BUNDLE

    with showing_steps():
        bundle = run.compile(**project.compile_options)
    bundle.save(run.output_dir / BUNDLE)
    click.echo(printable(f"Wrote {run.output_dir / BUNDLE} for {bundle.target}"))
    test = project.splits.test
    finds_boxes = project.detect or (bundle.task and bundle.task.finds_boxes)
    if not (finds_boxes and isinstance(test, DetectionData)):
        return
    try:
        with anychip.open(project.compile_options.get("backend", backend)) as device:
            scores = score_detector(device.load(bundle), test, project.detect, run.postprocess)
    except anychip.UnavailableError as error:
        _log.warning("The bundle is not tested. %s", error)
        return
    figures = f"map {scores.map:.4g}  mpre {scores.precision:.4g}  mrec {scores.recall:.4g}"
    click.echo(printable(f"Test of the bundle on {device.spec.name}: {figures}"))
