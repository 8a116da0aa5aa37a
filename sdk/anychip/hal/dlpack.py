"""Optional hooks for a chip whose memory other libraries share, by DLPack or as torch modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol

from anychip.graphs.signature import Signature
from anychip.hal.executable import Executable
from anychip.hal.images import S
from anychip.hal.tensors import DeviceTensor, Tensor
from anychip.imaging.pixels import Pixels


class LiveModule(Protocol):
    """A torch module on a torch device. It takes and gives tensors in its signature's order."""

    signature: Signature

    @property
    def state(self) -> str | None:
        """What its results depend on besides its inputs: "own", "random", "outside" or None.

        A module with any state must run anew for each call, and never for a warm-up.
        """

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the module on torch tensors, and return its outputs as a flat list."""

    def tensors(self) -> list[Any]:
        """Return the tensors that it holds now. A later call may replace some, such as a cache."""


class DlpackHooks(Generic[S]):
    """Without these, arrays are copied through the host and torch modules are exported."""

    def load_module(
        self, place: Callable[[Any], LiveModule], options: Mapping[str, Any]
    ) -> tuple[Executable, Signature]:
        """Run a torch module with no export. `place` puts it on a torch device."""
        raise NotImplementedError

    def adopt(self, array: Any) -> DeviceTensor | None:
        """Return a view of another library's DLPack array, or None if it is not on this chip."""
        return None

    def join(self, tensors: Sequence[Tensor]) -> DeviceTensor | None:
        """Return a copy of tensors that `adopt` gave, and of NumPy arrays, joined along axis 0.

        With None, arrays that have to be copied or put in batches go through the host.
        """
        return None

    def wrap(self, tensor: DeviceTensor, like: Pixels, share: bool) -> S:
        """Make an image from a tensor that `adopt` returned, as `upload` does from pixels.

        `like` gives the format and the size, and has no real pixels.
        """
        raise NotImplementedError

    def as_tensor(self, surface: S) -> Tensor | None:
        """Return the image as an RGB tensor on the chip, or None if DLPack cannot reach it."""
        return None
