"""The graphs inside an ONNX graph's If, Loop and Scan nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It is slow to import.
    import onnx


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield an ONNX graph, and then the bodies of its loops and branches at any depth.

    >>> import onnx
    >>> len(list(hal.graphs_in(onnx.load("resnet18.onnx").graph)))
    1
    """
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from graphs_in(body)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the graphs that an ONNX node holds itself, such as the two branches of an If.

    >>> import onnx
    >>> hal.subgraphs(onnx.helper.make_node("Relu", ["x"], ["y"]))
    []
    """
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
