"""The vendors' libraries, as the driver is handed them."""

import contextlib
import importlib
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING, Any

import attrs

from anychip import UnavailableError
from anychip.hal import check_triton_can_load, first_line

if TYPE_CHECKING:
    import torch

SIMULATOR_HINT = "With no GPU, use the simulator: ANYCHIP_BACKEND=cuda-sim."
ORT_SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
BLOCK = (32, 16)


@attrs.frozen(kw_only=True)
class VendorLibraries:
    device: "torch.device"
    cuda: Any  # as torch.cuda
    pinned: Callable[..., "torch.Tensor"]  # as torch.empty with pin_memory
    jit: Callable[..., Any]  # as triton.jit
    block: tuple[int, int]  # the largest tile for one program of the kernel, as width and height
    memory_used: Callable[[], int | None] = lambda: None  # bytes of the GPU's own
    # These load on first use, since much works without them.
    codecs: Callable[[], Any]  # as torchcodec
    onnxruntime: Callable[[], Any]
    av: Callable[[], Any]  # as PyAV


def require(module: str, extra: str) -> Any:
    check_triton_can_load()
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        hint = f" {SIMULATOR_HINT}" if extra == "cuda" else ""
        raise UnavailableError(
            f"{module} does not import ({error}). Run: pip install 'anychip[{extra}]'.{hint}"
        ) from error


def torch_with_cuda() -> Any:
    torch = require("torch", "cuda")
    if not torch.version.cuda:
        raise UnavailableError(
            f"torch {torch.__version__} is built without CUDA. Install a CUDA build, as "
            f"pytorch.org describes. {SIMULATOR_HINT}"
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise UnavailableError(
            f"CUDA does not start: {first_line(error)}. Check `nvidia-smi`, and that a "
            f"container was given the GPU. {SIMULATOR_HINT}"
        ) from error
    return torch


def load_installed(index: int) -> VendorLibraries:
    torch = torch_with_cuda()
    return VendorLibraries(
        device=torch.device("cuda", index),
        cuda=torch.cuda,
        pinned=lambda shape, dtype: torch.empty(shape, dtype=dtype, pin_memory=True),
        jit=require("triton", "cuda").jit,
        block=BLOCK,
        memory_used=lambda: _used(*torch.cuda.mem_get_info(index)),
        codecs=lambda: importlib.import_module("torchcodec"),
        onnxruntime=_onnxruntime_gpu,
        av=lambda: importlib.import_module("av"),
    )


def _onnxruntime_gpu() -> Any:
    with contextlib.suppress(metadata.PackageNotFoundError):
        versions = [metadata.version(name) for name in ("onnxruntime", "onnxruntime-gpu")]
        raise UnavailableError(
            f"Both onnxruntime {versions[0]} and onnxruntime-gpu {versions[1]} are installed, and "
            f"each has overwritten files of the other. Run: {ORT_SWAP}"
        )
    return importlib.import_module("onnxruntime")


def _used(free: int, total: int) -> int:
    return total - free
