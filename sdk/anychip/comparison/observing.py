"""Runs one side, and keeps what each stage gives."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip._support.tolerance import float_range
from anychip.bundles.bundle import Bundle
from anychip.bundles.manifest import signature_to_dict
from anychip.comparison import layers, probes
from anychip.comparison.inputs import Sample
from anychip.comparison.results import Side
from anychip.comparison.video_frames import FrameReader, VideoFrame
from anychip.compiler.multi_target import short_name
from anychip.errors import DeviceError, Error, ModelError, UnavailableError
from anychip.imaging.encoded import Encoded
from anychip.imaging.geometry import Size
from anychip.imaging.recipe import Preprocess
from anychip.postprocess.scores import Scores
from anychip.runtime import sources
from anychip.runtime.device import Device
from anychip.runtime.model import Model, runner_of

Array = NDArray[Any]
# `name`, and then `error` or else `digest` and `output N`. There may also be `labels`, `rows`,
# `scores` (what the first output means), `input peak`, `decoded`, `tensor`, `alone N` (the outputs
# for the host's tensor), and `layers.summarise`'s keys. With a task, an image has its `size`.
Observation = Mapping[str, Array]
ISOLATED = "alone"  # The model by itself, on the tensor that the CPU prepared.
END_TO_END = "output"  # The whole call, with the device's own preprocessing.
_log = logging.getLogger(__name__)


@attrs.frozen(eq=False)
class _InputImage:
    """A video's frame comes from each one's own decoder. Any other image is the same for both."""

    for_device: Any
    for_cpu: Any
    size: Size
    identity: bytes  # the same on every machine
    decoded: Array | None  # in RGB, if the device decoded it


class Observer:
    """`cpu` prepares a tensor that is the same on every machine, to try the model by itself."""

    def __init__(
        self,
        device: Device,
        cpu: Device,
        bundle: Bundle,
        reference_recipe: Preprocess | None,
        by_layer: bool,
        cache: bool,
        has_task: bool = False,
    ) -> None:
        self._device = device
        self._cpu = cpu
        self._own_frames, self._cpu_frames = FrameReader(device), FrameReader(cpu)
        self._bundle = bundle
        self._has_task = has_task  # It may be another side's, or a function.
        self._model = device.load(bundle)
        self._runner = runner_of(self._model)
        self._input_recipe = _input_recipe(bundle.recipe, reference_recipe)
        self._mirror: Model | None = None
        if bundle.recipe and device.capabilities.float_models:
            self._mirror = self._load_mirror(cache)
        self._probe: Model | None = None
        self._layers: Sequence[tuple[str, str, str]] = ()
        if by_layer and not device.capabilities.float_models:
            _log.warning("%s runs only whole networks, so it has no layers.", device.spec.name)
        elif by_layer:
            exposed, self._layers = probes.compile_layer_probe(bundle, device.spec, cache)
            self._probe = device.load(exposed)

    def side(self, inputs: int) -> Side:
        device = self._device
        manifest = self._bundle.manifest
        source = "".join(sorted(manifest.checksums[name] for name in manifest.source))
        return Side(
            backend=short_name(device.spec),
            description=device.description,
            simulated=device.backend.is_simulated(),
            coarse_colour=device.capabilities.through_nv12 or not device.capabilities.exact_jpeg,
            model=hashlib.sha256(source.encode()).hexdigest() if source else None,
            recipe=manifest.recipe.to_dict() if manifest.recipe else None,
            fed=self._input_recipe.to_dict() if self._input_recipe else None,
            outputs=list(self._runner.names),
            layers=self._layers,
            inputs=inputs,
            task=manifest.task.to_dict() if manifest.task else None,
            signature=signature_to_dict(self._runner.signature) if self._has_task else None,
        )

    def observe(self, sample: Sample) -> Observation:
        observation = {"name": np.array(sample.name)}
        try:
            value = sample.read(takes_images=bool(self._runner.image))
            observation |= self._run_stages(value, by_row=sample.labels is not None)
        except DeviceError:
            raise
        except Error as error:
            return observation | {"error": np.array(str(error))}
        if scores := self._runner.signature.outputs[0].scores:
            observation["scores"] = np.array(list(map(str, attrs.astuple(scores))))
        if sample.labels is not None:
            observation["labels"] = sample.labels
        return observation

    def _run_stages(self, value: Any, by_row: bool) -> dict[str, Array]:
        runner = self._runner
        is_several = isinstance(value, tuple) and len(runner.inputs) > 1
        values = runner.bind(value if is_several else (value,), {})
        arrays = {
            name: runner.with_batch_axis(runner.inputs[name], array)
            for name, array in values.items()
            if not (runner.image and name == runner.image.name)
        }
        digest = hashlib.sha256(b"".join(_storable(array).tobytes() for array in arrays.values()))
        stages: dict[str, Array] = {}
        if runner.image:
            recipe = self._input_recipe
            assert recipe
            name = runner.image.name
            image = self._read_image(values[name], recipe)
            if image.decoded is not None:
                stages["decoded"] = image.decoded
            digest.update(image.identity)
            if self._has_task:
                stages["size"] = np.array(image.size)
            stages["tensor"] = self._tensor(name, image.for_device, image.size, arrays)
            stages |= _numbered(END_TO_END, list(self._model({name: [image.for_device], **arrays})))
            arrays[name] = self._cpu.preprocess([image.for_cpu], recipe).numpy()
            arrays |= runner.side_inputs([recipe.placement(image.size)])
        call = runner.call_by_row if by_row and runner.batched else runner.call_in_parts
        stages |= _numbered(ISOLATED if runner.image else END_TO_END, call(arrays))
        if floats := [array for array in arrays.values() if array.dtype.kind == "f"]:
            stages["input peak"] = np.array(max(map(float_range, floats)))
        if runner.batched:
            lengths = [len(array) for array in arrays.values() if array.ndim > 1]
            stages["rows"] = np.array(max([1, *lengths]))
        if self._probe:
            stages |= self._run_layers(self._probe, arrays, by_row)
        return stages | {"digest": np.array(digest.hexdigest())}

    def _read_image(self, source: Any, recipe: Preprocess) -> _InputImage:
        if isinstance(source, VideoFrame):
            own, on_cpu = self._own_frames.read(source), self._cpu_frames.read(source)
            return _InputImage(own, on_cpu, on_cpu.size, source.identity(), own.numpy())
        content = sources.content_of(source, recipe.alpha)
        decoded = None
        if isinstance(content, Encoded):
            decoded = self._device.decode(source, alpha=recipe.alpha).numpy()
        return _InputImage(source, source, content.size, bytes(content.data), decoded)

    def _run_layers(self, probe: Model, arrays: dict[str, Array], by_row: bool) -> dict[str, Array]:
        runner = self._runner
        parts = [arrays]
        if runner.shares_runs or (runner.batched and (by_row or runner.fixed_batch)):
            count = len(next(iter(arrays.values())))
            split = runner.split(count, runner.fixed_batch or 1)
            parts = [runner.take_rows(arrays, part.padded) for part in split]
        return layers.summarise((list(probe(part)) for part in parts), len(parts))

    def _load_mirror(self, cache: bool) -> Model | None:
        try:
            return self._device.load(probes.compile_mirror(self._bundle, self._device.spec, cache))
        except (ModelError, UnavailableError) as error:  # A bundle may be where no compiler is.
            _log.warning(
                "The prepared tensor of %s will not show what is compiled into the model. %s",
                self._device.spec.name,
                error,
            )
            return None

    def _tensor(self, name: str, image: Any, size: Size, others: Mapping[str, Array]) -> Array:
        recipe = self._runner.recipe
        assert recipe
        if self._mirror:
            side_inputs = self._runner.side_inputs([recipe.placement(size)])
            return self._mirror({name: [image], **others, **side_inputs})[probes.SEEN + name]
        return self._device.preprocess([image], recipe).numpy()


def scores_in(observation: Observation) -> Scores | None:
    return Scores(*observation["scores"].tolist()) if "scores" in observation else None


def rows_in(observation: Observation) -> int | None:
    return int(observation["rows"]) if "rows" in observation else None


def required_keys(side: Side, observation: Observation) -> set[str]:
    if "error" in observation:
        return {"name"}
    counts = {END_TO_END: len(side.outputs), "layer": len(side.layers)}
    keys = {"name", "digest"}
    if side.layers:
        keys.update(("peaks", "infinite"))
    if side.recipe:
        keys.update(("tensor", "size") if side.signature else ("tensor",))
        counts[ISOLATED] = len(side.outputs)
    return keys | {f"{kind} {number}" for kind, count in counts.items() for number in range(count)}


def _numbered(kind: str, arrays: list[Array]) -> dict[str, Array]:
    return {f"{kind} {number}": _storable(array) for number, array in enumerate(arrays)}


def _storable(array: Array) -> Array:
    """ONNX's strings are objects, which would need pickle."""
    return array.astype(str) if array.dtype == object else array


def _input_recipe(recipe: Preprocess | None, reference: Preprocess | None) -> Preprocess | None:
    """The CPU prepares the reference's tensor for every side that can take it."""
    if recipe and reference and _normalisation(recipe) == _normalisation(reference):
        return reference
    return recipe


def _normalisation(recipe: Preprocess) -> object:
    """A chip may have this part compiled in, and then takes no tensor that was made otherwise."""
    return recipe.gain, recipe.bias, recipe.dtype, recipe.shape
