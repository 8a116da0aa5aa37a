"""qonnx looks for a cycle along every path, so each residual block doubles its time."""

from typing import Any

from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.create_generic_partitions import PartitionFromLambda


def visit_each_node_once() -> None:
    """For every partitioning in this process. The search still reaches all that it did."""
    apply, find = PartitionFromLambda.apply, ModelWrapper.find_direct_predecessors

    def apply_quickly(self: Any, searched: Any) -> Any:
        seen = set()

        def find_once(model: Any, node: Any) -> Any:
            # Each search is followed by one more partition.
            visit = len(model.get_nodes_by_op_type("GenericPartition")), *node.output
            if model is searched:
                if visit in seen:
                    return None
                seen.add(visit)
            return find(model, node)

        ModelWrapper.find_direct_predecessors = find_once
        try:
            return apply(self, searched)
        finally:
            ModelWrapper.find_direct_predecessors = find

    PartitionFromLambda.apply = apply_quickly
