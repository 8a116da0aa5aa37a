"""A bundle on ONNX Runtime's CUDA or TensorRT provider, bound to the GPU's memory."""

from collections.abc import Mapping

import torch
from torch.utils.dlpack import from_dlpack

from anychip.hal import Bundle
from anychip_cuda.gpu import Gpu, torch_dtype
from anychip_cuda.model import GpuModel
from anychip_cuda.onnx_session import open_on_gpu

_ALIGNMENT = 256  # that TensorRT wants of an input


class OnnxModel(GpuModel):
    def __init__(self, gpu: Gpu, bundle: Bundle) -> None:
        self._gpu = gpu
        self._signature = bundle.signature
        self._place = gpu.device.type, gpu.device.index or 0
        runtime = gpu.libraries.onnxruntime()
        self._session = open_on_gpu(runtime, bundle, self._place[1], gpu.failure)

    def _execute(self, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        binding = self._session.io_binding()
        signature = self._signature
        packed = [_pack(inputs[spec.name]) for spec in signature.inputs]
        for spec, tensor in zip(signature.inputs, packed, strict=True):
            shape = list(tensor.shape)
            binding.bind_input(spec.name, *self._place, spec.dtype.type, shape, tensor.data_ptr())
        for spec in signature.outputs:
            binding.bind_output(spec.name, *self._place)
        self._gpu.finish()  # ONNX Runtime has a stream of its own, which it waits for itself.
        self._session.run_with_iobinding(binding)
        # It would reuse its own memory with no regard for torch's streams, so that is not kept.
        outputs = [
            from_dlpack(value).to(torch_dtype(spec.dtype), copy=True)
            for spec, value in zip(signature.outputs, binding.get_outputs(), strict=True)
        ]
        self._gpu.finish()
        return outputs


def _pack(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.storage_offset() * tensor.itemsize % _ALIGNMENT else tensor
