"""The one reading of scores and labels, for `run`, `validate`, `compare` and `fit`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import attrs
import numpy as np
from attrs.validators import in_
from numpy.typing import NDArray

from anychip.errors import InputError

Kind = Literal["logits", "probabilities"]
LARGEST_PROBABILITY = 1.001  # A float16 softmax can round to just over 1.


@attrs.frozen
class Scores:
    """What the numbers in an output mean. The real value is (number - zero_point) * scale.

    Log-probabilities count as logits, since a softmax gives their probabilities back.

    >>> Scores("probabilities", scale=1 / 256).real(np.uint8([64, 192])).tolist()
    [0.25, 0.75]
    """

    kind: Kind = attrs.field(validator=in_(get_args(Kind)))
    scale: float = attrs.field(default=1.0, converter=float)
    zero_point: float = attrs.field(default=0.0, converter=float)

    def real(self, output: NDArray[Any]) -> NDArray[np.float64]:
        return (output.astype(np.float64) - self.zero_point) * self.scale


LOGITS, PROBABILITIES = Scores("logits"), Scores("probabilities")


def gives_classes(output: NDArray[Any], scores: Scores | None) -> bool:
    """Whether it holds class numbers, as ArgMax and TopK give, and not scores."""
    if scores or output.dtype.kind not in "biu":
        return False
    return output.dtype == np.int64 or _width(output) == 1


def class_count(output: NDArray[Any], scores: Scores | None) -> int | None:
    """How many classes it tells apart. One score tells two, and a class number does not say."""
    return None if gives_classes(output, scores) else max(2, _width(output))


def classes_of(output: NDArray[Any], scores: Scores | None) -> NDArray[np.int64]:
    """Each row's best class. `scores` is None where the model does not say what they mean."""
    rows = output.reshape(len(output), -1)
    if gives_classes(rows, scores):
        return np.asarray(np.maximum(rows[:, 0], 0), np.int64)  # -1 is a sign's first class.
    if rows.shape[1] > 1:
        return np.asarray(rows.argmax(1), np.int64)
    return np.asarray(class_scores(rows, scores).argmax(1), np.int64)


def class_scores(output: NDArray[Any], scores: Scores | None) -> NDArray[np.float64]:
    """A column for each class. A single score gets the other class's in front of it."""
    rows = output.reshape(len(output), -1)
    if rows.shape[1] > 1:
        return (scores or LOGITS).real(rows)
    scores = scores or (PROBABILITIES if _are_probabilities(rows).all() else LOGITS)
    values = scores.real(rows)
    others = 1 - values if scores.kind == "probabilities" else np.zeros_like(values)
    return np.hstack([others, values])


def probabilities_of(row: NDArray[Any], scores: Scores | None) -> NDArray[np.float64] | None:
    """One row's probability for each class, or None for integers of an unknown scale."""
    scores = scores or _guess_scores(row)
    if scores is None:
        return None
    (values,) = class_scores(row[None], scores)  # A sigmoid is the softmax of 0 and its logit.
    if scores.kind == "probabilities":
        return np.asarray(values)
    return softmax(values, axis=0)


def softmax(logits: NDArray[Any], axis: int) -> NDArray[Any]:
    odds = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(odds / odds.sum(axis, keepdims=True))


def renumber_from_zero(
    labels: NDArray[np.int64], count: int | None, name: str
) -> NDArray[np.int64]:
    """Labels for a model of `count` classes. Those that end at `count` are numbered from 1."""
    if count is None or labels.max() < count:
        return labels
    if labels.min() >= 1 and labels.max() == count:
        return labels - 1
    raise InputError(
        f"The labels in {name} run from {labels.min()} to {labels.max()}, but the model has "
        f"{count} classes. Number them from 0 to {count - 1}."
    )


def names_for(names: Sequence[str], count: int | None) -> Sequence[str]:
    """Class names for a model of `count` classes, from `read_labels`.

    A file that is numbered from 1 leaves class 0 with no name, and the model may not have it.
    """
    return names[1:] if len(names) - 1 == count and is_numbered_from_one(names) else names


def is_numbered_from_one(names: Sequence[str]) -> bool:
    """`read_labels` then calls class 0 "0". Names that go on with "1" are an alphabet's own."""
    return len(names) > 1 and names[0] == "0" and names[1] != "1" and not "".join(names).isdecimal()


class Accuracy:
    """Counts right answers. How the rows are cut into batches does not change the count."""

    def __init__(self, scores: Scores | None) -> None:
        self._scores = scores
        self._right = {LOGITS: 0, PROBABILITIES: 0}
        self._all_are_probabilities = True
        self.total = 0

    @property
    def right(self) -> int:
        return self._right[PROBABILITIES if self._all_are_probabilities else LOGITS]

    def add(self, output: NDArray[Any], labels: NDArray[np.int64]) -> None:
        # One float of unknown meaning is counted both ways, until a value shows that it is a logit.
        is_unknown = not self._scores and output.dtype.kind == "f" and _width(output) == 1
        if is_unknown and not _are_probabilities(output).all():
            self._all_are_probabilities = False
        known = None if is_unknown else classes_of(output, self._scores)
        for guess in self._right:
            classes = classes_of(output, guess) if known is None else known
            self._right[guess] += int(np.sum(classes == labels))
        self.total += len(labels)


def _guess_scores(row: NDArray[Any]) -> Scores | None:
    if row.dtype.kind == "f":
        return PROBABILITIES if _are_probabilities(row).all() else LOGITS
    if row.dtype.itemsize == 1 and row.dtype.kind in "iu":
        # A quantised softmax fills the type's range. Each class rounds by up to half a level.
        scores = Scores("probabilities", 1 / 255, np.iinfo(row.dtype).min)
        if abs(scores.real(row).sum() - 1) <= min(0.25, (len(row) / 2 + 1) / 255):
            return scores
    return None


def _are_probabilities(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((values >= 0) & (values <= LARGEST_PROBABILITY))


def _width(output: NDArray[Any]) -> int:
    return math.prod(output.shape[1:])
