"""A run's model, device and data, checked against each other before the first step."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.checks import brief, first_line
from anychip._support.device_spec import DeviceSpec
from anychip._support.frameworks import Framework, is_quantised
from anychip.datasets.boxes import DetectionData, check_boxes
from anychip.errors import ArgumentError, Error, InputError, ModelError, RecipeError
from anychip.export import export_model
from anychip.hal import Half, TrainingDevice
from anychip.imaging.geometry import Size
from anychip.imaging.recipe import Preprocess, RecipeSource, as_recipe
from anychip.metrics.results import DetectionMetrics
from anychip.postprocess.scores import class_count, renumber_from_zero
from anychip.registry import find_backend
from anychip.runtime.device import Device
from anychip.tasks.task import Task
from anychip.training.augmentation.user import Augment
from anychip.training.bundle_task import task_of_targets
from anychip.training.callbacks.section import monitored
from anychip.training.config import Config
from anychip.training.config.images import recipe_of
from anychip.training.config.keys import Keys
from anychip.training.detection import Accumulator, Detect, NamedOutputs, Postprocess, task_in
from anychip.training.distributed import ProcessGroup, is_distributed, local_rank
from anychip.training.engines import Engine, Setup, engine_for
from anychip.training.label_range import LabelRange
from anychip.training.loading import prepared, transforms
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.loading.pytree import leaves, named_leaves, tree_map
from anychip.training.loading.sources import as_examples, labels_of
from anychip.training.loading.targets import have_boxes_in_dicts
from anychip.training.loading.transforms import ImageTransform
from anychip.training.losses import LossKind
from anychip.training.state.class_names import Names, checked_names, names_in

_log = logging.getLogger(__name__)


@attrs.define(eq=False)
class Plan:
    engine: Engine
    spec: DeviceSpec
    config: Config
    detect: Detect | Task | None  # a task, where the config names a format
    postprocess: Postprocess
    recipe: Preprocess | None = None  # for the bundle
    example: Any = None  # to export with, where there is no recipe
    images_seen: NDArray[Any] | None = None  # some that the user prepared, to check a recipe by
    classes: Names | None = None
    first_label: int = 0  # what the loaders take off each label
    suggested_task: Task | None = None  # by the targets of a model that is no detector
    _names_in_data: Names | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        keys: Keys,
        loss: Any,
        metrics: Any,
        detect: Detect | None,
        backend: str | DeviceSpec | None,
        optimizer: Any = None,
        gains_quantisers: bool = False,
    ) -> "Plan":
        engine_class = engine_for(model)
        config = Config.of(keys)
        spec = DeviceSpec.parse(backend)
        if is_distributed() and engine_class.framework != "torch":
            raise ArgumentError(
                "Only torch trains in several processes. "
                f"Start {engine_class.framework} without torchrun."
            )
        if not (detect is None or callable(detect)):
            raise ArgumentError(f"detect must be a function of the outputs, not {brief(detect)}.")
        task = task_in(keys)
        if detect and task:
            raise ArgumentError("The run has both detect and postprocessing.format. Keep one.")
        if isinstance(loss, type):
            raise ArgumentError(f"loss is a class. Pass an instance: {loss.__name__}().")
        device = _device(spec, engine_class.framework, gains_quantisers or is_quantised(model))
        named_metrics = _metrics_by_name(config.metrics if metrics is None else metrics)
        # A loss of the user's own, or a compiled Keras model, may report an accuracy itself.
        if LossKind.of(loss).targets and not getattr(model, "compiled", False):
            named_metrics = named_metrics or _monitored_metrics(config.callbacks)
        setup = Setup(
            loss=loss,
            metrics=named_metrics,
            optimizer=config.optimizer,
            half=_half(config.mixed_precision, device, spec),
            device=device,
            group=ProcessGroup.join(device.process_group),
            own_optimizer=optimizer,
        )
        postprocess = Postprocess.of(keys) if detect or task else Postprocess()
        return cls(engine_class(model, setup), spec, config, detect or task, postprocess)

    @property
    def threads(self) -> int | None:
        return self.engine.setup.device.threads

    def training_loader(
        self,
        data: Any,
        keys: Keys,
        preprocess: RecipeSource | None,
        class_names: Sequence[str] | None,
        host: Device,
        augment: Augment | None = None,
    ) -> Loader:
        """It settles the recipe, as only the data shows whether the config's applies."""
        engine, config = self.engine, self.config
        needed = engine.fewest_examples * engine.group.size
        if engine.group.size > 1 and config.batch_size < needed:
            raise ArgumentError(f"The processes share batch_size. Make it {needed} or more.")
        # A detection dataset's names may repeat, as COCO's "N/A" does.
        self._names_in_data = data.classes if isinstance(data, DetectionData) else names_in(data)
        self.classes = self._names_in_data if class_names is None else checked_names(class_names)
        if isinstance(data, DetectionData):
            data = data.with_classes(self.classes or ())
            check_boxes(data, "training")
            if engine.own_detect and not self.detect:
                self.detect, self.postprocess = engine.own_detect, Postprocess.of(keys)
        loader = attrs.evolve(
            self._make_loader(data, "training"),
            seed=config.seed,
            group=engine.group,
            fewest=engine.fewest_examples,
        )
        self.recipe = None if preprocess is None else as_recipe(preprocess)
        inputs, targets = loader.sample()
        if isinstance(self.detect, Task):
            self.detect = attrs.evolve(self.detect, names=self.classes)
        elif not (self.detect or isinstance(data, DetectionData)):
            self.suggested_task = task_of_targets(
                targets, engine.loss_kind, engine.has_accuracy, bool(self.classes)
            )
        # Without a `preprocessing` section, floats of that shape may be anything but images.
        is_described = keys.peek("preprocessing") and prepared.images_in(inputs) is not None
        if is_described or transforms.are_images(inputs):
            self.recipe = self.recipe or recipe_of(keys, engine.layout, engine.input_shape)
        transform = self._make_transform(loader, inputs, targets, host)
        if not transform:
            self.example = None if self.recipe else tree_map(_as_example, inputs)
            self.images_seen = self._checked_tensors(loader, inputs, "training")
        return loader.prepared_by(transform, keys, augment, self.threads)

    def held_out_loader(self, data: Any, what: str, host: Device) -> Loader:
        if isinstance(data, DetectionData):
            data = data.with_classes(self.classes or data.classes)  # A split may lack a class.
            if self.detect:
                check_boxes(data, what, flagged=self.postprocess.protocol == "st")
        elif self._names_in_data:
            _check_same_numbers(names_in(data) or (), self._names_in_data, what)
        loader = attrs.evolve(self._make_loader(data, what), first_label=self.first_label)
        inputs, targets = loader.sample()
        if transform := self._make_transform(loader, inputs, targets, host):
            return attrs.evolve(loader, transform=transform)
        self._checked_tensors(loader, inputs, what)
        return loader

    def check_size(self, train: Loader, val: Loader | None) -> None:
        """Training on crops of another size is usual, if validation has the recipe's."""
        if not self.recipe or train.transform or (val and val.transform):
            return
        recipe = self._as_the_model_takes(self.recipe)
        samples = [prepared.images_in(loader.sample()[0]) for loader in (train, val) if loader]
        shapes = [images.shape[1:] for images in samples if images is not None]
        if samples[0] is not None and recipe.shape not in shapes:
            raise prepared.wrong_shape(samples[0], recipe, "training")

    def build_layers(self, train: Loader) -> None:
        with explaining_errors("a training batch"):
            self.engine.build(train.make_batch(*train.sample()).inputs)

    def find_first_label(self, train: Loader) -> None:
        """Labels that end at the model's number of classes are numbered from 1."""
        engine = self.engine
        wanted = engine.loss_kind.targets
        if wanted == "values" or not (wanted or engine.has_accuracy):
            return
        labels = labels_of(train.examples)
        if labels is None or labels.min() < 1 or engine.loss_kind.ignored_label in labels:
            return
        with explaining_errors("a training batch"):
            scores, *others = leaves(engine.predict(train.make_batch(*train.sample()).inputs))
        if others:
            return
        count = class_count(scores, None)
        first = int(labels[0] - renumber_from_zero(labels, count, "the training data")[0])
        if self.classes and labels.max() - first >= len(self.classes):
            raise InputError(
                f"The labels run from {labels.min()} to {labels.max()}, and there are "
                f"{len(self.classes)} class names for the model's {count} classes. Number the "
                "labels from 0, or give each of the model's classes a name."
            )
        # A loss of the user's own gets the labels as they are, since it may allow for that.
        self.first_label, engine.first_label = (first, 0) if wanted else (0, first)

    def label_range(self, train: Loader) -> LabelRange | None:
        """Only the framework's own classification losses are known to need labels in a range."""
        if self.engine.loss_kind.targets != "classes":
            return None
        with explaining_errors("a training batch"):
            outputs = self.engine.predict(train.make_batch(*train.sample()).inputs)
        return LabelRange.of(self.engine, outputs, self.first_label)

    def _checked_tensors(self, loader: Loader, inputs: Any, what: str) -> NDArray[Any] | None:
        """Some of the images that the user has prepared, if the inputs are such."""
        images = prepared.images_in(inputs)
        # Each further sample of the user's own batches would start their loader's workers again.
        if images is not None and loader.examples is not None:
            images = prepared.images_in(loader.spread_sample()[0])
        if images is not None and self.recipe:
            prepared.check_values(images, self._as_the_model_takes(self.recipe), what)
        return images

    def _make_loader(self, data: Any, what: str) -> Loader:
        return Loader(
            data=data, examples=as_examples(data, what), batch_size=self.config.batch_size
        )

    def _make_transform(
        self, loader: Loader, inputs: Any, targets: Any, host: Device
    ) -> ImageTransform | None:
        if not (
            transforms.are_image_files(inputs) or (self.recipe and transforms.are_images(inputs))
        ):
            return None
        recipe = self._as_the_model_takes(transforms.require_recipe(self.recipe))
        if self.engine.own_detect and have_boxes_in_dicts(targets):
            raise InputError(
                "The recipe resizes the pictures, and cannot move boxes that are in dicts. Give "
                "each picture rows of class, x1, y1, x2, y2, or prepare the pictures as floats."
            )
        return ImageTransform.of(
            host,
            recipe,
            (inputs, targets) if loader.examples is None else loader.spread_sample(),
            is_detector=bool(self.detect),
            is_classifier=bool(self.suggested_task)
            or self.engine.loss_kind.targets in ("classes", "binary"),
        )

    def _as_the_model_takes(self, recipe: Preprocess) -> Preprocess:
        if self.engine.framework == "keras":  # Its export takes the recipe's own layout.
            return attrs.evolve(recipe, layout=self.engine.layout)
        return recipe

    def check_recipe(self, recipe: Preprocess) -> None:
        """For a bundle. Another size or fit is the user's choice, but not another scaling."""
        trained = self.recipe
        if not trained:
            if self.images_seen is not None:
                seen = self.images_seen
                prepared.check_values(seen, self._as_the_model_takes(recipe), "training")
            return
        new, old = ((*side.gain, *side.bias) for side in (recipe, trained))
        if recipe.channels != trained.channels or not np.allclose(new, old, rtol=1e-3):
            raise RecipeError(
                "This recipe has other channels, scale, mean or std than the one that the run was "
                "trained with. Leave out `preprocess`, or start from `run.recipe`."
            )

    def dry_run(self, train: Loader, val: Loader | None) -> set[str]:
        """Try a batch of each kind and size, with no update. Gives the names of the figures."""
        sample = train.sample()
        sizes = train.transform.resolutions if train.transform else None
        trials = {0: "a training batch"}  # by step
        if sizes:
            steps = range(0, sizes.period * len(sizes.sizes), sizes.period)
            trials = {step: f"a training batch of {sizes.at(step)}" for step in steps}
        names: set[str] = set()
        for step, description in trials.items():
            with explaining_errors(description):
                names.update(self.engine.dry_run(train.make_batch(*sample, step)))
        if val:
            batch = val.make_batch(*val.sample())
            with explaining_errors("a validation batch"):
                names |= {f"val_{name}" for name in self.engine.dry_run(batch)}
            if self.detect:
                self._add(Accumulator(self.detect, self.postprocess), batch)
        return names

    def check_export(self) -> None:
        """The graph is not compared with the model, since untrained weights may give near ties."""
        with self.engine.on_host():
            export_model(self.engine.model, self.example, self.recipe)

    def detections(self, loader: Loader) -> DetectionMetrics:
        """mAP cannot be averaged, so every process gets all the boxes."""
        assert self.detect
        accumulator = Accumulator(self.detect, self.postprocess)
        for batch in loader.batches():
            if batch.count:
                self._add(accumulator, batch)
        accumulator.images = [
            pair for part in loader.group.all_gather(accumulator.images) for pair in part
        ]
        return accumulator.metrics()

    def _add(self, accumulator: Accumulator, batch: Minibatch) -> None:
        outputs = NamedOutputs.of(named_leaves(self.engine.predict(batch.inputs)))
        if batch.labelled:
            accumulator.add_images(outputs, batch.labelled, batch.geometry)
        else:
            accumulator.add_tensors(outputs, batch.targets, self._image_size(batch.inputs))

    def _image_size(self, inputs: Any) -> Size | None:
        shapes = (tensor.shape for tensor in leaves(inputs) if hasattr(tensor, "shape"))
        if (shape := next((shape for shape in shapes if len(shape) == 4), None)) is None:
            return None
        layout = self._as_the_model_takes(self.recipe).layout if self.recipe else self.engine.layout
        height, width = shape[2:] if layout == "nchw" else shape[1:3]
        return Size(int(width), int(height))


