"""anychip.validate: a model's score against labels, on one device or several."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, TypedDict, Unpack, overload

import attrs

from anychip import compiler
from anychip._support.archives import names_in_zip
from anychip._support.checks import brief, choice, integer
from anychip._support.device_spec import DeviceSpec
from anychip._support.files import StrPath, path_text
from anychip._support.folders import dataset_path
from anychip.bundles.bundle import Bundle
from anychip.compiler.arguments import ExampleInputs, ModelSource
from anychip.datasets.finding import FORMATS, Survey, is_dataset
from anychip.errors import ArgumentError, FileError, ModelError, RecipeError
from anychip.evaluation.class_matching import Renames
from anychip.evaluation.on_arrays import is_reference, read_arrays_for, score_arrays
from anychip.evaluation.on_images import ImageScoring
from anychip.evaluation.results import Validation
from anychip.imaging.recipe import RecipeSource
from anychip.registry import find_backend
from anychip.runtime.device import Device
from anychip.runtime.model import Model
from anychip.tasks.task import AUTO, Task, TaskSource, as_task

Backend = str | DeviceSpec
_log = logging.getLogger(__name__)


class _Options(TypedDict, total=False):
    task: TaskSource | None
    preprocess: RecipeSource | None
    example: ExampleInputs | None
    split: str | None
    format: str | None
    names: Sequence[str] | StrPath | None
    rename: Renames | None
    confidence: float
    iou: float | None
    max_boxes: int | None
    batch_size: int
    limit_batches: int | None
    on_batch: Callable[[Validation], object]


@overload
def validate(
    bundle: ModelSource,
    data: StrPath,
    *,
    backend: Backend | None = None,
    **options: Unpack[_Options],
) -> Validation: ...


@overload
def validate(
    bundle: ModelSource,
    data: StrPath,
    *,
    backend: list[Any] | tuple[Backend, ...],
    **options: Unpack[_Options],
) -> list[Validation]: ...


def validate(
    bundle: ModelSource,
    data: StrPath,
    *,
    backend: Backend | Sequence[Backend] | None = None,
    task: TaskSource | None = None,
    preprocess: RecipeSource | None = None,
    example: ExampleInputs | None = None,
    split: str | None = None,
    format: str | None = None,
    names: Sequence[str] | StrPath | None = None,
    rename: Renames | None = None,
    confidence: float = 0.001,
    iou: float | None = None,
    max_boxes: int | None = None,
    batch_size: int = 1000,
    limit_batches: int | None = None,
    on_batch: Callable[[Validation], object] = lambda _: None,
) -> Validation | list[Validation]:
    """Score a model against labels: top-1 and top-5, mAP or mIoU, overall and by class.

    A dataset's classes are matched to the model's by name. On an .npz file, the outputs are also
    checked against `cpu`'s.

    Args:
        bundle: A bundle or its file, or any model that `compile` takes. If a bundle is for another
            target, `cpu` and the simulators compile it again from its source graph.
        data: A folder of class folders; a VOC, COCO or YOLO dataset's folder or file; a folder with
            `images` and `masks`; or an .npz file that holds the arrays `inputs` and `labels`, or is
            FINN's UNSW-NB15 file. With a recipe, an .npz file's integers are taken for images.
        backend: The device to run on, or a list of them. The default is ANYCHIP_BACKEND, or else
            the bundle's own.
        task: As for `Device.load`. A classifier needs none, nor does a model with metadata.
        preprocess: As for `compile`.
        example: As for `compile`.
        split: The dataset's split. The default is its validation split, or else its test split,
            or all of a dataset that has no splits.
        format: "folders", "voc", "coco", "yolo" or "masks", for a folder that has several.
        names: The model's class names, or a file of them, in place of its own.
        rename: For some of the dataset's classes, the name or the number of the model's class.
            None leaves a class out.
        confidence: The score above which a detector's boxes count, in place of the task's.
        iou: The overlap at which a box suppresses a worse one. The default is the task's.
        max_boxes: The most boxes that are kept for an image. The default is the task's.
        batch_size: How many rows to run between two calls of `on_batch`.
        limit_batches: Stop after this many batches. By default all the data is run.
        on_batch: A function that is called after each batch, with the counts so far.

    Returns:
        The figures after the last batch or, for a list of backends, a list of them. A low score or
        a different output is not an error.

    Raises:
        ArgumentError: An argument is wrong.
        BundleError: The bundle is damaged, or the device is hardware that it is not for.
        FileError: A file cannot be read, or `data` is not in one format that suits the model.
        InputError: The dataset's classes cannot be matched to the model's, or the inputs do not
            have the shape, type or scale that the model takes.
        ModelError: The model cannot be compiled, has several inputs, or does not fit its task.
        RecipeError: The data is image files, and the model has no recipe.

    >>> images = numpy.zeros((4, 224, 224, 3), numpy.uint8)
    >>> numpy.savez("test.npz", inputs=images, labels=[0, 0, 0, 7])
    >>> bundle = anychip.compile("resnet18.onnx", backend="cpu", preprocess="recipe.yaml")
    >>> result = anychip.validate(bundle, "test.npz", backend="cpu")
    >>> result.accuracy, result.different
    (0.75, 0)
    >>> with open("photos/a.txt", "w") as labels:  # YOLO's format
    ...     print("0 0.5 0.5 0.625 0.625", file=labels)
    >>> result = anychip.validate("detector.onnx", "photos", backend="cpu")
    >>> round(result.map, 3), result.classes["cat"].count
    (1.0, 1)
    """
    if isinstance(bundle, Model):
        raise ArgumentError("validate loads the model itself. Pass its bundle or its file.")
    step = integer("batch_size", batch_size, 1)
    batch_limit = None if limit_batches is None else integer("limit_batches", limit_batches, 1)
    limits = {"confidence": confidence, "iou": iou, "max_boxes": max_boxes}
    limits = {key: value for key, value in limits.items() if value is not None}
    class_names = Task.from_dict({"format": AUTO, "names": names, **limits}).names  # a check too
    images = _image_scoring(data, format, split, class_names, rename, limits)
    source = _Source(
        compiler.as_bundle(bundle) or bundle,
        None if task is None else as_task(task),
        {"preprocess": preprocess, "example": example},
    )
    results = []
    for spec in source.specs(backend):
        with Device(spec) as device:
            if images:
                model = source.load_for_images(device, images)
                batches = images.score(model, step, batch_limit)
            else:
                model, original = source.load(device)
                arrays = read_arrays_for(original, data)
                batches = score_arrays(
                    device, model, original, data, arrays, class_names, step, batch_limit
                )
            modelled_before = device.backend.modelled_seconds() or 0
            with closing(batches):
                for figures in batches:
                    modelled = device.backend.modelled_seconds()
                    result = Validation(
                        device=str(device.spec),
                        simulated=device.backend.is_simulated(),
                        modelled_seconds=modelled and modelled - modelled_before,
                        **figures,
                    )
                    on_batch(result)
        results.append(result)
    return results if isinstance(backend, list | tuple) else results[0]


def _image_scoring(
    data: StrPath,
    format: str | None,
    split: str | None,
    names: Sequence[str] | None,
    rename: Renames | None,
    limits: Mapping[str, Any],
) -> ImageScoring | None:
    """None for a file of arrays."""
    if not isinstance(rename, Mapping | None):
        raise ArgumentError(f"rename maps a dataset's classes to the model's, not {brief(rename)}.")
    if not path_text(data):  # as from an unset shell variable
        raise ArgumentError("The data's path is empty. Name a folder or a file.")
    path = dataset_path(data)
    if is_dataset(path):
        chosen = None if format is None else choice("dataset format", format, FORMATS)
        return ImageScoring(Survey.of(path), chosen, split, names, rename or {}, limits)
    if not all(name.endswith(".npy") for name in names_in_zip(str(path))):
        raise FileError(f"{path} is a zip file, and not of arrays. Unpack it, and name its folder.")
    if format or split or rename:
        raise ArgumentError(f"split, format and rename are for datasets of images, unlike {path}.")
    return None


@attrs.frozen
class _Source:
    """The model, and what the caller said of it."""

    model: ModelSource
    task: Task | None
    arguments: Mapping[str, Any]  # for `compile`

    def specs(self, backend: Any) -> list[DeviceSpec]:
        if not isinstance(backend, list | tuple):
            own = self.model.target.spec if isinstance(self.model, Bundle) else None
            return [DeviceSpec.parse(backend, own) if own else DeviceSpec.parse(backend)]
        if not backend:
            raise ArgumentError("The list of backends is empty. Name at least one.")
        specs = [DeviceSpec.parse(item) for item in backend]
        for spec in specs:  # A wrong name is refused now, and not after the others have run.
            find_backend(spec)
        return specs

    def load(self, device: Device) -> tuple[Model, Bundle]:
        """With the bundle that it came from, before any retargeting."""
        bundle, task = self._compile(device)
        return device.load(_for_device(bundle, device), task=task), bundle

    def load_for_images(self, device: Device, images: ImageScoring) -> Model:
        """A model with no task gets that of its metadata, or else may be a classifier."""
        if self.task is None and isinstance(self.model, str | os.PathLike):
            with suppress(ModelError, RecipeError):  # A chip may need the metadata's size.
                bundle, _ = attrs.evolve(self, task=Task(AUTO))._compile(device)
                return device.load(_for_device(bundle, device))
        bundle, task = self._compile(device)
        bundle = _for_device(bundle, device)
        if task or bundle.task:
            return device.load(bundle, task=task)
        try:
            return device.load(bundle, task=AUTO)
        except (ModelError, RecipeError) as error:
            if not images.may_be_classes:
                raise ModelError(
                    f"{images.survey.root} looks like {images.survey.describe()}, and not like "
                    f"class folders, so the model needs task=..., or --task. {error}"
                ) from error
        return device.load(bundle)

    def _compile(self, device: Device) -> tuple[Bundle, Task | None]:
        """With the task that is left for `load` to give it."""
        is_unchanged = all(value is None for value in self.arguments.values())
        if isinstance(self.model, Bundle) and is_unchanged:
            return self.model, self.task
        own_decoder = self.task if self.task and callable(self.task.format) else None
        task = None if own_decoder else self.task
        bundle = compiler.compile(self.model, backend=device.spec, task=task, **self.arguments)
        return bundle, own_decoder


def _for_device(bundle: Bundle, device: Device) -> Bundle:
    """A simulator may stand in for the chip that ships. Hardware must get the very bundle."""
    target = device.backend.target()
    if bundle.target == target or not (target.simulated or is_reference(device)):
        return bundle
    _log.warning(
        "As %s is for %s, its source is compiled for %s.", bundle.name, bundle.target, target
    )
    return compiler.compile(bundle, backend=device.spec)
