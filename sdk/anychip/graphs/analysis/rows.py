"""Whether a graph gives each row of a batch the answer that it gives that row alone.

No trial can prove that, since rows may meet only for some data. So the batch axis is followed
through every node, by the rules in `operators`. What they do not cover counts as dependent.
"""

import logging
from collections import ChainMap, defaultdict
from collections.abc import Mapping, MutableMapping, Sequence

import attrs
import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from anychip.graphs.analysis import folding, shapes
from anychip.graphs.analysis.extents import ONE, OPEN_BATCH, Extent
from anychip.graphs.analysis.operators import RULES, SIZE_INPUTS, RowAxis
from anychip.graphs.analysis.steps import BatchLayout, Step, Unproven, Value
from anychip.graphs.signature import Rows, TensorSpec
from anychip.graphs.walking import subgraphs

_STANDARD = ("", "ai.onnx.ml")
_ALIAS_OPSET = 13
# Huawei's AMCT puts these around its int8 layers, in the standard domain.
_AMCT = ("AscendQuant", "AscendDequant", "AscendAntiQuant")
_AMCT_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add")
_INTEGERS = (onnx.TensorProto.INT8, onnx.TensorProto.INT32)
# Operators of QONNX and ONNX Runtime, as the standard one that treats rows alike, and its inputs.
_ALIASES: dict[str, tuple[str, slice]] = {
    **dict.fromkeys(_AMCT, ("Identity", slice(1))),
    "BiasGelu": ("Sum", slice(None)),
    "BipolarQuant": ("Sum", slice(None)),
    "FastGelu": ("Sum", slice(None)),
    "FusedGemm": ("Gemm", slice(None)),
    "Gelu": ("Sum", slice(None)),
    "IntQuant": ("Sum", slice(None)),
    "MultiThreshold": ("Identity", slice(1)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "QLinearAdd": ("Sum", slice(0, 4, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QLinearLeakyRelu": ("Identity", slice(1)),
    "QLinearMul": ("Sum", slice(0, 4, 3)),
    "QLinearSigmoid": ("Identity", slice(1)),
    "QLinearSoftmax": ("Softmax", slice(1)),
    "Quant": ("Sum", slice(None)),
    "QuickGelu": ("Sum", slice(None)),
    "Trunc": ("Sum", slice(None)),
    "XnorPopcountMatMul": ("MatMul", slice(None)),
}
# The graph is not checked yet. Where it is malformed, the backend's compiler will say so.
_MALFORMED = (
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
    ArithmeticError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
_log = logging.getLogger(__name__)


def rows_of(model: onnx.ModelProto, inputs: Sequence[TensorSpec]) -> Rows:
    """The first axis of every input is taken to be the batch, as must that of every output be."""
    try:
        return _Walk(model, inputs).rows()
    except (Unproven, *_MALFORMED) as reason:
        _log.debug("The rows of a batch may affect each other: %s", reason)
        return "dependent"


def output_shapes(
    model: onnx.ModelProto, inputs: Sequence[TensorSpec]
) -> list[tuple[int | None, ...]] | None:
    """It follows sizes that a graph computes, as ONNX's own inference often cannot."""
    try:
        outputs = _Walk(model, inputs).outputs()
        return [tuple(side.number for side in output.sides) for output in outputs]
    except (Unproven, *_MALFORMED):
        return None


class _Walk:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[TensorSpec]) -> None:
        self._model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._opsets = {_domain(opset.domain): opset.version for opset in self._model.opset_import}
        self._inputs = inputs
        self._batch = _batch_of(inputs)
        self._shares_scale = False
        self._is_from_amct = any(node.op_type in _AMCT for node in self._model.graph.node)

    def rows(self) -> Rows:
        for output in self.outputs():
            if output.layout != BatchLayout(0) or output.sides[0] != self._batch:
                raise Unproven("an output does not have one row for each input")
        return "shared scale" if self._shares_scale else "independent"

    def outputs(self) -> list[Value]:
        named = defaultdict[str, Extent](Extent.unknown)
        values = {}
        for spec in self._inputs:
            sides = [self._batch]
            for dim in (spec.shape or ())[1:]:
                if isinstance(dim, int):
                    sides.append(Extent(dim))
                else:
                    sides.append(named[dim] if dim else Extent.unknown())
            dtype = helper.np_dtype_to_tensor_dtype(spec.dtype)
            values[spec.name] = Value(dtype, tuple(sides), BatchLayout(0))
        return self._outputs(self._model.graph, values)

    def _outputs(self, graph: onnx.GraphProto, outside: Mapping[str, Value]) -> list[Value]:
        constants = {tensor.name: Value.constant(tensor) for tensor in graph.initializer}
        values = ChainMap(constants, dict(outside))
        for node in graph.node:
            try:
                values.update(zip(node.output, self._results(node, values), strict=False))
            except (Unproven, *_MALFORMED) as reason:
                raise Unproven(f"{node.op_type} {node.name or node.output[:1]}: {reason}") from None
        return [values[output.name] for output in graph.output]

    def _results(self, node: onnx.NodeProto, values: MutableMapping[str, Value]) -> list[Value]:
        inputs = [values[name] if name else None for name in node.input]
        if self._is_from_amct and node.op_type in _AMCT_LAYERS:
            inputs = _with_float_weights(inputs)
        domain = _domain(node.domain)
        step = Step(node, inputs, self._opsets.get(domain, 0), self._batch)
        if domain not in _STANDARD or node.op_type in _AMCT:
            return self._of_alias(step)
        if node.op_type == "Constant":
            return [_constant(step)]
        if node.op_type == "If":
            return self._of_branches(step, values)
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise Unproven("it is random")
        if subgraphs(node):
            raise Unproven("loops are not followed")
        if node.op_type == "DynamicQuantizeLinear" and step[0].layout:
            self._shares_scale = True
            quantised, *scales = shapes.outputs_of(step)
            return [attrs.evolve(step[0], dtype=quantised.dtype), *scales]
        return _of_operator(step)

    def _of_alias(self, step: Step) -> list[Value]:
        node = step.node
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):  # as in newer standard opsets
            standard = helper.make_node(node.op_type, node.input, node.output)
            standard.attribute.extend(node.attribute)
            return _of_operator(Step(standard, step.inputs, 21, self._batch))
        if node.op_type not in _ALIASES or step.attribute("channels_last"):
            raise Unproven("it is not a standard operator")
        operator, taken = _ALIASES[node.op_type]
        data = [value for value in step.inputs[taken] if value]
        if any(
            value.layout or value.counts_rows for value in step.present_inputs if value not in data
        ):
            raise Unproven("a row's data stands where a constant should")
        standard = helper.make_node(operator, [str(n) for n in range(len(data))], node.output[:1])
        known = onnx.defs.get_schema(operator, _ALIAS_OPSET).attributes
        standard.attribute.extend(
            attribute for attribute in node.attribute if attribute.name in known
        )
        floats = [attrs.evolve(value, dtype=onnx.TensorProto.FLOAT, content=None) for value in data]
        opset = step.attribute("opset", _ALIAS_OPSET)  # QLinearSoftmax names its own.
        (result,) = _of_operator(Step(standard, [*floats], opset, self._batch))
        gives_floats = node.op_type == "QGemm" and not step.optional(7)
        return [result if gives_floats else attrs.evolve(result, dtype=data[0].dtype)]

    def _of_branches(self, step: Step, values: Mapping[str, Value]) -> list[Value]:
        condition = step[0].content
        if condition is None or step[0].counts_rows:
            raise Unproven("the batch picks its branch")
        branches = [step.attribute("else_branch"), step.attribute("then_branch")]
        taken = condition.item().number
        if taken is not None:
            return self._outputs(branches[taken], values)
        both = [self._outputs(branch, values) for branch in branches]
        return [_either(*pair) for pair in zip(*both, strict=True)]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _with_float_weights(inputs: list[Value | None]) -> list[Value | None]:
    """The aliases leave an int8 layer's input in floats, and ONNX wants its weights to match."""
    floats = [v.dtype for v in inputs if v and v.dtype not in _INTEGERS]
    return [
        Value(floats[0], value.shape, value.layout)
        if floats and value and value.dtype in _INTEGERS
        else value
        for value in inputs
    ]


def _batch_of(inputs: Sequence[TensorSpec]) -> Extent:
    if not inputs or not all(spec.shape for spec in inputs):
        raise Unproven("an input has no first axis")
    firsts = {spec.shape[0] for spec in inputs if spec.shape}
    fixed = [first for first in firsts if isinstance(first, int)]
    if not fixed:
        return OPEN_BATCH
    if len(firsts) > 1:
        raise Unproven("the inputs have first axes of different sizes")
    return Extent(fixed[0])


def _constant(step: Step) -> Value:
    (attribute,) = step.node.attribute
    value = helper.get_attribute_value(attribute)
    if attribute.name != "value":
        dtype = np.float32 if attribute.name.startswith("value_float") else np.int64
        value = numpy_helper.from_array(np.array(value, dtype))
    return Value.constant(value)


def _of_operator(step: Step) -> list[Value]:
    name = step.node.op_type
    outputs = shapes.outputs_of(step)
    reads_rows = any(value.layout for value in step.present_inputs) and name not in (
        "Shape",
        "Size",
    )
    if name == "CastLike":
        reads_rows = step[0].layout is not None
    if not (reads_rows or _repeats_for_rows(step, outputs[0])):
        contents = folding.contents_of(step, outputs)
        return [
            attrs.evolve(value, content=content)
            for value, content in zip(outputs, contents, strict=True)
        ]
    for index, value in enumerate(step.inputs):
        if value and value.counts_rows and index not in SIZE_INPUTS.get(name, ()):
            raise Unproven("it computes with the batch size")
    if name not in RULES:
        raise Unproven("there is no rule for it")
    result = RULES[name](step, outputs[0])
    row_axes = result if isinstance(result, list) else [result] * len(outputs)
    return [
        _with_rows(value, rows) if output else value
        for output, value, rows in zip(step.node.output, outputs, row_axes, strict=False)
    ]


def _repeats_for_rows(step: Step, output: Value) -> bool:
    """Whether it makes one copy of a shared tensor for each row."""
    name = step.node.op_type
    if name not in ("ConstantOfShape", "Expand", "Tile"):
        return False
    if step.batch.powers:
        return any(side.batch_power for side in output.sides)
    if output.rank < 2 or output.sides[0] != step.batch:
        return False
    return name == "ConstantOfShape" or step[0].rank < output.rank or step[0].sides[0] == ONE


def _with_rows(value: Value, rows: RowAxis) -> Value:
    sides = list(value.sides)
    sides[rows.axis] = rows.side
    if sum(abs(side.batch_power) for side in sides) > 1:
        raise Unproven("more than one axis grows with the batch")
    return Value(value.dtype, tuple(sides), rows.layout)


def _either(first: Value, second: Value) -> Value:
    """The result of a branch that is the same for every batch, but is not known."""
    pairs = list(zip(first.sides, second.sides, strict=True))
    is_alike = first.layout == second.layout and not (first.counts_rows or second.counts_rows)
    if not is_alike or (first.layout and RowAxis.of(first) != RowAxis.of(second)):
        raise Unproven("its branches treat the batch differently")
    sides = tuple(a if a == b else Extent.unknown() for a, b in pairs)
    return Value(first.dtype, sides, first.layout)
