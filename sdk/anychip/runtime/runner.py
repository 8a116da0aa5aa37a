"""The steps of running a model, which a plain call and `model.map` share."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.batching import BatchPart, split_batch
from anychip._support.checks import known_keys
from anychip._support.trace import is_tracing, span
from anychip.bundles.bundle import Bundle, with_analysis
from anychip.errors import BundleError, InputError, ModelError
from anychip.graphs.signature import Rows, Signature, TensorSpec
from anychip.hal import Executable, Job, Tensor
from anychip.imaging.geometry import Placement
from anychip.imaging.pixels import Pixels
from anychip.imaging.recipe import Preprocess
from anychip.runtime import sources
from anychip.runtime.batch import Batch
from anychip.runtime.dispatch import Runtime
from anychip.runtime.outputs import Outputs
from anychip.runtime.sources import ImageJob
from anychip.tasks import side_inputs
from anychip.tasks.task import Task


@attrs.frozen
class PreparedBatch:
    inputs: Mapping[str, Tensor]
    image_jobs: Sequence[ImageJob]
    rows: int  # in the batch, padding included


class Runner:
    """Checks a loaded model's inputs, cuts and pads them into batches, and runs it."""

    def __init__(
        self,
        runtime: Runtime,
        model: Executable,
        signature: Signature,
        recipe: Preprocess | None,
        *,
        task: Task | None = None,
        class_names: list[str] | None = None,
        find_rows: Callable[[], Rows] = lambda: "dependent",  # where the signature does not say
    ) -> None:
        self.runtime = runtime
        self.signature = signature
        self.recipe = recipe
        self.task = task
        self.class_names = list(task.names) if task and task.names else class_names
        self._find_rows = find_rows
        if model.fallback_reason:
            runtime.check_fallback("run", model.fallback_reason)
        self._held = runtime.lifetime.hold(model)
        self.adapted_recipe = model.adapt(recipe) if recipe else None
        self.image = signature.image_input(self.recipe) if self.recipe else None
        in_call_order = sorted(signature.inputs, key=lambda spec: spec is not self.image)
        self._side_inputs = side_inputs.side_inputs(task, signature) if recipe else []
        self.inputs = {spec.name: spec for spec in in_call_order if spec not in self._side_inputs}
        self._specs = {spec.name: spec for spec in signature.inputs}
        self.names = tuple(spec.name for spec in signature.outputs)
        self.batched = signature.batch is not None
        # The model's own batch size, if it has one. Shorter batches are padded to it.
        first = next(iter(self.image.shape or ()), None) if self.image else signature.batch
        self.fixed_batch = first if isinstance(first, int) else None

    @classmethod
    def of_bundle(cls, runtime: Runtime, bundle: Bundle) -> "Runner":
        target = runtime.backend.target()
        if bundle.target != target:
            advice = f"anychip compile MODEL --backend {runtime.spec} -o BUNDLE"
            advice += " (MODEL can be this bundle)." if bundle.manifest.source else "."
            if bundle.target.backend != target.backend:
                advice += f" Or open {bundle.target.spec}."
            raise BundleError(
                f"{bundle.name} was compiled for {bundle.target}, and this device is {target}. "
                f"Compile it for this one: {advice}"
            )
        with span("operation", "load"):
            bundle = with_analysis(bundle)
            model = runtime.driver.load(bundle)
            task, names = bundle.task, bundle.class_names
            signature = bundle.signature
            return cls(runtime, model, signature, bundle.recipe, task=task, class_names=names)

    @functools.cached_property
    def shares_runs(self) -> bool:
        """Whether inputs may share a batch, and each still get the answer that it gets alone."""
        if not self.batched:
            return False
        return self.fixed_batch == 1 or (self.signature.rows or self._find_rows()) == "independent"

    def describe_inputs(self) -> str:
        return ", ".join(f"{name}: {spec}" for name, spec in self.inputs.items())

    def bind(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments by input name."""
        first = inputs[0] if len(inputs) == 1 else None
        if isinstance(first, dict):
            inputs, named = (), {**first, **named}
        values = dict(zip(self.inputs, inputs, strict=False))
        if named:
            known_keys("input", named, self.inputs, InputError)
            values.update(named)
        if not len(values) == len(inputs) + len(named) == len(self.inputs):
            missing = [name for name in self.inputs if name not in values]
            problem = f"lacks {', '.join(missing)}" if missing else "has too many inputs"
            advice = ", and several images as one list" if self.image else ""
            raise InputError(
                f"The call {problem}. The model takes ({self.describe_inputs()}). "
                f"Pass each input once{advice}."
            )
        return values

    def to_numpy(self, spec: TensorSpec, value: Any) -> NDArray[Any]:
        tensor = self.runtime.from_dlpack(value)
        return spec.as_array(value if tensor is None else tensor)

    def to_tensor(self, spec: TensorSpec, value: Any, copy: bool = False) -> Any:
        """An array on the chip stays there, unless it must be copied and the driver cannot."""
        tensor = self.runtime.from_dlpack(value)
        if tensor is not None and tensor.shape and tensor.dtype == spec.dtype:
            if not copy:
                return tensor
            with self.runtime.lifetime:
                if (kept := self.runtime.driver.join([tensor])) is not None:
                    return kept
        array = spec.as_array(value if tensor is None else tensor)
        return array.copy() if copy else array

    def with_batch_axis(self, spec: TensorSpec, value: Any) -> NDArray[Any]:
        array: NDArray[Any] = add_batch_axis(spec, self.to_numpy(spec, value))
        return array

    def join(self, parts: Sequence[Any]) -> Any:
        """Along the first axis, and on the chip if any of them is there and the driver can."""
        if not all(isinstance(part, np.ndarray) for part in parts):
            with self.runtime.lifetime:
                if (joined := self.runtime.driver.join(parts)) is not None:
                    return joined
        return np.concatenate([np.asarray(part) for part in parts])

    def take_rows(self, arrays: Mapping[str, Any], rows: list[int]) -> dict[str, Any]:
        def take(array: Any) -> Any:
            if isinstance(array, np.ndarray):
                return array[rows]
            return self.join([array[row : row + 1] for row in rows])

        return {name: take(array) for name, array in arrays.items()}

    def make_job(self, source: Any, taken: Any = None) -> ImageJob:
        assert self.recipe
        return sources.make_job(self.runtime, self.recipe, source, taken)

    def prepare(
        self, image_jobs: Sequence[ImageJob], arrays: Mapping[str, NDArray[Any]], count: int
    ) -> PreparedBatch:
        """The inputs for `count` items, padded to the model's batch size."""
        padding = (self.fixed_batch or count) - count
        inputs: dict[str, Tensor] = dict(arrays)
        if padding and self.batched:
            (part,) = self.split(count, count)
            inputs = self.take_rows(arrays, part.padded)
        if self.image and self.recipe:
            jobs = [image.job for image in image_jobs]
            if padding and not self.shares_runs:  # Blank images could change the answer.
                jobs += [jobs[-1]] * padding
            elif padding:
                size = self.recipe.size
                blank = Pixels.of(np.zeros((size.height, size.width, 3), np.uint8), "rgb")
                jobs += [Job(blank, Placement.unchanged(size), padding=True)] * padding
            inputs[self.image.name] = self.preprocess(jobs)
            if self._side_inputs:
                inputs |= self.side_inputs([job.placement for job in jobs])
        return PreparedBatch(inputs, image_jobs, count + padding)

    def side_inputs(self, placements: Sequence[Placement]) -> dict[str, NDArray[Any]]:
        """The inputs that the task fills in, with a row for each image."""
        return {spec.name: side_inputs.fill(spec, placements) for spec in self._side_inputs}

    def preprocess(self, jobs: Sequence[Job[Any]]) -> Tensor:
        assert self.adapted_recipe
        with self.runtime.lifetime:
            return self.runtime.preprocess(jobs, self.adapted_recipe, self._held.value)

    def check_recipe(self, batch: Batch) -> None:
        if self.recipe and batch.recipe != self.recipe:
            raise InputError(
                "The batch was made with another recipe than the model's. Use "
                "device.preprocess(images, model.recipe), or pass the images themselves."
            )

    def call(self, values: Mapping[str, Any], on_device: bool = False) -> Outputs:
        """Run on bound inputs that are ready: arrays, and batches that a device has made."""
        inputs = {}
        batch = None
        for name, value in values.items():
            spec = self._specs[name]
            if isinstance(value, Batch):
                if spec is self.image:
                    self.check_recipe(value)
                batch = batch or value
                fits = value.dtype == spec.dtype
                value = value._tensor_for(self.runtime) if fits else spec.as_array(value)
            elif type(value) is np.ndarray or (tensor := self.runtime.from_dlpack(value)) is None:
                value = spec.as_array(value)
            else:
                spec.check_dtype(tensor.dtype)
                value = tensor
            spec.check_shape(value.shape)
            inputs[name] = value
        if self._side_inputs:
            inputs = self.side_inputs(self._placements_of(batch, inputs)) | inputs
        if batch:
            return Outputs(self.names, self.run(inputs, on_device), batch.geometry, batch.source)
        return Outputs(self.names, self.run(inputs, on_device))

    def _placements_of(self, batch: Batch | None, inputs: Mapping[str, Any]) -> list[Placement]:
        """An array that was prepared elsewhere is taken to have no border."""
        assert self.image
        assert self.recipe
        if batch:
            return [geometry.steps[-1] for geometry in batch.geometry]
        return [Placement.unchanged(self.recipe.size)] * int(inputs[self.image.name].shape[0])

    def empty_outputs(self) -> Outputs:
        """The outputs for no inputs. Each has no rows, and 0 for any other open length."""
        arrays = []
        for spec in self.signature.outputs:
            sides = [side if isinstance(side, int) else 0 for side in (spec.shape or ())[1:]]
            arrays.append(np.empty([0, *sides], spec.dtype))
        return Outputs(self.names, arrays)

    def call_in_parts(self, arrays: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """As `call`, on any number of rows, whatever the model's own batch size."""
        if not (self.batched and self.fixed_batch) or _count_rows(arrays) == self.fixed_batch:
            return list(self.call(arrays))
        return self.call_by_row(arrays)

    def call_by_row(self, arrays: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Each row is an input of its own, and gets the answer that it gets alone."""
        count = _count_rows(arrays)
        step = (self.fixed_batch or count) if self.shares_runs else 1
        if self.batched and step == count and self.fixed_batch in (None, count):
            return list(self.call(arrays))
        parts = self.split(count, step)
        results = [self.call(self.take_rows(arrays, part.padded)) for part in parts]
        return [output[:count] for output in self.join_outputs(results, step)]

    def join_outputs(self, results: Sequence[Outputs], step: int) -> list[NDArray[Any]]:
        """The outputs of calls on `step` inputs each, with a row for each input."""
        joined = []
        for name, *arrays in zip(self.names, *results, strict=True):
            if len({array.shape for array in arrays}) > 1:
                raise ModelError(f"Output {name!r} changes its shape, so it has no row per input.")
            if self.batched or arrays[0].shape[:1] == (1,):
                joined.append(np.concatenate([array[:step] for array in arrays]))
            else:
                joined.append(np.stack(arrays))
        return joined

    def split(self, count: int, step: int) -> Iterator[BatchPart]:
        """Parts of `step` rows, each padded to the model's own batch size if it has one."""
        return split_batch(range(count), step, [self.fixed_batch] if self.fixed_batch else [])

    def run(self, inputs: Mapping[str, Tensor], on_device: bool = False) -> Sequence[Any]:
        with self.runtime.lifetime:
            self.runtime.count("run")
            model = self._held.value
            if model.fallback_reason:
                self.runtime.count_fallback("run", model.fallback_reason)
            run = model.run_on_device if on_device else model.run
            if not is_tracing():  # Even an idle span shows in the time of a tiny model.
                return run(inputs)
            with span("operation", "run"):
                return run(inputs)

    def run_by_rows(self, prepared: PreparedBatch, on_device: bool = False) -> Sequence[Any]:
        """Outputs that can be cut along their first axis, one row for each item."""
        results = self.run(prepared.inputs, on_device)
        for name, array in zip(self.names, results, strict=True):
            if array.shape[:1] != (prepared.rows,):
                raise ModelError(
                    f"Output {name!r} has shape {list(array.shape)} for a batch of "
                    f"{prepared.rows}, so it cannot be split by input. "
                    f"Call the model with exactly {prepared.rows} at a time."
                )
        return results


def add_batch_axis(spec: TensorSpec, array: Any) -> Any:
    """If it has the shape of one row."""
    return array[None] if spec.shape and len(array.shape) == len(spec.shape) - 1 else array


def _count_rows(arrays: Mapping[str, NDArray[Any]]) -> int:
    counts = {array.shape[0] if array.shape else 0 for array in arrays.values()}
    if len(counts) != 1:
        raise InputError(f"The inputs have {sorted(counts)} rows. Give each the same number.")
    if 0 in counts:
        raise InputError("The input has no rows. Give it at least one.")
    return counts.pop()
