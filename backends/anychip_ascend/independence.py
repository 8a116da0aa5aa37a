"""Whether a model's batch can be padded and split without changing its answers."""

from collections.abc import Sequence

import numpy as np

from anychip import ModelError
from anychip.hal import Graph

_TOLERANCE = 1e-3  # of the largest output


def rows_are_independent(graph: Graph, shapes: Sequence[tuple[int, ...]]) -> bool:
    """A shared first axis does not show it, as with a softmax over that axis. So it is tried."""
    from anychip_cpu.session import Session

    random, specs = np.random.default_rng(0), graph.signature.inputs
    pair = {
        spec.name: (2 * random.random((2, *shape[1:]))).astype(spec.dtype)
        for spec, shape in zip(specs, shapes, strict=True)
    }
    try:
        session = Session(graph.files, graph.name, {}, threads=None)
        both, alone = session.run(pair), session.run({name: a[1:] for name, a in pair.items()})
    except ModelError:  # Made-up values do not suit it, so its signature is all there is to go by.
        return True
    for whole, row in zip(both, alone, strict=True):
        largest = np.abs(np.nan_to_num(row.astype(float), posinf=0, neginf=0)).max(initial=0)
        if whole[1:].shape != row.shape or not np.allclose(
            whole[1:], row, rtol=0, atol=_TOLERANCE * largest, equal_nan=True
        ):
            return False
    return True