def _check_same_numbers(names: Names, trained: Names, what: str) -> None:
    """A folder reader numbers the folders that it finds, so a missing one moves the rest."""
    if [name.casefold() for name in names] != [name.casefold() for name in trained[: len(names)]]:
        raise InputError(
            f"The {what} data numbers its classes as {brief(names)}, and the training data as "
            f"{brief(trained)}. Give both the same classes."
        )


def _device(spec: DeviceSpec, framework: Framework, has_quantisers: bool) -> TrainingDevice:
    backend = find_backend(spec)
    device = backend.training_device(framework, local_rank())
    if device is None and local_rank() == 0:
        _log.warning("%s cannot train, so this run trains on the host's CPU.", spec.name)
        if backend.quantised_only and not has_quantisers:
            _log.warning("For %s, this float model will need `anychip quantize`.", spec.name)
    return device or TrainingDevice()


def _half(asked: bool | str, device: TrainingDevice, spec: DeviceSpec) -> Half | None:
    if not asked:
        return None
    for half in device.halves:
        if asked in (True, half):
            return half
    raise ArgumentError(f"{spec} has no {asked}. Set mixed_precision to {device.halves[0]}.")


def _metrics_by_name(metrics: Any) -> dict[str, Any]:
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        pairs = [
            (getattr(metric, "name", None) or getattr(metric, "__name__", str(metric)), metric)
            for metric in listed
        ]
    names = ["loss", *(name for name, _ in pairs)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"Two figures are named {twice[0]!r}. Name the metrics, in a dict.")
    return dict(pairs)


def _monitored_metrics(callbacks: Any) -> dict[str, Any]:
    """ST's configs monitor accuracy and list no metrics, as ST always measures it."""
    names = {name.removeprefix("val_") for name in monitored(callbacks)}
    return {"accuracy": "accuracy"} if "accuracy" in names else {}


def _as_example(value: Any) -> Any:
    array = np.asarray(value.cpu() if hasattr(value, "is_cuda") else value)[:2]
    return array.astype(np.float32) if array.dtype == float else array


@contextlib.contextmanager
def explaining_errors(batch: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # The user's code can raise anything.
        lines = [line for line in str(error).splitlines() if "\x1b[1m" in line]  # Keras's bold one
        cause = (
            lines[0].replace("\x1b[1m", "").replace("\x1b[0m", "") if lines else first_line(error)
        )
        raise ModelError(
            f"The model and its loss do not run on {batch} ({type(error).__name__}: {cause}). "
            "Check the shapes and types that they take."
        ) from error
