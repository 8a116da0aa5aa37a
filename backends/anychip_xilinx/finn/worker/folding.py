"""Each unit's folding: the user's is checked, and anychip may choose among all that there are."""

import functools
import itertools
import json
import math
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

from qonnx.custom_op.registry import getCustomOp

from .channel import ask
from .descriptions import describe, wiring
from .refusal import Refusal

Step = Callable[[Any, Any], Any]

# What each folding factor must divide. A unit has one name of each list.
_DIVIDES = {
    "PE": ("MH", "NumChannels", "Channels", "Labels", "out_shape"),
    "SIMD": ("MW", "IFMChannels", "NumChannels", "Kernel", "ChannelsPerStream"),
}
_MOST_HLS_FOLDS = 1024  # of a layer's input
# FINN's folding files name these too, though they are added later or are not needed.
_PASSED_OVER = ("Defaults", "StreamingFIFO", "StreamingDataWidth", "Reshape")
_FINAL = (
    *("PE", "SIMD", "parallel_window", "ram_style", "resType", "mem_mode", "impl_style", "depth"),
    *("runtime_writeable_weights", "inFIFODepths", "outFIFODepths"),
)


def folding_file(job: dict[str, Any]) -> pathlib.Path | None:
    if not job["folding"]:
        return None
    path = pathlib.Path("folding.json").absolute()
    path.write_text(json.dumps({"Defaults": {}, **job["folding"]}))
    return path


def step_widen_long_layers(model: Any, _config: Any) -> Any:
    """For a low rate, finn-plus chooses a SIMD that its own code generation refuses."""
    folding = {}
    for node in model.get_nodes_by_op_type("MVAU_hls"):
        unit = getCustomOp(node)
        least = max(unit.get_nodeattr("SIMD"), math.ceil(unit.get_nodeattr("MW") / _MOST_HLS_FOLDS))
        folding[node.name] = {"SIMD": min(n for n in _divisors(unit, "SIMD") if n >= least)}
    return _fold(model, folding)


def step_check_folding(job: dict[str, Any]) -> Step:
    def step_check_folding(model: Any, _config: Any) -> Any:
        """FINN only logs a name that matches nothing, and asserts on a bad factor much later."""
        units = {node.name: getCustomOp(node) for node in model.graph.node}
        for name, settings in (job["folding"] or {}).items():
            if name in units:
                _check_settings(name, units[name], settings)
            elif not name.startswith(_PASSED_OVER):
                raise Refusal(f"the folding names {name}, but the layers are {', '.join(units)}.")
        return model

    return step_check_folding


def step_choose_folding(job: dict[str, Any]) -> Step:
    def step_choose_folding(model: Any, config: Any) -> Any:
        """FINN's own folding knows no board, and stops at 36 bits of weights for each PE."""
        if not ask("folded", describe_all(model, config)):
            return model
        groups = [list(_choices(model, nodes, job, config)) for nodes in _groups(model)]
        return _fold(model, ask("choices", groups))

    return step_choose_folding


def describe_all(model: Any, config: Any) -> list[dict[str, Any]]:
    return [describe(getCustomOp(node), wiring(model, node), config) for node in model.graph.node]


def step_record_final_config(model: Any, _config: Any) -> Any:
    """AMD's FINN writes this file itself, and finn-plus does not."""
    units = {node.name: getCustomOp(node) for node in model.graph.node}
    settings = {
        name: {key: unit.get_nodeattr(key) for key in _FINAL if key in unit.get_nodeattr_types()}
        for name, unit in units.items()
    }
    with open("output/final_hw_config.json", "w") as file:
        json.dump({"Defaults": {}, **settings}, file, indent=2)
    return model


def _fold(model: Any, folding: dict[str, dict[str, Any]]) -> Any:
    """FINN's records of the folding are kept in step."""
    for node in model.graph.node:
        for key, value in folding.get(node.name, {}).items():
            getCustomOp(node).set_nodeattr(key, value)
    for path in pathlib.Path("output").rglob("a*_folding_config.json"):
        recorded = json.loads(path.read_text())
        for name, settings in folding.items():
            recorded.setdefault(name, {}).update(settings)
        path.write_text(json.dumps(recorded, indent=2))
    return model


