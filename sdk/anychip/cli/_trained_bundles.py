"""What `anychip train` does after the last epoch: it compiles, quantises and tests the bundles."""

import logging
from pathlib import Path
from typing import Any, Self

import attrs
import click
import numpy as np

import anychip
from anychip._support.command_line import printable, showing_steps
from anychip._support.device_spec import CPU_BACKEND, DeviceSpec
from anychip._support.files import check_replaceable
from anychip._support.frameworks import is_quantised
from anychip.bundles.bundle import Bundle
from anychip.compiler.multi_target import share_out
from anychip.errors import AccuracyError, ArgumentError, Error, UnavailableError
from anychip.postprocess.scores import class_count
from anychip.quantizing.samples import FEWEST_INPUTS
from anychip.registry import find_backend
from anychip.runtime.model import Model
from anychip.training import DetectionData, Run, score_detector
from anychip.training.config import Config
from anychip.training.display import format_logs
from anychip.training.loading.sources import as_examples, labels_of
from anychip.training.project import Project
from anychip.training.quantization_aware.bits import Bits
from anychip.training.st.chain import Quantizing
from anychip.training.state.run_directory import BUNDLE, INT8_BUNDLE, check_not_foreign

_RUN_OPTIONS = ("weights", "preprocess", "example", "backend", "task")
_log = logging.getLogger(__name__)


@attrs.frozen(eq=False)
class Bundles:
    """Make it before training, so that what would fail afterwards fails then."""

    project: Project
    spec: DeviceSpec
    options: dict[str, Any]  # the backend's
    quantizing: Quantizing | None
    calibration: Any

    @classmethod
    def of(
        cls, project: Project, folder: Path, backend: str | None, quantizing: Quantizing | None
    ) -> Self:
        for name in (BUNDLE, INT8_BUNDLE) if quantizing else (BUNDLE,):
            check_not_foreign(folder, name)
            check_replaceable(folder / name)
        given = project.compile_options
        spec = DeviceSpec.parse(given.get("backend", backend))
        options = {name: value for name, value in given.items() if name not in _RUN_OPTIONS}
        share_out(options, [spec])
        calibration = None
        if quantizing:
            seed = Config.of(quantizing.keys).seed
            calibration = quantizing.calibration(project.splits.train, seed, FEWEST_INPUTS)
        return cls(project, spec, options, quantizing, calibration)

    def check_model(self, model: Any) -> None:
        if self.quantizing and (is_quantised(model) or Bits.take(self.quantizing.keys)):
            raise ArgumentError(
                "This run trains a quantised model, which the chain cannot quantise again. "
                "Set operation_mode to training."
            )

    def write(self, run: Run) -> None:
        options = self.project.compile_options
        if self.quantizing and find_backend(self.spec).quantised_only:
            options = {name: options[name] for name in options.keys() - self.options.keys()}
            options["backend"] = CPU_BACKEND
        if self.quantizing:
            options = options | {"source": True}  # Quantising starts from that.
        with showing_steps():
            bundle = run.compile(**options)
        _save(bundle, run.output_dir / BUNDLE)
        spec = DeviceSpec.parse(options.get("backend", self.spec))
        splits = self.project.splits
        if not self.quantizing:
            if isinstance(splits.test, DetectionData):
                self._test(run, bundle, spec, splits.test, "Test of the bundle")
            return
        int8 = self._quantized(bundle, self.quantizing.max_drop, run.output_dir)
        _save(int8, run.output_dir / INT8_BUNDLE)
        name, data = ("Validation", splits.val) if splits.test is None else ("Test", splits.test)
        if not self._can_score(bundle, data):
            _log.warning("The bundles are not tested, for want of held-out classes or boxes.")
            return
        self._test(run, bundle, spec, data, f"{name} of the float bundle")
        self._test(run, int8, self.spec, data, f"{name} of the int8 bundle")

    def _quantized(self, bundle: Bundle, max_drop: float, folder: Path) -> Bundle:
        try:
            with showing_steps():
                return anychip.quantize(
                    bundle, self.calibration, backend=self.spec, max_drop=max_drop, **self.options
                )
        except Error as error:
            old = folder / INT8_BUNDLE
            stale = f"{old} is from an earlier attempt. " if old.exists() else ""
            is_drop = isinstance(error, AccuracyError)
            change = " and a larger --set quantization.max_drop" if is_drop else ""
            _log.warning(
                "The run and its float bundle are kept. %sTo quantise again without training, "
                "repeat the command with --resume%s.",
                *(stale, change),
            )
            raise

    def _can_score(self, bundle: Bundle, data: Any) -> bool:
        if isinstance(data, DetectionData):
            return bool(self.project.detect or (bundle.task and bundle.task.finds_boxes))
        if data is None or not (bundle.task and bundle.task.format == "classify"):
            return False
        return labels_of(as_examples(data, "test")) is not None

    def _test(self, run: Run, bundle: Bundle, spec: DeviceSpec, data: Any, title: str) -> None:
        if not self._can_score(bundle, data):
            return
        try:
            with anychip.open(spec) as device:
                model = device.load(bundle)
                if isinstance(data, DetectionData):
                    scores = score_detector(model, data, self.project.detect, run.postprocess)
                    logs = {"map": scores.map, "mpre": scores.precision, "mrec": scores.recall}
                else:
                    logs = {"accuracy": _accuracy(model, data, self.project.splits.train)}
        except UnavailableError as error:
            _log.warning("The bundle is not tested. %s", error)
            return
        click.echo(printable(f"{title} on {device.spec.name}: {format_logs(logs)}"))


def _save(bundle: Bundle, path: Path) -> None:
    bundle.save(path)
    click.echo(printable(f"Wrote {path} for {bundle.target}"))


def _accuracy(model: Model, data: Any, train: Any) -> float:
    examples = as_examples(data, "test")
    assert examples
    inputs, labels = examples.take(np.arange(len(examples)))
    outputs = list(model.map(iter(inputs)))
    found = [model.result(each).classes[0] for each in outputs]
    # As in training, labels that end at the model's number of classes are numbered from 1.
    trained = labels_of(as_examples(train, "training"))
    first = int(trained is not None and trained.max() == class_count(outputs[0][0], None))
    return float(np.mean(np.equal(found, np.ravel(labels) - first)))
