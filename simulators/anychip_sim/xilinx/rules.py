"""What the simulated board checks. A real one breaks each of these in silence, or hangs."""

from anychip_sim.findings import Rule

RULES: dict[str, Rule] = {}


def _rule(id: str, text: str) -> Rule:
    return RULES.setdefault(id, Rule(id, text))


FLUSH = _rule("missing-flush", "Flush a cacheable buffer after writing it, before a DMA reads it.")
INVALIDATE = _rule(
    "missing-invalidate", "Invalidate a cacheable buffer after a DMA writes it, before reading it."
)
FREED = _rule("freed-buffer", "A buffer must outlive every use of it, by the program or a DMA.")
OVERRUN = _rule("overrun", "A DMA's frames must fit between its address and its buffer's end.")
ADDRESS = _rule("bad-address", "A DMA's address must be a buffer's device_address.")
IN_FLIGHT = _rule("in-flight", "Leave a buffer alone from its DMA's start until that is done.")
BUSY = _rule("dma-busy", "Start a DMA only when it is idle.")
STARVED = _rule("starved", "Start every DMA of a design, for the same frames, before waiting.")
UNMAPPED = _rule("unmapped", "Use only the addresses of the loaded design. Others hang the bus.")
OVERCLOCK = _rule("overclock", "Run a design no faster than the clock that it was built for.")
