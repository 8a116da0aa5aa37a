"""A classifier's accuracy on a file of arrays, and its outputs beside the reference's."""

import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip import compiler
from anychip._support.device_spec import CPU_BACKEND
from anychip._support.files import StrPath, path_text
from anychip._support.tolerance import rows_beyond
from anychip.bundles.bundle import Bundle
from anychip.errors import ModelError
from anychip.evaluation.class_matching import ModelClasses, distinct
from anychip.evaluation.labelled_npz import LabelledData
from anychip.evaluation.scorers import Figures, top_figures
from anychip.graphs.signature import TensorSpec
from anychip.metrics.classification import TopCounts
from anychip.postprocess import rounding
from anychip.postprocess.scores import Scores, class_count, gives_classes, renumber_from_zero
from anychip.runtime.device import Device, open_cpu
from anychip.runtime.model import Model, runner_of
from anychip.tasks.formats.classes import scores_output

Array = NDArray[Any]


def read_arrays_for(bundle: Bundle, data: StrPath) -> LabelledData:
    spec, *others = bundle.signature.inputs
    if others:
        raise ModelError(f"{bundle.name} has several inputs, and validate gives it one.")
    return LabelledData.load(data, spec, bundle.recipe)


def score_arrays(
    device: Device,
    model: Model,
    bundle: Bundle,
    data: StrPath,
    dataset: LabelledData,
    names: Sequence[str] | None,
    step: int,
    batch_limit: int | None,
) -> Generator[Figures, None, None]:
    """The figures after each batch."""
    if model.task and model.task.format != "classify":
        raise ModelError(
            f"{bundle.name} is no classifier, and {path_text(data)} has a class for each input. "
            "Give it a VOC, COCO or YOLO dataset, or one with masks."
        )
    starts = range(0, len(dataset.labels), step)[:batch_limit]
    with ExitStack() as stack:
        reference = None
        if bundle.manifest.source:
            reference_device = stack.enter_context(open_cpu())
            target = device.backend.target()
            reference = reference_device.load(compiler.compile_reference(bundle, target))
        specs = model.signature.outputs
        names = names or model.class_names
        tolerance = _rounding_tolerance(device, dataset)
        unequal = different = 0
        seconds = 0.0
        for number, start in enumerate(starts, 1):
            inputs = dataset.inputs[start : start + step]
            began = time.perf_counter()
            outputs = _run(model, inputs, dataset.are_images)
            seconds += time.perf_counter() - began
            if number == 1:
                index = scores_output([output[:1] for output in outputs], names)
                count = class_count(outputs[index], specs[index].scores)
                labels = renumber_from_zero(dataset.labels, count, path_text(data))
                counts = TopCounts(count)
                classes = ModelClasses.of(names, count)
                by_label = distinct({n: classes.name_of(n) for n in np.unique(labels).tolist()})
            counts.add_output(outputs[index], specs[index].scores, labels[start : start + step])
            if reference:
                expected = _run(reference, inputs, dataset.are_images)
                unequal += _count_different_rows(outputs, expected, specs, index, 0)
                different += _count_different_rows(outputs, expected, specs, index, tolerance)
            yield top_figures(counts, by_label) | {
                "batches": number,
                "total_batches": len(starts),
                "seconds": seconds,
                "unequal": unequal if reference else None,
                "different": different if reference else None,
            }


def is_reference(device: Device) -> bool:
    return device.backend.target().backend == CPU_BACKEND


def _rounding_tolerance(device: Device, dataset: LabelledData) -> float:
    chip = device.capabilities
    if dataset.are_images and (chip.through_nv12 or chip.approximate_scaler):
        return rounding.THROUGH_NV12
    is_exact = is_reference(device) or not chip.float_models
    return rounding.FLOAT32 if is_exact else rounding.FLOAT16


def _run(model: Model, inputs: Array, are_images: bool) -> list[Array]:
    """Each row gets the answer that it gets alone, whatever the batch size."""
    if are_images:
        return list(model.run_each(list(inputs)))
    (spec,) = model.signature.inputs
    # These are prepared already, even if they are uint8, which `run_each` would take for images.
    return runner_of(model).call_by_row({spec.name: inputs.astype(spec.dtype, copy=False)})


def _count_different_rows(
    outputs: list[Array],
    expected: list[Array],
    specs: Sequence[TensorSpec],
    index: int,
    tolerance: float,
) -> int:
    """`index` is that of the output with the classes' scores."""
    off = np.zeros(len(expected[0]), bool)
    for actual, reference, spec in zip(outputs, expected, specs, strict=True):
        off |= _different_rows(actual, reference, spec.scores, tolerance)
    if tolerance and outputs[index].shape == expected[index].shape:
        flips = rounding.Flips.between(expected[index], outputs[index], specs[index].scores)
        off |= flips.past_near_ties(tolerance)
    return int(off.sum())


def _different_rows(
    actual: Array, expected: Array, scores: Scores | None, tolerance: float
) -> Array:
    """For each row. `tolerance` is a share of the batch's largest value."""
    if actual.shape != expected.shape:
        return np.ones(len(expected), bool)
    if expected.dtype.kind not in "fiu" or gives_classes(expected, scores):
        off = (actual != expected).reshape(len(expected), -1).any(1)
        # Near ties flip a few classes, and a class number does not show how near they were.
        return np.asarray(off & (off.mean() > tolerance))
    # As floats, since quantised scores may be off by a level too.
    return rows_beyond(actual, expected.astype(np.float64), tolerance)
