"""anychip.quantize: from a float model and some of its inputs to a verified bundle in integers."""

import logging
import os
from typing import Any

from anychip import compiler
from anychip._support.checks import integer, known_keys
from anychip._support.device_spec import CPU_BACKEND, DeviceSpec, is_local_cpu
from anychip._support.files import StrPath
from anychip._support.frameworks import framework_of
from anychip._support.numbers import number
from anychip.bundles.bundle import Bundle
from anychip.compiler.arguments import ExampleInputs, ModelSource, OptionValue
from anychip.compiler.quantized import with_report
from anychip.errors import ArgumentError, ModelError
from anychip.graphs.graph import Graph
from anychip.graphs.quantization.preparing import prepare
from anychip.hal import Backend
from anychip.imaging.recipe import RecipeSource
from anychip.quantizing.inputs import Calibration, first_row
from anychip.quantizing.job import Job
from anychip.quantizing.report import Summary
from anychip.registry import find_backend
from anychip.runtime.device import Device, open_cpu
from anychip.tasks.task import TaskSource

# These replace the scores, which show best what a model has lost. The bundle gets them last.
_PLAIN_OUTPUTS: dict[str, Any] = {"top1": False, "output_type": None, "input_type": None}
_log = logging.getLogger(__name__)


def quantize(
    model: ModelSource,
    calibration: Calibration,
    *,
    preprocess: RecipeSource | None = None,
    task: TaskSource | None = None,
    backend: str | DeviceSpec | None = None,
    bits: int = 8,
    data: StrPath | None = None,
    max_drop: float = 0.01,
    example: ExampleInputs | None = None,
    **options: OptionValue,
) -> Bundle:
    """Quantise a float model for one backend, and verify that it is still good. It needs no device.

    It tries several rules for the ranges, and keeps the most sensitive layers in float if it must.
    Up to half of the inputs are held back to judge the result.

    Args:
        model: Any float model that `compile` takes.
        calibration: 50 to 200 inputs like those that the model will meet: a folder, a video,
            images, arrays, an .npy or .npz file, or a list of those. A model's several inputs go
            in a tuple, or by name in a dict.
        preprocess: As for `compile`. Images and videos need a recipe.
        task: As for `compile`. The model is judged by its task's results.
        backend: As for `compile`. The search works in this backend's arithmetic, on the CPU.
        bits: The width of the weights and the activations. `xilinx` and `cpu` take 2 to 8.
        data: Labelled data, as `validate` takes it, on which to measure the drop. Without it, the
            drop is estimated from how well the results agree with the float model's.
        max_drop: How much top-1, mAP or mIoU may be lost, where a perfect score is 1.
        example: As for `compile`. A calibration that is one array of floats serves as well.
        **options: As for `compile`.

    Returns:
        The bundle. Its `quantization` has the ranges, and its `tables` and `notes` have the report.

    Raises:
        AccuracyError: No quantisation is within `max_drop`.
        ArgumentError: An argument is wrong, or the backend lacks that number of bits.
        InputError: The inputs are too few, are all alike, hold NaN or do not fit the model.
        ModelError: The model is quantised already, or has no layer to quantise.
        RecipeError: The inputs are images, and the model has no recipe.
        Error: Whatever `compile` or `validate` raises.

    >>> bundle = anychip.quantize("resnet18.onnx", "street.mp4", preprocess="recipe.yaml")
    >>> bundle.quantization.bits, bundle.quantization.float_layers
    (8, frozenset())
    >>> device.load(bundle)("cat.jpg")[0].shape
    (1, 1000)
    """
    if example is None and preprocess is None and framework_of(model) == "torch":
        example = first_row(calibration)
    arguments = {"preprocess": preprocess, "task": task, "example": example}
    return quantize_with_summary(
        model, calibration, backend, bits, data, max_drop, arguments, options
    )[0]


def quantize_with_summary(
    model: ModelSource,
    calibration: Calibration,
    backend: str | DeviceSpec | None,
    bits: int,
    data: StrPath | None,
    max_drop: float,
    arguments: dict[str, Any],
    options: dict[str, Any],
) -> tuple[Bundle, Summary]:
    """`arguments` are those of `compile` that say what the model is."""
    target = find_backend(DeviceSpec.parse(backend))
    bits = _checked_bits(bits, target)
    max_drop = number("max_drop", max_drop, 0, 1)
    # The search takes a while, so what would fail after it fails now.
    known = {*compiler.SHARED_OPTIONS, *target.compile_options}
    known_keys(f"{target.spec.name} compile option", options, known)
    target.target()
    if given := compiler.as_bundle(model):
        if given.quantization:
            raise ModelError(
                f"{given.name} is quantised already. To move it to another backend, compile it. To "
                "quantise it afresh, start from the float model."
            )
        options = compiler.inherited_options(given, target) | options
    use_cache = options.get("cache", True)
    original = compiler.compile(
        given or model, backend=CPU_BACKEND, cache=use_cache, **arguments, **_PLAIN_OUTPUTS
    )
    source = original.source_graph()
    graph = prepare(Graph(source.files, source.signature, _name_of(given or model)))
    with Device(target.spec) if is_local_cpu(target.spec) else open_cpu() as cpu:
        job = Job(
            cpu=cpu,
            original=original,
            graph=graph,
            backend=target,
            bits=bits,
            data=data,
            max_drop=max_drop,
        )
        quantization, summary = job.run(calibration)
    bundle = compiler.compile_quantized(
        graph, quantization, backend=target.spec, original=original, **options
    )
    for note in summary.notes:
        _log.warning("%s", note)
    return with_report(bundle, target, summary.notes, summary.tables), summary


def _checked_bits(bits: int, target: Backend) -> int:
    bits = integer("bits", bits)
    widths = target.quantization_scheme.bits
    if bits not in widths:
        raise ArgumentError(
            f"{target.spec.name} does not work in {bits} bits. Its widths are: "
            f"{', '.join(map(str, widths))}."
        )
    return bits


def _name_of(model: ModelSource) -> str:
    if isinstance(model, Bundle):
        return model.name
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "the given model"
