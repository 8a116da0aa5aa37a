"""A FINN design on the FPGA, worked through its DMAs' registers."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator, Mapping, Sequence

import numpy as np

from .errors import BoardError, Stalled
from .fpga_lock import FpgaLock
from .packing import Packer

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CONTROL, _ADDRESS_LOW, _ADDRESS_HIGH, _FRAMES = 0x00, 0x10, 0x14, 0x1C
_START, _DONE, _IDLE = 1, 2, 4
_BUFFER_BYTES = 1 << 18  # Contiguous memory is scarce, and larger chunks gain nothing.
_SPIN_SECONDS = 200e-6
_NAP_SECONDS = 50e-6

Span = Callable[[Any, str], ContextManager[None]]  # times a block, given its kind and name


def untimed(_kind: str, _name: str) -> ContextManager[None]:
    return contextlib.nullcontext()


class _Stream:
    """A DMA and its two buffers: the host fills or reads one while the FPGA has the other."""

    def __init__(self, spec: Mapping[str, Any], packer: type[Packer]) -> None:
        self.dma = spec["dma"]
        self.shape = tuple(spec["shape"])
        self.packer = packer(spec["type"], spec["words"], spec["lanes"])
        self.buffers: list[Any] = []


class Accelerator:
    """Use it inside `lock.hold`. Several can share one FPGA."""

    def __init__(
        self,
        pynq: Any,
        folder: str,
        design: Mapping[str, Any],
        timeout: float,
        lock: FpgaLock,
        span: Span,
        packer: type[Packer],
    ) -> None:
        self._span = span
        self._lock = lock
        self._token = os.urandom(16)
        self._pynq = pynq
        self._folder = folder
        self._design = design
        self._inputs = [_Stream(spec, packer) for spec in design["inputs"]]
        self._outputs = [_Stream(spec, packer) for spec in design["outputs"]]
        widest = max(stream.packer.frame_bytes for stream in self._inputs + self._outputs)
        self._chunk_frames = max(1, _BUFFER_BYTES // widest)
        self._timeout = timeout
        self._weights = dict(_read_weights(folder, design["runtime_weights"]))
        self._streamed: list[tuple[str, Any, int]] = []  # a DMA, its weights, and passes a frame
        self._dmas: dict[str, Any] = {}
        self._overlay: Any = None
        self._in_flight = False
        try:
            with _explain_errors("Cannot program the FPGA"):
                self._program()
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        """Any number of frames, in chunks. The CPU packs and unpacks while the FPGA works."""
        self._claim()
        count, step = len(inputs[0]), self._chunk_frames
        results = [np.empty((count, *stream.shape), np.float32) for stream in self._outputs]
        chunks = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        running: slice | None = None
        for number, chunk in enumerate([*chunks, None]):
            side = number % 2  # The running chunk has the other buffer of each pair.
            try:
                if chunk:
                    with self._span("copy", "packed for the FPGA"):
                        self._fill(side, [array[chunk] for array in inputs])
            finally:
                if running:
                    with self._span("wait", "the FPGA"):
                        self._finish(1 - side, running.stop - running.start)
            if chunk:
                self._start(side, chunk.stop - chunk.start)
            if running:
                with self._span("copy", "unpacked for the host"):
                    self._drain(1 - side, [array[running] for array in results])
            running = chunk
        return results

    def write_weights(self, layer: str, words: NDArray[np.uint32]) -> None:
        # Only a design that anychip has built says what its reports call each file's layer.
        layers = self._design.get("weight_layers") or [n.split("_", 2)[2] for n in self._weights]
        name = dict(zip(layers, self._weights)).get(layer, layer)
        if name not in self._weights:
            available = ", ".join(layers) or "none"
            raise BoardError(f"{layer} has no runtime weights. The layers with them: {available}.")
        if len(words) != len(self._weights[name]):
            raise BoardError(f"{layer} takes {len(self._weights[name])} words of weights.")
        self._claim()
        self._weights[name] = np.array(words, np.uint32)
        self._load_weights()

    def close(self) -> None:
        if self._in_flight and self._is_loaded():
            self._download()  # Nothing else stops a DMA that could write to freed memory.
        self._in_flight = False
        streams = self._inputs + self._outputs
        buffers = [buffer for stream in streams for buffer in stream.buffers]
        for buffer in buffers + [weights for _, weights, _ in self._streamed]:
            buffer.freebuffer()
        for stream in streams:
            stream.buffers = []
        self._streamed = []

    def _claim(self) -> None:
        """After a stall or Ctrl-C, or once another design has had the FPGA."""
        if self._in_flight or not self._is_loaded():
            with _explain_errors("Cannot program the FPGA"):
                self._program()

    def _is_loaded(self) -> bool:
        return self._lock.owner == self._token and self._overlay.is_loaded()

    def _download(self) -> None:
        # An Overlay's second download would load whichever file last had the same name.
        self._lock.owner = bytes(len(self._token))
        self._overlay = self._pynq.Overlay(os.path.join(self._folder, self._design["bitfile"]))

    def _program(self) -> None:
        design = self._design
        self._download()
        if not self._inputs[0].buffers:
            self._allocate()
        self._in_flight = False
        # The design's own divisors assume a PLL rate that the boot image need not have set.
        self._pynq.Clocks.fclk0_mhz = design["fclk0_mhz"]
        names = [stream.dma for stream in self._inputs + self._outputs]
        names += [name for name, _, _ in self._streamed]
        self._dmas = {name: getattr(self._overlay, name) for name in names}
        self._lock.owner = self._token
        if self._weights:
            self._load_weights()

    def _allocate(self) -> None:
        with _explain_errors("The board has no contiguous memory left"):
            for stream in self._inputs + self._outputs:
                shape = self._chunk_frames, stream.packer.frame_bytes
                for _ in range(2):
                    stream.buffers.append(self._pynq.allocate(shape, np.uint8, cacheable=True))
            for spec in self._design["external_weights"]:
                weights = np.load(os.path.join(self._folder, spec["file"]), allow_pickle=False)
                buffer = self._pynq.allocate(weights.shape, np.uint8)
                self._streamed.append((spec["dma"], buffer, spec["passes"]))
                buffer[:] = weights
                buffer.flush()

    def _load_weights(self) -> None:
        for name, words in self._weights.items():
            mmio = getattr(self._overlay, f"StreamingDataflowPartition_{name.split('_')[0]}").mmio
            mmio.write(0, words.tobytes())
            if not np.array_equal(np.copy(mmio.array[: len(words)]), words):
                raise BoardError(f"The weights of {name} read back wrong. Try a slower clock.")
        # The weight streamers have fetched old words ahead. A frame uses them up.
        self._start(0, 1)
        self._finish(0, 1)

    def _fill(self, side: int, inputs: Sequence[NDArray[Any]]) -> None:
        for stream, array in zip(self._inputs, inputs):
            part = stream.buffers[side][: len(array)]
            stream.packer.pack(array, np.asarray(part))
            part.flush()

    def _drain(self, side: int, results: Sequence[NDArray[np.float32]]) -> None:
        for stream, array in zip(self._outputs, results):
            stream.packer.unpack(np.asarray(stream.buffers[side])[: len(array)], array)

    def _start(self, side: int, frames: int) -> None:
        self._in_flight = True
        jobs = [(name, weights, frames * passes) for name, weights, passes in self._streamed]
        jobs += [(s.dma, s.buffers[side], frames) for s in self._outputs + self._inputs]
        for name, buffer, count in jobs:
            dma, address = self._dmas[name], int(buffer.device_address)
            dma.write(_ADDRESS_LOW, address & 0xFFFFFFFF)
            dma.write(_ADDRESS_HIGH, address >> 32)
            dma.write(_FRAMES, count)
            dma.write(_CONTROL, _START)

    def _finish(self, side: int, frames: int) -> None:
        allowed = self._timeout + 2 * frames * self._design["frame_seconds"]
        began = time.monotonic()
        self._lock.beat()
        for stream in self._outputs:
            while True:
                waited = time.monotonic() - began  # before the read, which may then be the last
                if self._dmas[stream.dma].read(_CONTROL) & _DONE:
                    break
                if waited > allowed:
                    raise Stalled(
                        f"The FPGA has not finished {frames} frames after {allowed:.3g} s. "
                        f"{self._state()}. Check that the design met its clock, and that no other "
                        "program uses the FPGA. The next call programs it again."
                    )
                if waited > _SPIN_SECONDS:
                    self._lock.beat()
                    time.sleep(_NAP_SECONDS)
            stream.buffers[side][:frames].invalidate()
        self._in_flight = False

    def _state(self) -> str:
        def describe(name: str, dma: Any) -> str:
            control = dma.read(_CONTROL)
            state = "idle" if control & _IDLE else "busy"
            address = dma.read(_ADDRESS_HIGH) << 32 | dma.read(_ADDRESS_LOW)
            job = f"{dma.read(_FRAMES)} frames at {address:#x}"
            return f"{name} is {state} (control {control:#x}, {job})"

        return "; ".join(describe(name, dma) for name, dma in self._dmas.items())


def try_memory(pynq: Any) -> str:
    """It needs root and contiguous memory, as a model does, and leaves the FPGA as it is."""
    pattern = np.arange(_BUFFER_BYTES // 4, dtype=np.uint32)
    with _explain_errors("Cannot use contiguous memory"):
        try:
            buffer = pynq.allocate(pattern.shape, np.uint32, cacheable=True)
        except RuntimeError as error:
            if "Overlay is not downloaded" not in str(error):
                raise
            return "found no design loaded since boot, before which PYNQ gives no DMA buffer"
    with buffer:
        buffer[:] = pattern
        buffer.flush()
        buffer.invalidate()
        if not np.array_equal(buffer, pattern):
            raise BoardError("A DMA buffer reads back wrong. Restart the board.")
    return "wrote a DMA buffer and read it back"


def _read_weights(folder: str, files: Sequence[str]) -> Iterator[tuple[str, NDArray[np.uint32]]]:
    """FINN names a file PARTITION_INDEX_LAYER.dat, and writes one hexadecimal word a line."""
    for path in files:
        try:
            with open(os.path.join(folder, path), "rb") as file:
                words = np.array([int(word, 16) for word in file.read().split()], np.uint32)
        except (OSError, OverflowError, ValueError) as error:
            raise BoardError(f"Cannot read {path}: {error}. Deploy it again.") from error
        yield os.path.basename(path)[: -len(".dat")], words


@contextlib.contextmanager
def _explain_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except BoardError:
        raise
    except Exception as error:  # pynq's errors share no narrower base.
        advice = ""
        if "Root permissions" in str(error) or "No Devices" in str(error):
            advice = " Run it as root with PYNQ's environment, as the deployed `run` script does."
        cause = str(error).rstrip(".") or type(error).__name__
        raise BoardError(f"{failure}: {cause}.{advice}") from error
