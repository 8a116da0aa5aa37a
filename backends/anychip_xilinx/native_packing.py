"""A quicker packer for where anychip is installed. A deployed runner has only the NumPy one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip_xilinx import _native
from anychip_xilinx.board.packing import Packer

_DTYPES = frozenset(map(np.dtype, ("?", "u1", "i1", "i4", "i8", "f4", "f8")))


class NativePacker(Packer):
    """It leaves to NumPy the wide streams, the rare arrays, and the naming of a bad value."""

    instruction_set = _native.instruction_sets()[0]

    def pack(self, values: NDArray[Any], out: NDArray[np.uint8]) -> None:
        datatype = self.type
        if datatype.bits <= 8 and datatype.step == 1 and values.dtype in _DTYPES and values.size:
            form = datatype.bits, datatype.low, datatype.high, self._lanes
            if _native.pack(self.instruction_set, _in_planes(values), *form, out):
                return
        super().pack(values, out)


def _in_planes(values: NDArray[Any]) -> NDArray[Any]:
    """Images come as a channels-last view of planes, and to copy those costs more than to pack."""
    if not values.flags.c_contiguous and values.ndim > 2:
        planes = np.moveaxis(values, -1, 1)
        if planes.flags.c_contiguous and planes.flags.aligned:
            return planes.reshape(*planes.shape[:2], -1)
    if not (values.flags.c_contiguous and values.flags.aligned):
        values = values.copy()
    return values.reshape(len(values), 1, -1)