def _divisors(unit: Any, key: str) -> list[int]:
    side = next(side for side in _DIVIDES[key] if side in unit.get_nodeattr_types())
    size = unit.get_nodeattr(side)
    if side == "Kernel":
        size = math.prod(size)
    elif side == "ChannelsPerStream":
        size = math.gcd(*size)
    elif side == "out_shape":
        size = size[-1]
    return [number for number in range(1, size + 1) if size % number == 0]


def _check_settings(name: str, unit: Any, settings: dict[str, Any]) -> None:
    types = unit.get_nodeattr_types()
    for key, value in settings.items():
        if key not in types:
            raise Refusal(f"the folding sets {key}, which {name} does not have.")
        for allowed in types[key][3:]:
            if value not in list(allowed):
                choices = sorted(allowed, key=str)
                raise Refusal(f"{key} of {name} is {value!r}, but must be one of {choices}.")
        if key in _DIVIDES and value not in (divisors := _divisors(unit, key)):
            raise Refusal(f"{key} of {name} is {value!r}, but must be one of {divisors}.")


def _groups(model: Any) -> Iterator[list[Any]]:
    """A unit that works on each channel alone is folded together with its window generator."""
    for node in model.graph.node:
        if node.op_type.startswith(("VVAU", "Pool")):
            yield [model.find_producer(node.input[0]), node]
        elif not (_makes_windows(node) and getCustomOp(node).get_nodeattr("depthwise")):
            yield [node]


def _makes_windows(node: Any) -> bool:
    return bool(node.op_type.startswith("ConvolutionInputGenerator"))


def _choices(model: Any, nodes: list[Any], job: dict[str, Any], config: Any) -> Iterator[list[Any]]:
    """The description of these units at each folding that keeps the user's settings."""
    copies = [type(node).FromString(node.SerializeToString()) for node in nodes]
    units, wires = list(map(getCustomOp, copies)), [wiring(model, node) for node in nodes]
    for unit in units:  # FINN builds this table again for each attribute that it reads.
        unit.get_nodeattr_types = functools.cache(unit.get_nodeattr_types)
    fixed = [_fixed_settings(unit, job["folding"] or {}) for unit in units]
    for settings in _foldings(units[-1], fixed[-1]):
        each = [settings]
        if len(units) == 2:
            window = {"SIMD": settings["PE"], "parallel_window": int(settings.get("SIMD", 1) > 1)}
            each.insert(0, window | fixed[0])
        for unit, values in zip(units, each, strict=True):
            for key, value in values.items():
                unit.set_nodeattr(key, value)
        yield [describe(unit, own, config) for unit, own in zip(units, wires, strict=True)]


def _fixed_settings(unit: Any, folding: dict[str, Any]) -> dict[str, Any]:
    """Under Defaults, a setting is a value and the types of unit that it is for."""
    node = unit.onnx_node
    defaults = folding.get("Defaults", {}).items()
    keys = [key for key, rule in defaults if "all" in rule[1] or node.op_type in rule[1]]
    keys += folding.get(node.name, {})
    return {key: unit.get_nodeattr(key) for key in keys if key in unit.get_nodeattr_types()}


def _foldings(unit: Any, fixed: dict[str, Any]) -> Iterator[dict[str, Any]]:
    types, op = unit.get_nodeattr_types(), unit.onnx_node.op_type
    options: dict[str, list[Any]] = {key: _divisors(unit, key) for key in _DIVIDES if key in types}
    if op in ("MVAU_hls", "VVAU_hls"):  # FINN counts no LUTs for an RTL unit's weights.
        options["ram_style"] = ["auto", "distributed"]
    if op in ("MVAU_hls", "VVAU_hls") and not unit.get_nodeattr("binaryXnorMode"):
        options["resType"] = ["auto", "dsp"]
    if _makes_windows(unit.onnx_node):
        options |= {"parallel_window": [0, 1], "ram_style": ["distributed", "block"]}
    options |= {key: [fixed[key]] for key in options if key in fixed}
    for values in itertools.product(*options.values()):
        settings = dict(zip(options, values, strict=True))
        # A whole window at once needs all of a pixel's channels at once.
        if not settings.get("parallel_window") or settings["SIMD"] == _divisors(unit, "SIMD")[-1]:
            yield settings
