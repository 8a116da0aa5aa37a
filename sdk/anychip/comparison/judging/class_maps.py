"""Judges two class maps by the regions that clearly change their class."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from anychip.comparison.judging.answers import Answer
from anychip.comparison.judging.outlines import changed_past_wobble, patches
from anychip.comparison.judging.sheet import Sheet
from anychip.comparison.results import spoken
from anychip.postprocess.scores import LARGEST_PROBABILITY, class_scores, softmax
from anychip.tasks.formats.base import RawOutputs
from anychip.tasks.formats.classes import read_semantic
from anychip.tasks.pixel_maps import UNSEEN

_MOST_REGIONS = 10  # that are reported for one image
_NO_SCORES = " (the model gives no scores, so this may be a near tie)"


def judge_class_maps(reference: Answer, other: Answer, sheet: Sheet) -> None:
    before, after = reference.result.class_map, other.result.class_map
    assert before is not None
    assert after is not None
    seen = (before != UNSEEN) & (after != UNSEEN)
    clear = changed_past_wobble(before, after) & seen
    changes = _score_changes(reference, other, before[clear], after[clear], clear)
    if changes is not None:
        clear[clear.copy()] = changes > sheet.tolerances["score"]
    sheet.compared += int(seen.sum())
    sheet.near_ties += int(((before != after) & seen & ~clear).sum())
    sheet.measure("regions", 0)
    names = {
        number: name
        for result in (reference.result, other.result)
        for number, name in zip(result.classes.tolist(), result.names, strict=True)
    }
    largest_first = sorted(patches(clear), key=lambda patch: -len(patch[0]))
    for rows, columns in largest_first[:_MOST_REGIONS]:
        if sheet.measure("regions", len(rows)):
            pairs = zip(before[rows, columns].tolist(), after[rows, columns].tolist(), strict=True)
            (((old, new), _),) = Counter(pairs).most_common(1)
            text = f"becomes {spoken(names[new])} in {len(rows):,} of the model's pixels"
            text += _NO_SCORES if changes is None else ""
            box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            sheet.report("regions", "region", names[old], text, box, box)


def _score_changes(
    reference: Answer,
    other: Answer,
    before: NDArray[np.int32],
    after: NDArray[np.int32],
    where: NDArray[np.bool_],
) -> NDArray[np.float32] | None:
    """For the pixels `where`, the larger change in the scores of their old and their new class."""
    changes = np.zeros(len(before), np.float32)
    if not len(before):
        return changes
    first, second = _probabilities(reference), _probabilities(other)
    if first is None or second is None:
        return None
    assert reference.geometry
    assert other.geometry
    for number in np.union1d(before, after):
        old = reference.geometry.mask_to_source(first[number])[where]
        new = other.geometry.mask_to_source(second[number])[where]
        is_involved = (before == number) | (after == number)
        np.maximum(changes, np.abs(new - old), out=changes, where=is_involved)
    return changes


def _probabilities(answer: Answer) -> NDArray[np.float32] | None:
    """Classes x height x width, or None for class numbers and for integers of an unknown scale."""
    assert answer.geometry
    outputs = RawOutputs(answer.arrays, answer.signature.outputs, answer.geometry.size)
    segments = read_semantic(outputs, answer.task)
    maps, meaning = segments.maps, segments.meaning
    if maps.ndim == 2 or (maps.dtype.kind != "f" and not meaning):
        return None
    are_shares = bool(maps.min() >= 0 and maps.max() <= LARGEST_PROBABILITY)
    if len(maps) == 1:
        maps = class_scores(maps.reshape(-1, 1), meaning).T.reshape(2, *maps.shape[1:])
    elif meaning:
        maps = meaning.real(maps)
    values = maps.astype(np.float32)
    if meaning.kind == "probabilities" if meaning else are_shares:
        return values
    return softmax(values, axis=0)
