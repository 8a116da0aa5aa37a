"""From whatever a user gives as calibration to the arrays of one call after another."""

import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from anychip._support import array_files
from anychip._support.checks import brief
from anychip._support.files import StrPath
from anychip.errors import ArgumentError, FileError, ImageError, InputError, RecipeError
from anychip.evaluation import input_files, video_inputs
from anychip.evaluation.labelled_npz import LabelledData, is_labelled
from anychip.graphs.signature import TensorSpec
from anychip.imaging import scaling
from anychip.runtime import sources
from anychip.runtime.batch import Batch
from anychip.runtime.device import Device
from anychip.runtime.runner import Runner
from anychip.runtime.video import Video

Array = NDArray[Any]
Calibration = StrPath | sources.ImageSource | ArrayLike | Mapping[str, Any] | Iterable[Any]
"""A folder, a file, a video, images or arrays, or a list of any of those."""

MOST_INPUTS = 1000  # Ranges have settled long before.
_MOST_FRAMES = 300  # of all videos together
_FEWEST_FRAMES = 10  # of each
_LIVE_SECONDS = 0.2  # between the frames that are taken from a camera
_MOST_NAMED = 3
_MOST_CHANNELS = 4  # Past that, an array of three axes is a stack of gray images.
_log = logging.getLogger(__name__)


@attrs.frozen(eq=False)
class Sample:
    """The arrays of one call, by input name."""

    name: str
    arrays: Mapping[str, Array]


