"""Rewrites that leave a design's results as they are, and need fewer or narrower units."""

import collections
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from anychip_xilinx.streamlining import layers
from anychip_xilinx.streamlining.layers import Layer

_MOST_REPEATED_STEPS = 3
_ABSORBING = ("product", "depthwise", "threshold", "max", "add", "scale", "offset")


def simplify(outputs: Sequence[Layer]) -> list[Layer]:
    """Gives the new outputs. It changes the layers in place."""
    results = list(outputs)
    changed = True
    while changed:
        results = _drop_repeats(results)
        order = layers.in_order(results)
        uses = collections.Counter([*results, *(s for layer in order for s in layer.inputs)])
        changed = any(_rewrite(layer, uses) for layer in order)
    return results


def _drop_repeats(outputs: Sequence[Layer]) -> list[Layer]:
    """Layers that change nothing, and those that two readers of a tensor have each made."""
    first: dict[object, Layer] = {}
    kept: dict[Layer, Layer] = {}
    for layer in layers.in_order(outputs):
        layer.inputs = [kept[source] for source in layer.inputs]
        key: object = layer
        if layer.kind not in ("input", "product", "depthwise"):
            form = layer.kind, layer.shape, layer.low, layer.window, layer.padding, layer.bipolar
            key = (*form, *layer.inputs, layer.values.shape, layer.values.tobytes())
        kept[layer] = layer.inputs[0] if _is_idle(layer) else first.setdefault(key, layer)
    return [kept[layer] for layer in outputs]


def _is_idle(layer: Layer) -> bool:
    if layer.kind != "threshold":
        return False
    (source,) = layer.inputs
    if source.bipolar:
        return True
    if source.kind in ("product", "depthwise") or not layer.low <= source.low <= source.high:
        return False
    if source.high > layer.high or layer.bipolar:
        return False
    integers = np.arange(source.low, source.high + 1)
    counts = (integers[:, None, None] >= layer.values).sum(2)
    is_same = (counts + layer.low == integers[:, None]).all()
    return bool(is_same and (layer.is_bits or not source.is_bits))


def _rewrite(layer: Layer, uses: collections.Counter[Layer]) -> bool:
    if len(layer.inputs) != 1:
        return False
    (source,) = layer.inputs
    is_alone = uses[source] == 1
    match layer.kind, source.kind:
        case "threshold", "offset" if is_alone:
            layer.values = layer.values - source.values[:, None]
            layer.inputs = list(source.inputs)
        case "threshold", "threshold" if is_alone:
            _merge_thresholds(source, layer)
        case "threshold", "max" | "repeat" if is_alone and _can_go_first(layer, uses):
            _swap(source, layer)
        case "threshold", "input" if is_alone and layer.bipolar and _keeps_bits(source, layer):
            source.low, source.bipolar = -1, True
        case "offset" | "scale", "threshold" if is_alone and len(layer.values) == 1:
            return _recount(source, layer)
        case "scale", "product" | "depthwise" if is_alone and (np.abs(layer.values) == 1).all():
            _turn_weights(source, layer)
        case _:
            return False
    return True


def _keeps_bits(source: Layer, threshold: Layer) -> bool:
    return source.is_bits and bool((threshold.values == 1).all())


def _merge_thresholds(first: Layer, second: Layer) -> None:
    """A level of the second is reached with the level of the first that is its threshold."""
    ends = np.pad(first.values, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    wanted = (second.values - first.low).clip(0, ends.shape[1] - 1).astype(int)
    rows = max(len(ends), len(wanted))
    ends, wanted = (np.broadcast_to(a, (rows, a.shape[1])) for a in (ends, wanted))
    second.values, second.inputs = np.take_along_axis(ends, wanted, 1), list(first.inputs)


def _can_go_first(threshold: Layer, uses: collections.Counter[Layer]) -> bool:
    """Of the layer that picks or repeats its input. FINN's maximum takes no bipolar values."""
    picking = threshold.inputs[0]
    source = picking.inputs[0]
    is_absorbed = uses[source] == 1 and source.kind in _ABSORBING
    return not threshold.bipolar and (is_absorbed or picking.kind == "repeat")


def _swap(picking: Layer, threshold: Layer) -> None:
    """Thresholds never fall, so they give the same on either side."""
    source = picking.inputs[0]
    first = attrs.evolve(threshold, inputs=[source], shape=source.shape, serial=picking.serial)
    _overwrite(threshold, picking, inputs=[first], low=first.low, high=first.high)


def _recount(threshold: Layer, layer: Layer) -> bool:
    """Thresholds can count from another number, or by more than one, with no unit behind them."""
    number = int(layer.values[0])
    factor, shift = (number, 0) if layer.kind == "scale" else (1, number)
    low, high = (end * factor + shift for end in (threshold.low, threshold.high))
    is_small = factor == 1 or 0 < high - low <= _MOST_REPEATED_STEPS
    if not (is_small and layers.fills_its_type(low, high)):
        return False
    _overwrite(layer, threshold, values=threshold.values.repeat(factor, 1), low=low, high=high)
    return True


def _turn_weights(product: Layer, signs: Layer) -> None:
    if not product.xnor:
        _overwrite(signs, product, values=product.values * signs.values)
        ends = layers.range_of_sums(product.inputs[0], signs.values)
        signs.low, signs.high = ends["low"], ends["high"]
        return
    # With its bits inverted, a column counts the rest of its rows.
    is_turned = signs.values < 0
    product.values = np.where(is_turned, 1 - product.values, product.values)
    signs.kind, signs.values = "offset", -1.0 * len(product.values) * is_turned


def _overwrite(layer: Layer, model: Layer, **changes: Any) -> None:
    """Its readers keep it, and so it keeps its place in the order."""
    fields = attrs.asdict(model, recurse=False) | {"serial": layer.serial} | changes
    for name, value in fields.items():
        setattr(layer, name, value)
