"""One GPU: its streams, its errors, and copies to and from it."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from anychip import DeviceError, Error, ModelError, UnavailableError
from anychip.hal import first_line, span
from anychip_cuda.toolkit import VendorLibraries

_OUT_OF_MEMORY = re.compile("out of memory|Failed to allocate memory|ALLOC(ATION)?_FAILED")
_CUDA_ERROR = re.compile(
    r"CUDA (error|failure|driver error)|\[CUDA\]|CUDNN_STATUS|CUBLAS_STATUS", re.I
)
_MOST_RUNNING = 4  # Each keeps its images.


@attrs.define(eq=False)
class Work:
    kept: list[object] = attrs.Factory(list)
    done: Any = None  # an event, if nothing has waited for it


class Gpu:
    def __init__(self, libraries: VendorLibraries, index: int) -> None:
        self.libraries = libraries
        self.device = libraries.device
        self.cuda = libraries.cuda
        self.index = index
        count = self.cuda.device_count()
        if index >= count:
            raise UnavailableError(
                f"There is no GPU {index}, as CUDA sees {count}. Check CUDA_VISIBLE_DEVICES."
            )
        # torch keeps freed memory for each stream apart, so few streams are made, and reused.
        self._idle: list[Any] = []
        self._running: list[Work] = []
        self._thread = threading.local()
        with self.work():
            self.properties = self.cuda.get_device_properties(self.device)
            self.dlpack_kind = torch.empty(0, device=self.device).__dlpack_device__()[0]

    @contextlib.contextmanager
    def work(self, waits: bool = True) -> Iterator[Work]:
        """Runs on a stream of its own, after what the caller has queued, so threads overlap.

        If it `waits`, it finishes in full, and its results are ready on any stream. Otherwise the
        caller's stream goes on after it, and any other stream must wait for the event `done`.
        """
        work, outer = Work(), getattr(self._thread, "work", None)
        try:
            try:
                stream = self._idle.pop()
            except IndexError:
                stream = self.cuda.Stream(self.device)
            with self.cuda.device(self.device):
                self.retire()
                caller = self.cuda.current_stream()
                stream.wait_stream(caller)
                try:
                    self._thread.work = work
                    with self.cuda.stream(stream):
                        yield work
                    if not waits:
                        done = stream.record_event()
                        caller.wait_event(done)
                        work.done = done
                        self._running.append(work)
                finally:
                    self._thread.work = outer
                    if work.done is None:
                        with span("wait", "the stream"):
                            stream.synchronize()
                    self._idle.append(stream)
        except Exception as error:
            if failure := self.failure(error):
                raise failure from error
            raise

    def keep(self, owner: object) -> None:
        """Inside `work`, until that is done. torch cannot see the addresses that a kernel reads."""
        self._thread.work.kept.append(owner)

    def retire(self, most: int = _MOST_RUNNING) -> None:
        """Let go of what finished work has read. A caller that is far ahead of the card waits."""
        for work in list(self._running):
            if len(self._running) > most:
                with span("wait", "an earlier batch"):
                    work.done.synchronize()
            elif not work.done.query():
                return
            with contextlib.suppress(ValueError):  # Another thread was first.
                self._running.remove(work)

    def failure(self, error: Exception) -> DeviceError | None:
        """If `error` is the GPU's fault, the error to raise for it."""
        if isinstance(error, ModelError) and isinstance(error.__cause__, torch.OutOfMemoryError):
            error = error.__cause__  # as the SDK tried a module out
        if isinstance(error, Error):
            return None
        cause = first_line(error)
        if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(cause):
            return DeviceError(
                f"The GPU is out of memory ({cause[:120]}). Use smaller batches, or drop images, "
                "batches and models. The device is still usable."
            )
        if "in forked subprocess" in cause:
            return DeviceError(
                "A forked child cannot use CUDA once its parent has. Start it with spawn."
            )
        if _CUDA_ERROR.search(cause):
            return DeviceError(
                f"{cause[:300]}. If the next call fails too, CUDA has disabled this process's "
                "context: start the process again."
            )
        return None

    def finish(self) -> None:
        """Wait, inside `work`, for what it has queued so far."""
        with span("wait", "the stream"):
            self.cuda.current_stream().synchronize()

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        """Inside `work`. The copy to pinned memory overlaps the transfer of the array before it."""
        with span("copy", "to the chip", bytes=array.nbytes):
            staged = self.libraries.pinned(array.shape, torch_dtype(array.dtype))
            np.copyto(staged.numpy(), array)
            # torch itself holds pinned memory back until the transfer is done.
            return staged.to(self.device, non_blocking=True, copy=True)

    def download(self, tensor: torch.Tensor) -> NDArray[Any]:
        with self.work(), span("copy", "to the host", bytes=tensor.nbytes):
            return tensor.contiguous().to("cpu", copy=True).numpy()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # A disabled context has nothing to give back.
            self.retire(most=0)
            self.cuda.empty_cache()


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype
