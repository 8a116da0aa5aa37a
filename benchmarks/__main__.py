"""python -m benchmarks [WORD...]"""

import json
import sys
from pathlib import Path

import click
import cv2
from rich.console import Console
from rich.progress import track

from benchmarks import (
    ascend,
    augmentation,
    calibration,
    crops,
    datasets,
    decoding,
    detection,
    images,
    models,
    report,
    streams,
    training,
    video,
    whole_job,
    xilinx,
)
from benchmarks.harness import Result


@click.command()
@click.argument("words", nargs=-1)
@click.option("--seconds", default=2.0, show_default=True, help="Time to spend on a quick case.")
@click.option("--photo", type=click.Path(exists=True), help="Use it in place of the mosaic.")
@click.option("--output", type=click.Path(exists=True), help="A .npy of 1x84x8400 to decode.")
@click.option("--video", "footage", type=click.Path(exists=True), help="Make the clips from it.")
@click.option("--detector", type=click.Path(exists=True), help="A YOLOX in ONNX, to stream.")
@click.option("--json", "json_path", type=click.Path(path_type=Path), help="A file, or - to print.")
@click.option("--check", is_flag=True, help="Exit with status 1 if a target is missed.")
def main(
    words: tuple[str, ...],
    seconds: float,
    photo: str | None,
    output: str | None,
    footage: str | None,
    detector: str | None,
    json_path: Path | None,
    check: bool,
) -> None:
    """Run the cases whose names have all the WORDS."""
    cv2.setNumThreads(1)
    every = [
        *whole_job.cases(photo),
        *images.cases(photo),
        *crops.cases(),
        *decoding.cases(output),
        *video.cases(footage),
        *streams.cases(footage, detector),
        *models.cases(),
        *calibration.cases(),
        *ascend.cases(),
        *xilinx.cases(),
        *detection.cases(),
        *training.cases(),
        *augmentation.cases(),
        *datasets.cases(),
    ]
    chosen = [case for case in every if all(word.lower() in case[0].lower() for word in words)]
    if not chosen:
        raise click.UsageError(f"No case matches. They are: {'; '.join(n for n, _ in every)}")
    results: list[Result] = []
    errors = Console(stderr=True)
    # The bar's own refreshing thread would take a core from the case.
    bar = track(chosen, console=errors, auto_refresh=False, disable=not errors.is_terminal)
    for name, run in bar:
        results += run(name, seconds)

    document = report.as_json(results)
    if str(json_path) == "-":
        click.echo(json.dumps(document, indent=2))
    else:
        out = Console(markup=False, width=None if sys.stdout.isatty() else 200)
        out.print(report.as_table(results))
        out.print(json.dumps(document["machine"]), soft_wrap=True)
        if json_path:
            json_path.parent.mkdir(parents=True, exist_ok=True)
            json_path.write_text(json.dumps(document, indent=2) + "\n")
            out.print(f"JSON is in {json_path}")
    if check and any(result.met is False for result in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
