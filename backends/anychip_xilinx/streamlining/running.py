"""What a design's layers compute, in plain NumPy, for one frame."""

from collections.abc import Mapping, Sequence

import numpy as np

from anychip_xilinx.network import Array
from anychip_xilinx.streamlining.layers import Layer, in_order


def run(inputs: Mapping[Layer, Array], outputs: Sequence[Layer]) -> list[Array]:
    frames = {layer: x.astype(np.float64).reshape(layer.shape) for layer, x in inputs.items()}
    for layer in in_order(outputs):
        if layer.kind != "input":
            result = _compute(layer, *(frames[source] for source in layer.inputs))
            frames[layer] = np.reshape(result, layer.shape)
    return [frames[layer] for layer in outputs]


def _compute(layer: Layer, x: Array, *others: Array) -> Array:
    result: Array = x
    match layer.kind:
        case "product":
            rows = (_taps(layer, x) if layer.window else x).reshape(-1, len(layer.values))
            result = rows @ layer.values
            if layer.xnor:
                result += (1 - rows) @ (1 - layer.values)
        case "depthwise":
            result = (_taps(layer, x) * layer.values).sum(2)
        case "threshold":
            steps = np.broadcast_to(layer.values, (layer.channels, layer.values.shape[1]))
            counts = [np.searchsorted(row, x[..., at], "right") for at, row in enumerate(steps)]
            result = np.stack(counts, -1) * (2.0 if layer.bipolar else 1.0) + layer.low
        case "scale":
            result = x * layer.values
        case "offset":
            result = x + layer.values
        case "add":
            result = x + others[0]
        case "concat":
            result = np.concatenate([x, *others], -1)
        case "pad":
            result = np.pad(x, (layer.padding[::2], layer.padding[1::2], (0, 0)))
        case "max":
            result = _taps(layer, x).max(2)
        case "sum":
            result = _taps(layer, x).sum(2)
        case "repeat":
            result = x.repeat(layer.shape[0] // x.shape[0], 0)
            result = result.repeat(layer.shape[1] // x.shape[1], 1)
        case "spread":
            assert layer.window
            result = np.zeros(layer.shape)
            result[:: layer.window.stride[0], :: layer.window.stride[1]] = x
        case "top_k":
            result = np.argsort(-x, -1, "stable")[..., : layer.channels]
    return result


def _taps(layer: Layer, x: Array) -> Array:
    """Rows by columns by taps by channels."""
    assert layer.window
    (down, across), (height, width) = layer.window.stride, layer.shape[:2]
    corners = np.array([*np.ndindex(*layer.window.size)]) * layer.window.dilation
    return np.stack([x[y::down, z::across][:height, :width] for y, z in corners.tolist()], 2)
