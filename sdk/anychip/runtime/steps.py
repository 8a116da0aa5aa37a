"""From inputs to each one's outputs, by way of a batch: what `map` and `stream` share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from anychip._support.trace import span
from anychip.errors import DeviceError, Error, InputError
from anychip.graphs.signature import TensorSpec
from anychip.runtime import sources
from anychip.runtime.batch import Batch
from anychip.runtime.outputs import Outputs
from anychip.runtime.runner import PreparedBatch, Runner, add_batch_axis


@attrs.frozen
class Item:
    """One input, safe from whatever its owner does next."""

    source: Any
    image: Any = None  # a snapshot, for a model with a recipe
    arrays: Mapping[str, Any] = attrs.field(factory=dict)  # on the host or the chip
    ready: Mapping[str, Any] | None = None  # inputs that are a batch already, and run as they came
    error: BaseException | None = None  # why it could not be taken

    def can_share_batch(self, other: "Item") -> bool:
        if any(item.error or item.ready for item in (self, other)):
            return False
        return all(
            array.shape[:1] == (1,) and array.shape == other.arrays[name].shape
            for name, array in self.arrays.items()
        )


class Steps:
    """Takes inputs, prepares a batch of them and runs it. Any thread may do any of the steps."""

    def __init__(self, runner: Runner, keep_going: bool) -> None:
        self._runner = runner
        self._keep_going = keep_going

    def take(self, source: Any) -> Item:
        runner = self._runner
        is_tuple = isinstance(source, tuple) and len(runner.inputs) > 1
        try:
            values = runner.bind(source if is_tuple else (source,), {})
            if any(isinstance(value, Batch) for value in values.values()):
                return Item(source, ready=values)
            image = None
            if runner.image and runner.recipe:
                source = values.pop(runner.image.name)
                image = sources.snapshot(runner.runtime, runner.recipe, source)
            arrays = {name: self._copy_array(runner.inputs[name], v) for name, v in values.items()}
        except Error as error:
            return Item(source, error=error)
        if not runner.image and any(array.shape[:1] != (1,) for array in arrays.values()):
            return Item(source, ready=arrays)
        return Item(source, image, arrays)

    def _copy_array(self, spec: TensorSpec, value: Any) -> Any:
        runner = self._runner
        array = add_batch_axis(spec, runner.to_tensor(spec, value, copy=True))
        spec.check_shape(array.shape, any_batch=runner.batched and array.shape[:1] == (1,))
        if runner.image and runner.batched and len(array) != 1:
            raise InputError(f"Input {spec.name!r} has {len(array)} rows for 1 image. Give it one.")
        return array

    def prepare(self, items: Sequence[Item]) -> PreparedBatch:
        runner = self._runner
        first = items[0]
        if first.error:
            raise first.error
        if first.ready:
            return PreparedBatch({}, (), rows=1)
        image_jobs = []
        if runner.image:
            image_jobs = [runner.make_job(item.source, item.image) for item in items]
        arrays = first.arrays
        if len(items) > 1:
            arrays = {name: runner.join([i.arrays[name] for i in items]) for name in arrays}
        return runner.prepare(image_jobs, arrays, len(items))

    def deliver(
        self, items: Sequence[Item], prepared: Callable[[], PreparedBatch] | None = None
    ) -> Iterator[Outputs]:
        """Each item's outputs. `prepared` gives the batch, if another thread is preparing it."""
        try:
            with span("wait", "the next batch"):
                inputs = prepared() if prepared else self.prepare(items)
            results = self._run(items, inputs)
            del inputs  # A generator would keep the batch while its outputs are read.
        except DeviceError:
            raise
        except Error as error:
            if len(items) == 1 and not self._keep_going:
                raise
            _drop_tracebacks(error)
            results = [Outputs(self._runner.names, (), (), (items[0].source,), error)]
        if len(results) == len(items):
            yield from results
            return
        for item in items:  # One at a time finds which of them spoilt the batch.
            yield from self.deliver([item])

    def _run(self, items: Sequence[Item], prepared: PreparedBatch) -> list[Outputs]:
        runner = self._runner
        is_single = prepared.rows == 1
        if items[0].ready:
            outputs = runner.call(items[0].ready)
            return [attrs.evolve(outputs, source=outputs.source or (items[0].source,))]
        results = runner.run(prepared.inputs) if is_single else runner.run_by_rows(prepared)
        return [
            Outputs(
                runner.names,
                results if is_single else [array[row : row + 1] for array in results],
                tuple(image.geometry for image in prepared.image_jobs[row : row + 1]),
                (item.source,),
                snapshot=item.image if runner.task else None,
            )
            for row, item in enumerate(items)
        ]


def _drop_tracebacks(error: BaseException | None) -> None:
    """Their frames hold a whole batch and its images, for as long as the error is kept."""
    while error:
        error.__traceback__ = None
        error.__context__ = None
        error = error.__cause__
