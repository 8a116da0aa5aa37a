"""An epoch's batches. They follow from the seed and the epoch, so a resumed run repeats them."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from anychip._support.checks import brief
from anychip._support.threads import read_ahead
from anychip.datasets.boxes import LabelledImage
from anychip.errors import ArgumentError, InputError
from anychip.imaging.geometry import Geometry
from anychip.training.augmentation.seeds import Seeds
from anychip.training.augmentation.user import Augment
from anychip.training.config.keys import Keys
from anychip.training.distributed import ProcessGroup
from anychip.training.loading.pytree import leaves
from anychip.training.loading.sources import Examples, Indices, Ragged, pair_of
from anychip.training.loading.targets import as_labelled, rows_of
from anychip.training.loading.transforms import Draft, ImageTransform, Partners, refuse_augmentation

_SPREAD = 16


@attrs.frozen(eq=False)
class Minibatch:
    inputs: Any
    targets: Any
    count: int  # 0 for one that only keeps this process in step with the others
    weight: float = 1.0  # of its loss, so that the processes' mean is the whole batch's
    labelled: Sequence[LabelledImage] = ()
    geometry: Sequence[Geometry] = ()


@attrs.frozen(eq=False)
class _Job:
    """A batch as it came, with all that decides how it is prepared."""

    inputs: Any
    targets: Any
    step: int = 0
    seeds: Sequence[Seeds] = ()
    partners: Partners = attrs.Factory(dict)
    share: tuple[int, float] | None = None  # a Minibatch's count and weight


@attrs.frozen(kw_only=True)
class Loader:
    """`batch_size` is for all the processes together."""

    data: Any
    examples: Examples | None  # None where the data is in the user's own batches
    batch_size: int
    seed: int | None = None  # None keeps the order
    transform: ImageTransform | None = None
    group: ProcessGroup = attrs.Factory(ProcessGroup)
    fewest: int = 1  # examples for a process. A smaller last batch joins the one before it.
    first_label: int = 0  # It is taken off each label.

    @property
    def steps(self) -> int | None:
        if self.examples is not None:
            return len(self._starts(len(self.examples))) * self._repeats
        try:
            return len(self.data) * self._repeats
        except TypeError:  # tf.data has the method, and may not know the answer.
            return None

    def prepared_by(
        self,
        transform: ImageTransform | None,
        keys: Keys,
        augment: Augment | None = None,
        threads: int | None = None,
    ) -> "Loader":
        """For training, with the config's `data_augmentation` and the user's function."""
        if not transform:
            refuse_augmentation(keys, augment)
            return self
        transform = transform.for_training(keys, augment, threads)
        if transform.resolutions and self.steps is None:
            raise ArgumentError("random_periodic_resizing needs data that has a length.")
        if transform.pipeline and transform.pipeline.mosaic and self.examples is None:
            raise ArgumentError(
                "random_mosaic picks from all the examples, and the data is in batches. "
                "Pass its dataset."
            )
        return attrs.evolve(self, transform=transform)

    def sample(self) -> tuple[Any, Any]:
        """A small batch's inputs and targets, with any images as they came."""
        if self.examples is not None:
            return self.examples.take(np.arange(min(len(self.examples), self.batch_size, 2)))
        for batch in self._user_batches(0):
            return batch
        raise InputError(f"{brief(self.data)} gives no batches.")

    def spread_sample(self) -> tuple[Any, Any]:
        """A few examples from all over the data, which must have `examples`."""
        assert self.examples is not None
        total = len(self.examples)
        return self.examples.take(np.arange(0, total, math.ceil(total / _SPREAD)))

    def make_batch(self, inputs: Any, targets: Any, step: int = 0) -> Minibatch:
        seeds = [Seeds()] * len(inputs) if self._augments else []
        return self._prepare(_Job(inputs, targets, step, seeds))

    def batches(self, epoch: int = 0) -> Iterator[Minibatch]:
        """The user's code runs on this thread, or it would race the model for random numbers."""
        if not self.transform:
            yield from (self._finish(job, None) for job in self._jobs(epoch))
            return
        pipeline = self.transform.pipeline
        with pipeline.on_callers_threads() if pipeline else contextlib.nullcontext():
            if self.transform.user:
                for job, draft in read_ahead(self._begin, self._jobs(epoch), 1, "loader"):
                    yield self._finish(job, draft())
            else:
                for _, batch in read_ahead(self._prepare, self._jobs(epoch), 1, "loader"):
                    yield batch()

    def drafts(self, epoch: int = 0) -> Iterator[Draft]:
        """An epoch's augmented pictures, before the recipe scales them."""
        assert self.transform
        for job in self._jobs(epoch):
            draft = self.transform.draft(job.inputs, job.targets, job.step, job.seeds, job.partners)
            yield self.transform.with_users_changes(draft)

    @property
    def _augments(self) -> bool:
        return bool(self.transform and self.transform.augments)

    @property
    def _repeats(self) -> int:
        resolutions = self.transform.resolutions if self.transform else None
        return resolutions.repeats if resolutions else 1

    def _prepare(self, job: _Job) -> Minibatch:
        return self._finish(job, self._begin(job))

    def _begin(self, job: _Job) -> Draft | None:
        if not (self.transform and self._augments):
            return None
        return self.transform.draft(job.inputs, job.targets, job.step, job.seeds, job.partners)

    def _finish(self, job: _Job, draft: Draft | None) -> Minibatch:
        inputs, targets = job.inputs, job.targets
        labelled = []
        if self.transform and self.transform.form.kind == "boxes":
            labelled = [as_labelled(row) for row in rows_of(targets)]
        geometry: Sequence[Geometry] = ()
        if self.transform and draft:
            inputs, targets, geometry = self.transform.finish(draft)
        elif self.transform:
            inputs, targets, geometry = self.transform.apply(inputs, targets, job.step)
        _check_stacked((inputs, targets))
        if self.first_label:
            targets = _from_zero(targets, self.first_label)
        count, weight = job.share or (len(next(leaves(inputs))), 1)
        return Minibatch(inputs, targets, count, weight, labelled, geometry)

    def _jobs(self, epoch: int) -> Iterator[_Job]:
        repeats = self._repeats
        first = epoch * (self.steps or 0)
        jobs = self._user_jobs(epoch) if self.examples is None else self._own_jobs(epoch)
        for number, job in enumerate(jobs):
            for repeat in range(repeats):
                yield attrs.evolve(job, step=first + number * repeats + repeat)

    def _user_jobs(self, epoch: int) -> Iterator[_Job]:
        for number, (inputs, targets) in enumerate(self._user_batches(epoch)):
            seeds_of = functools.partial(Seeds, self.seed or 0, epoch, number)
            rows = range(len(inputs) if self.transform else 0)
            seeds = [seeds_of((self.group.rank, number, row)) for row in rows]
            yield _Job(inputs, targets, seeds=seeds)

    def _own_jobs(self, epoch: int) -> Iterator[_Job]:
        examples, group = self.examples, self.group
        assert examples is not None
        total = len(examples)
        rng = np.random.default_rng([self.seed or 0, epoch])
        order = np.arange(total) if self.seed is None else rng.permutation(total)
        pipeline = self.transform.pipeline if self.transform else None
        for number, batch_indices in enumerate(np.split(order, self._starts(total)[1:])):
            share = batch_indices[group.rank :: group.size]
            count = len(share)
            indices: Indices = share if count else batch_indices[:1]
            inputs, targets = examples.take(indices)
            seeds_of = functools.partial(Seeds, self.seed or 0, epoch, number)
            seeds = [seeds_of((index,)) for index in indices.tolist()] if self.transform else []
            partners = {
                row: examples.take(np.array(others))
                for row, example in enumerate(seeds)
                if pipeline and (others := pipeline.partners(example, total))
            }
            weight = count * group.size / len(batch_indices)
            yield _Job(inputs, targets, 0, seeds, partners, (count, weight))

    def _starts(self, total: int) -> range:
        starts = range(0, total, self.batch_size)
        is_short = self.fewest > 1 and total - starts[-1] < self.fewest * self.group.size
        return starts[:-1] if is_short and len(starts) > 1 else starts

    def _user_batches(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        data = self.data
        sampler = getattr(self.data, "sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]
        if self.seed is not None:
            for owner in (data, sampler):
                # It is torch's, which no checkpoint has.
                if generator := getattr(owner, "generator", None):
                    generator.manual_seed(self.group.seed(self.seed, epoch))
        return (pair_of(batch, "batch") for batch in data)


def _from_zero(labels: Any, first: int) -> Any:
    lowest = np.min(np.asarray(labels))
    if lowest < first:
        raise InputError(
            f"The training labels are numbered from {first}, but other data has the label "
            f"{lowest}. Number them all from 0."
        )
    return labels - first


def _check_stacked(tree: Any) -> None:
    if isinstance(tree, Ragged):
        shapes = [getattr(row, "shape", row) for row in tree]
        raise InputError(
            f"The examples {brief(shapes)} make no array. Number the classes and pad the rest to "
            "one shape. For images, pass preprocess=..."
        )
    if isinstance(tree, tuple | dict):
        parts = tree.values() if isinstance(tree, dict) else tree
        for part in parts:
            _check_stacked(part)
