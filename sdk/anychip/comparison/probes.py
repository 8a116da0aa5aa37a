"""Models that show the inside of another. Each is compiled with that one's options."""

import onnx
from onnx import helper

from anychip._support.device_spec import DeviceSpec
from anychip.bundles.bundle import Bundle
from anychip.compiler.build import Build
from anychip.errors import ModelError
from anychip.graphs import io_options, onnx_import
from anychip.graphs.graph import MODEL_FILE, WEIGHTS_FILE
from anychip.graphs.quantization.editing import load_model
from anychip.graphs.quantization.qdq import write_qdq
from anychip.graphs.signature import TensorSpec
from anychip.graphs.walking import subgraphs
from anychip.imaging.recipe import Preprocess
from anychip.registry import find_backend

SEEN = "seen_"  # before an input's name, among the mirror's outputs
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def compile_layer_probe(
    bundle: Bundle, spec: DeviceSpec, cache: bool
) -> tuple[Bundle, list[tuple[str, str, str]]]:
    """Its outputs are the layers, in the graph's order. It has no recipe."""
    options = bundle.manifest.options
    shared = {key: value for key, value in options.items() if key == "input_type"}
    graph = io_options.apply_options(bundle.source_graph(), shared, keep_qonnx=False)
    if WEIGHTS_FILE in graph.files:
        raise ModelError(f"{bundle.name} is past 2 GiB, too large to compare by layer.")
    model = onnx.shape_inference.infer_shapes(graph.files[MODEL_FILE], data_prop=True)
    body = model.graph
    known = {value.name: value for value in (*body.value_info, *body.output)}
    live = {tensor.name for tensor in graph.signature.inputs}  # what is computed from an input
    layers = []
    for node in body.node:
        has_branches = bool(subgraphs(node))
        reads_live = any(name in live for name in node.input)
        if node.op_type not in ("Shape", "Size") and (has_branches or reads_live):
            live.update(node.output)
            layers += [
                (name, node.name or name, node.op_type)
                for name in node.output
                if name in known and known[name].type.tensor_type.elem_type in _FLOATS
            ]
    if not layers:
        raise ModelError(f"{bundle.name} has no layer of floats to compare.")
    outputs = [
        onnx.ValueInfoProto.FromString(known[name].SerializeToString()) for name, _, _ in layers
    ]
    if quantization := bundle.quantization:  # The writer keeps the name of each float tensor.
        scheme = find_backend(spec).quantization_scheme
        model = load_model(write_qdq(graph, quantization, scheme))
        body = model.graph
    del body.output[:], body.value_info[:]
    body.output.extend(outputs)
    if bundle.recipe:
        _fix_size(body, bundle.signature.image_input(bundle.recipe), bundle.recipe)
    return _compile(model, bundle, spec, None, cache), layers


def compile_mirror(bundle: Bundle, spec: DeviceSpec, cache: bool) -> Bundle:
    """It gives its inputs back, and so shows the part of a recipe that is compiled into a model."""

    def value(name: str, like: TensorSpec) -> onnx.ValueInfoProto:
        dtype = helper.np_dtype_to_tensor_dtype(like.dtype)
        return helper.make_tensor_value_info(name, dtype, like.shape)

    inputs = bundle.signature.inputs
    graph = helper.make_graph(
        [helper.make_node("Identity", [tensor.name], [SEEN + tensor.name]) for tensor in inputs],
        "mirror",
        [value(tensor.name, tensor) for tensor in inputs],
        [value(SEEN + tensor.name, tensor) for tensor in inputs],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return _compile(model, bundle, spec, bundle.recipe, cache)


def _fix_size(graph: onnx.GraphProto, image: TensorSpec, recipe: Preprocess) -> None:
    """With no recipe, nothing else would tell a chip the sizes that the graph leaves open."""
    value = next(tensor for tensor in graph.input if tensor.name == image.name)
    shape = (image.shape[0] if image.shape else None, *recipe.shape)
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def _compile(
    model: onnx.ModelProto,
    original: Bundle,
    spec: DeviceSpec,
    recipe: Preprocess | None,
    cache: bool,
) -> Bundle:
    backend = find_backend(spec)
    # A probe gets one row at a time.
    inherited = backend.compile_options.keys() - backend.batch_options
    options = {key: value for key, value in original.manifest.options.items() if key in inherited}
    graph = onnx_import.from_message(model, f"a probe of {original.name}")
    build = Build.create(backend, graph, None, recipe, options, keep_source=False)
    return build.run_cached() if cache else build.run()
