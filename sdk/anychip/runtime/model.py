"""A model that is loaded on a device."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from anychip._support.checks import brief, choice, integer
from anychip.errors import ArgumentError, InputError
from anychip.runtime import predicting, sources, stacks
from anychip.runtime.batch import Batch
from anychip.runtime.outputs import Outputs
from anychip.runtime.pipeline import Pipeline
from anychip.runtime.predicting import Limits
from anychip.runtime.result import Result
from anychip.runtime.runner import Runner
from anychip.runtime.streaming import Stream

InputValue = sources.ImageSource | Iterable[sources.ImageSource] | Batch | ArrayLike
"""What one input of a model takes: an array or, with a recipe, an image, a list or a batch."""
Inputs = InputValue | tuple[InputValue, ...] | Mapping[str, InputValue]
"""One input's value, or the values of several inputs in order or by name."""


class Model:
    """A model that is loaded on a device.

    `Device.load` makes one. `predict` gives boxes, masks or classes, and `stream` gives them for
    the frames of videos. For the model's own arrays, call it on one input or one batch, or `map` it
    over many inputs. Threads may share it.

    Attributes:
        signature: The name, dtype and shape of each input and output.
        recipe: The `Preprocess` that turns images into its input, or None if it takes arrays.
        task: The `Task` that turns its outputs into a `Result`, or None.
        class_names: The name of each class by its index, or None if its bundle has none.
        fixed_batch: The only batch size that it takes, or None if that is left open.

    >>> model = device.load("resnet18.onnx", preprocess="recipe.yaml")
    >>> (logits,) = model("cat.jpg")
    >>> logits.shape
    (1, 1000)
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.signature = runner.signature
        self.recipe = runner.recipe
        self.task = runner.task
        self.class_names = runner.class_names
        self.fixed_batch = runner.fixed_batch

    def __repr__(self) -> str:
        return f"<Model ({self._runner.describe_inputs()}) on {self._runner.runtime.spec}>"

    def __call__(self, /, *inputs: Inputs, **named: InputValue) -> Outputs:
        """Run the model.

        With a recipe, the first input is an image, a list of images, or a `Batch` that was made
        with that recipe. An image is anything that `Device.preprocess` takes. A list may have any
        length, even if the model's batch size is fixed. An empty one gives outputs with no rows.

        Args:
            *inputs: The inputs in order, or one dict of them by name. An array must have the
                input's dtype and shape, with the batch axis.
            **named: Inputs by name.

        Returns:
            The output arrays, each with its batch axis.

        Raises:
            InputError: An input is missing, or has the wrong name, shape or dtype.
            FileError: An image file cannot be read.
            ImageError: An image is damaged, too large, or in a format that is not supported.
            ModelError: The model fails on these inputs.
            DeviceError: The device is closed, out of memory or at fault.

        >>> model = device.load("resnet18.onnx")
        >>> model(image=numpy.zeros((1, 3, 224, 224), "float32"))
        <Outputs logits: float32[1, 1000]>
        >>> model = device.load("resnet18.onnx", preprocess="recipe.yaml")
        >>> model(["cat.jpg", "street.jpg"])
        <Outputs logits: float32[2, 1000]>
        """
        return self._call(self._runner.bind(inputs, named), on_device=False)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: list[Any] | tuple[Any, ...] | Iterator[Any] | Batch, **limits: Unpack[Limits]
    ) -> list[Result]: ...

    @overload
    def predict(self, images: sources.ImageSource, **limits: Unpack[Limits]) -> Result: ...

    def predict(self, images: Any, **limits: Unpack[Limits]) -> Result | list[Result]:
        """Run the model, and turn its outputs into boxes, masks or classes by its task.

        Args:
            images: One image, which is anything that `Device.preprocess` takes, or several, such
                as those of `Image.crops`. They share batches where that is safe. A classifier with
                no recipe takes arrays in their place.
            **limits: `confidence`, `iou` or `max_boxes`, in place of the task's own.

        Returns:
            A `Result` for one image. For several, a list with one for each, which may be empty.

        Raises:
            ArgumentError: The model has no task, or a limit is wrong.
            ModelError: The outputs are not in the task's format, or are not finite.
            Error: Whatever a call raises for an image.

        >>> model = device.load("detector.onnx", task="auto")
        >>> model.predict("cat.jpg")
        <Result: cat 0.90>
        >>> model.predict(["cat.jpg", "street.jpg"], confidence=0.95)
        [<Result: nothing found>, <Result: nothing found>]
        """
        return predicting.predict(self._runner, images, limits)

    def result(self, outputs: Outputs, **limits: Unpack[Limits]) -> Result:
        """Turn the outputs for one input, as `map` gives them, into a `Result` as `predict` does.

        >>> model = device.load("detector.onnx", task="auto")
        >>> for outputs in model.map(["cat.jpg"]):
        ...     print(model.result(outputs).names)
        ['cat']
        """
        return predicting.result_of(self._runner, outputs, limits)

    def on_device(self, /, *inputs: Inputs, **named: InputValue) -> Outputs:
        """Run the model as a call does, but leave the outputs in a GPU's memory.

        Take them from there by DLPack, as with `torch.from_dlpack(outputs[0])`. On other devices
        they are NumPy arrays.
        """
        return self._call(self._runner.bind(inputs, named), on_device=True)

    def map(
        self,
        inputs: Iterable[Inputs],
        on_error: Literal["raise", "yield"] = "raise",
        *,
        batch_size: int | None = None,
    ) -> Iterator[Outputs]:
        """Run the model on each of a stream of inputs, in batches where that is safe.

        The next batch is decoded while this one runs, and no more is read ahead. Each input gets
        the answer that a call gives it, so inputs share a batch only where the model's graph shows
        that the rows of a batch are independent.

        Args:
            inputs: Any iterable, which may be endless. An input is an image, or an array with or
                without its batch axis. For a model with several inputs it is a tuple or a dict.
            on_error: With "raise", an input that fails ends the map. With "yield", it gives an
                `Outputs` whose `error` is set, and the rest go on.
            batch_size: The most inputs in a batch. The default is the device's. A model with a
                fixed batch size uses its own.

        Yields:
            One `Outputs` for each input, in order, with a batch axis of 1.

        Raises:
            ArgumentError: `inputs` is not an iterable of inputs, or another argument is wrong.
            DeviceError: The device is closed or at fault. This ends the map in either mode.
            Error: With "raise", whatever a call raises for an input, after the earlier outputs.

        >>> model = device.load("resnet18.onnx", preprocess="recipe.yaml")
        >>> for outputs in model.map(["cat.jpg", "missing.jpg"], on_error="yield"):
        ...     print(outputs.error or outputs[0].shape)
        (1, 1000)
        Cannot read missing.jpg: No such file or directory. Check the path.
        """
        runner = self._runner
        keep_going = choice("on_error", on_error, ("raise", "yield")) == "yield"
        is_single = (
            sources.is_one_image(inputs) if runner.image else isinstance(inputs, str | bytes)
        )
        if is_single or not isinstance(inputs, Iterable) or isinstance(inputs, Mapping):
            raise ArgumentError(f"map takes a list or an iterator of inputs, not {brief(inputs)}.")
        return Pipeline(runner, self._batch_size(batch_size), keep_going).outputs(inputs)

    def stream(
        self,
        *sources: Iterable[Inputs],
        on_error: Literal["raise", "yield"] = "raise",
        batch_size: int | None = None,
        **limits: Unpack[Limits],
    ) -> Generator[Result, None, None]:
        """Run the model on videos or any sources of images, and give each result once it is ready.

        The sources take turns, and each keeps its order. A batch is whatever is ready, so a source
        that has no frame holds up no other. A live source is asked for its newest frame when the
        model is free. Any other is read a little ahead, on a thread of its own, and loses nothing.

        Leaving the loop ends the stream. It closes no video, but one that nothing else refers to
        then closes by itself, as in `model.stream(device.video(url))`.

        Args:
            *sources: Videos from `Device.video`, or any iterables of what `map` takes. One whose
                `live` attribute is true counts as live, as does one that gives a camera's frames.
            on_error: With "raise", a frame or a source that fails ends the stream. With "yield",
                it gives a `Result` whose `error` is set, and the rest go on. A camera that is
                reconnecting has not failed.
            batch_size: The most frames in a batch, as for `map`.
            **limits: `confidence`, `iou` or `max_boxes`, in place of the task's own.

        Yields:
            A `Result` for each frame. Its `source` is the frame, and its `source_index` tells which
            source gave it. If the model has no task, it has `outputs` and no boxes or classes.

        Raises:
            ArgumentError: A source is a path, a URL or one image, or another argument is wrong.
            DeviceError: The device is closed or at fault. This ends the stream in either mode.
            Error: With "raise", whatever a source or a call raises, after that source's earlier
                results.

        >>> model = device.load("detector.onnx", task="auto")
        >>> for result in model.stream(["cat.jpg", "street.jpg"]):
        ...     print(result.source_index, result.source, result.names)
        0 cat.jpg ['cat']
        0 street.jpg ['cat']
        """
        keep_going = choice("on_error", on_error, ("raise", "yield")) == "yield"
        size = self._batch_size(batch_size)
        return Stream(self._runner, sources, size, keep_going, limits).results()

    def run_each(self, inputs: InputValue) -> Outputs:
        """Run a model of one input on any number of rows or images, whatever its batch size.

        Args:
            inputs: An array with a row for each input or, with a recipe, a list of images or a
                `Batch`. With a recipe, an array of floats is taken to be preprocessed already.

        Returns:
            Outputs with a row for each input, which is the answer that the input gets alone.

        Raises:
            InputError: The model has several inputs, or the array has the wrong shape or dtype.
            ArgumentError, FileError, ImageError: An image cannot be read.
            ModelError: An output's shape changes from one input to the next.

        >>> model = device.load("resnet18.onnx")
        >>> model.run_each(numpy.zeros((3, 3, 224, 224), "float32"))[0].shape
        (3, 1000)
        """
        runner = self._runner
        ((name, value),) = runner.bind((inputs,), {}).items()
        if _is_empty(value) and runner.image:
            return self(value)
        if isinstance(value, Batch):
            runner.check_recipe(value)
            sides = runner.side_inputs([geometry.steps[-1] for geometry in value.geometry])
            arrays = runner.call_by_row({name: value.numpy(), **sides})
            return Outputs(runner.names, arrays, value.geometry, value.source)
        if not runner.image or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            array = runner.to_tensor(runner.inputs[name], value)
            return Outputs(runner.names, runner.call_by_row({name: array}))
        images = sources.as_list(value)
        if runner.shares_runs:
            return self(images)
        results = [self([image]) for image in images]
        geometry = tuple(result.geometry[0] for result in results)
        return Outputs(runner.names, runner.join_outputs(results, 1), geometry, tuple(images))

    def _batch_size(self, wanted: int | None) -> int:
        """For `map` and `stream`."""
        runner = self._runner
        with runner.runtime.lifetime:
            size = runner.runtime.driver.capabilities.batch_size
        if wanted is not None:
            size = integer("batch_size", wanted, 1)
        size = runner.fixed_batch or size
        return size if size == 1 or runner.shares_runs else 1

    def _call(self, values: dict[str, Any], on_device: bool) -> Outputs:
        runner = self._runner
        if runner.image and _is_empty(values[runner.image.name]):
            with runner.runtime.lifetime:
                return runner.empty_outputs()
        if runner.image and not isinstance(values[runner.image.name], Batch):
            return self._call_on_images(values.pop(runner.image.name), values, on_device)
        return runner.call(values, on_device)

    def _call_on_images(self, images: Any, others: Mapping[str, Any], on_device: bool) -> Outputs:
        runner = self._runner
        if runner.image and not others and (batch := self._as_one_job(images)):
            return runner.call({runner.image.name: batch}, on_device)
        image_jobs = [runner.make_job(source) for source in sources.as_list(images)]
        arrays = {
            name: runner.to_tensor(runner.inputs[name], value) for name, value in others.items()
        }
        for name, array in arrays.items():
            runner.inputs[name].check_shape(array.shape, any_batch=runner.batched)
            if runner.batched and array.shape[0] != len(image_jobs):
                raise InputError(
                    f"Input {name!r} has {array.shape[0]} rows for {len(image_jobs)} images. "
                    "Give it one for each."
                )
        geometry = tuple(image.geometry for image in image_jobs)
        originals = tuple(image.source for image in image_jobs)
        count = len(image_jobs)
        step = self._images_per_run(count)
        if step == count and runner.fixed_batch in (None, count):
            results = runner.run(runner.prepare(image_jobs, arrays, count).inputs, on_device)
            return Outputs(runner.names, results, geometry, originals)
        if on_device:
            if count > step:
                raise InputError(f"The model runs {step} at a time. Give on_device no more images.")
            results = runner.run_by_rows(runner.prepare(image_jobs, arrays, count), True)
            unpadded = [result[:count] for result in results]
            return Outputs(runner.names, unpadded, geometry, originals)

        parts = []
        for part in runner.split(count, step):
            part_arrays = runner.take_rows(arrays, part.rows) if runner.batched else arrays
            part_jobs = [image_jobs[row] for row in part.rows]
            prepared = runner.prepare(part_jobs, part_arrays, len(part.rows))
            parts.append([output[: len(part.rows)] for output in runner.run_by_rows(prepared)])
        joined = [np.concatenate(output) for output in zip(*parts, strict=True)]
        return Outputs(runner.names, joined, geometry, originals)

    def _as_one_job(self, images: Any) -> Batch | None:
        """If they are frames on the chip that are alike, and the model takes them in one run."""
        runner = self._runner
        runtime, recipe = runner.runtime, runner.recipe
        with runtime.lifetime:
            stack = stacks.find(runtime, images)
            if not stack or not recipe or runner.adapted_recipe != recipe:
                return None
            count = len(stack)
            if runner.fixed_batch not in (None, count) or self._images_per_run(count) != count:
                return None
            return stacks.preprocess(runtime, stack, images, recipe)

    def _images_per_run(self, count: int) -> int:
        """A list is the model's own batch, which may be the frames of a clip, where it can be."""
        runner = self._runner
        if runner.batched and runner.signature.rows == "shared scale":
            return 1
        if runner.fixed_batch in (None, count):
            return count
        return (runner.fixed_batch or count) if runner.shares_runs else 1


def _is_empty(images: object) -> bool:
    return isinstance(images, list | tuple | Batch) and not images


def runner_of(model: Model) -> Runner:
    """For `compare` and `bench`, which look at the steps of a call one at a time."""
    return model._runner
