"""anychip.compile: from any model to a bundle for one backend."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import attrs

from anychip._support.checks import brief, flag, known_keys
from anychip._support.device_spec import CPU_BACKEND, DeviceSpec
from anychip._version import VERSION
from anychip.bundles.bundle import Bundle, is_bundle, quantization_record, with_files, with_task
from anychip.bundles.manifest import Target
from anychip.bundles.quantization import QUANTIZATION_FILE, QuantizationRecord
from anychip.compiler import quantized
from anychip.compiler.arguments import ExampleInputs, ModelSource, OptionValue
from anychip.compiler.build import Build, make_bundle
from anychip.compiler.export_check import check_export
from anychip.compiler.hub_import import import_model, with_origin_of
from anychip.compiler.task_check import Subject, settle_task
from anychip.compiler.vendor_packages import is_package, read_package
from anychip.errors import ArgumentError, Error, FileError, ModelError, RecipeError
from anychip.graphs import foreign_files
from anychip.graphs.graph import MODEL_FILE, Graph
from anychip.graphs.quantization.ranges import Quantization
from anychip.hal import Artifact, Backend
from anychip.hub.address import is_hub_name
from anychip.imaging.recipe import Preprocess, RecipeSource, as_recipe
from anychip.registry import find_backend, package_hints
from anychip.tasks.task import AUTO, Task, TaskSource, as_task, check_storable, resolve_auto

_GRAPH_OPTIONS = frozenset({"input_type", "output_type", "top1"})
SHARED_OPTIONS = _GRAPH_OPTIONS | {"source", "cache"}
# A bundle records defaults along with choices. These were unsafe, so they are not passed on.
_FORMER_DEFAULTS: Mapping[tuple[str | None, str], Mapping[str, Any]] = {
    ("0.1.0", "ascend"): {"precision": "fp16"}
}
_log = logging.getLogger(__name__)


def compile(
    model: ModelSource,
    *,
    backend: str | DeviceSpec | None = None,
    preprocess: RecipeSource | None = None,
    task: TaskSource | None = None,
    example: ExampleInputs | None = None,
    **options: OptionValue,
) -> Bundle:
    """Compile a model into a bundle for one backend. No device is needed.

    Args:
        model: An ONNX or QONNX file or message, a bundle to retarget, a vendor's package to
            import, or a model of torch, Brevitas, Keras or Chainer. "hf:OWNER/NAME" is a model
            on the Hugging Face hub, which brings its recipe, its task and its names. A bundle
            from `anychip.quantize` stays quantised, in the form that the backend needs.
        backend: The backend to compile for, such as "cpu" or "ascend,soc=Ascend310P3". The
            default is ANYCHIP_BACKEND, or else "cpu".
        preprocess: A recipe, or its file or keys. With one, the loaded model is called with
            images. A bundle that is retargeted keeps its own recipe by default.
        task: A `Task`, its file or its format's name, which lets the loaded model `predict`.
            "auto" takes the task, the names and the recipe from an ultralytics export's metadata.
            The YOLO formats and "rtdetr" bring their makers' recipe if there is no other. A bundle
            that is retargeted keeps its own task by default.
        example: An input to trace a framework's model with. Several go in a tuple, or by name in
            a dict. It is not needed if there is a recipe, or if the model knows its own inputs.
        **options: The backend's own options, and these, which every backend has.
            `source=False` leaves the source graph out, so the bundle cannot be retargeted.
            `cache=False` compiles again even if the result is in the cache.
            `input_type` names the whole numbers that callers pass, such as "uint8" or "bipolar".
            `output_type` ("bipolar" or "binary") gives each output's sign.
            `top1=True` gives the best class in place of the scores.

    Returns:
        The bundle. Save it, or pass it to `Device.load`.

    Raises:
        ArgumentError: The backend or an option is unknown, or the model needs an example.
        FileError: The model's file cannot be read.
        BundleError: `model` is a bundle that is damaged, or that has no source graph.
        ModelError: The model cannot be read, exported or compiled, or does not fit the task.
        RecipeError: The recipe is wrong, or fits none of the model's inputs.
        UnavailableError: The backend's compiler is not installed.

    >>> bundle = anychip.compile("resnet18.onnx", backend="cpu", preprocess="recipe.yaml")
    >>> bundle.save("resnet18.anychip")
    >>> device.load("resnet18.anychip")("cat.jpg")[0].shape
    (1, 1000)
    """
    compiler = find_backend(DeviceSpec.parse(backend))
    defaults = compiler.compile_options
    misplaced = [key for key in options if key in compiler.device_options and key not in defaults]
    if misplaced:
        key = min(misplaced)
        raise ArgumentError(
            f"{key} belongs in the backend's name: {compiler.spec.name},{key}=VALUE."
        )
    known = {*SHARED_OPTIONS, *defaults}
    known_keys(f"{compiler.spec.name} compile option", options, known)
    use_cache = flag("cache", options.pop("cache", True))
    keep_source = flag("source", options.pop("source", True))
    recipe = None if preprocess is None else as_recipe(preprocess)
    task = None if task is None else as_task(task)
    if task:
        check_storable(task)
    if is_hub_name(model):
        model = import_model(model, recipe, use_cache)
        if task and task.format == AUTO and not model.task:
            task = None

    if isinstance(model, str | os.PathLike) and compiler.imports_packages and is_package(model):
        result = _import_package(compiler, model, recipe, options)
        if task:
            result = add_task(result, task)
    else:
        bundle = _load_if_bundle(model)
        record = quantization_record(bundle) if bundle else None
        if bundle:
            source = bundle.source_graph()
            if record:
                quantized.check_recipe(bundle, recipe)
            recipe = recipe or bundle.recipe
            task = resolve_auto(task, bundle.task) if task else bundle.task
            if bundle.manifest.options.keys() & _GRAPH_OPTIONS:  # They changed its signature.
                source = _with_original_signature(source)
            options = inherited_options(bundle, compiler) | options
        else:
            source = _as_graph(model, example, recipe)
        names = bundle.class_names if bundle else None
        if task:
            subject = Subject(source.name, source.signature, source, _graph_options(options), names)
            task, recipe = settle_task(task, recipe, subject)
        ranges = record.quantization if record else None
        build = Build.create(compiler, source, example, recipe, options, keep_source, ranges)
        result = build.run_cached() if use_cache else build.run()
        if record:
            result = quantized.with_record(result, record, compiler)
        if task:
            result = with_task(result, task)
        elif names:
            result = result.with_class_names(names)
        if bundle:
            result = with_origin_of(bundle, result)
    for note in result.notes:
        _log.warning("%s", note)
    return result


def compile_quantized(
    graph: Graph,
    quantization: Quantization,
    *,
    backend: str | DeviceSpec | None = None,
    preprocess: RecipeSource | None = None,
    task: TaskSource | None = None,
    original: Bundle | None = None,
    **options: Any,
) -> Bundle:
    """`compile` for a prepared graph and its ranges.

    `original` is the float model's bundle. It gives the recipe, the task, the class names and the
    origin, as a bundle does that is retargeted.
    """
    uncompiled = make_bundle(
        Artifact(graph.files, MODEL_FILE),
        graph.files,
        target=Target(CPU_BACKEND),
        signature=graph.signature,
        recipe=original.recipe if original else None,
        task=original.task if original else None,
        options={},
        toolchain={},
    )
    if original:
        uncompiled = with_origin_of(original, uncompiled)
        if original.class_names:
            uncompiled = uncompiled.with_class_names(original.class_names)
    record = QuantizationRecord(quantization)
    uncompiled = with_files(uncompiled, {QUANTIZATION_FILE: record.to_bytes()})
    named = attrs.evolve(uncompiled, name=graph.name)
    return compile(named, backend=backend, preprocess=preprocess, task=task, **options)


def compile_reference(bundle: Bundle, target: Target) -> Bundle:
    """For `cpu`, the graph that `target` runs, so that the two differ only by rounding.

    A plain retargeting would quantise a bundle from `anychip.quantize` anew, in `cpu`'s scheme.
    """
    from anychip.graphs.quantization.qdq import write_qdq

    if not bundle.quantization or target.backend == CPU_BACKEND:
        return compile(bundle, backend=CPU_BACKEND)
    source, options = bundle.source_graph(), _graph_options(bundle.manifest.options)
    if options:
        source = _with_original_signature(source)
    scheme = find_backend(DeviceSpec(target.backend)).quantization_scheme
    written = write_qdq(source, bundle.quantization, scheme)
    cpu = find_backend(DeviceSpec(CPU_BACKEND))
    return Build.create(cpu, written, None, bundle.recipe, options, keep_source=False).run_cached()


def add_task(bundle: Bundle, task: Task) -> Bundle:
    """Give a compiled bundle another task. It has no recipe added, as that takes compiling."""
    source = bundle.source_graph() if bundle.manifest.source else None
    options = _graph_options(bundle.manifest.options)
    if source and options:
        source = _with_original_signature(source)
    subject = Subject(bundle.name, bundle.signature, source, options, bundle.class_names)
    task, recipe = settle_task(resolve_auto(task, bundle.task), bundle.recipe, subject)
    if recipe != bundle.recipe:
        raise RecipeError(f"{bundle.name} has no recipe. Compile it again with this task.")
    return with_task(bundle, task)


def can_add_task(bundle: Bundle, task: Task) -> bool:
    """Whether `add_task` is enough. If not, compiling again may bring the recipe that it lacks."""
    return bool(bundle.recipe or not bundle.manifest.source or task.format == "classify")


def _graph_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in _GRAPH_OPTIONS}


def inherited_options(bundle: Bundle, compiler: Backend) -> dict[str, Any]:
    """The options that survive retargeting. One whose default differs means something else."""
    old_backend = bundle.target.backend
    defaults = compiler.compile_options
    try:
        old_defaults = find_backend(DeviceSpec(old_backend)).compile_options
    except Error:  # That backend may not be installed here.
        old_defaults = defaults
    portable = _GRAPH_OPTIONS | {key for key in defaults if old_defaults.get(key) == defaults[key]}
    if old_backend != compiler.target().backend:
        portable -= {"precision"}  # Each family draws its own line between the two types.
    version = bundle.manifest.toolchain.get("anychip")
    unsafe = _FORMER_DEFAULTS.get((version, old_backend), {}).items()
    return {
        key: value
        for key, value in bundle.manifest.options.items()
        if key in portable and (key, value) not in unsafe
    }


def _import_package(
    compiler: Backend,
    path: str | os.PathLike[str],
    recipe: Preprocess | None,
    options: Mapping[str, Any],
) -> Bundle:
    name = os.fspath(path)
    imported = compiler.import_package(read_package(path), name)
    if imported is None:
        raise ModelError(
            foreign_files.describe(name)
            or f"{name} is not a model or a bundle, nor a package that {compiler.spec.name} "
            "imports. Name the model's file, or the package's own folder."
        )
    if options:
        raise ArgumentError(f"{name} is built already, so {min(options)} cannot change it.")
    if recipe:
        imported.signature.image_input(recipe)
    return make_bundle(
        imported.artifact,
        {},
        target=imported.target,
        signature=imported.signature,
        recipe=recipe,
        options={},
        toolchain={"anychip": VERSION},
    )


def as_bundle(model: object) -> Bundle | None:
    """`model` as a Bundle, if it is one or names the file of one."""
    if is_hub_name(model):
        return None
    is_for_import = isinstance(model, str | os.PathLike) and is_package(model)
    return None if is_for_import else _load_if_bundle(model)


def _load_if_bundle(model: object) -> Bundle | None:
    if isinstance(model, str | os.PathLike):
        if os.path.isdir(model):
            advice = " ".join(["Name the model's file.", *package_hints()])
            raise FileError(
                foreign_files.describe(model) or f"{os.fspath(model)} is a folder. {advice}"
            )
        if is_bundle(model):
            return Bundle.load(model)
    return model if isinstance(model, Bundle) else None


def _as_graph(model: object, example: object, recipe: Preprocess | None) -> Graph:
    import onnx

    from anychip import export
    from anychip.graphs import onnx_import

    if isinstance(model, str | os.PathLike):
        return onnx_import.read_onnx(model)
    if isinstance(model, onnx.ModelProto):
        return onnx_import.from_users_message(model)
    if exported := export.export_model(model, example, recipe):
        return check_export(exported, type(model).__name__)
    raise ArgumentError(
        "A model is an ONNX file, a bundle, a torch module, a Keras model or a Chainer link, "
        f"not {brief(model)}. Export it to ONNX first."
    )


def _with_original_signature(graph: Graph) -> Graph:
    import onnx

    from anychip.graphs.onnx_import import from_message

    original = from_message(onnx.load_model_from_string(graph.files[MODEL_FILE]), graph.name)
    return attrs.evolve(graph, signature=original.signature)
