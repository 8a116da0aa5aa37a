"""From two sides' observations to their Difference. It runs nothing."""

from collections.abc import Mapping, Sequence
from numbers import Real

import attrs

from anychip._support.checks import brief, known_keys
from anychip.comparison import images
from anychip.comparison.classes import ClassCounts
from anychip.comparison.error_stats import ErrorStats, as_rows
from anychip.comparison.fields import FieldError
from anychip.comparison.judging.answers import split_rows
from anychip.comparison.judging.judge import Judge
from anychip.comparison.layers import LayerErrors, input_overflow
from anychip.comparison.meaning import Meaning
from anychip.comparison.observing import END_TO_END, ISOLATED, Observation, rows_in, scores_in
from anychip.comparison.results import RAW_STAGES, Difference, Side, Stage, StageName
from anychip.errors import ArgumentError
from anychip.imaging.recipe import Preprocess
from anychip.postprocess import rounding
from anychip.tasks.formats.classes import scores_output
from anychip.tasks.task import Task

TOLERANCES = {
    "decoded": 1.0,
    "tensor": 1.0,
    "model": rounding.FLOAT16,
    "outputs": rounding.FLOAT16,
    "fields": 0.1,  # A sigmoid turns an error of 0.04 in a logit into 4% of a weak score.
    "layers": rounding.FLOAT16,
    "top_class": 0.0,  # Near ties are not counted.
    "accuracy": 0.01,
}
RESULT_TOLERANCES = {
    "boxes": 0.0,  # Near ties are not counted.
    "shift": 0.2,
    "score": 0.1,
    "masks": 0.1,
    "keypoints": 0.05,
    "typical_shift": 0.02,
    "typical_score": 0.02,
    "regions": 16.0,
}
_THROUGH_NV12 = {
    "tensor": 1.5,
    "outputs": rounding.THROUGH_NV12,
    "shift": 0.4,
    "score": 0.3,
    "masks": 0.25,
    "keypoints": 0.15,
    "typical_shift": 0.06,
    "typical_score": 0.06,
}
_STAGES: Mapping[str, StageName] = {ISOLATED: "model", END_TO_END: "outputs"}


def check_tolerances(tolerances: Mapping[str, float]) -> dict[str, float]:
    known_keys("tolerance", tolerances, TOLERANCES | RESULT_TOLERANCES)
    for name, value in tolerances.items():
        if not (isinstance(value, Real) and float(value) >= 0):
            raise ArgumentError(f"The tolerance {name} must be 0 or more, not {brief(value)}.")
    return {name: float(value) for name, value in tolerances.items()}


