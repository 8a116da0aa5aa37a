"""A whole design, from the input DMAs' bytes to the output DMAs'."""

import math

import attrs
import numpy as np

from anychip_sim.xilinx import _native
from anychip_sim.xilinx.design import Design, Layer, Stream
from anychip_sim.xilinx.engine import layers
from anychip_sim.xilinx.engine.coding import Array, WordFormat
from anychip_sim.xilinx.engine.products import Product

_BLOCK_BYTES = 1 << 18  # of the largest tensor, so that a layer reads the last one's from the cache
_BYTES_PER_WEIGHT = 4
_TILE_ROWS, _FEWEST_TILES = 6, 6


class Network:
    """Raises ValueError for a design that it cannot compute exactly."""

    def __init__(self, design: Design, simd: str | None = None) -> None:
        self._design, self._simd = design, simd or _native.instruction_sets()[0]
        self.layers = {layer.name: layer for layer in design.layers}
        self._ins = [WordFormat.of(stream.type, stream.lanes) for stream in design.inputs]
        self._outs = [WordFormat.of(stream.type, stream.lanes) for stream in design.outputs]
        for stream, form in zip(design.inputs, self._ins, strict=True):
            if form.bits > 24:
                raise ValueError(f"the engine takes no {stream.type} input")
        self.input_bytes = list(map(_frame_bytes, design.inputs, self._ins))
        self.output_bytes = list(map(_frame_bytes, design.outputs, self._outs))
        self._spent = _last_reads(design)
        self._build()

    def set_weights(self, name: str, weights: Array) -> None:
        layer: Layer = self.layers[name]
        if layer.weights is None or not np.array_equal(weights, layer.weights):
            self.layers[name] = attrs.evolve(layer, weights=weights)
            self._build()

    def __call__(self, *packed: Array) -> list[Array]:
        """Each input and each result has a row of bytes for each frame."""
        design, count = self._design, len(packed[0])
        results = [np.empty((count, size), np.uint8) for size in self.output_bytes]
        for start in range(0, count, self._block):
            rows, tensors = slice(start, start + self._block), {}
            for stream, form, frames in zip(design.inputs, self._ins, packed, strict=True):
                codes = frames[rows]
                if stream.tensor not in self._read_as_words:
                    codes = form.unpack(codes).reshape(-1, *stream.shape)
                tensors[stream.tensor] = codes
            for (layer, unit), spent in zip(self._units, self._spent, strict=True):
                output = unit(*(tensors[name] for name in layer.inputs))
                tensors[layer.name] = output.reshape(-1, *layer.shape)
                for name in spent:  # The next layer gets their memory, which is in the cache.
                    del tensors[name]
            for stream, form, result in zip(design.outputs, self._outs, results, strict=True):
                values = self._codings[stream.tensor].values(tensors[stream.tensor])
                result[rows] = form.pack(values).reshape(len(values), -1)
        return results

    def _build(self) -> None:
        sources = list(zip(self._design.inputs, self._ins, strict=True))
        shapes = {stream.tensor: stream.shape for stream, _ in sources}
        self._codings = codings = {stream.tensor: form.coding for stream, form in sources}
        self._units = []
        for name, layer in self.layers.items():
            inputs = [codings[source_name] for source_name in layer.inputs]
            unit, codings[name] = layers.build(layer, shapes[layer.inputs[0]], inputs, self._simd)
            shapes[name] = layer.shape
            self._units.append((layer, unit))

        self._read_as_words = set()
        for stream, form in sources:
            if self._skip_unpacking(stream.tensor, form):
                self._read_as_words.add(stream.tensor)
                shapes[stream.tensor] = (_frame_bytes(stream, form),)
        # Every block fetches all the weights again, so a large network gets large blocks.
        weights = sum(x.weights.size for x in self.layers.values() if x.weights is not None)
        room = max(_BLOCK_BYTES, _BYTES_PER_WEIGHT * weights)
        fitting = room // max(map(math.prod, shapes.values()))
        self._block = max(_FEWEST_TILES, fitting // _TILE_ROWS) * _TILE_ROWS

    def _skip_unpacking(self, tensor: str, form: WordFormat) -> bool:
        """Where an input's only reader can take the stream's words as they are."""
        readers = [at for at, (layer, _) in enumerate(self._units) if tensor in layer.inputs]
        if len(readers) != 1:
            return False
        layer, unit = self._units[readers[0]]
        direct = unit.on_words(form) if isinstance(unit, Product) else None
        if direct:
            self._units[readers[0]] = layer, direct
        return direct is not None


def _last_reads(design: Design) -> list[list[str]]:
    """For each layer, the tensors that nothing needs after it."""
    last = {name: at for at, layer in enumerate(design.layers) for name in layer.inputs}
    kept = {stream.tensor for stream in design.outputs}
    spent: list[list[str]] = [[] for _ in design.layers]
    for name in last.keys() - kept:
        spent[last[name]].append(name)
    return spent


def _frame_bytes(stream: Stream, form: WordFormat) -> int:
    return math.prod(stream.shape) // form.lanes * form.word_bytes