@attrs.define
class Reader:
    """Reads one input at a time. `runner` is the float model's, on the device `cpu`."""

    cpu: Device
    runner: Runner
    unreadable: list[str] = attrs.field(factory=list)
    _count: int = 0

    def read(self, calibration: Calibration) -> Iterator[Sample]:
        """Lists come shuffled, always alike, so that any stretch is a fair sample of the whole."""
        samples = self._from_any(calibration, "the calibration", _MOST_FRAMES)
        for sample in itertools.islice(samples, MOST_INPUTS):
            self._count += 1
            yield sample
        if not self.unreadable:
            return
        causes = " ".join(self.unreadable[:_MOST_NAMED])
        total = self._count + len(self.unreadable)
        if len(self.unreadable) > self._count:
            raise ImageError(f"{len(self.unreadable)} of {total} images cannot be read. {causes}")
        _log.warning(
            "Calibration leaves out %d of %d images. %s", len(self.unreadable), total, causes
        )

    def _from_any(self, given: Any, name: str, frames: int) -> Iterator[Sample]:
        if isinstance(given, str | os.PathLike):
            yield from self._from_path(os.fspath(given), frames)
        elif isinstance(given, Video):
            yield from self._from_video(given, frames)
        elif isinstance(given, Batch):
            self.runner.check_recipe(given)
            yield from self._from_inputs((given.numpy(),), name)
        elif isinstance(given, Mapping):
            yield from self._from_inputs((dict(given),), name)
        elif self._is_one_call(given):
            yield from self._from_inputs(given, name)
        elif _holds_numbers(given) or sources.is_one_image(given):
            yield from self._from_inputs((given,), name)
        elif isinstance(given, Iterable):
            items: Iterable[tuple[int, Any]] = enumerate(given)
            if isinstance(given, Sequence):
                items = ((index, given[index]) for index in _shuffled(len(given)))
                frames = max(frames // max(1, len(given)), _FEWEST_FRAMES)
            for index, item in items:
                yield from self._from_any(item, f"input {index}", frames)
        else:
            raise ArgumentError(
                f"Calibration is a folder, a video, images or arrays, not {brief(given)}."
            )

    def _is_one_call(self, given: object) -> bool:
        return isinstance(given, tuple) and len(given) == len(self.runner.inputs) > 1

    def _from_path(self, path: str, frames: int) -> Iterator[Sample]:
        if not path:  # as from an unset shell variable
            raise ArgumentError("The calibration's path is empty. Name a folder or a file.")
        if not (os.path.exists(path) or video_inputs.is_remote_or_camera(path)):
            raise FileError(f"Cannot read {path}: No such file or directory. Check the path.")
        files = input_files.find([path])
        for index in _shuffled(len(files)):
            file = files[index]
            if input_files.is_array_file(file.path):
                yield from self._from_array_file(file.path)
            elif file.is_video:
                self._require_recipe()
                with self.cpu.video(file.path) as video:
                    yield from self._from_video(video, frames)
            else:
                yield from self._from_inputs((file.path,), file.path)

    def _from_array_file(self, path: str) -> Iterator[Sample]:
        if is_labelled(path) and len(self.runner.inputs) == 1:
            (spec,) = self.runner.inputs.values()
            given: Any = LabelledData.load(path, spec, self.runner.recipe).inputs
        else:
            given = array_files.read_arrays(path, "Save it with numpy.save.")
            if len(given) == len(self.runner.inputs) == 1:  # Its name says nothing then.
                (given,) = given.values()
        if isinstance(given, np.ndarray) and not _holds_numbers(given):
            raise InputError(f"{path} holds {given.dtype}. Save the model's inputs as numbers.")
        yield from self._from_inputs((given,), path)

    def _length(self, video: Video) -> int | None:
        if video.frame_count or video.live or not os.path.isfile(video.name):
            return video.frame_count
        with self.cpu.video(video.name, on_error="skip") as again:
            return sum(1 for _ in again)

    def _from_video(self, video: Video, wanted: int) -> Iterator[Sample]:
        """Frames from the whole of a file. Where the end is unknown, they are a little apart."""
        self._require_recipe()
        count = self._length(video)
        step = math.ceil(count / wanted) if count else 1
        taken, due = 0, 0.0
        for frame in itertools.islice(video, 0, None, step):
            if count or frame.time >= due:
                yield from self._from_inputs((frame,), f"{video.name}, frame {frame.index}")
                taken, due = taken + 1, frame.time + _LIVE_SECONDS
            if taken == wanted:
                return

    def _from_inputs(self, inputs: tuple[Any, ...], name: str) -> Iterator[Sample]:
        """`inputs` are a call's, and may have any number of rows."""
        runner = self.runner
        if not (isinstance(inputs[0], dict) or all(map(_holds_numbers, inputs))):
            self._require_recipe()
        values = runner.bind(inputs, {})
        rows = {key: self._rows(runner.inputs[key], value, name) for key, value in values.items()}
        counts = {len(value) for value in rows.values()}
        if len(counts) > 1:
            raise InputError(f"The inputs have {sorted(counts)} rows. Give each the same number.")
        count = counts.pop()
        for index in _shuffled(count):
            label = f"{name}[{index}]" if count > 1 else name
            try:
                yield self._sample({key: value[index] for key, value in rows.items()}, label)
            except (ImageError, FileError) as error:
                self.unreadable.append(str(error) if label in str(error) else f"{label}: {error}")

    def _rows(self, spec: TensorSpec, value: Any, name: str) -> Sequence[Any] | Array:
        """For each call, an image or an array that has the input's own number of axes."""
        runner = self.runner
        if spec is runner.image and not _is_prepared(value):
            shape: Sequence[int] = getattr(value, "shape", ())
            is_stack = len(shape) == 4 or (len(shape) == 3 and shape[2] > _MOST_CHANNELS)
            return [_Image(image) for image in (value if is_stack else sources.as_list(value))]
        array = _as_array(spec, value, name)
        if spec is runner.image and runner.recipe and array.ndim in (3, 4):
            spec.check_shape(array[None].shape[-4:], any_batch=True)
            if mismatch := scaling.mismatch(array.reshape(-1, *array.shape[-3:]), runner.recipe):
                raise InputError(
                    f"The arrays in {name} are {mismatch}. If they are images, give them as uint8."
                )
        rank = array.ndim if spec.shape is None else len(spec.shape)
        first = spec.shape[0] if spec.shape else None
        if array.ndim == rank - 1:
            array = array[None]
        if array.ndim == rank + 1 and spec.fits(array.shape[1:]):
            return array
        spec.check_shape(array.shape, any_batch=rank > 0)
        if isinstance(first, int) and first > 1 and not runner.batched:
            whole = len(array) // first * first  # That axis is no batch's, so it stays whole.
            return array[:whole].reshape(-1, first, *array.shape[1:])
        return array[:, None] if rank else array[None]

    def _sample(self, values: Mapping[str, Any], name: str) -> Sample:
        runner = self.runner
        arrays = {key: value for key, value in values.items() if not isinstance(value, _Image)}
        if runner.image and runner.recipe:
            placement = runner.recipe.placement(runner.recipe.size)
            if isinstance(image := values[runner.image.name], _Image):
                batch = self.cpu.preprocess([image.source], runner.recipe)
                arrays[runner.image.name] = batch.numpy()
                placement = batch.geometry[0].steps[-1]
            arrays |= runner.side_inputs([placement])
        for spec in runner.signature.inputs:
            with np.errstate(over="ignore"):
                array = np.array(arrays[spec.name], spec.dtype, order="C")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError(
                    f"There are NaN or infinite values in {name}, and no range holds those. "
                    "Leave it out of the calibration."
                )
            if runner.fixed_batch and array.shape[:1] == (1,) and not spec.fits(array.shape):
                array = array.repeat(runner.fixed_batch, 0)
            arrays[spec.name] = array
        return Sample(name, arrays)

    def _require_recipe(self) -> None:
        if not self.runner.recipe:
            raise RecipeError(
                "The model has no recipe for images. Pass preprocess=..., or --preprocess FILE, "
                "or a task that brings one, such as 'auto'. Or calibrate on arrays."
            )


def first_row(calibration: Any) -> Array | None:
    """With its batch axis, if the calibration is one array of floats."""
    if not _is_prepared(calibration) or calibration.ndim < 2 or not len(calibration):
        return None
    row = np.array(calibration[:1].tolist())
    return row.astype(np.float16 if "float16" in str(calibration.dtype) else np.float32)


@attrs.frozen(eq=False)
class _Image:
    source: Any


def _shuffled(count: int) -> Iterable[int]:
    return map(int, np.random.default_rng(0).permutation(count))


def _holds_numbers(value: Any) -> bool:
    """An array or a tensor, or a plain list of numbers. An array of paths is a list of files."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], int | float)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return hasattr(value, "dtype") and not isinstance(value, str)


def _is_prepared(value: Any) -> bool:
    """With a recipe, floats are a tensor that was made already, and integers are images."""
    return _holds_numbers(value) and "float" in str(getattr(value, "dtype", ""))


def _as_array(spec: TensorSpec, value: Any, name: str) -> Array:
    """Numbers of another width are the same numbers, as with NumPy's default of float64."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        kinds = {array.dtype.kind, spec.dtype.kind}
        if kinds == {"f"} or (kinds <= {"i", "u"} and (array.astype(spec.dtype) == array).all()):
            return array
    try:
        return spec.as_array(value)
    except InputError as error:
        raise InputError(f"The model cannot take {name}. {error}") from error