class Comparator:
    """Takes two sides' observations, one input at a time, and judges them.

    A backend that can lose fine colour may leave the images to the host. So the narrow tolerances
    hold for as long as both sides' tensors have the same pixels.
    """

    def __init__(
        self,
        reference: Side,
        other: Side,
        tolerances: Mapping[str, float],
        meaning: Meaning | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self._recipe = Preprocess(**reference.recipe) if reference.recipe else None
        is_coarse = bool(self._recipe) and (reference.coarse_colour or other.coarse_colour)
        narrow = TOLERANCES | RESULT_TOLERANCES
        self._candidates = [  # the narrowest first
            _Stages(reference, other, defaults, tolerances, is_coarse, meaning, class_names)
            for defaults in ([narrow, narrow | _THROUGH_NV12] if is_coarse else [narrow])
        ]

    def add(self, first: Observation, second: Observation) -> None:
        if self._recipe and len(self._candidates) > 1:
            pictures = (images.levels_of(side["tensor"], self._recipe) for side in (first, second))
            if not images.are_same(*pictures):
                del self._candidates[0]
        for stages in self._candidates:
            stages.add(first, second)

    def difference(self) -> Difference:
        return self._candidates[0].difference()


class _Stages:
    """Keeps each stage's worst error."""

    def __init__(
        self,
        reference: Side,
        other: Side,
        defaults: Mapping[str, float],
        tolerances: Mapping[str, float],
        is_coarse: bool,
        meaning: Meaning | None,
        class_names: Sequence[str] | None,
    ) -> None:
        self._reference = reference
        self._other = other
        self._recipe = Preprocess(**reference.recipe) if reference.recipe else None
        self._is_coarse = is_coarse
        self._tolerances = {**defaults, **tolerances}
        had_same_tensor = reference.fed == other.fed
        kinds = [ISOLATED, END_TO_END] if self._recipe and had_same_tensor else [END_TO_END]
        self._output_stats = {kind: [ErrorStats() for _ in reference.outputs] for kind in kinds}
        self._task = meaning.task if meaning else None
        self._class_names = meaning.task.names if meaning else class_names
        self._signature = meaning.signature if meaning else None
        self._judges = {
            kind: Judge(meaning, (reference, other), kind, self._tolerances)
            for kind in kinds
            if meaning
        }
        self._only_explaining = set(RAW_STAGES) - tolerances.keys() if meaning else set()
        self._fields = FieldError()
        # Any change of pixels moves a weak score by any amount, so fields need the same tensor.
        self._fields_kind = ISOLATED if self._recipe else END_TO_END
        self._layers = LayerErrors(
            reference, other if had_same_tensor else attrs.evolve(other, layers=())
        )
        self._image_stages: dict[StageName, Stage] = {}
        self._classes: dict[str, ClassCounts] = {}
        self._overflows: dict[str | None, str] = {}  # by input

    def add(self, first: Observation, second: Observation) -> None:
        name = str(first["name"])
        if "decoded" in first and "decoded" in second:
            self._add_images("decoded", name, first["decoded"], second["decoded"])
        if self._recipe:
            expected = images.levels_of(first["tensor"], self._recipe)
            actual = images.levels_of(second["tensor"], self._recipe)
            self._add_images("tensor", name, expected, actual)
        rows = int(first.get("rows", second.get("rows", 1)))
        for kind, by_output in self._output_stats.items():
            for number, stats in enumerate(by_output):
                stats.add(name, first[f"{kind} {number}"], second[f"{kind} {number}"], rows)
        if self._fields_kind in self._output_stats:
            for number, output in enumerate(self._reference.outputs):
                key = f"{self._fields_kind} {number}"
                self._fields.add(
                    name, output, as_rows(first[key], rows), as_rows(second[key], rows)
                )
        input_peak = float(first.get("input peak", second.get("input peak", 0)))
        if note := input_overflow(input_peak):
            self._overflows[name] = note
        self._layers.add(name, first, second)
        if not self._task or self._task.format == "classify":
            self._add_classes(name, first, second)
        for judge in self._judges.values():
            judge.add(first, second)

    def difference(self) -> Difference:
        stages = [self._with_cause(self._image_stages[name]) for name in sorted(self._image_stages)]
        stages += [self._output_stage(kind) for kind in self._output_stats]
        fields = self._fields
        if fields.place:
            note = f"It is in {fields.place}." if fields.error else ""
            stages.append(self._stage("fields", fields.error, fields.worst, note))
        judge, isolated = self._judges.get(END_TO_END), self._judges.get(ISOLATED)
        stages += judge.stages() if judge else self._top_class_stages()
        stages += self._accuracy_stages()
        found_nothing = bool(judge and judge.found_nothing)
        if found_nothing:  # Two empty scenes agree whatever the outputs are.
            stages = [attrs.evolve(stage, decides=True) for stage in stages]
        return Difference(
            reference=self._reference.backend,
            backend=self._other.backend,
            stages={stage.name: stage for stage in stages},
            layers=self._layers.layers(),
            layer_tolerance=self._tolerances["layers"],
            bit_equal=all(stats.is_exact for stats in self._output_stats[END_TO_END]),
            task=_format_name(self._task) if self._task else None,
            findings=judge.findings if judge else (),
            found_nothing=found_nothing,
            scenes=judge.scenes() if judge else (),
            fails_on_same_tensor=bool(isolated and not all(s.passed for s in isolated.stages())),
        )

    def _stage(self, name: StageName, error: float, worst: str | None, note: str = "") -> Stage:
        return Stage(
            name=name,
            error=error,
            tolerance=self._tolerances[name],
            worst=worst,
            note=note,
            decides=name not in self._only_explaining,
        )

    def _add_images(
        self, stage: StageName, name: str, expected: images.Levels, actual: images.Levels
    ) -> None:
        error = images.distance(expected, actual, self._is_coarse)
        if stage not in self._image_stages or error > self._image_stages[stage].error:
            self._image_stages[stage] = attrs.evolve(
                self._stage(stage, error, name), pictures=(expected, actual)
            )

    def _add_classes(self, name: str, first: Observation, second: Observation) -> None:
        labels = first.get("labels", second.get("labels"))
        arrays = [first[f"{END_TO_END} {n}"] for n in range(len(self._reference.outputs))]
        index = scores_output(split_rows(arrays, rows_in(first))[0], self._class_names)
        if index == 0:
            scores = scores_in(first) or scores_in(second)
        else:
            scores = self._signature.outputs[index].scores if self._signature else None
        for kind in self._output_stats:
            if kind not in self._classes:
                self._classes[kind] = ClassCounts(scores)
            key = f"{kind} {index}"
            self._classes[kind].add(name, first[key], second[key], labels)

    def _with_cause(self, stage: Stage) -> Stage:
        if stage.passed:
            return stage
        names = self._reference.backend, self._other.backend
        note = images.cause(stage.pictures[0], stage.pictures[1], names)
        recipe = self._reference.recipe or {}
        other_recipe = self._other.recipe or {}
        changed = [key for key in recipe if recipe[key] != other_recipe.get(key)]
        if stage.name == "tensor" and changed:
            note = f"{note} The recipes differ in {', '.join(changed)}.".strip()
        return attrs.evolve(stage, note=note)

    def _output_stage(self, kind: str) -> Stage:
        outputs = zip(self._reference.outputs, self._output_stats[kind], strict=True)
        output, stats = max(outputs, key=lambda pair: pair[1].error)
        note = stats.note
        if stats.error and len(self._reference.outputs) > 1:
            note = f"It is in {output}. {note}"
        name = _STAGES[kind]
        if stats.error > self._tolerances[name]:
            note = f"{note.strip()} {self._overflows.get(stats.worst, '')}"
        return self._stage(name, stats.error, stats.worst, note.strip())

    def _top_class_stages(self) -> list[Stage]:
        counts = self._classes.get(END_TO_END)
        if counts is None or not counts.rows:
            return []
        flips_by_kind = [
            kind_counts.clear_flips(self._tolerances[_STAGES[kind]])
            for kind, kind_counts in self._classes.items()
        ]
        clear = max(flips_by_kind, key=len)
        note = f"{counts.rows - counts.changed:,} of {counts.rows:,} agree."
        if counts.changed > len(clear):
            note += f" Near ties: {counts.changed - len(clear):,}."
        worst = clear[0] if clear else None
        return [self._stage("top_class", len(clear) / counts.rows, worst, note)]

    def _accuracy_stages(self) -> list[Stage]:
        counts = self._classes.get(END_TO_END)
        if counts is None or not (rows := counts.accuracies[0].total):
            return []
        before, after = (accuracy.right for accuracy in counts.accuracies)
        note = f"From {before / rows:.2%} to {after / rows:.2%}, of {rows:,}."
        return [self._stage("accuracy", (before - after) / rows, None, note)]


def _format_name(task: Task) -> str:
    return task.format if isinstance(task.format, str) else "a decoder of your own"
