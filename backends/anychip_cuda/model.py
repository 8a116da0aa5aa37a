"""What the two kinds of model share: their inputs' way onto the GPU, and their errors."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from anychip import Error, ModelError
from anychip.hal import Executable, Tensor, first_line, span
from anychip_cuda.gpu import Gpu
from anychip_cuda.tensors import GpuTensor, on_card


class GpuModel(Executable):
    _gpu: Gpu

    @abstractmethod
    def _execute(self, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Inside `gpu.work`. The outputs are the caller's to keep."""

    def run(self, inputs: Mapping[str, Tensor]) -> Sequence[NDArray[Any]]:
        with self._gpu.work():
            outputs = self._outputs(inputs)  # Both kinds of model have waited for them.
            with span("copy", "to the host", bytes=sum(output.nbytes for output in outputs)):
                return [output.cpu().numpy() for output in outputs]

    def run_on_device(self, inputs: Mapping[str, Tensor]) -> Sequence[GpuTensor]:
        with self._gpu.work():
            return [GpuTensor(output, self._gpu) for output in self._outputs(inputs)]

    def _outputs(self, inputs: Mapping[str, Tensor]) -> list[torch.Tensor]:
        gpu = self._gpu
        tensors = {name: on_card(gpu, value) for name, value in inputs.items()}
        try:
            return self._execute(tensors)
        except (Error, MemoryError):
            raise
        except Exception as error:  # A model can raise anything.
            shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in inputs.items())
            raise gpu.failure(error) or ModelError(
                f"The model failed on {shapes}: {first_line(error)}. Check those shapes and values."
            ) from error
