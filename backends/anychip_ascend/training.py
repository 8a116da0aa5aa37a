"""A chip as torch_npu sees it."""

import importlib

from anychip import ArgumentError, UnavailableError
from anychip.hal import Framework, TrainingDevice, first_line

_ELSEWHERE = "train on cpu and compile the run for ascend"


def training_device(framework: Framework, index: int) -> TrainingDevice:
    if framework != "torch":
        raise ArgumentError(
            f"Only torch trains on Ascend, and this model is {framework}'s. Instead, {_ELSEWHERE}."
        )
    try:
        npu = importlib.import_module("torch_npu").npu
        count = npu.device_count() if npu.is_available() else 0
    except Exception as error:  # Beside the wrong torch or CANN, it fails in many ways.
        raise UnavailableError(
            f"torch_npu does not load ({first_line(error)}). Install the version that matches "
            f"torch's CPU build, and source CANN's set_env.sh; or {_ELSEWHERE}."
        ) from error
    if index >= count:
        raise UnavailableError(
            f"torch_npu sees {count} chips, so it cannot train on ascend:{index}. Check `npu-smi "
            f"info` and ASCEND_RT_VISIBLE_DEVICES, or {_ELSEWHERE}."
        )
    npu.set_device(index)
    return TrainingDevice(
        kind="npu",
        index=index,
        process_group="hccl",
        halves=("float16", "bfloat16") if npu.is_bf16_supported() else ("float16",),
        # Before the 910B, overflow sets a flag and gives no Inf, so torch's scaler would miss it.
        loss_scaler=npu.amp.GradScaler,
    )
