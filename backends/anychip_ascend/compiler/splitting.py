"""Cuts a graph into a head for the chip and a tail for the host.

An Ascend model has fixed sizes. So the tail has the operators whose results' sizes depend on the
data, all that follows them, and the small steps that lead from the network's last layers to them.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from anychip import ModelError
from anychip.hal import (
    MODEL_FILE,
    WEIGHTS_FILE,
    Graph,
    Preprocess,
    Signature,
    TensorSpec,
    first_line,
    graphs_in,
    rows_of,
)
from anychip_ascend.compiler import dataflow, onnx_graph
from anychip_ascend.compiler.dataflow import READS_SHAPE, Dataflow
from anychip_ascend.compiler.int8 import conversion, qoperators, vendor_form
from anychip_ascend.compiler.lowering import Lowering, Tail
from anychip_ascend.compiler.options import Options
from anychip_ascend.compiler.weight_range import MATRIX_UNIT

# These go with the tail where no layer on the chip needs them. Float16 would spoil their indices
# and class offsets, and they take a batch apart, which the chip could then not pad.
_SMALL_STEPS = frozenset({
    "Add", "And", "ArgMax", "ArgMin", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Div", "Equal",
    "Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "Greater",
    "GreaterOrEqual", "Identity", "If", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg",
    "Not", "Or", "Pad", "ReduceMax", "ReduceMin", "Reshape", "Round", "ScatterElements",
    "ScatterND", "SequenceAt", "Slice", "Split", "SplitToSequence", "Squeeze", "Sub", "Sum",
    "Tile", "TopK", "Transpose", "Unsqueeze", "Where",
})  # fmt: skip
_INTEGER_LAYERS = ("ConvInteger", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul")


@attrs.frozen
class Split:
    head: Graph
    lowering: Lowering  # of the head
    tail: bytes  # an ONNX model
    note: str


def split(graph: Graph, recipe: Preprocess | None, options: Options) -> Split | None:
    """None if the chip can run all of the graph."""
    model = onnx.load_model_from_string(graph.files[MODEL_FILE])
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    flow = Dataflow(model.graph, (spec.name for spec in graph.signature.inputs))
    sized = flow.sized_by_data(_has_fixed_outputs(graph.signature))
    sized &= flow.ancestors(spec.name for spec in graph.signature.outputs)
    return _Splitter(graph, model, flow, sized, recipe).split(options) if sized else None


class _Splitter:
    def __init__(
        self,
        graph: Graph,
        model: onnx.ModelProto,
        flow: Dataflow,
        sized: Collection[int],
        recipe: Preprocess | None,
    ) -> None:
        self._graph = graph
        self._model = model
        self._flow = flow
        self._recipe = recipe
        self._cause = _cause([flow.nodes[index] for index in sorted(sized)])
        self._outputs = [spec.name for spec in graph.signature.outputs]
        self._chip = self._chip_nodes(sized)
        onnx_graph.check_standard((flow.nodes[index] for index in self._chip), graph.name)
        self._dtypes = _dtypes(model, graph.name)
        # AIPP makes the recipe's tensor on the chip, so a tail that reads it gets it from there.
        self._image = {graph.signature.image_input(recipe).name} if recipe else set()
        made = flow.outputs_of(self._chip) & flow.live & self._dtypes.keys()
        self._on_chip = made | self._image

    def split(self, options: Options) -> Split:
        # Exporters read the shapes of large feature maps, which need not be copied out for that.
        shapes = self._shapes_read()
        results = self._results(shapes)
        if not results:
            raise ModelError(
                f"No layer of {self._graph.name} comes before {self._cause}, whose size depends on "
                f"the data, so an Ascend chip has nothing to run. Export it without {self._cause}, "
                "or use the cpu backend."
            )
        whole = self._head(results, shapes)
        lowering = self._lower(whole, results, options)
        if len(lowering.batch_sizes) > 1 and not lowering.splits:  # They may be anything then.
            shapes = set()
            results = self._results(shapes)
            whole = self._head(results, shapes)
        head = self._head(results, shapes=())
        if head.signature.inputs != whole.signature.inputs:  # Only its shape is read of some input.
            shapes = set()
            results = self._results(shapes)
            whole = head = self._head(results, shapes)
            lowering = self._lower(head, results, options)

        tail = self._tail(results, _measure(whole, lowering, sorted(shapes)))
        if vendor_form.is_used(tail):
            raise ModelError(
                f"{self._graph.name} has AMCT's operators after {self._cause}, in the part that "
                "runs on the host. Leave those layers out when you quantise it."
            )
        record = Tail(
            cause=self._cause,
            chip_inputs=tuple(spec.name for spec in head.signature.inputs),
            chip_outputs={name: self._dtypes[name].name for name in results},
            inputs=tuple(value.name for value in tail.graph.input),
            outputs=tuple(value.name for value in tail.graph.output),
        )
        data = tail.SerializeToString(deterministic=True)
        return Split(head, attrs.evolve(lowering, tail=record), data, _note(self._cause, tail))

    def _chip_nodes(self, sized: Collection[int]) -> set[int]:
        flow = self._flow
        after = flow.descendants(sized)
        leading = flow.ancestors(flow.outputs_of(after))
        possible = {
            index
            for index in flow.ancestors(self._outputs) - after
            if not flow.live.isdisjoint(flow.nodes[index].output)
        }
        small = {index for index in leading if _is_small(flow.nodes[index])}
        # A graph of nothing but small steps leaves its first ones on the chip.
        first = (i for i in possible if flow.reads[i].isdisjoint(flow.outputs_of(possible)))
        return flow.ancestors(flow.outputs_of(possible - small or first))

    def _tail_nodes(self, shapes: Collection[str]) -> set[int]:
        """Constants are made on both sides, and so are values that cannot be copied out."""
        return self._flow.ancestors(self._outputs, self._on_chip.union(shapes).__contains__)

    def _shapes_read(self) -> set[str]:
        """The results of the tail's Shape and Size nodes that look at the chip's tensors."""
        flow = self._flow
        return flow.outputs_of(
            index
            for index in self._tail_nodes(shapes=())
            if flow.nodes[index].op_type in READS_SHAPE and flow.reads[index] <= self._on_chip
        )

    def _results(self, shapes: Collection[str]) -> list[str]:
        """What the chip must give, if `shapes` are known."""
        wanted = set(self._outputs).union(*(self._flow.reads[i] for i in self._tail_nodes(shapes)))
        return sorted(wanted & self._on_chip)

    def _head(self, results: Sequence[str], shapes: Collection[str]) -> Graph:
        outputs = [TensorSpec(name, self._dtypes[name], None) for name in results]
        outputs += [TensorSpec(name, np.dtype(np.int64), None) for name in sorted(shapes)]
        names = [spec.name for spec in outputs]
        nodes = self._flow.ancestors(names)
        read = self._image.union(names, *(self._flow.reads[index] for index in nodes))
        inputs = [spec for spec in self._graph.signature.inputs if spec.name in read]
        model = self._part(nodes, inputs, map(_value_info, outputs))
        files = {**self._graph.files, MODEL_FILE: model.SerializeToString(deterministic=True)}
        return Graph(files, Signature(tuple(inputs), tuple(outputs)), self._graph.name)

    def _lower(self, head: Graph, results: Sequence[str], options: Options) -> Lowering:
        """The head's rows may be independent, though those of a graph with NMS never are."""
        source = self._graph.signature
        inputs = head.signature.inputs
        host_only = {spec.name for spec in source.inputs if spec not in inputs}
        requested = {k: v for k, v in options.input_shapes.items() if k not in host_only}
        options = attrs.evolve(options, input_shapes=requested)

        def decide(signature: Signature) -> Lowering:
            return Lowering.decide(attrs.evolve(head, signature=signature), self._recipe, options)

        as_it_is = decide(Signature(inputs, source.outputs))
        sized = tuple(map(_with_sizes, inputs, as_it_is.shapes))
        model = onnx.load_model_from_string(head.files[MODEL_FILE])
        del model.graph.output[len(results) :]
        if rows_of(model, sized) != "independent":
            return as_it_is
        return decide(Signature(sized, (), "independent"))

    def _tail(
        self, results: Sequence[str], shapes: Mapping[str, Sequence[NDArray[Any]]]
    ) -> onnx.ModelProto:
        nodes = self._tail_nodes(shapes)
        outputs = [v for v in self._model.graph.output if v.name not in self._on_chip]
        read = {results[0], *(value.name for value in outputs)}
        read = read.union(*(self._flow.reads[index] for index in nodes))
        inputs = [TensorSpec(name, self._dtypes[name], None) for name in results]
        inputs += [spec for spec in self._graph.signature.inputs if spec.name not in results]
        inputs = [spec for spec in inputs if spec.name in read]
        model = self._part(nodes, inputs, outputs, _shape_nodes(shapes, results[0]))
        _, *inner = graphs_in(model.graph)
        for body in (model.graph, *inner):
            for tensor in body.initializer:
                _inline(tensor, self._graph.files)
        return model

    def _part(
        self,
        indices: Collection[int],
        inputs: Iterable[TensorSpec],
        outputs: Iterable[onnx.ValueInfoProto],
        first_nodes: Iterable[onnx.NodeProto] = (),
    ) -> onnx.ModelProto:
        source = self._model
        nodes = [*first_nodes, *(self._flow.nodes[index] for index in sorted(indices))]
        outputs = list(outputs)
        read = {value.name for value in outputs}.union(*map(dataflow.tensors_read, nodes))
        body = helper.make_graph(
            nodes,
            source.graph.name,
            list(map(_value_info, inputs)),
            outputs,
            [tensor for tensor in source.graph.initializer if tensor.name in read],
            sparse_initializer=[
                tensor for tensor in source.graph.sparse_initializer if tensor.values.name in read
            ],
        )
        version = max(source.ir_version, 4)  # Before it, weights had to be inputs too.
        return helper.make_model(body, ir_version=version, opset_imports=source.opset_import)


