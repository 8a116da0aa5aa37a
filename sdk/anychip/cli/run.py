import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import attrs
import click

import anychip
from anychip._support.command_line import json_option, note, preprocess_option, share, task_option
from anychip._support.progress_bar import bar
from anychip.cli import _drawings, _results, _videos
from anychip.cli._models import ModelArgument
from anychip.cli._printing import Printer
from anychip.evaluation import input_files
from anychip.graphs.signature import class_count_of
from anychip.tasks.task import AUTO


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--backend",
    "-b",
    metavar="SPEC",
    help="NAME[:INDEX][,key=value...].  [default: ANYCHIP_BACKEND, the bundle's target, or cpu]",
)
@preprocess_option
@task_option
@click.option("--labels", metavar="FILE", help="Class names.  [default: the bundle's]")
@click.option(
    "--top", type=click.IntRange(1), default=5, show_default=True, help="Classes to list."
)
@click.option("--confidence", type=share, help="Keep boxes that score more.  [default: the task's]")
@click.option("--iou", type=share, help="Drop boxes that overlap more.  [default: the task's]")
@click.option("--max-boxes", type=click.IntRange(1), help="For an image.  [default: the task's]")
@click.option(
    "--draw", metavar="PATH", help="A folder for drawings, or a .jpg, .png or .mp4 for one."
)
@click.option("--skip-damage", is_flag=True, help="Go on past a video file's damaged frames.")
@click.option(
    "--reconnect-for",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to try a lost camera again. It may be inf.",
)
@click.option("--batch-size", type=click.IntRange(1), help="Where the model leaves it open.")
@json_option
def command(
    model: str,
    inputs: tuple[str, ...],
    backend: str | None,
    preprocess: str | None,
    task: str | None,
    labels: str | None,
    top: int,
    draw: str | None,
    skip_damage: bool,
    reconnect_for: float,
    batch_size: int | None,
    as_json: bool,
    **limit_options: float | None,
) -> None:
    """Run a bundle or an ONNX file on images, videos, folders, and .npy or .npz files.

    With a task it prints boxes or classes, and otherwise the outputs. An input that fails is
    reported, the rest still run, and the exit status is 1.

    A video is a file, an rtsp:// or http(s):// URL, or a camera's index. Other users can see a
    command line, so write rtsp://USER@HOST/PATH and put the password in ANYCHIP_VIDEO_PASSWORD.
    """
    files = input_files.find(inputs)
    paths = [file.path for file in files]
    drawings = None if draw is None else _drawings.plan(draw, files)
    names = anychip.read_labels(labels) if labels else None
    limits: Any = {key: value for key, value in limit_options.items() if value is not None}
    needs_results = bool(drawings or limits)
    needs_recipe = bool(drawings) or not any(map(input_files.is_array_file, paths))
    argument = ModelArgument.read(model)
    if task is None and not argument.has_task:
        lacks_recipe = needs_recipe and not (preprocess or argument.has_recipe)
        if lacks_recipe or needs_results:
            argument.require_metadata(_no_recipe(model) if lacks_recipe else _no_task(model))
            task = AUTO
    chosen_task = argument.task(task, names) if task is not None or argument.has_task else None
    jobs = list(itertools.zip_longest(files, drawings or ()))
    photos = [(file.path, drawing) for file, drawing in jobs if not file.is_video]
    videos = [(file.path, drawing) for file, drawing in jobs if file.is_video]
    with argument.open_device(backend) as device:
        loaded = device.load(argument.source, preprocess=preprocess, task=chosen_task)
        if needs_recipe and not loaded.recipe:
            raise click.UsageError(f"{model} has no recipe for images. Pass --preprocess FILE.")
        if needs_results:
            _check_task(model, loaded.task, limits)
        if needs_recipe and not loaded.task and argument.describes_itself():
            note(f"{model} has a task in its metadata. --task auto gives its boxes or classes.")
        reporter = _results.Reporter(loaded, names or _class_names(loaded), top, limits)
        with bar() as progress, Printer(as_json) as printer:
            if photos:
                records = _photo_records(reporter, photos, batch_size)
                printer.print_all(progress.track(records, len(photos), description="Running"))
            if videos:
                on_error = "skip" if skip_damage else "raise"
                opener = partial(device.video, on_error=on_error, reconnect_for=reconnect_for)
                sources = [_videos.Source(opener, *video) for video in videos]
                player = _videos.Player(device, reporter, batch_size, progress)
                with closing(player.records(sources)) as frames:
                    printer.print_all(frames)
    if printer.failures:
        sys.exit(1)


def _no_recipe(model: str) -> str:
    return (
        f"{model} has no recipe for images, and no metadata that gives one. Pass --preprocess "
        "FILE, and --task FORMAT for boxes or classes. The YOLO formats and rtdetr bring their own "
        "recipe."
    )


def _no_task(model: str) -> str:
    return (
        f"{model} has no task, so it has no boxes or classes to draw or limit. Pass --task FORMAT."
    )


def _check_task(model: str, task: anychip.Task | None, limits: dict[str, Any]) -> None:
    if task is None:
        raise click.UsageError(_no_task(model))
    if limits and not task.finds_boxes:
        option = min(limits).replace("_", "-")
        raise click.UsageError(f"--{option} is for boxes, and the task is {task.format}.")
    attrs.evolve(task, **limits)  # A wrong value is refused once, and not for each input.


def _class_names(model: anychip.Model) -> Sequence[str] | None:
    """With no task, a detector's names have no row of scores to be shown by."""
    names = model.class_names
    first = model.signature.outputs[0]
    is_classifier = len(first.shape or ()) <= 2 and class_count_of(first) == len(names or ())
    return names if is_classifier or model.task else None


def _photo_records(
    reporter: _results.Reporter, photos: Sequence[tuple[str, str | None]], batch_size: int | None
) -> Iterator[_results.Record]:
    """Each photo is a path, with that of its drawing."""
    all_outputs = input_files.run_files(reporter.model, [path for path, _ in photos], batch_size)
    for (path, outputs), (_, drawing) in zip(all_outputs, photos, strict=True):
        record = reporter.record(path, outputs)
        yield _with_drawing(record, drawing) if drawing and "result" in record else record


def _with_drawing(record: _results.Record, target: str) -> _results.Record:
    try:
        _drawings.write(record["result"], target)
    except anychip.Error as error:
        return _results.failure(record["source"], error)
    return record | {"drawing": target}
