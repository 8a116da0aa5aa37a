"""What quantising gained and cost, for the bundle to keep and the command to print."""

import math
from collections.abc import Sequence

import attrs

from anychip.bundles.tables import Table

Row = tuple[str | int | float, ...]

_FASTER = 1.05  # Less than this is within what one timing differs from the next.


@attrs.frozen(kw_only=True)
class Summary:
    """Each pair is for the float model and then for the quantised one.

    Attributes:
        bits: The width of the weights and the activations.
        rule: How the ranges were chosen.
        observed: How many inputs set the ranges.
        held_back: How many others judged the result.
        layers: How many layers the model has.
        float_layers: Those that stay in float, in the graph's order.
        integer_work: The share of the multiplications that are in integers.
        weight_bytes: The size of the layers' weights.
        seconds: The time for one input, if the bundle is for this machine's CPU.
        score: The name of the score that the drop is of.
        estimated_drop: The loss of that score, as the held-back inputs show it without labels.
        agreement: The share of the float model's classes, boxes or pixels that stay the same.
        scores: The score on the labelled data, if there is any.
        warnings: What the user should know about how it was judged.
    """

    bits: int
    rule: str
    observed: int
    held_back: int
    layers: int
    float_layers: Sequence[str]
    integer_work: float
    weight_bytes: tuple[int, int]
    seconds: tuple[float, float] | None
    score: str
    estimated_drop: float
    agreement: float | None
    scores: tuple[float, float] | None
    warnings: Sequence[str]

    @property
    def notes(self) -> list[str]:
        notes = list(self.warnings)
        if self.seconds and self.seconds[0] < _FASTER * self.seconds[1]:
            before, after = (_rounded(1000 * seconds) for seconds in self.seconds)
            notes.append(
                f"int{self.bits} is no faster than float for this model, only smaller. On the CPU "
                f"that quantised it, it took {after:g} ms against {before:g} ms."
            )
        return notes

    @property
    def tables(self) -> list[Table]:
        return [
            Table("Before and after", ("Figure", "float", f"int{self.bits}"), self._changes()),
            Table("Calibration", ("Item", "Value"), self._details()),
        ]

    def _changes(self) -> list[Row]:
        rows: list[Row] = [("Size of weights, MB", *(_rounded(n / 1e6) for n in self.weight_bytes))]
        if self.seconds:
            rows.append(("Time for an input, ms", *(_rounded(1000 * s) for s in self.seconds)))
        if self.scores:
            rows.append((f"{self.score} on the labels", *(round(s, 4) for s in self.scores)))
        else:
            rows.append((f"Estimated drop in {self.score}", 0, round(self.estimated_drop, 4)))
        if self.agreement is not None:
            rows.append(("Agreement with float", 1, round(self.agreement, 3)))
        rows.append(("Layers in float", self.layers, len(self.float_layers)))
        share = math.floor(round(self.integer_work * 1000, 6)) / 1000  # 1 means all of it.
        rows.append(("Share of work in integers", 0, share))
        return rows

    def _details(self) -> list[Row]:
        return [
            ("Inputs that set the ranges", self.observed),
            ("Inputs held back", self.held_back),
            ("Rule for the ranges", self.rule),
            ("Layers in float", ", ".join(self.float_layers) or "none"),
        ]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
