"""How `anychip run` reports a model's outputs."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anychip.cli._shared import printable
from anychip.errors import ArgumentError
from anychip.outputs import Outputs

Array = NDArray[np.float64]
Record = dict[str, Any]


def record(path: str, outputs: Outputs, labels: Sequence[str] | None, top: int) -> Record:
    """With labels, the top classes take the place of the outputs' values."""
    if outputs.error:
        return {"source": path, "error": str(outputs.error)}
    result: Record = {"source": path}
    if labels and len(labels) > 1 and (classes := _chosen_classes(outputs, len(labels))):
        rows = [[{"index": index, "label": labels[index], "score": None}] for index in classes]
        result |= {"top": rows[0]} if len(rows) == 1 else {"rows": [{"top": row} for row in rows]}
    elif labels:
        scores, labels = _class_scores(outputs, labels)
        if not np.isfinite(scores).all():
            return {"source": path, "error": "The scores are NaN or infinite. Check the input."}
        rows = [_top_classes(row, labels, top) for row in _probabilities(scores)]
        result |= {"top": rows[0]} if len(rows) == 1 else {"rows": [{"top": row} for row in rows]}
    result["outputs"] = {
        name: {"shape": list(array.shape), "dtype": array.dtype.name}
        | ({} if labels else {"values": array})
        for name, array in outputs.items()
    }
    if outputs.geometry:
        result["geometry"] = outputs.geometry[0].to_dict()
    return result


def json_values(array: NDArray[Any]) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return array.tolist()


def as_text(result: Record) -> str:
    lines = [result["source"]]
    rows = result.get("rows", [result] if "top" in result else [])
    for number, row in enumerate(rows):
        lines += [f"  row {number}"] * (len(rows) > 1)
        lines += [f"  {_share(c['score'])}{c['label']} [{c['index']}]" for c in row["top"]]
    if not rows:
        lines += [f"  {name}: {_summary(o['values'])}" for name, o in result["outputs"].items()]
    return "\n".join(map(printable, lines))


def _share(score: float | None) -> str:
    return "" if score is None else f"{score:7.2%}  "


def _chosen_classes(outputs: Outputs, count: int) -> list[int]:
    """Of a model that gives only each row's best class, as with top1."""
    array = outputs[0]
    is_class = len(outputs) == 1 and array.dtype.kind in "iu" and array.shape[1:] == (1,)
    return array.ravel().tolist() if is_class and 0 <= array.min() <= array.max() < count else []


def _summary(array: NDArray[Any]) -> str:
    text = f"{array.dtype}{list(array.shape)}"
    if array.size <= 10 or array.dtype.kind not in "fiu":
        return f"{text} {np.array2string(array.ravel(), 10_000, 4, threshold=10)}"
    where = [int(i) for i in np.unravel_index(array.argmax(), array.shape)]
    return f"{text} from {array.min():.4g} to {array.max():.4g}, largest at {where}"


def _probabilities(scores: Array) -> Array:
    if scores.min() >= 0 and scores.max() <= 1.001:  # The model has its own softmax or sigmoid.
        return scores
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    probabilities: Array = weights / weights.sum(axis=1, keepdims=True)
    return probabilities


def _class_scores(outputs: Outputs, labels: Sequence[str]) -> tuple[Array, Sequence[str]]:
    """The rows of the first output that has one score for each label, and those labels."""
    # A file that is numbered from 1 leaves class 0 with no name. The model may not have it.
    from_one = labels[0] == "0" and not all(map(str.isdecimal, labels))
    for names, array in itertools.product([labels, labels[1:]][: 1 + from_one], outputs):
        per_row = array.shape[1:] or array.shape
        if array.dtype.kind in "fiu" and len(names) in per_row and np.prod(per_row) == len(names):
            return array.reshape(-1, len(names)).astype(np.float64), names
    classes = len(labels)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in outputs.items())
    raise ArgumentError(
        f"There are {classes} labels, but no output has {classes} scores for an input: {shapes}. "
        "Look for a title, a header or a background class in the label file."
    )


def _top_classes(scores: Array, labels: Sequence[str], top: int) -> list[Record]:
    best = np.argsort(-scores, kind="stable")[:top]
    return [{"index": int(i), "label": labels[i], "score": float(scores[i])} for i in best]
