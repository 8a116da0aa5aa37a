import numpy as np

import anychip
from anychip.comparison.comparator import Comparator
from anychip.comparison.meaning import Meaning
from anychip.comparison.results import Side
from anychip.graphs.signature import Signature, TensorSpec

SIZE = 128  # of the model's input. The image is twice as large.
NAMES = ("bus", "car", "dog")


def judge(task, *inputs, tolerances=None, through_nv12=False):
    """Each input is the reference's outputs and the other side's."""
    pairs = [[side if isinstance(side, list) else [side] for side in pair] for pair in inputs]
    specs = tuple(TensorSpec(f"y{n}", array.dtype, None) for n, array in enumerate(pairs[0][0]))
    recipe = anychip.Preprocess(SIZE, SIZE).to_dict()
    sides = [
        Side(
            backend=backend,
            description="",
            simulated=False,
            coarse_colour=through_nv12,
            model=None,
            recipe=recipe,
            fed=recipe,
            outputs=[spec.name for spec in specs],
            layers=(),
            inputs=len(pairs),
        )
        for backend in ("cpu", "chip")
    ]
    comparator = Comparator(*sides, tolerances or {}, Meaning(task, Signature((), specs)))
    for number, pair in enumerate(pairs):
        first, second = (_observation(f"{number}.jpg", arrays) for arrays in pair)
        second["tensor"][..., 0, 0] = through_nv12 / 255
        comparator.add(first, second)
    return comparator.difference()


def _observation(name, arrays):
    outputs = {
        f"{kind} {n}": array for kind in ("output", "alone") for n, array in enumerate(arrays)
    }
    tensor = np.zeros((1, 3, SIZE, SIZE), "f4")
    return {"name": np.array(name), "size": np.array([2 * SIZE] * 2), "tensor": tensor, **outputs}


def kinds(difference):
    assert difference.passed == (not difference.findings)
    return [finding.kind for finding in difference.findings]
