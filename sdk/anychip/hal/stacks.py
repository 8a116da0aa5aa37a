"""Optional hooks for a chip so fast that Python's work for each image would be the limit."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol

from anychip.hal.images import S
from anychip.hal.tensors import Tensor
from anychip.imaging.geometry import Placement, Size
from anychip.imaging.recipe import Preprocess


class Stack(Protocol):
    """Images on the chip that differ only in where they lie, and so make one job."""

    @property
    def size(self) -> Size:
        """The width and the height of each."""

    def __len__(self) -> int: ...


class StackHooks(Generic[S]):
    """Where they give no stack, each image is a job of its own for `preprocess`."""

    def stack_surfaces(self, surfaces: Sequence[S | Any]) -> Stack | None:
        """Return them as a stack, or None if they differ or are not all on the chip."""
        return None

    def stack_arrays(self, arrays: Any) -> Stack | None:
        """Return another library's pixels as a stack, or None if they are not that.

        `arrays` is a list of DLPack arrays, or one with four axes. Only RGB and gray uint8 pixels
        with their channels last, and on the chip, make a stack.
        """
        return None

    def preprocess_stack(self, stack: Any, placement: Placement, recipe: Preprocess) -> Tensor:
        """Do as `preprocess` does, for a stack that this driver returned."""
        raise NotImplementedError
