"""The .hwh file beside a bitfile: the parts of it that PYNQ's FINN drivers depend on."""

from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import attrs

from anychip_sim.xilinx.boards import Board
from anychip_sim.xilinx.clocks import divisors_for
from anychip_sim.xilinx.design import Design
from anychip_sim.xilinx.weights import memory_words

_PAGE = 0x1000
_PROCESSORS = ("processing_system7", "zynq_ultra_ps_e")
_CLOCK_KEYS = {  # of the rate and the divisors, by whether the chip is an UltraScale+
    False: ("PCW_FPGA0_PERIPHERAL_FREQMHZ", "PCW_FCLK0_PERIPHERAL_DIVISOR"),
    True: ("PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ", "PSU__CRL_APB__PL0_REF_CTRL__DIVISOR"),
}
_CONTROL_BITS = {"AP_START": 0, "AP_DONE": 1, "AP_IDLE": 2, "AP_READY": 3, "AUTO_RESTART": 7}


@attrs.frozen
class Handoff:
    ip_dict: dict[str, dict[str, Any]]
    divisors: tuple[int, int]  # of the first fabric clock


def read(data: bytes) -> Handoff:
    """Raises ValueError."""
    try:
        modules = {m.attrib["INSTANCE"]: m for m in ElementTree.fromstring(data).iter("MODULE")}
        (processor,) = (m for m in modules.values() if m.get("MODTYPE") in _PROCESSORS)
        is_ultrascale = processor.get("MODTYPE") == _PROCESSORS[1]
        _, stem = _CLOCK_KEYS[is_ultrascale]
        parameters = _parameters(processor)
        spans = [span for span in processor.iter("MEMRANGE") if span.get("MEMTYPE") == "REGISTER"]
        blocks = {s.attrib["INSTANCE"]: _block(modules[s.attrib["INSTANCE"]], s) for s in spans}
        return Handoff(blocks, (int(parameters[f"{stem}0"]), int(parameters[f"{stem}1"])))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"it is not the .hwh of a Zynq design ({error})") from error


def write(design: Design, board: Board) -> bytes:
    root = Element("EDKSYSTEM", EDWVERSION="1.2", VIVADOVERSION="none: anychip's simulator")
    SubElement(
        root, "SYSTEMINFO", ARCH="zynquplus" if board.is_ultrascale else "zynq", DEVICE=board.part
    )
    modules = SubElement(root, "MODULES")
    processor = SubElement(
        modules, "MODULE", INSTANCE="zynq_ps", MODTYPE=_PROCESSORS[board.is_ultrascale]
    )
    rate, stem = _CLOCK_KEYS[board.is_ultrascale]
    first, second = divisors_for(board.pll_mhz, design.clock_mhz)
    parameters = SubElement(processor, "PARAMETERS")
    for name, value in ((rate, design.clock_mhz), (f"{stem}0", first), (f"{stem}1", second)):
        SubElement(parameters, "PARAMETER", NAME=name, VALUE=str(value))

    sizes = {stream.dma: _PAGE for stream in design.inputs + design.outputs}
    writers = {stream.dma for stream in design.outputs}
    for port in design.weight_ports:
        layer = next(layer for layer in design.layers if layer.name == port.layer)
        size = 0 if port.streamed else memory_words(port, layer.weights).nbytes
        sizes[port.block] = max(_PAGE, 1 << (size - 1).bit_length())
    memories = {port.block for port in design.weight_ports if not port.streamed}
    spans, address = SubElement(processor, "MEMORYMAP"), board.register_base
    for name, size in sizes.items():
        address += -address % size
        limits = {"BASEVALUE": f"{address:#010X}", "HIGHVALUE": f"{address + size - 1:#010X}"}
        SubElement(spans, "MEMRANGE", limits, INSTANCE=name, MEMTYPE="REGISTER")
        module = SubElement(modules, "MODULE", INSTANCE=name, VLNV=f"xilinx_finn:finn:{name}:1.0")
        if name not in memories:
            _add_dma_registers(module, "out_V" if name in writers else "in0_V")
        address += size
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _add_dma_registers(module: Element, port: str) -> None:
    registers = SubElement(module, "REGISTERS")
    offsets = {"CTRL": 0, "GIER": 4, "IP_IER": 8, "IP_ISR": 12, f"{port}_1": 16, f"{port}_2": 20}
    for name, offset in (offsets | {"numReps": 28}).items():
        register = SubElement(registers, "REGISTER", NAME=name)
        SubElement(register, "PROPERTY", NAME="ADDRESS_OFFSET", VALUE=str(offset))
        fields = SubElement(register, "FIELDS")
        if name != "CTRL":
            continue
        for field_name, bit in _CONTROL_BITS.items():
            field = SubElement(fields, "FIELD", NAME=field_name)
            SubElement(field, "PROPERTY", NAME="BIT_OFFSET", VALUE=str(bit))
            SubElement(field, "PROPERTY", NAME="BIT_WIDTH", VALUE="1")


def _block(module: Element, span: Element) -> dict[str, Any]:
    base, last = int(span.attrib["BASEVALUE"], 16), int(span.attrib["HIGHVALUE"], 16)
    registers = {
        register.attrib["NAME"]: {
            "address_offset": _number(register, "ADDRESS_OFFSET"),
            "fields": {
                field.attrib["NAME"]: {
                    "bit_offset": _number(field, "BIT_OFFSET"),
                    "bit_width": _number(field, "BIT_WIDTH"),
                }
                for field in register.iter("FIELD")
            },
        }
        for register in module.iter("REGISTER")
    }
    return {
        "fullpath": module.attrib["INSTANCE"],
        "type": module.get("VLNV"),
        "phys_addr": base,
        "addr_range": last - base + 1,
        "parameters": _parameters(module),
        "registers": registers,
    }


def _parameters(module: Element) -> dict[str, str]:
    """An UltraScale+ processor has some with no value."""
    elements = module.iterfind("PARAMETERS/PARAMETER")
    return {element.attrib["NAME"]: element.get("VALUE", "") for element in elements}


def _number(element: Element, name: str) -> int:
    properties = {item.get("NAME"): item.attrib["VALUE"] for item in element.iterfind("PROPERTY")}
    return int(properties[name], 0)
