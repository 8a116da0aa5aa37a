"""Arrays in a driver's memory."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Tensor(Protocol):
    """A batch in a driver's memory, freed with its last reference. A NumPy array is one."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    def __array__(self) -> NDArray[Any]: ...
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


class DeviceTensor(Tensor, Protocol):
    """A tensor that is a model's own input or output, and so can have any type."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its values, as NumPy names it."""

    def __getitem__(self, rows: slice | None, /) -> "DeviceTensor": ...
