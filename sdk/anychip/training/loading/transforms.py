"""A batch of images and their targets, prepared by the recipe that the bundle will carry."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import attrs
from numpy.typing import NDArray

from anychip._support.threads import Helpers
from anychip.errors import ArgumentError, InputError, UnavailableError
from anychip.imaging.encoded import Encoded
from anychip.imaging.geometry import Geometry, Size
from anychip.imaging.recipe import Preprocess
from anychip.runtime.device import Device
from anychip.training.augmentation.sample import Pixels
from anychip.training.augmentation.seeds import Seeds
from anychip.training.augmentation.user import Augment, UserAugment
from anychip.training.config.images import Resolutions, augmentation_names
from anychip.training.config.keys import Keys
from anychip.training.loading.sources import Ragged, is_image_file
from anychip.training.loading.targets import TargetForm, rows_of

if TYPE_CHECKING:
    from anychip.training.augmentation.pipeline import Pipeline

Prepared = tuple[NDArray[Any], Any, tuple[Geometry, ...]]
Partners = Mapping[int, tuple[Any, Any]]  # by row, the further inputs and targets of its mosaic


def are_image_files(inputs: Any) -> bool:
    return isinstance(inputs, list) and bool(inputs) and is_image_file(inputs[0])


def are_images(inputs: Any) -> bool:
    """Files, or bytes in rows and columns. Floats have been prepared already."""
    if are_image_files(inputs):
        return True
    if not (isinstance(inputs, Ragged) or hasattr(inputs, "shape")):
        return False
    return str(getattr(inputs[0], "dtype", "")).endswith("uint8") and len(inputs[0].shape) in (2, 3)


def upright_sizes(images: Any) -> Iterator[Size]:
    """Of a batch's files, which are not decoded, or of its pixels."""
    if are_image_files(images):
        return (Encoded.read(file).size for file in images)
    return (Size(pixels.shape[1], pixels.shape[0]) for pixels in images)


def require_recipe(recipe: Preprocess | None) -> Preprocess:
    if recipe is None:
        raise ArgumentError(
            "The inputs are images, and nothing gives the model's size. "
            "Pass preprocess=..., or set model.input_shape in the config."
        )
    return recipe


def refuse_augmentation(keys: Keys, augment: Augment | None) -> None:
    """For inputs that no recipe prepares."""
    asked = augmentation_names(keys)
    if Resolutions.of(keys):
        asked.append("random_periodic_resizing")
    if augment is not None:
        asked.append("augment")
    if asked:
        raise ArgumentError(
            f"{asked[0]} needs image files or uint8 pixels, and a recipe to prepare them. Pass "
            "those, with preprocess=... or model.input_shape, or leave it out."
        )


@attrs.frozen(eq=False)
class Draft:
    """A batch after the config's steps, before the user's function and the recipe's scaling."""

    pixels: Pixels
    rows: list[Any]  # each picture's target
    targets: Any  # as they came
    geometry: tuple[Geometry, ...]
    seeds: Sequence[Seeds]


