"""The multiple-choice knapsack problem, with several resources."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MOST_PARTIAL_SUMS = 2000
_WEIGHTS = (0, 1, 3)


def pack(groups: Sequence[Sequence[Sequence[int]]], room: Sequence[int]) -> list[int] | None:
    """The index of one item in each group, such that their sizes together fit `room`.

    Of equal items it takes the first. It finds an answer if there is one, unless more than 2,000
    partial sums could lead to one. It then follows those that leave the most room.
    """
    if min(room) < 0:
        return None
    useful = [_undominated(np.array(group, np.int64)) for group in groups]
    sizes = [np.array(group, np.int64)[kept] for group, kept in zip(groups, useful, strict=True)]
    # What fits each resource also fits any weighted sum of them, which shows a dead end sooner.
    blends = np.array(list(itertools.product(_WEIGHTS, repeat=len(room)))[1:]) / np.add(room, 0.5)
    blends = (blends / (blends @ np.add(room, 0.5))[:, None]).T
    least = [(size @ blends).min(axis=0) for size in sizes]

    sums, steps = np.zeros((1, len(room)), np.int64), []
    for at, size in enumerate(sizes):
        sums = (sums[:, None] + size).reshape(-1, len(room))
        kept = _least_in_first_resource(sums)
        fullness = (sums[kept] @ blends + sum(least[at + 1 :])).max(axis=1)
        order = np.argsort(fullness, kind="stable")[:_MOST_PARTIAL_SUMS]
        kept = kept[order[fullness[order] < 1]]
        if not kept.size:
            return None
        sums = sums[kept]
        steps.append(kept)

    chosen, row = [], 0
    for step, items in zip(reversed(steps), reversed(useful), strict=True):
        row, item = divmod(int(step[row]), len(items))
        chosen.append(int(items[item]))
    return chosen[::-1]


def _undominated(sizes: NDArray[np.int64]) -> NDArray[np.intp]:
    """The rows that no other row beats or equals in every resource."""
    left, kept = np.argsort(sizes.sum(axis=1), kind="stable"), []
    while left.size:
        kept.append(left[0])
        left = left[(sizes[left] < sizes[left[0]]).any(axis=1)]
    return np.array(kept)


def _least_in_first_resource(sums: NDArray[np.int64]) -> NDArray[np.intp]:
    """Of rows that differ only in the first resource, the one that has least."""
    order = np.lexsort(sums.T)
    differs = np.diff(sums[order, 1:], axis=0).any(axis=1)
    return order[np.concatenate([[True], differs])]
