"""A live torch module, replayed as one CUDA graph for each set of input shapes.

A replay runs no Python, so a module that keeps state between calls runs eagerly.
"""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from anychip import ModelError
from anychip.hal import LiveModule, first_line
from anychip_cuda import host_reads
from anychip_cuda.gpu import Gpu
from anychip_cuda.model import GpuModel
from anychip_cuda.options import TorchOptions

_GRAPHS = 8  # Each holds the memory of a whole run.
_WARM_UPS = 2  # cuDNN and cuBLAS set themselves up in these, which a capture would not allow.
_one_capture_at_a_time = threading.Lock()  # in the whole process, as CUDA demands


class _Graph(NamedTuple):
    graph: Any
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    held: list[torch.Tensor]  # A replay reads their memory, even once the module has dropped them.


class TorchModel(GpuModel):
    def __init__(
        self, gpu: Gpu, place: Callable[[Any], LiveModule], options: Mapping[str, Any]
    ) -> None:
        self._gpu = gpu
        self._options = TorchOptions.of(options)
        self._lock = threading.Lock()  # for the module's state, and the graphs' buffers
        self._graphs: dict[tuple[torch.Size, ...], _Graph] = {}
        with gpu.work(), torch.inference_mode(False):
            self._module = place(gpu.device)
            # High priority is a pool apart, so this cannot be a stream that other work has too.
            self._capturing = gpu.cuda.Stream(gpu.device, priority=-1)
        self.signature = self._module.signature
        if self._options.graphs and self._module.state == "outside":
            raise ModelError(
                "The module gives different results for the same input, so it depends on state "
                "outside itself, which trying it on the example has changed. Keep that state in "
                "the module, or load it with graphs=False and reset the state afterwards."
            )
        self._replays = self._options.graphs and not self._module.state

    def _execute(self, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        tensors = [inputs[spec.name] for spec in self.signature.inputs]
        # Buffers made in a caller's inference mode could not be written outside it.
        with self._lock, torch.inference_mode(False):
            if self._replays:
                outputs = self._replay(tensors)
            else:  # The module may write into its inputs.
                outputs = self._forward([tensor.clone() for tensor in tensors])
            kept = [output.clone() for output in outputs]
            self._gpu.finish()  # The next thread has another stream, and the same buffers.
            return kept

    def _replay(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._graphs:
            if len(self._graphs) == _GRAPHS:
                # Dropping one frees its stream's cuBLAS workspace, which the others still use.
                self._graphs.clear()
            self._graphs[shapes] = self._capture(tensors)
        graph, buffers, outputs, _ = self._graphs[shapes]
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.copy_(tensor)
        graph.replay()
        return outputs

    def _capture(self, tensors: list[torch.Tensor]) -> _Graph:
        gpu = self._gpu
        graph = self._gpu.cuda.CUDAGraph()
        buffers = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
        gpu.finish()
        with _one_capture_at_a_time, gpu.cuda.stream(self._capturing):
            try:
                with host_reads.forbid(gpu.device):
                    self._forward([buffer.clone() for buffer in buffers])
                for _ in range(_WARM_UPS):
                    self._forward([buffer.clone() for buffer in buffers])
            finally:
                gpu.finish()
            graph.capture_begin(capture_error_mode="thread_local")  # Other threads work on.
            try:
                outputs = self._forward(buffers)
            except BaseException as error:
                with contextlib.suppress(RuntimeError):
                    graph.capture_end()
                self._graphs.clear()
                if not isinstance(error, RuntimeError) or isinstance(error, torch.OutOfMemoryError):
                    raise
                raise host_reads.cannot_capture(first_line(error)) from error
            graph.capture_end()
        return _Graph(graph, buffers, outputs, self._module.tensors())

    def _forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        halves = self._options.precision == "fp16"
        # Cached casts would be freed while a graph still reads them.
        casting = torch.autocast(self._gpu.device.type, torch.float16, halves, cache_enabled=False)
        with torch.no_grad(), casting:
            return self._module(tensors)
