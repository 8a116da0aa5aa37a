"""Operators on single values. They wait as steps until a quantiser makes thresholds of them."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import onnx

from anychip_xilinx.network import Array, Network, attributes_of, label
from anychip_xilinx.streamlining import layers
from anychip_xilinx.streamlining.layers import MOST_STEPS, Unmappable
from anychip_xilinx.streamlining.signals import Part, Signal, Step


def _in_float32(rounding: np.ufunc) -> Callable[[Array], Array]:
    """So that float64's last bits do not hide an exact half, as of an average."""
    return lambda x: rounding(x.astype(np.float32))


def _single(number: float) -> Array:
    return np.array([number], np.float32)


def _leaky(x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * slope, x)


# The constants follow the first input. Each function either never falls or never rises.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "BipolarQuant": lambda x, _one: (x >= 0).astype(np.float32),  # as a bit
    "Ceil": _in_float32(np.ceil),
    "Clip": np.clip,
    "Div": np.divide,
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Floor": _in_float32(np.floor),
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).clip(0, 1),
    "LeakyRelu": _leaky,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "PRelu": _leaky,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": _in_float32(np.rint),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
OPERATORS = (*FUNCTIONS, "MultiThreshold")
_QUANTISING = ("BipolarQuant", "Ceil", "Floor", "MultiThreshold", "Round", "Sign")
_DEFAULTS = {  # of the attributes that are constants here
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
}


def apply(network: Network, node: onnx.NodeProto, signal: Signal) -> Signal:
    """Of a node with one input that is not constant."""
    if network.shapes[node.output[0]] != signal.places.shape:
        raise Unmappable("it repeats its input", "Give its constant one number for each channel.")
    if node.input[0] in network.constants:
        if node.op_type != "Sub":
            raise unknown_function()
        signal = _extend(signal, np.negative, [], label(node))
        return _extend(signal, np.add, [network.constants[node.input[0]]], label(node))
    signal = _extend(signal, *_function_of(network, node), label(node))
    if node.op_type not in _QUANTISING:
        return signal
    parts = [_count_levels(part) for part in signal.parts]
    signal = attrs.evolve(signal, parts=tuple(parts))
    if node.op_type == "BipolarQuant":
        signal = _extend(signal, np.multiply, [_single(2)], label(node))
        signal = _extend(signal, np.subtract, [_single(1)], label(node))
    return signal


def unknown_function() -> Unmappable:
    return Unmappable(
        "it is no activation that thresholds can stand for",
        "Use one that never falls, such as ReLU, ReLU6, LeakyReLU, sigmoid or tanh.",
    )


def _function_of(
    network: Network, node: onnx.NodeProto
) -> tuple[Callable[..., Array], list[Array]]:
    op, attributes = node.op_type, attributes_of(node)
    constants: list[Any] = [network.constants.get(name) for name in node.input[1:]]
    if op == "MultiThreshold":
        rank, steps = len(network.shapes[node.input[0]]), constants[0]
        axis = min(attributes["data_layout"].index("C"), rank - 1)
        rows = np.arange(len(steps)).reshape(-1, *[1] * (rank - 1 - axis))
        lowest = attributes["out_bias"]
        return lambda x, row: (x[..., None] >= steps[row]).sum(-1) + lowest, [rows]
    if op == "Clip":
        given = [*constants, None, None]
        ends = zip(given, (-np.inf, np.inf), strict=False)
        constants = [_single(far) if end is None else end for end, far in ends]
    for key, default in _DEFAULTS.get(op, {}).items():
        constants.append(_single(attributes.get(key, default)))
    turns_back = op in ("Elu", "LeakyRelu", "PRelu") and (constants[0] < 0).any()
    if turns_back or (op in ("Max", "Min") and len(constants) != 1):
        raise unknown_function()
    if op not in ("Clip", "Max", "Min") and not all(np.isfinite(c).all() for c in constants):
        raise Unmappable("its constants are not all finite", "Train the model again.")
    return FUNCTIONS[op], constants


def _extend(
    signal: Signal, function: Callable[..., Array], constants: list[Array], origin: str
) -> Signal:
    numbers = [signal.by_channel(constant) for constant in constants]
    if any(each is None for each in numbers):
        if signal.places.ndim > 2:
            raise Unmappable(
                "its constant differs from pixel to pixel", "Give it one number for each channel."
            )
        flat = signal.reshaped((sum(part.layer.size for part in signal.parts),))
        return _extend(flat, function, constants, origin)
    shares = [signal.split(each) for each in numbers if each is not None]
    parts = []
    for at, part in enumerate(signal.parts):
        step = Step(function, tuple(share[at] for share in shares), origin)
        parts.append(attrs.evolve(part, steps=(*part.steps, step)))
    return attrs.evolve(signal, parts=tuple(parts))


def _count_levels(source: Part) -> Part:
    """Thresholds that give the whole numbers which `source` ends in, if those are few enough."""
    part = source.rising()
    for domain in (part.domain, (part.layer.low, part.layer.high)):
        first, last = part(np.array(domain)[:, None])
        if last.max() - first.min() <= MOST_STEPS:
            break
    else:
        return source  # A narrower quantiser may follow.
    low = int(first.min())
    high = max(int(last.max()), low + 1)
    base = 0
    if not layers.fills_its_type(low, high):
        filling = 2 ** (layers.bits_for(low, high) - 1)
        if filling > MOST_STEPS:  # As with a zero point. The stream then counts from the lowest.
            base = low
        elif low >= 0:
            low = 0
        elif high >= -low:
            low = high - filling
        else:
            high = low + filling
    steps = _first_integers(part, np.arange(low + 1, high + 1), *domain)
    layer = part.layer.then("threshold", values=steps, low=low - base, high=high - base)
    return Part(layer, (Step(np.add, (np.full(layer.channels, base, np.float32),)),))


def _first_integers(part: Part, levels: Array, least: int, greatest: int) -> Array:
    """For each channel and level, the first integer that reaches it. One row may stand for all."""
    below = np.full((len(levels), part.layer.channels), least - 1)
    above = np.full_like(below, greatest + 1)
    while (is_open := above - below > 1).any():
        middle = (below + above) // 2
        reached = part(middle) >= levels[:, None]
        above = np.where(is_open & reached, middle, above)
        below = np.where(is_open & ~reached, middle, below)
    steps: Array = np.select([above == least, above > greatest], [-np.inf, np.inf], above).T
    return steps[:1] if (steps == steps[0]).all() else steps
