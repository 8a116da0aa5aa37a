"""All of FINN's Zynq build that needs no Vivado: each unit's code, the DMAs and the driver."""

import copy
import json
import os
from typing import Any

from finn.builder.build_dataflow_steps import build_dataflow_step_lookup
from finn.transformation.fpgadataflow.create_dataflow_partition import CreateDataflowPartition
from finn.transformation.fpgadataflow.floorplan import Floorplan
from finn.transformation.fpgadataflow.insert_dwc import InsertDWC
from finn.transformation.fpgadataflow.insert_fifo import InsertFIFO
from finn.transformation.fpgadataflow.insert_iodma import InsertIODMA
from finn.transformation.fpgadataflow.prepare_ip import PrepareIP
from finn.transformation.fpgadataflow.specialize_layers import SpecializeLayers
from finn.util.basic import pynq_native_port_width, pynq_part_map
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.custom_op.registry import getCustomOp
from qonnx.transformation.general import GiveReadableTensorNames, GiveUniqueNodeNames

from . import hex_words


def step_generate_code(model: Any, config: Any) -> Any:
    """It gives the partitions that a real build does, with the least FIFOs and no IP."""
    part = pynq_part_map[config.board]

    def with_code(graph: Any) -> Any:
        with hex_words.in_place_of_finns():
            return graph.transform(PrepareIP(part, config.synth_clk_period_ns))

    for step in (InsertDWC(), InsertFIFO(create_shallow_fifos=True), SpecializeLayers(part)):
        model = model.transform(step).transform(GiveUniqueNodeNames())
    model = with_code(model)  # A partition would lack the weights that come by DMA.
    for step in (
        InsertIODMA(pynq_native_port_width[config.board]),
        InsertDWC(),
        SpecializeLayers(part),
        Floorplan(),
        CreateDataflowPartition(partition_model_dir=os.path.abspath("scratch/partitions")),
    ):
        model = model.transform(step).transform(GiveUniqueNodeNames())
    model = model.transform(GiveReadableTensorNames())
    readers = writers = 0
    for node in model.graph.node:  # These are the names that the Vivado project would give.
        name = node.name
        if not (node.input and model.find_producer(node.input[0])):
            name, readers = f"idma{readers}", readers + 1
        elif not model.find_consumer(node.output[0]):
            name, writers = f"odma{writers}", writers + 1
        getCustomOp(node).set_nodeattr("instance_name", name)
        path = getCustomOp(node).get_nodeattr("model")
        with_code(ModelWrapper(path).transform(GiveUniqueNodeNames(f"{node.name}_"))).save(path)
    return model


def step_rehearse(driver_step: str) -> Any:
    def step_rehearse(model: Any, config: Any) -> Any:
        """What would fail after Vivado's hours fails now."""
        aside = copy.copy(config)
        aside.output_dir = os.path.abspath("scratch/rehearsal")
        os.makedirs(aside.output_dir)
        build_dataflow_step_lookup[driver_step](step_generate_code(model, aside), aside)
        return model

    return step_rehearse


def step_name_weights(model: Any, _config: Any) -> Any:
    """FINN numbers each partition's units afresh, and names their weight files after that."""
    names: dict[str, str] = {}
    for partition in model.graph.node:
        kernel = ModelWrapper(getCustomOp(partition).get_nodeattr("model"))
        names |= {node.name: node.doc_string for node in kernel.graph.node}
    with open("names.json", "w") as file:
        json.dump(names, file)
    return model
