"""The end of a graph that the chip cannot run, on the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip.hal import MODEL_FILE, Bundle, Tensor, span
from anychip_ascend.compiler.lowering import TAIL_FILE, Tail


class HostTail:
    def __init__(self, bundle: Bundle, tail: Tail) -> None:
        from anychip_cpu import Session

        self._tail = tail
        self._outputs = [spec.name for spec in bundle.signature.outputs]
        self.reason = f"the size of what {tail.cause} gives depends on the data"
        files = {MODEL_FILE: bundle.files[TAIL_FILE]}
        self._session = Session(files, f"the tail of {bundle.name}", {}, None)

    def run(
        self, inputs: Mapping[str, Tensor], from_chip: Sequence[NDArray[Any]]
    ) -> list[NDArray[Any]]:
        """The whole model's outputs, some of which may be the chip's own."""
        tail = self._tail
        arrays = dict(zip(tail.chip_outputs, from_chip, strict=True))
        given = {n: arrays[n] if n in arrays else np.asarray(inputs[n]) for n in tail.inputs}
        with span("fallback", f"run: {self.reason}"):
            arrays.update(zip(tail.outputs, self._session.run(given), strict=True))
        return [arrays[name] for name in self._outputs]
