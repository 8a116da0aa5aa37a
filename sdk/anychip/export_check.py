"""Runs an export beside the model that it came from."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip.agreement import float_range, mostly_differ
from anychip.building import Build
from anychip.errors import ModelError
from anychip.export.result import Export
from anychip.graph import Graph
from anychip.registry import find_backend
from anychip.spec import DeviceSpec

_TOLERANCE = 1e-3  # of the largest output: far above float32's rounding, and far below a fault
_HALF_TOLERANCE = 3e-2
_log = logging.getLogger(__name__)


def check_export(export: Export, graph: Graph) -> None:
    if not export.trials:
        return
    cpu = find_backend(DeviceSpec("cpu"))
    bundle = Build.of(cpu, graph, None, None, {}, keep_source=False).run()
    with contextlib.closing(cpu.open()) as driver:
        run, names = driver.load(bundle).run, [spec.name for spec in bundle.signature.inputs]
        results = [run(dict(zip(names, inputs, strict=False))) for inputs, _ in export.trials]
    expected = [outputs for _, outputs in export.trials]
    if not export.is_quantised:
        is_half = any(each.data_type == each.FLOAT16 for each in export.model.graph.initializer)
        for ours, theirs in zip(results, expected, strict=True):
            for spec, *pair in zip(bundle.signature.outputs, ours, theirs, strict=True):
                _compare(
                    graph.name,
                    spec.name,
                    *pair,
                    tolerance=_HALF_TOLERANCE if is_half else _TOLERANCE,
                )
    elif mostly_differ(_stacked(results), _stacked(expected)):
        _log.warning(
            "Brevitas's export of %s gives other results than the module, on the example. One "
            "cause is a 1-bit integer quantiser, which it exports as a sign: use a binary one.",
            graph.name,
        )


def _compare(
    model: str, output: str, ours: NDArray[Any], theirs: NDArray[Any], *, tolerance: float
) -> None:
    if ours.shape != theirs.shape:
        problem = f"has shape {list(ours.shape)}, and not {list(theirs.shape)}"
    else:
        allowed = tolerance * float_range(theirs, least=1e-3)
        if np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True):
            return
        problem = f"is off by up to {np.abs(ours.astype(float) - theirs).max():.3g}"
    raise ModelError(
        f"The export of {model} is wrong: its {output!r} {problem}. Look for a layer that is "
        "random or keeps state outside training, that computes with NumPy, or that the exporter "
        "translates wrongly, as Chainer's does resize_images."
    )


def _stacked(trials: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [np.stack(parts) for parts in zip(*trials, strict=True)]
