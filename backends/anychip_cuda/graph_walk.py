"""Walks over an ONNX graph and the graphs inside its If, Loop and Scan nodes."""

import onnx

from anychip.hal import graphs_in

STANDARD = ("", "ai.onnx")


def nodes_in(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in graphs_in(graph) for node in each.node]


def opset_of(model: onnx.ModelProto) -> int:
    """That of the standard operators, or 0 if it imports none."""
    return max((each.version for each in model.opset_import if each.domain in STANDARD), default=0)


def name_nodes(graph: onnx.GraphProto) -> bool:
    """Gives each node a name of its own, and says whether any lacked one."""
    nodes = nodes_in(graph)
    taken = {node.name for node in nodes}
    seen, has_changed = {""}, False
    for node in nodes:
        if node.name in seen:
            node.name = fresh_name(f"{node.op_type}_{len(seen)}", taken)
            has_changed = True
        seen.add(node.name)
    return has_changed


def fresh_name(wanted: str, taken: set[str]) -> str:
    """A name that is not in `taken`, to which it is added."""
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted
