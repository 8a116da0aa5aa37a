"""How `anychip run` reports a model's results or outputs."""

import json
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.command_line import printable
from anychip.errors import ArgumentError, Error, ModelError
from anychip.graphs.signature import TensorSpec
from anychip.postprocess.scores import (
    Scores,
    class_count,
    classes_of,
    gives_classes,
    names_for,
    probabilities_of,
)
from anychip.runtime.model import Model
from anychip.runtime.outputs import Outputs
from anychip.runtime.predicting import Limits
from anychip.runtime.result import Result

Record = dict[str, Any]


@attrs.frozen
class Reporter:
    """Makes each input's record. With a task, that or each of its rows has a `result`."""

    model: Model
    labels: Sequence[str] | None
    top: int
    limits: Limits

    def record(self, path: str, outputs: Outputs, result: Result | None = None) -> Record:
        """A result, or the top classes by labels, takes the place of the outputs' values.

        `result` is that of the outputs, if a stream has made it already.
        """
        if outputs.error:
            return failure(path, outputs.error)
        try:
            rows = self._rows(outputs, result)
        except ModelError as error:
            return failure(path, error)
        record: Record = {"source": path}
        if rows:
            record |= rows[0] if len(rows) == 1 else {"rows": rows}
        record["outputs"] = {}
        for name, array in outputs.items():
            entry: Record = {"shape": list(array.shape), "dtype": array.dtype.name}
            if not rows:
                entry["values"] = array
            record["outputs"][name] = entry
        if outputs.geometry:
            record["geometry"] = outputs.geometry[0].to_dict()
        return record

    def _rows(self, outputs: Outputs, ready: Result | None) -> list[Record]:
        task = self.model.task
        if task is None:
            tops = self._tops(outputs, self.labels) if self.labels else []
            return [{"top": top} for top in tops]
        if ready:
            results = [ready]
        else:
            results = [self.model.result(row, **self.limits) for row in self._split(outputs)]
        if task.format != "classify":
            return [{"result": result} for result in results]
        return [{"top": self._top_of(result), "result": result} for result in results]

    def _split(self, outputs: Outputs) -> list[Outputs]:
        """A NumPy file may hold a batch."""
        if outputs.geometry or self.model.signature.batch is None:
            return [outputs]
        rows = range(len(outputs[0]))
        return [Outputs(outputs.names, [array[i : i + 1] for array in outputs]) for i in rows]

    def _top_of(self, result: Result) -> list[Record]:
        outputs = result.outputs
        first, meaning = outputs[0].reshape(1, -1), self.model.signature.outputs[0].scores
        if self.top > len(result.classes) and (count := class_count(first, meaning)):
            # A result has only the best five.
            labels = self.labels or [str(index) for index in range(count)]
            table, scores, names = _class_scores(outputs, self.model.signature.outputs, labels)
            return _top_classes(table[0], scores, names, self.top)
        shares = [None] * len(result.names) if result.scores is None else result.scores.tolist()
        entries = zip(result.classes.tolist(), result.names, shares, strict=True)
        return [{"index": i, "label": name, "score": score} for i, name, score in entries][
            : self.top
        ]

    def _tops(self, outputs: Outputs, labels: Sequence[str]) -> list[list[Record]]:
        specs = self.model.signature.outputs
        if classes := _chosen_classes(outputs, specs, labels):
            return [[{"index": index, "label": labels[index], "score": None}] for index in classes]
        table, scores, names = _class_scores(outputs, specs, labels)
        if not np.isfinite(table).all():
            raise ModelError("The scores are NaN or infinite. Check the input.")
        return [_top_classes(row, scores, names, self.top) for row in table]


def failure(path: str, error: Error) -> Record:
    return {"source": path, "error": str(error)}


def as_json(record: Record) -> str:
    fields = _with_result_keys(record)
    if "rows" in fields:
        fields["rows"] = [_with_result_keys(row) for row in fields["rows"]]
    return json.dumps(fields, default=_json_values)


def _with_result_keys(record: Record) -> Record:
    fields: Record = {}
    for key, value in record.items():
        fields |= value.to_dict() if key == "result" else {key: value}
    return fields


def _json_values(array: NDArray[Any]) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return array.tolist()


