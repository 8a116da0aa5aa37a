"""The steps from a float bundle and its calibration to verified ranges."""

import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping

import attrs

from anychip._support.device_spec import is_local_cpu
from anychip._support.files import StrPath
from anychip._support.progress import progress
from anychip._support.progress_bar import bar
from anychip.bundles.bundle import Bundle
from anychip.errors import AccuracyError, ModelError
from anychip.evaluation.validation import validate
from anychip.graphs.graph import Graph
from anychip.graphs.quantization.ranges import Quantization
from anychip.hal import Backend
from anychip.quantizing import running
from anychip.quantizing.inputs import Array, Calibration, Reader, Sample
from anychip.quantizing.measures.choosing import measure_for
from anychip.quantizing.measures.raw import RawMeasure
from anychip.quantizing.observing import Observations, observe
from anychip.quantizing.report import Summary
from anychip.quantizing.samples import Split, empty_split
from anychip.quantizing.scores import with_scores
from anychip.quantizing.search import Labels, Search, Verdict
from anychip.quantizing.trials import Exam, Trials
from anychip.runtime.device import Device
from anychip.runtime.model import runner_of
from anychip.runtime.runner import Runner

_ENOUGH_INPUTS = 200
_TIMED_CALLS = 15


@attrs.frozen(eq=False, kw_only=True)
class Job:
    """`original` is the float model's bundle for `cpu`, and `graph` is its prepared graph."""

    cpu: Device
    original: Bundle
    graph: Graph
    backend: Backend
    bits: int
    data: StrPath | None
    max_drop: float

    def run(self, calibration: Calibration) -> tuple[Quantization, Summary]:
        reference = runner_of(self.cpu.load(self.original))
        with empty_split() as split, bar() as shown:
            reading = shown.add_task("Inputs", total=None)
            samples = Reader(self.cpu, reference).read(calibration)
            counted = _counted(samples, lambda: shown.advance(reading))
            observations = observe(self.cpu, self.graph, split.deal(counted, self.original.recipe))
            progress.info(
                "Observed %d inputs, and held back %d", split.observed, len(split.held_back)
            )
            shown.remove_task(reading)
            trying = shown.add_task("Trials", total=None)
            scheme = self.backend.quantization_scheme
            trials = Trials(self.cpu, self.graph, scheme, lambda: shown.advance(trying))
            search = self._search(reference, split, observations, trials)
            verdict = search.run()
            summary = self._summary(search, verdict, split)
            if verdict.drop > self.max_drop:
                raise self._refusal(verdict, summary)
            quantization = verdict.candidate.quantization
            if is_local_cpu(self.backend.spec):
                quantized = running.load(self.cpu, trials.written(quantization))
                arrays = next(iter(split.tuning))
                seconds = _seconds(reference, arrays), _seconds(quantized, arrays)
                summary = attrs.evolve(summary, seconds=seconds)
        return quantization, summary

    def _search(
        self, reference: Runner, split: Split, observations: Observations, trials: Trials
    ) -> Search:
        judged = with_scores(self.graph)
        if judged is not self.graph:
            reference = running.load(self.cpu, judged)
        outputs = running.run_all(reference, split.held_back)
        measure = measure_for(self.original, judged.signature, outputs)
        labels = None
        if self.data is not None:
            labels = Labels(self._score(self.graph), lambda each: self._score(trials.written(each)))
        try:
            tuning = Exam.of(reference, split.tuning, measure, with_noise=True)
            held_back = Exam.of(reference, split.held_back, measure, with_noise=False)
        except ModelError as error:
            raise ModelError(
                f"{self.graph.name} fails on the calibration in float. {error}"
            ) from error
        task = self.original.task
        return Search(
            trials=trials,
            observations=observations,
            tuning=tuning,
            held_back=held_back,
            bits=self.bits,
            max_drop=self.max_drop,
            labels=labels,
            has_float_head=bool(task and task.finds_boxes),
        )

    def _score(self, graph: Graph) -> float:
        assert self.data is not None
        bundle = running.as_cpu_bundle(self.cpu, graph, self.original)
        return validate(bundle, self.data, backend=self.cpu.spec).score

    def _summary(self, search: Search, verdict: Verdict, split: Split) -> Summary:
        layers = search.observations.layers
        in_float = verdict.candidate.quantization.float_layers
        bits_of = {layer.name: 32 if layer.name in in_float else self.bits for layer in layers}
        task, measure = self.original.task, search.held_back.measure
        score, scores, warnings = measure.score, None, []
        if search.labels and verdict.score is not None:
            scores = (search.labels.float_score, verdict.score)
            score = "mAP" if search.has_float_head else "mIoU" if score == "mIoU" else "top-1"
        elif task and isinstance(measure, RawMeasure):
            warnings.append(
                "The float model finds almost nothing in the calibration, so only its raw outputs "
                "were verified. Calibrate on images that show its objects."
            )
        return Summary(
            bits=self.bits,
            rule=verdict.candidate.rule,
            observed=split.observed,
            held_back=len(split.held_back),
            layers=len(layers),
            float_layers=[layer.name for layer in layers if layer.name in in_float],
            integer_work=search.observations.work_of(bits_of.keys() - in_float),
            weight_bytes=(
                sum(4 * layer.weight_count for layer in layers),
                sum(bits_of[layer.name] * layer.weight_count for layer in layers) // 8,
            ),
            seconds=None,
            score=score,
            estimated_drop=verdict.estimate.drop,
            agreement=verdict.estimate.agreement,
            scores=scores,
            warnings=warnings,
        )

    def _refusal(self, verdict: Verdict, summary: Summary) -> AccuracyError:
        if summary.scores:
            before, after = summary.scores
            closest = f"{verdict.drop:.3g} in {summary.score}, from {before:.4f} to {after:.4f}"
        else:
            closest = f"about {verdict.drop:.3g} in {summary.score}, as estimated without labels"
        remedies = ["a larger max_drop"]
        if self.bits < max(self.backend.quantization_scheme.bits):
            remedies.append("more bits")
        if summary.observed + summary.held_back < _ENOUGH_INPUTS:
            remedies.append("more inputs for the calibration")
        if not self.original.task:
            remedies.append("a task, by whose results it is then judged")
        if not summary.scores:
            remedies.append("labelled data, which measures the drop")
        advice = "".join(f"{remedy}; " for remedy in remedies)
        notes = "".join(f" {warning}" for warning in summary.warnings)
        return AccuracyError(
            f"{self.graph.name} cannot be quantised to {self.bits} bits for "
            f"{self.backend.spec.name} within max_drop={self.max_drop:g}. The closest was a drop "
            f"of {closest}, with {len(summary.float_layers)} of its {summary.layers} layers in "
            f"float. Try {advice}or training that is aware of quantisation.{notes}",
            verdict.drop,
        )


def _counted(samples: Iterable[Sample], on_each: Callable[[], object]) -> Iterator[Sample]:
    for sample in samples:
        yield sample
        on_each()


def _seconds(runner: Runner, arrays: Mapping[str, Array]) -> float:
    """The quickest of some calls, since other programs only ever add to a time."""
    return min(timeit.repeat(lambda: runner.run(arrays), number=1, repeat=_TIMED_CALLS))
