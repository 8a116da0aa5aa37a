"""What anychip needs to know of a unit, at its present folding."""

import math
from typing import Any

_RESOURCES = ("LUT", "BRAM_18K", "URAM", "DSP")
FOLDING = ("PE", "SIMD", "parallel_window", "ram_style", "resType")


def wiring(model: Any, node: Any) -> dict[str, Any]:
    """What no folding changes. A source of None is a DMA."""
    constants = {tensor.name for tensor in model.graph.initializer}
    sources = [model.find_producer(name) for name in node.input if name not in constants]
    return {
        "name": node.name,
        "tensor": node.output[0].partition(".")[0],  # A unit that amd.py adds counts as its reader.
        "sources": [source.name if source else None for source in sources],
        "is_last": node.output[0] in {value.name for value in model.graph.output},
    }


def describe(unit: Any, wires: dict[str, Any], config: Any) -> dict[str, Any]:
    types, op = unit.get_nodeattr_types(), unit.onnx_node.op_type
    resources = unit.node_res_estimation(config._resolve_fpga_part())
    facts = wires | {
        "folding": {key: unit.get_nodeattr(key) for key in FOLDING if key in types},
        "cycles": int(unit.get_exp_cycles()),
        "resources": {name: int(resources[name]) for name in _RESOURCES},
        "input_bits": [int(unit.get_instream_width(at)) for at in range(len(wires["sources"]))],
        "input_words": int(math.prod(unit.get_folded_input_shape()[:-1])),
        "output_bits": int(unit.get_outstream_width()),
        "output_words": int(math.prod(unit.get_folded_output_shape()[:-1])),
    }
    if op.startswith(("MVAU", "VVAU")):
        lanes = unit.get_nodeattr("PE") * unit.get_nodeattr("SIMD")
        weights = unit.get_nodeattr("weightDataType")
        facts["weight_bits"] = lanes * _bits(weights)
        facts["is_streamed"] = unit.get_nodeattr("mem_mode") == "external"
        if not unit.get_nodeattr("noActivation"):
            steps = 2 ** _bits(unit.get_nodeattr("outputDataType")) - 1
            width = _bits(unit.get_nodeattr("accDataType"))
            facts["compared_bits"] = unit.get_nodeattr("PE") * steps * width
    if op.startswith("MVAU"):
        facts["columns"] = unit.get_nodeattr("MW")
    if op.startswith("ConvolutionInputGenerator"):
        facts["overruns"] = _overruns(unit)
    return facts


def _overruns(generator: Any) -> bool:
    """A stride past the kernel can leave a window generator's buffer. Only its code finds out."""
    if generator.select_impl_style() == "parallel":
        return False
    try:
        generator.prepare_codegen_default()
    except (AssertionError, ValueError):
        return True
    return False


def _bits(datatype: str) -> int:
    return int("".join(filter(str.isdigit, datatype)) or 1)