def as_text(record: Record) -> str:
    lines = []
    if "rows" in record:
        for number, row in enumerate(record["rows"]):
            lines += [f"row {number}", *_class_lines(row["top"])]
    elif "top" in record:
        lines = _class_lines(record["top"])
    elif "result" in record:
        lines = _result_lines(record["result"])
    else:
        lines = [f"{name}: {_summary(each['values'])}" for name, each in record["outputs"].items()]
    if "drawing" in record and "frame" not in record:
        lines.append(f"drawn in {record['drawing']}")
    return "\n".join([printable(title_of(record)), *(f"  {printable(line)}" for line in lines)])


def title_of(record: Record) -> str:
    place = f", frame {record['frame']} at {record['time']:.3f} s" if "frame" in record else ""
    return f"{record['source']}{place}"


def _class_lines(top: Sequence[Record]) -> list[str]:
    return [f"{_percent(entry['score'])}{entry['label']} [{entry['index']}]" for entry in top]


def _result_lines(result: Result) -> list[str]:
    """Each box with its score, or each class of a map with its share of the image."""
    pairs = zip(result.names, result.classes, strict=True)
    classes = [f"{name} [{index}]" for name, index in pairs]
    if result.class_map is not None:
        shares = [np.mean(result.class_map == index) for index in result.classes]
        rows = zip(shares, classes, strict=True)
        return [f"{share:7.2%} of the image  {text}" for share, text in rows]
    assert result.boxes is not None
    assert result.scores is not None
    width = max(map(len, classes), default=0)
    return [
        f"{_percent(score)}{text:{width}}  {' '.join(f'{edge:4.0f}' for edge in box)}"
        for score, text, box in zip(result.scores, classes, result.boxes, strict=True)
    ] or ["nothing found"]


def _percent(score: float | None) -> str:
    return "" if score is None else f"{score:7.2%}  "


def _chosen_classes(
    outputs: Outputs, specs: Sequence[TensorSpec], labels: Sequence[str]
) -> list[int]:
    """Of a model that gives only each row's best class, as with top1."""
    array = np.atleast_1d(outputs[0])
    scores = specs[0].scores
    is_class = len(outputs) == 1 and array.shape[1:] in ((), (1,)) and gives_classes(array, scores)
    if not (is_class and array.size and len(labels) > 1):
        return []
    classes: list[int] = classes_of(array, scores).tolist()
    return classes if max(classes) < len(labels) else []


def _summary(array: NDArray[Any]) -> str:
    text = f"{array.dtype}{list(array.shape)}"
    if array.size <= 10 or array.dtype.kind not in "fiu":
        return f"{text} {np.array2string(array.ravel(), 10_000, 4, threshold=10)}"
    where = [int(i) for i in np.unravel_index(array.argmax(), array.shape)]
    return f"{text} from {array.min():.4g} to {array.max():.4g}, largest at {where}"


def _class_scores(
    outputs: Outputs, specs: Sequence[TensorSpec], labels: Sequence[str]
) -> tuple[NDArray[Any], Scores | None, Sequence[str]]:
    """The first output that scores each label, as rows, with its meaning and those labels."""
    candidates = []
    for array, spec in zip(outputs, specs, strict=True):
        per_row = array.shape[1:] or array.shape
        if array.dtype.kind in "fiu" and array.size and math.prod(per_row) == max(per_row or [1]):
            candidates.append((array.reshape(-1, math.prod(per_row)), spec.scores))
    for table, scores in candidates:
        names = names_for(labels, table.shape[1])
        if len(names) == table.shape[1]:
            return table, scores, names
    for table, scores in candidates:  # One score tells two classes apart.
        names = names_for(labels, 2)
        if len(names) == class_count(table, scores):
            return table, scores, names
    classes = len(labels)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in outputs.items())
    raise ArgumentError(
        f"There are {classes} labels, but no output has {classes} scores for an input: {shapes}. "
        "Look for a title, a header or a background class in the label file."
    )


def _top_classes(
    row: NDArray[Any], scores: Scores | None, labels: Sequence[str], top: int
) -> list[Record]:
    """Integers of an unknown scale give an order, but no percentage."""
    shares = probabilities_of(row, scores)
    values = row.astype(np.float64) if shares is None else shares[-len(labels) :]
    best = np.argsort(-values, kind="stable")[:top].tolist()
    return [
        {"index": i, "label": labels[i], "score": None if shares is None else float(values[i])}
        for i in best
    ]
