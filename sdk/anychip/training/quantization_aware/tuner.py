"""The stages of a quantisation-aware run, in the order that `fit` calls them."""

import collections
import contextlib
import importlib.util
import itertools
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import attrs

from anychip.errors import ArgumentError, UnavailableError
from anychip.training.config.keys import Keys
from anychip.training.engines import engine_for
from anychip.training.fine_tuning.layers import QUANTIZERS, listed
from anychip.training.loading.loader import Loader
from anychip.training.plan import Plan, explaining_errors
from anychip.training.quantization_aware.bits import KEY, Bits
from anychip.training.state.checkpoint import Checkpoint

_CALIBRATION_BATCHES = 8
_SCALE = re.compile(rf"model\.((?:.*\.)?){QUANTIZERS}\.([a-z]+\d*)_(\d)bit\.growth")
_log = logging.getLogger(__name__)


@attrs.frozen(eq=False)
class QuantizationTuner:
    bits: Bits
    model: Any  # a copy of the user's
    loss: Any

    @classmethod
    def of(cls, keys: Keys, model: Any, loss: Any, optimizer: Any) -> Self | None:
        """None for a float run."""
        if (bits := Bits.take(keys)) is None:
            return None
        if (framework := engine_for(model).framework) != "torch":
            raise ArgumentError(
                f"{KEY} works only on torch. On {framework}, train without it, and give the "
                "result to `anychip quantize` with the bits that you want."
            )
        if optimizer is not None:
            raise ArgumentError(
                f"{KEY} trains a copy of the model, whose weights your optimizer lacks. Name one "
                "of torch's in training.optimizer, and give groups learning_rate_factors."
            )
        if importlib.util.find_spec("brevitas") is None:
            raise UnavailableError(f"{KEY} needs Brevitas. Install anychip's `xilinx` extra.")
        from anychip.training.quantization_aware.conversion import float_copy

        return cls(bits, *float_copy(model, loss))

    def add_quantizers(self, plan: Plan, training: Loader) -> None:
        """Their places follow from the model's layers alone, so a resumed run has the same."""
        from anychip.training.quantization_aware import conversion
        from anychip.training.quantization_aware.placing import Placement

        engine = plan.engine
        if engine.setup.half:
            raise ArgumentError(
                f"{KEY} needs float32, as 16-bit sums round to other levels than the FPGA's. "
                "Leave out mixed_precision."
            )
        inputs = training.make_batch(*training.sample()).inputs
        with explaining_errors("a training batch"):
            steps = conversion.steps_of(self.model, lambda: engine.predict(inputs))
        placement = Placement.of(steps, self.bits, type(self.model).__name__)
        if placement.float_layers and engine.group.is_first:
            _log.warning("Leaving %s in float, for the host.", listed(placement.float_layers))
        conversion.add_quantizers(self.model, placement, plan.recipe)
        engine.take_new_weights()

    def calibrate(self, plan: Plan, training: Loader) -> None:
        """Call it once the starting weights are loaded. Scales that came with those are kept."""
        from anychip.training.quantization_aware.conversion import quantizers_of

        # Batch normalisation should act as it will in training. Some layers run only outside it.
        for is_training in (True, False):
            waiting = [each for each in quantizers_of(self.model) if not each.is_calibrated]
            if not waiting:
                return
            for quantizer in waiting:
                quantizer.begin_calibration()
            with contextlib.closing(training.batches()) as batches:  # type: ignore[type-var]
                for batch in itertools.islice(batches, _CALIBRATION_BATCHES):
                    plan.engine.run_forward(batch, is_training)
            for quantizer in waiting:
                quantizer.end_calibration()

    def summary(self) -> str:
        widths = _bits_in(f"model.{name}" for name, _ in self.model.named_parameters())

        def counted(of_weights: bool) -> str:
            counts = collections.Counter(
                bits for (_, role), bits in widths.items() if ("weight" in role) == of_weights
            )
            return ", ".join(f"{count} at {bits} bits" for bits, count in sorted(counts.items()))

        return f"Quantising weights ({counted(True)}) and activations ({counted(False)})"


def check_same_bits(saved: Checkpoint, plan: Plan, path: Path) -> None:
    """For any run that resumes. The names of a checkpoint's scales show their bits."""
    if not saved.framework == plan.engine.framework == "torch":
        return
    before, now = _bits_in(saved.model["parameters"]), _bits_in(plan.engine.trainable())
    changed = [key for key in now if before.get(key, now[key]) != now[key]]
    if bool(before) != bool(now):
        problem = f"was trained {'with' if before else 'without'} {KEY}, unlike this run"
    elif changed:
        layer, role = key = changed[0]
        problem = f"has {before[key]} bits for {layer}{role}, and this run has {now[key]}"
    else:
        return
    raise ArgumentError(
        f"{path} {problem}. Resume it with the same bits, or start a run in another folder with "
        "this one as model.weights."
    )


def _bits_in(names: Iterable[str]) -> dict[tuple[str, str], int]:
    """By layer and role, from the names of a run's parameters."""
    matches = filter(None, map(_SCALE.fullmatch, names))
    return {(match[1], match[2]): int(match[3]) for match in matches}
