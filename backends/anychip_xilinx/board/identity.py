"""Which board this is."""

from __future__ import annotations

import os
from typing import Any

from .errors import BoardError

_DEVICE_TREE = "/proc/device-tree/chosen/pynq_board"  # which PYNQ's own profile reads for BOARD


def board_name(pynq: Any) -> str:
    """As the PYNQ image spells it."""
    try:
        name = pynq.Device.active_device.name
    except Exception as error:  # pynq's errors share no narrower base.
        raise BoardError(
            f"pynq finds no FPGA ({error}). Run as root, after sourcing "
            "/etc/profile.d/pynq_venv.sh and /etc/profile.d/xrt_setup.sh."
        ) from error
    if os.path.exists(_DEVICE_TREE):
        with open(_DEVICE_TREE) as file:
            return file.read().strip("\0\n")
    return os.environ.get("BOARD") or str(name)
