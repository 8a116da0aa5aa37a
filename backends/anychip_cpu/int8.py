"""Keeps int8 sums exact on x86 processors without VNNI.

There ONNX Runtime adds two uint8 x int8 products in 16 bits, and clips the sum. Its uint8 x uint8
kernels are exact. So int8 weights and their zero points are raised by 128, which changes no result.

ONNX Runtime's own cure, `session.x64quantprecision`, is not enough. It does nothing below the
highest optimisation levels or for a computed operand, and it fails to load shared weights.
"""

import functools

import attrs

from anychip.hal import FROM_RANGES, graphs_in

# The name of every quantised operator holds one of these.
_QUANTISED = (b"uantize", b"Integer", b"QLinear", b"QGemm", b"QAttention")
# That optimiser rounds the weights of a float layer between quantised ones, to all of int8's range.
_KEEP_FLOAT_WEIGHTS = frozenset({"WeightBiasQuantization"})
# This one adds pairs. At opset 21 it makes signed ones that ONNX Runtime then cannot load.
_KEEP_PAIRS = frozenset({"QDQPropagationTransformer"})
# They round float biases to the sums' step, and activations to 8 bits. With few levels, that shows.
_KEEP_ARITHMETIC = _KEEP_FLOAT_WEIGHTS | {"QDQSelectorActionTransformer"}
_CLIP = b"\x04Clip"
_AVERAGE_POOL = b"\x0bAveragePool"  # with its length, as protobuf stores it, to pass over others
_PROBE = """<ir_version: 7, opset_import: ["": 13]>
probe (uint8[4, 32] a, int8[32, 32] b) => (int32[4, 32] sums) { sums = MatMulInteger(a, b) }"""


@attrs.frozen
class Exact:
    """What to make a session of."""

    model: bytes = attrs.field(repr=False)
    disabled_optimizers: frozenset[str] = frozenset()


def exact(model: bytes, *, qdq: bool = True) -> Exact:
    """An ONNX model in a form that cannot saturate here. Usually that is the model as it is.

    With `qdq=False` only integer operators change, for a GPU that runs the QDQ pairs itself.
    """
    if not any(word in model for word in _QUANTISED):
        return Exact(model)
    if _AVERAGE_POOL in model:
        from anychip_cpu.pools import with_safe_pools

        model = with_safe_pools(model)
    disabled = harmful_optimizers(model)
    if not saturates():
        return Exact(model, disabled)
    from anychip_cpu.unsigned_weights import with_unsigned_weights  # ONNX is slow to import.

    changed, has_float_weights = with_unsigned_weights(model, qdq)
    return Exact(changed, disabled | _KEEP_FLOAT_WEIGHTS if has_float_weights else disabled)


def harmful_optimizers(model: bytes) -> frozenset[str]:
    """Those that would change a model's results, on any processor or provider."""
    if FROM_RANGES.encode() in model:
        return _KEEP_FLOAT_WEIGHTS | _KEEP_PAIRS
    return _KEEP_ARITHMETIC if _has_narrow_activations(model) else frozenset()


def _has_narrow_activations(model: bytes) -> bool:
    """Brevitas writes a quantiser of under 8 bits as a pair with a Clip inside."""
    if _CLIP not in model or b"QuantizeLinear" not in model:
        return False
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graphs = list(graphs_in(onnx.load_model_from_string(model).graph))
    except DecodeError:  # ONNX Runtime will explain it.
        return False
    nodes = [node for graph in graphs for node in graph.node]
    constants = {tensor.name for graph in graphs for tensor in graph.initializer}
    constants |= {node.output[0] for node in nodes if node.op_type == "Constant"}
    quantisers = [node for node in nodes if node.op_type == "QuantizeLinear"]
    codes = {node.output[0] for node in quantisers if node.input[0] not in constants}
    return any(node.op_type == "Clip" and node.input[0] in codes for node in nodes)


@functools.cache
def saturates() -> bool:
    """Found by trial, since ONNX Runtime chooses its kernels by more than one processor flag."""
    import numpy as np
    import onnx.parser
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    probe = onnx.parser.parse_model(_PROBE).SerializeToString()
    session = onnxruntime.InferenceSession(probe, settings, ["CPUExecutionProvider"])
    largest = {"a": np.full((4, 32), 255, np.uint8), "b": np.full((32, 32), 127, np.int8)}
    return bool((session.run(None, largest)[0] != 255 * 127 * 32).any())
