import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from anychip._support.command_line import printable
from anychip.cli.train import changes_option, dataset_option, with_dataset
from anychip.errors import ArgumentError

if TYPE_CHECKING:
    from anychip.training.augmentation.sample import Sample
    from anychip.training.loading.loader import Loader


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--output", "-o", default="augmented.png", show_default=True, metavar="FILE")
@click.option("--count", "-n", default=16, show_default=True, type=click.IntRange(1, 256))
@dataset_option
@changes_option
def augment(
    config: Path, output: str, count: int, dataset: str | None, changes: dict[str, Any]
) -> None:
    """Draw a sheet of the first pictures that a config trains on, with their targets.

    The file names Python functions, which this runs.
    """
    import numpy as np

    from anychip.runtime.device import open_cpu
    from anychip.training.augmentation.sheet import draw_sheet
    from anychip.training.config import Config
    from anychip.training.config.images import recipe_of
    from anychip.training.config.keys import Keys
    from anychip.training.loading.loader import Loader
    from anychip.training.loading.sources import as_examples
    from anychip.training.loading.transforms import ImageTransform, are_images
    from anychip.training.project import Project

    keys = Keys(config, with_dataset(changes, dataset))
    project = Project(keys, config.parent)
    settings = Config.of(keys)
    if not (recipe := recipe_of(keys, "nhwc", None)):
        raise ArgumentError("The config gives no size to draw. Set model.input_shape.")
    data = project.splits.train
    loader = Loader(
        data=data,
        examples=as_examples(data, "training"),
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    sample = loader.sample() if loader.examples is None else loader.spread_sample()
    if not are_images(sample[0]):
        raise ArgumentError("The training inputs are not image files or uint8 pixels.")
    names = project.splits.classes or ()
    with open_cpu() as device:
        transform = ImageTransform.of(
            device, recipe, sample, is_detector=bool(project.detect), is_classifier=bool(names)
        )
        loader = loader.prepared_by(transform, keys, project.augment)
        samples, labels = zip(*itertools.islice(_samples(loader), count), strict=True)
        device.image(np.asarray(draw_sheet(samples, labels, names))).save(output)
    click.echo(printable(f"Wrote {output}"))


def _samples(loader: "Loader") -> Iterator[tuple["Sample", int | None]]:
    """Each with its class, if it has one. They go on through the epochs."""
    import numpy as np

    assert loader.transform
    form = loader.transform.form
    for epoch in itertools.count():
        for draft in loader.drafts(epoch):
            for image, target in zip(draft.pixels, draft.rows, strict=True):
                label = None
                if form.kind == "classes":
                    values = np.ravel(target)
                    label = int(values[0] if len(values) == 1 else values.argmax())
                yield form.sample(image, target), label
