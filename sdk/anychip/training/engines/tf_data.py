"""A loader's batches as a tf.data.Dataset."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from anychip._support.frameworks import tensorflow_under
from anychip.training.loading.loader import Loader, Minibatch
from anychip.training.loading.pytree import tree_map

tf = tensorflow_under(keras)


class Source:
    """Not `Dataset.from_generator`, which wraps our errors in TensorFlow's. It also makes malloc
    return freed memory at once, for the whole process, which slows every step on a CPU.
    """

    def __init__(self, loader: Loader, epoch: Callable[[], int] = lambda: 0) -> None:
        self._loader = loader
        self._epoch = epoch
        self._pass = 0
        self._batches: Iterator[Minibatch] = iter(())
        self._error: Exception | None = None

    def dataset(self) -> Any:
        loader = self._loader
        if (
            isinstance(loader.data, tf.data.Dataset | keras.utils.PyDataset)
            and not loader.transform
        ):
            return loader.data
        self._signature = _signature(loader)
        # The next epoch's iterator must not start on it before the callbacks have.
        options = tf.data.Options()
        options.experimental_warm_start = False
        # There is nothing to tune, and an epoch's end would wait out the tuner's ever longer naps.
        options.autotune.enabled = False
        return (
            tf.data.Dataset.range(1)
            .map(lambda _: tf.numpy_function(self._begin, [], tf.int64))
            .flat_map(lambda number: tf.data.Dataset.from_tensors(number).repeat())
            .map(self._fetch)
            .take_while(lambda is_batch, *_: is_batch)
            .map(self._restore_structure)
            .prefetch(1)
            .with_options(options)
        )

    def check(self) -> None:
        """Raise what ended the batches early, if anything did."""
        if self._error:
            raise self._error

    def _begin(self) -> np.int64:
        self._pass += 1
        self._batches = self._loader.batches(self._epoch())
        return np.int64(self._pass)

    def _next(self, number: int) -> list[Any]:
        """Whether there is a batch, and then its arrays. An earlier pass may still be asking."""
        specs = tf.nest.flatten(self._signature)
        try:
            if number == self._pass and (batch := next(self._batches, None)):
                pairs = zip(tf.nest.flatten(arrays_of(batch)), specs, strict=True)
                return [
                    True,
                    *(np.asarray(array, spec.dtype.as_numpy_dtype) for array, spec in pairs),
                ]
        except Exception as error:
            self._error = error
        return [False, *(np.zeros(0, spec.dtype.as_numpy_dtype) for spec in specs)]

    def _fetch(self, number: Any) -> tuple[Any, ...]:
        dtypes = [spec.dtype for spec in tf.nest.flatten(self._signature)]
        is_batch, *tensors = tf.numpy_function(self._next, [number], [tf.bool, *dtypes])
        return tf.ensure_shape(is_batch, ()), *tensors

    def _restore_structure(self, _: Any, *tensors: Any) -> Any:
        tree = tf.nest.pack_sequence_as(self._signature, tensors)
        return tf.nest.map_structure(
            lambda t, s: tf.ensure_shape(t, s.shape), tree, self._signature
        )


def arrays_of(batch: Minibatch) -> Any:
    """tf.data takes a list for one tensor."""
    parts = (batch.inputs, batch.targets)
    return tree_map(
        as_array, tuple(tuple(part) if isinstance(part, list) else part for part in parts)
    )


def as_array(value: Any) -> Any:
    array = np.asarray(value)
    return array.astype(keras.config.floatx()) if array.dtype == float else array


def _signature(loader: Loader) -> Any:
    """The user's batches may differ on any axis. Ours differ in their boxes, and perhaps size."""
    first = loader.make_batch(*loader.sample())
    inputs, targets = arrays_of(first)
    transform = loader.transform
    if loader.examples is None and not transform:
        return _specs(inputs, None), _specs(targets, None)
    size_axes: tuple[int, ...] = ()
    if transform and transform.resolutions:
        size_axes = (1, 2) if transform.recipe.layout == "nhwc" else (2, 3)
    target_axes: tuple[int, ...] = ()
    if transform and transform.form.kind == "boxes":
        target_axes = (1,)
    elif transform and transform.form.kind == "masks" and size_axes:
        target_axes = (2, 3) if transform.form.channel_axis == 0 else (1, 2)
    return _specs(inputs, size_axes), _specs(targets, target_axes)


def _specs(arrays: Any, open_axes: Sequence[int] | None) -> Any:
    def spec(array: Any) -> Any:
        varying = (0, *(range(1, array.ndim - 1) if open_axes is None else open_axes))
        return tf.TensorSpec(
            [None if axis in varying else side for axis, side in enumerate(array.shape)],
            array.dtype,
        )

    return tree_map(spec, arrays)
