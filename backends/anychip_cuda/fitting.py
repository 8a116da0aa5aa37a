"""Rewrites a graph so that the GPU's providers take more of it. Its results do not change."""

import attrs
import onnx

from anychip import ModelError
from anychip.hal import MODEL_FILE, Graph
from anychip_cpu import Session
from anychip_cuda.opsets import lowered
from anychip_cuda.shapes import keep_inputs_on_the_gpu
from anychip_cuda.wide_constants import dequantize_wide_constants


def fit_to_gpu(graph: Graph) -> Graph:
    """Raises ModelError if the graph is not sound."""
    check(graph)
    model = onnx.load_model_from_string(graph.files[MODEL_FILE])
    dequantize_wide_constants(model)
    keep_inputs_on_the_gpu(model)
    for older in lowered(model):
        try:
            return check(_holding(graph, older))
        except ModelError:  # It has a type that this opset lacks.
            continue
    return _holding(graph, model)


def check(graph: Graph) -> Graph:
    Session(graph.files, graph.name, {"optimization": "none"}, threads=1)
    return graph


def _holding(graph: Graph, model: onnx.ModelProto) -> Graph:
    data = model.SerializeToString(deterministic=True)
    return attrs.evolve(graph, files={**graph.files, MODEL_FILE: data})