def _has_fixed_outputs(signature: Signature) -> bool:
    """Whether the inputs' sizes settle those of the outputs."""
    names = {side for spec in signature.inputs for side in spec.shape or () if side}
    return all(
        spec.shape is not None and all(isinstance(s, int) or s in names for s in spec.shape)
        for spec in signature.outputs
    )


def _is_small(node: onnx.NodeProto) -> bool:
    operators = {inner.op_type for inner in dataflow.all_nodes([node])}
    return operators <= {*_SMALL_STEPS, *READS_SHAPE, "Constant"}


def _cause(sized: Sequence[onnx.NodeProto]) -> str:
    """The operators that a user would know, or else the first that is sized by the data."""
    known = {node.op_type for node in dataflow.all_nodes(sized)} & dataflow.SIZED_BY_DATA
    return " and ".join(sorted(known)) or sized[0].op_type


def _note(cause: str, tail: onnx.ModelProto) -> str:
    operators = [node.op_type for node in dataflow.all_nodes(tail.graph.node)]
    layers = sum(operator in (*MATRIX_UNIT, *_INTEGER_LAYERS) for operator in operators)
    heavy = f" Convolutions and matrix products in that tail: {layers}." if layers else ""
    return (
        f"The graph's tail will run on the host, because the size of what {cause} gives depends on "
        f"the data. Each run counts as a fallback.{heavy}"
    )


