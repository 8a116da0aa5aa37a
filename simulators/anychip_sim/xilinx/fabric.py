"""The programmed FPGA. Frames move only when the program reads a DMA's status."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from anychip_sim.xilinx import rules, weights
from anychip_sim.xilinx.design import Design, WeightPort
from anychip_sim.xilinx.dma import Dma
from anychip_sim.xilinx.engine import Network
from anychip_sim.xilinx.log import Log, call
from anychip_sim.xilinx.memory import Bytes, Memory

_CHUNK_BYTES = 1 << 24  # A wild count of frames then costs time, as on a board, and not memory.
_LARGEST_BLOCK = 1 << 28  # of weights behind registers
_PATIENCE = 100  # reads of a status that cannot change, before they count as a wait


class Fabric:
    def __init__(
        self, design: Design, ip_dict: Mapping[str, Any], pool: Memory, log: Log, simd: str | None
    ) -> None:
        self.design = design
        self._log = log
        self._ip_dict = ip_dict
        self._network = network = Network(design, simd)
        # To fail now, and not in a poll.
        network(*(np.zeros((1, size), np.uint8) for size in network.input_bytes))
        sizes = (*network.input_bytes, *network.output_bytes)
        streams = zip(design.inputs + design.outputs, sizes, strict=True)
        dmas = [Dma(stream.dma, size, pool, log) for stream, size in streams]
        self._sources, self._sinks = dmas[: len(design.inputs)], dmas[len(design.inputs) :]
        self._chunk_frames = 1 + _CHUNK_BYTES // max(sizes)
        self.blocks: dict[str, Dma | Bytes] = {dma.name: dma for dma in dmas}
        self._loaded: dict[WeightPort, Bytes] = {}
        self._streamed: dict[WeightPort, Dma] = {}
        for port in design.weight_ports:
            words = weights.memory_words(port, network.layers[port.layer].weights).ravel()
            self._loaded[port] = words
            if port.streamed:
                self._streamed[port] = Dma(port.block, words.size, pool, log, wraps=True)
                self.blocks[port.block] = self._streamed[port]
            elif port.block in ip_dict:
                room = ip_dict[port.block]["addr_range"]
                if not words.size <= room <= _LARGEST_BLOCK:
                    raise ValueError(f"its .hwh gives {port.block} {room:,} bytes")
                self.blocks[port.block] = np.pad(words, (0, room - words.size))
        if missing := {*self.blocks, *(port.block for port in self._loaded)} - ip_dict.keys():
            raise ValueError(f"its .hwh has no {min(missing)}")
        self.dmas = [block for block in self.blocks.values() if isinstance(block, Dma)]
        self._idle_polls = 0

    def block_at(self, address: int) -> tuple[Dma | Bytes, int] | None:
        """With the offset into it."""
        for name, block in self.blocks.items():
            offset = address - self._ip_dict[name]["phys_addr"]
            if 0 <= offset < self._ip_dict[name]["addr_range"]:
                return block, offset
        return None

    def advance(self, polled: Dma, clock_mhz: float) -> int:
        """Move what every DMA is ready for, and give the number of frames."""
        frames = min(
            *(dma.frames_ready for dma in self._sources + self._sinks),
            *(dma.frames_ready // self._passes(port) for port, dma in self._streamed.items()),
            self._chunk_frames,
        )
        if not frames:
            self._notice_starving(polled)
            return 0
        self._idle_polls = 0
        started = self._sources[0].transfer
        assert started
        if clock_mhz > self.design.clock_mhz * 1.01:
            detail = f"it runs at {clock_mhz:g} MHz, and was built for {self.design.clock_mhz:g}"
            self._log.note(rules.OVERCLOCK, started.started, detail)
        for port, old in self._loaded.items():
            block = self.blocks[port.block]
            new = block.take(frames * self._passes(port))[0] if isinstance(block, Dma) else block
            if not np.array_equal(new[: old.size], old):
                old[...] = new[: old.size]
                shape = np.shape(self._network.layers[port.layer].weights)  # type: ignore[arg-type]
                self._network.set_weights(port.layer, weights.weights_in(port, old, shape))
        # FINN's drivers send a buffer that they never wrote, to use up prefetched weights.
        buffer = started.buffer
        is_wanted = bool(buffer and (buffer.was_flushed or buffer.cached.any()))
        results = self._network(*(source.take(frames) for source in self._sources))
        for sink, result in zip(self._sinks, results, strict=True):
            sink.give(result, is_wanted)
        return frames

    def _passes(self, port: WeightPort) -> int:
        """A convolution needs its weights again for each pixel."""
        return math.prod(self._network.layers[port.layer].shape[:-1])

    def _notice_starving(self, polled: Dma) -> None:
        if not polled.transfer or any(dma.stalled for dma in self.dmas):
            return
        self._idle_polls += 1
        if self._idle_polls == _PATIENCE:
            counts = ", ".join(f"{dma.name} {dma.frames_ready:,}" for dma in self.dmas)
            detail = f"it can never finish. The counts left are {counts}"
            self._log.note(rules.STARVED, call(f"{polled.name}.read"), detail)
