"""The board that this process runs on."""

import contextlib
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

from anychip.hal import scratch_folder, span, using_scratch
from anychip_xilinx import board
from anychip_xilinx.board.accelerator import try_memory
from anychip_xilinx.board.fpga_lock import FpgaLock
from anychip_xilinx.driver import BoardDriver, Run, as_anychip_errors
from anychip_xilinx.native_packing import NativePacker


class LocalDriver(BoardDriver):
    def __init__(
        self,
        pynq: Any,
        name: str,
        timeout: float,
        lock: FpgaLock,
        on_close: Callable[[], None],
        allow_unsound: bool,
    ) -> None:
        super().__init__(allow_unsound)
        self._pynq = pynq
        self._timeout = timeout
        self._on_close = on_close
        self._lock = lock
        self.description = f"{name}, pynq {pynq.__version__}"

    def start(self, files: Mapping[str, bytes]) -> tuple[Run, Callable[[], None]]:
        with using_scratch("load the model"), contextlib.ExitStack() as stack:
            # pynq reads files, and again later.
            folder = str(stack.enter_context(scratch_folder("xilinx")))
            for name, data in files.items():
                pathlib.Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                pathlib.Path(folder, name).write_bytes(data)
            model = stack.enter_context(
                board.Model(folder, self._timeout, self._pynq, self._lock, span, NativePacker)
            )
            return model, stack.pop_all().close

    def exercise(self) -> str:
        with as_anychip_errors():
            return try_memory(self._pynq)

    def close(self) -> None:
        super().close()
        self._on_close()