@attrs.frozen
class ImageTransform:
    device: Device
    recipe: Preprocess
    form: TargetForm
    resolutions: Resolutions | None = None
    pipeline: "Pipeline | None" = None
    user: UserAugment | None = None
    threads: int | None = None

    @classmethod
    def of(
        cls,
        device: Device,
        recipe: Preprocess,
        sample: tuple[Any, Any],
        *,
        is_detector: bool = False,
        is_classifier: bool = False,
    ) -> Self:
        """`sample` is some inputs and their targets, which show what kind the targets are."""
        inputs, targets = sample

        def source_sizes() -> list[Size]:
            return [steps.source_size for steps in device.preprocess(list(inputs), recipe).geometry]

        form = TargetForm.of(targets, recipe.size, source_sizes, is_detector, is_classifier)
        return cls(device, recipe, form)

    def for_training(self, keys: Keys, augment: Augment | None, threads: int | None) -> Self:
        """With the config's augmentation and the user's, if the targets can follow them."""
        pipeline = _pipeline(keys)
        if pipeline and pipeline.moving and self.form.kind == "other":
            raise ArgumentError(
                f"{pipeline.moving[0]} moves the picture, and these targets cannot move with it. "
                "They are not classes, masks, or rows of class, x1, y1, x2, y2 in pixels. "
                "Leave it out, or move both with augment=..."
            )
        if pipeline and pipeline.mosaic and self.form.kind == "classes":
            raise ArgumentError(
                "random_mosaic joins four pictures, which then have no one class. "
                "It is for boxes and masks, so leave it out."
            )
        return attrs.evolve(
            self,
            resolutions=Resolutions.of(keys),
            pipeline=pipeline,
            user=None if augment is None else UserAugment.of(augment),
            threads=threads,
        )

    @property
    def augments(self) -> bool:
        return bool(self.pipeline or self.user)

    def apply(self, inputs: Any, targets: Any, step: int) -> Prepared:
        """With no augmentation but the step's size."""
        recipe = self._recipe_at(step)
        batch = self.device.preprocess(list(inputs), recipe)
        if self.form.kind in ("boxes", "masks"):
            rows = self._placed(self._rows(targets, len(inputs)), batch.geometry)
            targets = self.form.batch(rows, targets)
        return batch.numpy(), targets, batch.geometry

    def draft(
        self, inputs: Any, targets: Any, step: int, seeds: Sequence[Seeds], partners: Partners
    ) -> Draft:
        """It runs none of the user's code, so any thread may call it."""
        recipe = self._recipe_at(step)
        sources = list(inputs)
        count = len(sources)
        rows = self._rows(targets, count)
        groups = [[row] for row in range(count)]
        for row, (more_inputs, more_targets) in partners.items():
            groups[row] += range(len(sources), len(sources) + len(more_inputs))
            sources += list(more_inputs)
            rows += self._rows(more_targets, len(more_inputs))
        unscaled = attrs.evolve(
            recipe, channels="rgb", layout="nhwc", dtype="uint8", scale=1, mean=0, std=1
        )
        batch = self.device.preprocess(sources, unscaled)
        pixels, geometry = batch.numpy(), batch.geometry
        rows = self._placed(rows, geometry)

        def change(row: int) -> Any:
            samples = [self.form.sample(pixels[at], rows[at]) for at in groups[row]]
            sample = self.pipeline.apply(samples, seeds[row]) if self.pipeline else samples[0]
            pixels[row] = sample.image
            return self.form.target(sample, rows[row])

        threads = min(count, self.threads or os.cpu_count() or 1)
        with contextlib.closing(Helpers(threads, "anychip-augment")) as pool:
            tasks = [pool.submit(functools.partial(change, row)) for row in range(count)]
        changed = [task.result() for task in tasks]
        return Draft(pixels[:count], changed, targets, geometry[:count], seeds)

    def with_users_changes(self, draft: Draft) -> Draft:
        if not self.user:
            return draft
        return attrs.evolve(draft, rows=self.user.apply(draft.pixels, draft.rows, draft.seeds))

    def finish(self, draft: Draft) -> Prepared:
        draft = self.with_users_changes(draft)
        height, width = draft.pixels.shape[1:3]
        kept = ("channels", "layout", "dtype", "scale", "mean", "std")
        scaling = Preprocess(width, height, **{name: getattr(self.recipe, name) for name in kept})
        targets = draft.targets
        if self.user or self.form.kind in ("boxes", "masks"):
            targets = self.form.batch(draft.rows, targets)
        return self.device.preprocess(draft.pixels, scaling).numpy(), targets, draft.geometry

    def _recipe_at(self, step: int) -> Preprocess:
        if not self.resolutions:
            return self.recipe
        width, height = self.resolutions.at(step)
        kernel = self.resolutions.filter or self.recipe.filter
        return attrs.evolve(self.recipe, width=width, height=height, filter=kernel)

    def _rows(self, targets: Any, count: int) -> list[Any]:
        if not self.user and self.form.kind == "other":
            return [None] * count  # Nothing reads them, and they may be of any type.
        rows = rows_of(targets)
        if len(rows) != count:
            raise InputError(f"A batch has {count} images and {len(rows)} targets. Give each one.")
        return rows

    def _placed(self, rows: Sequence[Any], geometry: Sequence[Geometry]) -> list[Any]:
        pairs = zip(rows, geometry, strict=True)
        return [self.form.placed(row, steps, self.recipe.size) for row, steps in pairs]


def _pipeline(keys: Keys) -> "Pipeline | None":
    if not augmentation_names(keys):
        return None
    if importlib.util.find_spec("cv2") is None:
        raise UnavailableError("Augmentation needs OpenCV: pip install opencv-python-headless")
    from anychip.training.augmentation.pipeline import Pipeline

    return Pipeline.of(keys)
