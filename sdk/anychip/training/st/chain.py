"""ST's `operation_mode`, and the `quantization` that its chained modes ask for after training."""

import os
from typing import Any, Self

import attrs
import numpy as np

from anychip._support.checks import choice
from anychip._support.folders import dataset_path
from anychip._support.spelling import spelling
from anychip.errors import ArgumentError, FileError
from anychip.imaging.image_files import images_under
from anychip.training.config.fields import as_number
from anychip.training.config.keys import Keys
from anychip.training.fine_tuning.start import is_unset
from anychip.training.loading.sources import as_examples
from anychip.training.loading.transforms import are_image_files

_TRAINING_MODES = ("training", "chain_tb")
_QUANTIZING_MODES = ("chain_tqe", "chain_tqeb", "chain_tbqeb")
_COMMAND_BY_MODE = {
    "evaluation": "validate",
    "prediction": "run",
    "benchmarking": "bench",
    "deployment": "compile",
    **dict.fromkeys(
        ("quantization", "chain_eqe", "chain_eqeb", "chain_qb", "chain_qd"), "quantize"
    ),
}
# The values that the bundle meets, and why it meets no other.
_SUPPORTED = {
    "quantizer": (("tflite_converter", "onnx_quantizer"), "anychip.quantize stands in for those"),
    "quantization_type": (("ptq",), "the chain quantises after training"),
    "granularity": (("per_channel",), "every backend's weights have a scale for each channel"),
    "quantization_input_type": (("uint8", "float"), "a bundle takes uint8 pixels, or floats"),
    "quantization_output_type": (("float",), "a bundle gives its scores and boxes as floats"),
}
_UNSUPPORTED = ("extra_options", "op_types_to_quantize")
_ADVISED_INPUTS = 50  # With fewer, too few are held back to verify the result.
_MOST_INPUTS = 1000


@attrs.frozen(kw_only=True)
class Quantizing:
    """Everything in it is checked before the first epoch."""

    keys: Keys
    share: float  # of the calibration's source
    max_drop: float

    @classmethod
    def of(cls, keys: Keys) -> Self:
        for name, (values, reason) in _SUPPORTED.items():
            value = keys.take(f"quantization.{name}")
            if not (is_unset(value) or spelling(value) in values):
                raise ArgumentError(
                    f"quantization.{name} is {value}, but {reason}. "
                    f"Set it to {' or '.join(values)}."
                )
        keys.take("quantization.optimize")  # ST applies it only to per_tensor.
        for name in _UNSUPPORTED:
            if not is_unset(keys.take(f"quantization.{name}")):
                raise ArgumentError(
                    f"quantization.{name} is an option of ST's quantiser, and anychip searches "
                    "for the ranges and the layers itself. Remove it."
                )
        share = _share(keys, "dataset.quantization_split", 1)
        if not share:
            raise ArgumentError(
                "A quantization_split of 0 makes ST calibrate on noise, which ruins a model. "
                "Set it above 0, or remove it."
            )
        return cls(keys=keys, share=share, max_drop=_share(keys, "quantization.max_drop", 0.01))

    def calibration(self, train: Any, seed: int, fewest: int) -> Any:
        """A share of the pictures in `quantization_path`, or else of the training inputs."""
        if not is_unset(value := self.keys.take("dataset.quantization_path")):
            folder = dataset_path(self.keys.folder / os.path.expanduser(str(value)))
            if not folder.is_dir():
                raise FileError(f"dataset.quantization_path must be a folder, unlike {folder}.")
            images = images_under(folder)
            return [images[at] for at in self._pick(len(images), seed, fewest, str(folder))]
        if (examples := as_examples(train, "training")) is None:
            raise ArgumentError(
                "Your own batches cannot be the calibration. Set dataset.quantization_path."
            )
        inputs, _ = examples.take(self._pick(len(examples), seed, fewest, "The training data"))
        return list(inputs) if are_image_files(inputs) else inputs

    def _pick(self, total: int, seed: int, fewest: int, source: str) -> Any:
        if total < fewest:
            raise ArgumentError(
                f"{source} has {total} examples, and quantising takes {fewest} or more. Add some, "
                "or set operation_mode to training."
            )
        count = min(max(int(total * self.share), _ADVISED_INPUTS), _MOST_INPUTS)
        return np.sort(np.random.default_rng(seed).permutation(total)[:count])


def mode_quantizes(keys: Keys) -> bool:
    """A mode that does not train is refused."""
    modes = (*_TRAINING_MODES, *_QUANTIZING_MODES, *_COMMAND_BY_MODE)
    mode = choice("operation_mode", keys.take("operation_mode", default="training"), modes)
    if command := _COMMAND_BY_MODE.get(mode):
        raise ArgumentError(
            f"operation_mode is {mode}, which trains nothing. Use `anychip {command}` for that, "
            "or pass --set operation_mode=training."
        )
    return mode in _QUANTIZING_MODES


def _share(keys: Keys, key: str, default: float) -> float:
    value = keys.take(key)
    share = default if value in (None, "None") else as_number(key, value, 0)
    if share > 1:
        raise ArgumentError(f"{key} must be from 0 to 1, not {share:g}.")
    return share
