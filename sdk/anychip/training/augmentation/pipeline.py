"""The config's `data_augmentation` section, as steps to run in order."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs
import cv2

from anychip._support.checks import as_switch, brief, known_keys
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError
from anychip.imaging.geometry import Size
from anychip.training.augmentation import colour, detail, geometric
from anychip.training.augmentation.mosaic import Mosaic
from anychip.training.augmentation.sample import Sample
from anychip.training.augmentation.seeds import PARTNERS, STEPS, Seeds
from anychip.training.augmentation.step import PixelStep, Step, Units
from anychip.training.augmentation.warping import Warp
from anychip.training.config.fields import as_number
from anychip.training.config.images import AUGMENTATION, augmentation_names
from anychip.training.config.keys import Keys

KINDS: dict[str, type[Step]] = {
    "random_flip": geometric.Flip,
    "random_translation": geometric.Translation,
    "random_rotation": geometric.Rotation,
    "random_zoom": geometric.Zoom,
    "random_shear": geometric.Shear,
    "random_shear_x": geometric.ShearX,
    "random_shear_y": geometric.ShearY,
    "random_crop": geometric.Crop,
    "random_mosaic": Mosaic,
    "random_brightness": colour.Brightness,
    "random_contrast": colour.Contrast,
    "random_gamma": colour.Gamma,
    "random_hue": colour.Hue,
    "random_saturation": colour.Saturation,
    "random_value": colour.Value,
    "random_hsv": colour.Hsv,
    "random_rgb_to_hsv": colour.RgbToHsv,
    "random_rgb_to_grayscale": colour.Grayscale,
    "random_posterize": colour.Posterize,
    "random_invert": colour.Invert,
    "random_solarize": colour.Solarize,
    "random_autocontrast": colour.Autocontrast,
    "random_sharpness": detail.Sharpness,
    "random_blur": detail.Blur,
    "random_gaussian_noise": detail.GaussianNoise,
    "random_jpeg_quality": detail.JpegQuality,
    "random_rectangle_erasing": detail.RectangleErasing,
}


@attrs.frozen
class Pipeline:
    steps: Mapping[str, Step]

    @classmethod
    def of(cls, keys: Keys) -> Self:
        names = augmentation_names(keys)
        known_keys("augmentation", names, [*KINDS, "random_periodic_resizing"])
        units = _units(keys)
        steps = {}
        for name in names:
            try:
                steps[name] = _step(KINDS[name], keys.take(f"{AUGMENTATION}.{name}"), units)
            except ArgumentError as error:
                raise ArgumentError(f"{AUGMENTATION}.{name}: {error}") from None
        return cls(steps)

    @property
    def moving(self) -> list[str]:
        """The names of the steps that move the picture."""
        return [name for name, step in self.steps.items() if not isinstance(step, PixelStep)]

    @property
    def mosaic(self) -> Mosaic | None:
        return next((step for step in self.steps.values() if isinstance(step, Mosaic)), None)

    def partners(self, seeds: Seeds, total: int) -> list[int]:
        """The three further examples of this one's mosaic, or none."""
        if not (mosaic := self.mosaic):
            return []
        rng = seeds.generator(PARTNERS)
        return rng.integers(total, size=3).tolist() if mosaic.is_drawn(rng) else []

    def apply(self, samples: Sequence[Sample], seeds: Seeds) -> Sample:
        """`samples` is an example, and then its partners."""
        rng = seeds.generator(STEPS)
        sample = samples[0]
        if len(samples) > 1 and (mosaic := self.mosaic):
            sample = mosaic.apply(samples, rng)
        size = Size(*sample.image.shape[1::-1])
        waiting: Warp | None = None  # It may yet join the next one.
        for step in self.steps.values():
            if not step.is_drawn(rng):
                continue
            if isinstance(step, geometric.GeometricStep):
                warp = step.draw(size, rng)
                joined = waiting.joined(warp) if waiting else warp
                if waiting and not joined:
                    sample = waiting.apply(sample)
                waiting = joined or warp
            elif isinstance(step, PixelStep):
                if waiting:
                    sample, waiting = waiting.apply(sample), None
                is_shared = isinstance(step, detail.RectangleErasing) and step.mode == "batch"
                image = step.apply(sample.image, seeds.shared_by_batch(STEPS) if is_shared else rng)
                sample = attrs.evolve(sample, image=image)
        return waiting.apply(sample) if waiting else sample

    @contextlib.contextmanager
    def on_callers_threads(self) -> Iterator[None]:
        """The loader shares out whole pictures, and OpenCV's own threads would compete with it."""
        before = cv2.getNumThreads()
        cv2.setNumThreads(1)
        try:
            yield
        finally:
            cv2.setNumThreads(before)


def _units(keys: Keys) -> Units:
    scale = keys.peek("preprocessing.rescaling.scale")
    offset = keys.peek("preprocessing.rescaling.offset")
    units = Units(
        Units().scale if scale is None else as_number("scale", scale),
        0 if offset is None else as_number("offset", offset),
    )
    if not units.scale:
        raise ArgumentError("preprocessing.rescaling.scale must not be 0.")
    return units


def _step(kind: type[Step], settings: Any, units: Units) -> Step:
    if as_switch(settings) in (None, True):
        settings = {}
    elif kind is geometric.Flip and isinstance(settings, str):
        settings = {"mode": settings}
    fields = {name: field for name, field in attrs.fields_dict(kind).items() if name != "units"}
    if not isinstance(settings, Mapping):
        raise ArgumentError(
            f"{brief(settings)} has no name. Its arguments are {', '.join(fields)}."
        )
    arguments = {spelling(name): value for name, value in settings.items() if value is not None}
    known_keys("argument", arguments, fields)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in arguments:
            raise ArgumentError(f"{name} is missing. Give it as a number or as (low, high).")
    return kind(**arguments, units=units)
