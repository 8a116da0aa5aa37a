"""Where a network needs quantisers, so that FINN has integers for each of its matrix layers."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import attrs

from anychip.errors import ModelError
from anychip.training.fine_tuning.layers import listed
from anychip.training.quantization_aware.bits import MOST_BITS, Bits
from anychip.training.quantization_aware.following import Site, Step
from anychip.training.quantization_aware.operations import Kind

_MOST_WORK_ON_HOST = 0.1  # of the multiply-adds


@attrs.frozen
class Place:
    """A tensor that gets a quantiser."""

    layer: str  # the matrix layer that reads it first, and so holds the quantiser
    bits: int
    is_signed: bool
    channels: tuple[int, ...] = ()  # the shape of its scales, where each channel has one


@attrs.frozen
class Placement:
    weights: dict[Site, Place]
    activations: dict[Site, Place]
    float_layers: list[str]  # the matrix layers that stay on the host
    image: Site | None  # the input that a recipe would make

    @classmethod
    def of(cls, steps: Sequence[Step], bits: Bits, model_name: str) -> Self:
        """Raises ModelError if the FPGA could not do most of the work."""
        graph = _Graph.of(steps)
        graph.check(model_name)
        weights = {}
        for step in graph.matrices:
            is_inner = step in graph.readers and step.sources[0] in graph.past_a_matrix
            width = bits.weights if is_inner else bits.first_and_last
            site = attrs.evolve(step.site, part="weight")
            weights[site] = Place(step.site.layer, width, True, _shape_of_scales(step))
        activations = {}
        for step, is_narrow in graph.rounded().items():
            width = bits.activations if is_narrow and step in graph.past_a_matrix else MOST_BITS
            reader = graph.readers[step].site.layer
            activations[step.site] = Place(reader, width, not step.is_never_negative)
        left = [step for step in steps if step.weight_shape and step not in graph.matrices]
        images = (step.site for step in steps if step.kind is Kind.INPUT and len(step.shape) == 4)
        return cls(weights, activations, list(dict.fromkeys(map(_name, left))), next(images, None))


@attrs.frozen
class _Graph:
    steps: Sequence[Step]
    matrices: list[Step]  # those that go on the FPGA
    past_a_matrix: set[Step]
    obstacles: dict[Step, Step]  # for each tensor that the host must make after the FPGA
    readers: dict[Step, Step]  # the first of `matrices` that each tensor leads to

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Self:
        past: set[Step] = set()
        obstacles: dict[Step, Step] = {}
        for step in steps:
            is_past = not past.isdisjoint(step.sources)
            if is_past or step.kind is Kind.MATRIX:
                past.add(step)
            if earlier := [obstacles[source] for source in step.sources if source in obstacles]:
                obstacles[step] = earlier[0]
            elif is_past and step.kind is Kind.OTHER:
                obstacles[step] = step
        matrices = [step for step in steps if step.kind is Kind.MATRIX and step not in obstacles]
        readers: dict[Step, Step] = {}
        for step in reversed(steps):
            if reader := step if step in matrices else readers.get(step):
                readers |= dict.fromkeys(step.sources, reader)
        return cls(steps, matrices, past, obstacles, readers)

    def check(self, model_name: str) -> None:
        if not self.matrices:
            raise ModelError(
                f"{model_name} has no dense layer and no convolution in one or two dimensions, so "
                "nothing would run on the FPGA."
            )
        behind = [step for step in self.obstacles if step.kind is Kind.MATRIX]
        share = sum(map(_work, behind)) / sum(map(_work, [*behind, *self.matrices]))
        if share > _MOST_WORK_ON_HOST:
            causes = dict.fromkeys(self.obstacles[step] for step in behind)
            names = listed([f"{step.site.function} in {_name(step)}" for step in causes])
            raise ModelError(
                f"An FPGA has no integer layer for {names}, which would keep {share:.0%} of the "
                "multiply-adds on the host. Between matrix layers, use only batch normalisation, "
                "activations that never fall, such as ReLU, adds, concatenation, pooling, zero "
                "padding and nearest upsampling."
            )

    def rounded(self) -> dict[Step, bool]:
        """The tensors that get a quantiser, and whether it is as narrow as the config asks."""
        chosen: dict[Step, bool] = {}
        for matrix in self.matrices:
            # A sum of a few integers needs no quantiser, which would meet many exact halves.
            chosen |= dict.fromkeys(_makers(matrix, (Kind.MOVE, Kind.AVERAGE)), True)
        for step in self.steps:
            is_sum = step.kind in (Kind.ADD, Kind.AVERAGE) or step.site.function == "pad"
            if not (is_sum and step in self.readers and step in self.past_a_matrix):
                continue
            for maker in _makers(step, (Kind.MOVE, Kind.AVERAGE, Kind.SCALING), chosen):
                # Each add in a chain would widen the stream, so those are rounded finely.
                is_chain = maker.kind is step.kind is Kind.ADD
                if is_chain or maker.kind not in (Kind.MATRIX, Kind.ADD):
                    chosen[maker] = not is_chain
        return chosen


def _makers(
    step: Step, through: Sequence[Kind], chosen: dict[Step, bool] | None = None
) -> Iterator[Step]:
    """The nearest steps before `step` that are of another kind, but for those past `chosen`."""
    waiting, seen = list(step.sources), set(chosen or ())
    while waiting:
        source = waiting.pop(0)
        if source in seen:
            continue
        seen.add(source)
        if source.kind in through:
            waiting += source.sources
        else:
            yield source


def _is_transposed(matrix: Step) -> bool:
    return "transpose" in matrix.site.function


def _shape_of_scales(matrix: Step) -> tuple[int, ...]:
    outputs = 1 if _is_transposed(matrix) else 0
    return tuple(side if axis == outputs else 1 for axis, side in enumerate(matrix.weight_shape))


def _work(matrix: Step) -> int:
    values = matrix.sources[0].shape if _is_transposed(matrix) else matrix.shape
    return math.prod(values) * math.prod(matrix.weight_shape[1:])


def _name(step: Step) -> str:
    return repr(step.site.layer) if step.site.layer else "the model's own forward"
