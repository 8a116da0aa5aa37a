"""Runs an export beside the model that it came from, and refuses one that differs."""

import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.device_spec import CPU_BACKEND, DeviceSpec
from anychip._support.tolerance import differences, float_range, mostly_differ, share_beyond
from anychip.compiler.build import Build
from anychip.errors import ModelError
from anychip.export.random_inputs import random_like
from anychip.export.result import Arrays, Export
from anychip.graphs.graph import Graph
from anychip.graphs.signature import Signature
from anychip.registry import find_backend

if TYPE_CHECKING:
    import onnx

_TOLERANCE = 1e-3  # far above float32's rounding, and far below a fault
_LOW_PRECISION_TOLERANCE = 3e-2
_SMALL_VALUE = 0.03  # Below this share of an output's largest value, the tolerance stops shrinking.
_PERTURBATIONS = (1e-5, 3e-5, 1e-4)  # of an input's largest value
_PERTURBATION_MARGIN = 4
_QUANTISED_ROWS = 8
_QUANTISED_EXAMPLE_ROWS = 5  # The others are random.
_log = logging.getLogger(__name__)


def check_export(export: Export, name: str) -> Graph:
    """The export's graph. If only other batch sizes come out wrong, it takes none of them."""
    from anychip.graphs.onnx_import import from_message

    graph = from_message(export.model, name)
    cpu = find_backend(DeviceSpec(CPU_BACKEND))
    bundle = Build.create(cpu, graph, None, None, {}, keep_source=False).run()
    with contextlib.closing(cpu.open()) as driver:
        model = driver.load(bundle)
        names = [spec.name for spec in bundle.signature.inputs]

        def run(inputs: Arrays) -> Arrays:
            return model.run(dict(zip(names, inputs, strict=True)))

        trials = _Trials(export, graph.signature, run)
        if export.is_quantised:
            _check_quantised(trials, name)
            return graph
        if problem := trials.problem_at_own_size():
            raise ModelError(
                f"The export of {name} is wrong: {problem}. Look for a layer that is random or "
                "keeps state outside training, that computes with NumPy, or that the exporter "
                "translates wrongly, such as squeeze() with no axis, torch's divisor_override or "
                "Chainer's resize_images."
            )
        problem = trials.problem_at_other_sizes()
    if not problem:
        return graph
    _log.warning(
        "%s takes only its example's batch size, as its export is wrong %s.", name, problem
    )
    return from_message(_with_fixed_batch(export, graph.signature), name)


