"""A preprocessed batch on a device."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from anychip.hal import Tensor
from anychip.imaging.geometry import Geometry
from anychip.imaging.recipe import Preprocess
from anychip.runtime.dispatch import Runtime


class Batch:
    """Preprocessed images, as one tensor in a device's memory.

    `Device.preprocess` makes one. Models, `numpy.asarray` and DLPack take it. An array that was
    taken from a batch stays valid after the device is closed.

    Attributes:
        recipe: The `Preprocess` that made it.

    >>> batch = device.preprocess(["cat.jpg", "street.jpg"], anychip.Preprocess(224, 224))
    >>> len(batch), batch.source
    (2, ('cat.jpg', 'street.jpg'))
    """

    def __init__(
        self,
        runtime: Runtime,
        tensor: Tensor,
        recipe: Preprocess,
        count: int,
        sources: Iterable[Any],
        geometries: Callable[[], Iterable[Geometry]],
    ) -> None:
        self._runtime = runtime
        self._held = runtime.lifetime.hold(tensor)
        self.recipe = recipe
        self._count, self._sources, self._geometries = count, sources, geometries

    @functools.cached_property
    def geometry(self) -> tuple[Geometry, ...]:
        """A `Geometry` for each image, which maps boxes back onto that image."""
        return tuple(self._geometries())

    @functools.cached_property
    def source(self) -> tuple[Any, ...]:
        """Each image as it was passed in."""
        return tuple(self._sources)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of images, followed by one image's shape in the recipe's layout."""
        return (len(self), *self.recipe.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its values, which is the recipe's `dtype`."""
        return np.dtype(self.recipe.dtype)

    def __repr__(self) -> str:
        return f"<Batch {self.dtype}{list(self.shape)} on {self._runtime.spec}>"

    def __len__(self) -> int:
        return self._count

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        with self._runtime.lifetime:
            return np.asarray(self._held.value, dtype, copy=copy)

    def __dlpack__(self, **protocol: Any) -> Any:
        with self._runtime.lifetime:
            return self._held.value.__dlpack__(**protocol)

    def __dlpack_device__(self) -> tuple[int, int]:
        with self._runtime.lifetime:
            return self._held.value.__dlpack_device__()

    def numpy(self) -> NDArray[Any]:
        """Return the batch as a NumPy array. On `cpu` that shares the batch's memory."""
        return np.asarray(self)

    def _tensor_for(self, runtime: Runtime) -> Tensor:
        """This batch as `runtime` can use it. From another device it comes by way of the CPU."""
        with self._runtime.lifetime:
            return self._held.value if runtime is self._runtime else self.numpy()
