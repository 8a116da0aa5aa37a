"""The half of a backend that works an open chip.

Any thread may call any method, several at once. The SDK calls `close` once, when no other call is
running, and nothing after it. A host array that a driver gives out must outlive `close`.
"""

from abc import ABC, abstractmethod

from anychip.bundles.bundle import Bundle
from anychip.hal.capabilities import Capabilities
from anychip.hal.diagnostics import DiagnosticHooks
from anychip.hal.dlpack import DlpackHooks
from anychip.hal.executable import Executable
from anychip.hal.images import ImageHooks, S
from anychip.hal.stacks import StackHooks
from anychip.hal.video import VideoHooks


class Driver(ImageHooks[S], VideoHooks[S], DlpackHooks[S], StackHooks[S], DiagnosticHooks, ABC):
    """An open chip, whose images are of the type S.

    A subclass must implement `load` and `close`. The hooks for images, video, DLPack, stacks and
    diagnostics are optional. Any thread may call any hook, and several may do so at once.

    Attributes:
        capabilities: The image work that the chip does. The SDK does the rest on the CPU.
        description: One line that says which chip it is, for `anychip devices`.
    """

    capabilities: Capabilities
    description: str

    @abstractmethod
    def load(self, bundle: Bundle) -> Executable:
        """Load a bundle, whose checksums and target the SDK has checked."""

    @abstractmethod
    def close(self) -> None:
        """Free everything, including what a stray reference still holds.

        The SDK calls this once, when no other call is running, and calls nothing after it. NumPy
        arrays that the driver has returned must stay valid.
        """