@attrs.define
class _Trials:
    export: Export
    signature: Signature
    run: Callable[[Arrays], Arrays]
    rng: np.random.Generator = attrs.field(factory=lambda: np.random.default_rng(1))

    def random_inputs(self, like: Arrays) -> Arrays:
        return [random_like(array, self.rng) for array in like]

    def problem_at_own_size(self) -> str | None:
        example = self.export.example
        expected = self.export.original(example)
        try:
            results = self.run(example)
        except ModelError as error:
            return f"it does not run on the example ({error})"
        return self._difference(example, results, expected) or self._problem(
            self.random_inputs(example)
        )

    def problem_at_other_sizes(self) -> str | None:
        pairs = list(zip(self.export.example, _open_inputs(self.signature), strict=True))
        example_sizes = {len(array) for array, is_open in pairs if is_open}
        if not example_sizes or 0 in example_sizes:
            return None
        for rows in (1, 2 if 3 in example_sizes else 3):
            if rows in example_sizes:
                continue
            resized = [
                array.take(range(rows), 0, mode="wrap") if is_open else array
                for array, is_open in pairs
            ]
            if problem := self._problem(self.random_inputs(resized)):
                return f"for a batch of {rows}: {problem}"
        return None

    def _problem(self, inputs: Arrays) -> str | None:
        """Made-up inputs may not suit the model. An error is no wrong answer, so it is let pass."""
        try:
            expected = self.export.original(inputs)
            results = self.run(inputs)
        except ModelError:
            return None
        if any(output.dtype.kind == "f" and np.isnan(output).any() for output in expected):
            return None
        return self._difference(inputs, results, expected)

    def _difference(self, inputs: Arrays, results: Arrays, expected: Arrays) -> str | None:
        if len(results) != len(expected):
            return f"it has {len(results)} outputs, and not {len(expected)}"
        for index, (actual, reference) in enumerate(zip(results, expected, strict=True)):
            wrong = self._share_wrong(actual, reference)
            if not wrong or self._is_as_sensitive(inputs, index, reference, wrong):
                continue
            output = self.signature.outputs[index].name
            if actual.shape != reference.shape:
                shapes = f"{list(actual.shape)}, and not {list(reference.shape)}"
                return f"its {output!r} has shape {shapes}"
            largest = np.abs(differences(actual, reference)).max()
            return f"its {output!r} is off by up to {largest:.3g}"
        return None

    def _share_wrong(self, actual: NDArray[Any], expected: NDArray[Any]) -> float:
        largest = float_range(expected, least=1e-3)
        if self._is_low_precision() or not largest:
            return share_beyond(actual, expected, _LOW_PRECISION_TOLERANCE * largest)
        # Each value has a tolerance of its own, or a detector's boxes would hide its scores.
        sizes = np.maximum(
            np.abs(np.nan_to_num(expected, posinf=0, neginf=0)), _SMALL_VALUE * largest
        )
        return share_beyond(actual, expected, _TOLERANCE * sizes)

    def _is_low_precision(self) -> bool:
        weights = self.export.model.graph.initializer
        return (
            self.export.is_on_accelerator
            or any(weight.data_type == weight.FLOAT16 for weight in weights)
            or any(spec.dtype == np.float16 for spec in self.signature.outputs)
        )

    def _is_as_sensitive(
        self, inputs: Arrays, index: int, expected: NDArray[Any], wrong: float
    ) -> bool:
        """Whether the model itself changes that much for a tiny change of its inputs.

        Near ties do that to an argmax, a top-k or a threshold, and no export can then be equal.
        """
        try:
            if self._share_wrong(self.export.original(inputs)[index], expected):
                return False  # It changes with no cause, so it is random or keeps state.
            for size in _PERTURBATIONS:
                perturbed = self.export.original(self._perturb(inputs, size))[index]
                if _PERTURBATION_MARGIN * self._share_wrong(perturbed, expected) >= wrong:
                    return True
        except ModelError:
            pass
        return False

    def _perturb(self, inputs: Arrays, size: float) -> Arrays:
        def add_noise(array: NDArray[Any]) -> NDArray[Any]:
            noise = size * (float_range(array) or 1) * self.rng.random(array.shape)
            return np.asarray(array + noise, array.dtype)

        return [add_noise(array) if array.dtype.kind == "f" else array for array in inputs]


def _check_quantised(trials: _Trials, name: str) -> None:
    """Rounding flips a level now and then, so this takes a majority of rows, one at a time."""
    example = trials.export.example
    count = len(example[0]) if example[0].ndim > 1 else 1

    def row(arrays: Arrays, index: int) -> Arrays:
        return [a[index : index + 1] if a.ndim > 1 and len(a) == count else a for a in arrays]

    first = [a[:_QUANTISED_EXAMPLE_ROWS] if a.ndim > 1 and len(a) == count else a for a in example]
    count = min(count, _QUANTISED_EXAMPLE_ROWS)
    rows = [row(first, index) for index in range(count)]
    rows += [row(trials.random_inputs(first), 0) for _ in range(_QUANTISED_ROWS - count)]

    def run_rows(run: Callable[[Arrays], Arrays]) -> Arrays:
        return [np.stack(parts) for parts in zip(*map(run, rows), strict=True)]

    if mostly_differ(run_rows(trials.run), run_rows(trials.export.original)):
        raise ModelError(
            f"The export of {name} is wrong: on most inputs it gives other results than the "
            "module. Brevitas exports a 1-bit integer quantiser as a sign, and changes the weights "
            "of an accumulator-aware (A2Q) one. Use a binary or a plain quantiser in their place."
        )


def _open_inputs(signature: Signature) -> list[bool]:
    return [bool(spec.shape and not isinstance(spec.shape[0], int)) for spec in signature.inputs]


def _with_fixed_batch(export: Export, signature: Signature) -> "onnx.ModelProto":
    graph = export.model.graph
    pairs = zip(signature.inputs, export.example, strict=True)
    sizes = {spec.shape[0]: len(array) for spec, array in pairs if spec.shape}
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    return export.model
