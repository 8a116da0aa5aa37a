"""A run's model, device and data, checked against each other before the first step."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from anychip._checks import brief, first_line
from anychip.device import Device
from anychip.errors import ArgumentError, Error, ModelError
from anychip.frameworks import Framework, is_quantised
from anychip.hal import Half, TrainingDevice
from anychip.recipe import Preprocess, RecipeSource, as_recipe
from anychip.registry import find_backend
from anychip.spec import DeviceSpec
from anychip.training import pictures
from anychip.training.config import Config
from anychip.training.config.images import Flips, Resolutions, recipe_of
from anychip.training.config.keys import Keys
from anychip.training.detection import DetectionData, Postprocess
from anychip.training.detection.scoring import Detect, Several, Tally
from anychip.training.engines import Engine, Setup, engine_for
from anychip.training.examples import as_examples
from anychip.training.feed import Feed, Minibatch
from anychip.training.group import Group, is_one_of_several, local_rank
from anychip.training.metrics import DetectionMetrics
from anychip.training.pictures import Pictures
from anychip.training.trees import mapped, named_leaves

_log = logging.getLogger(__name__)


@attrs.define(eq=False)
class Plan:
    engine: Engine
    spec: DeviceSpec
    config: Config
    detect: Detect | None
    postprocess: Postprocess
    recipe: Preprocess | None = None  # for the bundle
    example: Any = None  # to export with, where there is no recipe
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        keys: Keys,
        loss: Any,
        metrics: Any,
        detect: Detect | None,
        backend: str | DeviceSpec | None,
    ) -> "Plan":
        kind, config, spec = engine_for(model), Config.of(keys), DeviceSpec.parse(backend)
        if is_one_of_several() and kind.framework != "torch":
            raise ArgumentError(
                f"Only torch trains in several processes. Start {kind.framework} without torchrun."
            )
        if not (detect is None or callable(detect)):
            raise ArgumentError(f"detect must be a function of the outputs, not {brief(detect)}.")
        if isinstance(loss, type):
            raise ArgumentError(f"loss is a class. Pass an instance: {loss.__name__}().")
        device = _device(spec, kind.framework, model)
        setup = Setup(
            loss=loss,
            metrics=_named(config.metrics if metrics is None else metrics),
            optimizer=config.optimizer,
            half=_half(config.mixed_precision, device, spec),
            device=device,
            group=Group.joined(device.process_group),
        )
        postprocess = Postprocess.of(keys) if detect else Postprocess()
        return cls(kind(model, setup), spec, config, detect, postprocess)

    @property
    def threads(self) -> int | None:
        return self.engine.setup.device.threads

    def training(self, data: Any, keys: Keys, given: RecipeSource | None, host: Device) -> Feed:
        """It settles the recipe, as only the data shows whether the config's applies."""
        engine, config = self.engine, self.config
        needed = engine.fewest_examples * engine.group.size
        if engine.group.size > 1 and config.batch_size < needed:
            raise ArgumentError(f"The processes share batch_size. Make it {needed} or more.")
        feed = attrs.evolve(
            self._feed(data, "training"),
            seed=config.seed,
            group=engine.group,
            fewest=engine.fewest_examples,
        )
        self.classes = data.classes if isinstance(data, DetectionData) else None
        self.recipe = None if given is None else as_recipe(given)
        inputs, targets = feed.sample()
        if pictures.are_pictures(inputs):
            self.recipe = self.recipe or recipe_of(keys, engine.layout, engine.input_shape)
        if not (made := self._pictures(inputs, host)):
            self.example = None if self.recipe else mapped(_as_example, inputs)
            return feed
        resolutions, flips = Resolutions.of(keys), Flips.of(keys)
        if resolutions and feed.steps is None:
            raise ArgumentError("random_periodic_resizing needs data that has a length.")
        flips = flips if flips and pictures.can_be_flipped(targets) else None
        return attrs.evolve(feed, pictures=attrs.evolve(made, resolutions=resolutions, flips=flips))

    def held_out(self, data: Any, what: str, host: Device) -> Feed:
        if isinstance(data, DetectionData) and self.classes:
            data = data.with_classes(self.classes)  # A split may lack a class.
        feed = self._feed(data, what)
        return attrs.evolve(feed, pictures=self._pictures(feed.sample()[0], host))

    def _feed(self, data: Any, what: str) -> Feed:
        return Feed(data=data, examples=as_examples(data, what), batch_size=self.config.batch_size)

    def _pictures(self, inputs: Any, host: Device) -> Pictures | None:
        if not (
            pictures.are_picture_files(inputs) or (self.recipe and pictures.are_pictures(inputs))
        ):
            return None
        recipe = pictures.needed(self.recipe)
        if self.engine.framework == "keras":  # Its export takes the recipe's own layout.
            recipe = attrs.evolve(recipe, layout=self.engine.layout)
        return Pictures(host, recipe)

    def rehearse(self, train: Feed, val: Feed | None) -> set[str]:
        """Try a batch of each kind and size, with no update. Gives the names of the figures."""
        sample, sizes = train.sample(), train.pictures and train.pictures.resolutions
        names: set[str] = set()
        for step in range(0, sizes.period * len(sizes.sizes), sizes.period) if sizes else [0]:
            with _explained(
                f"a training batch of {sizes.at(step)}" if sizes else "a training batch"
            ):
                names |= self.engine.rehearse(train.made(*sample, step)).keys()
        if val:
            batch = val.made(*val.sample())
            with _explained("a validation batch"):
                names |= {f"val_{name}" for name in self.engine.rehearse(batch)}
            if self.detect:
                self._add(Tally(self.detect, self.postprocess), batch)
        return names

    def detections(self, feed: Feed) -> DetectionMetrics:
        """mAP cannot be averaged, so every process gets all the boxes."""
        assert self.detect
        tally = Tally(self.detect, self.postprocess)
        for batch in feed.batches():
            if batch.count:
                self._add(tally, batch)
        tally.images = [each for part in feed.group.gathered(tally.images) for each in part]
        return tally.metrics()

    def _add(self, tally: Tally, batch: Minibatch) -> None:
        outputs = Several.of(named_leaves(self.engine.predict(batch.inputs)))
        if batch.labelled:
            tally.add_pictures(outputs, batch.labelled, batch.geometry)
        else:
            tally.add_tensors(outputs, batch.targets)


def _device(spec: DeviceSpec, framework: Framework, model: Any) -> TrainingDevice:
    backend = find_backend(spec)
    device = backend.training_device(framework, local_rank())
    if device is None and local_rank() == 0:
        _log.warning("%s cannot train, so this run trains on the host's CPU.", spec.name)
        if backend.takes_qonnx and not is_quantised(model):
            _log.warning("This model will not compile for %s, which takes Brevitas's.", spec.name)
    return device or TrainingDevice()


def _half(asked: bool | str, device: TrainingDevice, spec: DeviceSpec) -> Half | None:
    if not asked:
        return None
    for half in device.halves:
        if asked in (True, half):
            return half
    raise ArgumentError(f"{spec} has no {asked}. Set mixed_precision to {device.halves[0]}.")


def _named(metrics: Any) -> dict[str, Any]:
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        pairs = [(getattr(m, "name", None) or getattr(m, "__name__", str(m)), m) for m in listed]
    names = ["loss", *(name for name, _ in pairs)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"Two figures are named {twice[0]!r}. Name the metrics, in a dict.")
    return dict(pairs)


def _as_example(value: Any) -> Any:
    array = np.asarray(value.cpu() if hasattr(value, "is_cuda") else value)[:2]
    return array.astype(np.float32) if array.dtype == float else array


@contextlib.contextmanager
def _explained(batch: str) -> Iterator[None]:
    try:
        yield
    except Error:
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
