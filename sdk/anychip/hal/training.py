"""What training asks of a backend."""

from collections.abc import Callable
from typing import Any, Literal

import attrs

Half = Literal["float16", "bfloat16"]


@attrs.frozen(kw_only=True)
class TrainingDevice:
    """By default, the host's processor."""

    kind: str = "cpu"  # torch's name for the type of device
    index: int = 0
    process_group: str = "gloo"  # torch.distributed's backend
    halves: tuple[Half, ...] = ("bfloat16", "float16")  # for mixed precision, the best first
    loss_scaler: Callable[[], Any] | None = None  # a vendor's own, in place of torch's GradScaler
    threads: int | None = None
