"""The cases of benchmarks/cuda.py, whose figures go into the report."""

from collections.abc import Callable

import attrs
import pytest

from anychip import Device
from benchmarks import cuda


@pytest.mark.parametrize("case", cuda.CASES)
@pytest.mark.parametrize("width", cuda.WIDTHS)
def test_a_case_meets_its_targets(
    device: Device, record_property: Callable[[str, object], None], case: str, width: int
) -> None:
    if device.backend.is_simulated():
        pytest.skip("A simulator's times would say nothing.")
    results = cuda.measure(case, cuda.Scene(device, width))
    for result in results:
        record_property("figure", attrs.asdict(result) | {"met": result.met})
    missed = [
        f"{result.figure:.2f}x {result.peer}, for a target of {result.target.bound}x"
        for result in results
        if result.met is False
    ]
    if missed:
        raise AssertionError(f"{results[0].case}: {'; '.join(missed)}")
