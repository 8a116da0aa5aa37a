"""AMD's FINN has older units for sums, and lacks some that finn-plus has."""

from typing import Any

import numpy as np
from onnx import helper

from .refusal import Refusal

_MISSING = {
    "Reshape": "a reshape into an image, or several streams to the host",
    "StreamingConcat": "a concatenation",
    "UpsampleNearestNeighbour": "upsampling",
}


def step_use_older_units(model: Any, _config: Any) -> Any:
    for node in model.graph.node:
        if node.op_type in _MISSING:
            raise _needs_finn_plus(_MISSING[node.op_type])
        if node.op_type.startswith("Elementwise"):
            _rewrite_elementwise(model, node)
    return model


def _needs_finn_plus(what: str) -> Refusal:
    return Refusal(
        f"it has {what}, which anychip builds only with finn-plus. Unset ANYCHIP_FINN, and run "
        "`anychip finn install`."
    )


def _rewrite_elementwise(model: Any, node: Any) -> None:
    *pixels, channels = model.get_tensor_shape(node.output[0])
    first, second, result = (model.get_tensor_datatype(n).name for n in (*node.input, *node.output))
    attributes = {"backend": "fpgadataflow", "NumChannels": channels, "PE": 1}
    attributes |= {"inputDataType": first, "numInputVectors": pixels}
    constant = model.get_initializer(node.input[1])
    if constant is not None:
        model.set_initializer(node.input[1], np.resize(constant, channels))
        attributes |= {"Func": node.op_type.removeprefix("Elementwise").lower()}
        attributes |= {"paramDataType": second, "outputDataType": result}
    elif first != second:
        raise _needs_finn_plus("an add whose sides have different quantisers")
    op = "AddStreams" if constant is None else "ChannelwiseOp"
    node.CopyFrom(
        helper.make_node(op, node.input, node.output, node.name, None, node.domain, **attributes)
    )