def _dtypes(model: onnx.ModelProto, name: str) -> dict[str, np.dtype[Any]]:
    """Of the tensors that a chip can give: no sequences, strings or bfloat16."""
    if any(map(qoperators.is_qoperator, dataflow.all_nodes(model.graph.node))):
        model = copy.deepcopy(model)
        conversion.expand_qoperators(model, onnx_graph.opset_of(model), name)
    try:
        types = dataflow.inferred_types(vendor_form.with_stand_ins(model))
    except onnx.shape_inference.InferenceError as error:
        raise ModelError(f"{name} is malformed: {first_line(error)}. Export it again.") from error
    dtypes = {
        tensor: helper.tensor_dtype_to_np_dtype(type.elem_type)
        for tensor, type in types.items()
        if type.elem_type
    }
    return {tensor: dtype for tensor, dtype in dtypes.items() if dtype.name in Tail.DTYPES}


def _value_info(spec: TensorSpec) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(spec.dtype)
    return helper.make_tensor_value_info(spec.name, element, spec.shape)


def _with_sizes(spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    """With the sizes that it is compiled for, but for an open batch axis, which gets one name."""
    is_open = shape and not (spec.shape and isinstance(spec.shape[0], int))
    return attrs.evolve(spec, shape=("batch", *shape[1:]) if is_open else shape)


def _measure(
    head: Graph, lowering: Lowering, names: Sequence[str]
) -> dict[str, list[NDArray[Any]]]:
    """These outputs' values: at the only batch size, or at 1 and 2 if any batch can be run."""
    from anychip_cpu import Session

    if not names:
        return {}
    specs = head.signature.inputs
    trials = [[lowering.shape(i, lowering.batch_sizes[0]) for i in range(len(specs))]]
    if lowering.splits and not (specs[0].shape and isinstance(specs[0].shape[0], int)):
        trials = [[(rows, *shape[1:]) for shape in trials[0]] for rows in (1, 2)]
    model = vendor_form.with_stand_ins(onnx.load_model_from_string(head.files[MODEL_FILE]))
    files = {**head.files, MODEL_FILE: model.SerializeToString()}
    session = Session(files, head.name, {"optimization": "none"}, None)
    runs = [
        session.run(
            {s.name: np.ones(shape, s.dtype) for s, shape in zip(specs, trial, strict=True)}
        )
        for trial in trials
    ]
    places = {spec.name: index for index, spec in enumerate(head.signature.outputs)}
    return {name: [outputs[places[name]] for outputs in runs] for name in names}


def _shape_nodes(shapes: Mapping[str, Sequence[NDArray[Any]]], rows: str) -> list[onnx.NodeProto]:
    """Nodes that give measured shapes, for a batch of as many rows as the tensor `rows` has."""

    def constant(name: str, value: Any) -> onnx.NodeProto:
        tensor = numpy_helper.from_array(np.asarray(value, np.int64))
        return helper.make_node("Constant", [], [name], value=tensor)

    nodes = []
    if any(len(values) > 1 for values in shapes.values()):
        nodes += [
            helper.make_node("Shape", [rows], ["anychip_shape"]),
            constant("anychip_axis", 0),
            helper.make_node("Gather", ["anychip_shape", "anychip_axis"], ["anychip_rows"]),
        ]
    for name, values in shapes.items():
        step = values[-1] - values[0]
        if not step.any():
            nodes.append(constant(name, values[0]))
            continue
        base, per_row, grown = (f"{name}_anychip_{part}" for part in ("base", "per_row", "grown"))
        nodes += [
            constant(base, values[0] - step),
            constant(per_row, step),
            helper.make_node("Mul", [per_row, "anychip_rows"], [grown]),
            helper.make_node("Add", [base, grown], [name]),
        ]
    return nodes


def _inline(tensor: TensorProto, files: Mapping[str, bytes]) -> None:
    """The tail of a very large model takes its own weights, and leaves the file of them behind."""
    if tensor.data_location == TensorProto.EXTERNAL:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        start = int(entries.get("offset", 0))
        tensor.raw_data = files[WEIGHTS_FILE][start : start + int(entries["length"])]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
