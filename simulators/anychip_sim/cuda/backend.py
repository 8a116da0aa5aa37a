"""`cuda-sim`: the real CUDA driver and kernel, on CPU tensors and Triton's interpreter."""

import importlib

from anychip.hal import Framework
from anychip_cuda import CudaBackend
from anychip_cuda.toolkit import VendorLibraries, require

# The interpreter takes milliseconds for each tile, however small.
_BLOCK = (512, 256)


class CudaSimBackend(CudaBackend):
    def vendor_libraries(self) -> VendorLibraries:
        require("triton", "cuda-sim")
        torch = require("torch", "cuda-sim")
        from anychip_sim.cuda import codecs, interpreter, providers, runtime

        return VendorLibraries(
            device=torch.device("cpu"),
            cuda=runtime,
            pinned=lambda shape, dtype: torch.empty(shape, dtype=dtype, device="cpu"),
            jit=interpreter.Interpreted,
            block=_BLOCK,
            codecs=lambda: codecs,
            onnxruntime=lambda: providers,
            av=lambda: importlib.import_module("anychip_sim.cuda.nvdec"),
        )

    def is_simulated(self) -> bool:
        return True

    def training_device(self, framework: Framework, local_rank: int) -> None:
        return None
