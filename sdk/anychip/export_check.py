"""Runs an export beside the module that it came from."""

import contextlib
import logging

import numpy as np

from anychip import export
from anychip.agreement import mostly_differ
from anychip.building import Build
from anychip.graph import Graph
from anychip.recipe import Preprocess
from anychip.registry import find_backend
from anychip.spec import DeviceSpec

_log = logging.getLogger(__name__)


def check_export(model: object, example: object, recipe: Preprocess | None, graph: Graph) -> None:
    """Brevitas exports some quantisers as others, and says nothing."""
    if not export.is_brevitas_module(model):
        return
    from anychip.export.from_brevitas import tried

    inputs, expected = tried(model, export.example_for(model, example, recipe))
    cpu = find_backend(DeviceSpec("cpu"))
    bundle = Build.of(cpu, graph, None, None, {}, keep_source=False).run()
    with contextlib.closing(cpu.open()) as driver:
        run, names = driver.load(bundle).run, [spec.name for spec in bundle.signature.inputs]
        rows = [run(dict(zip(names, row, strict=False))) for row in inputs]
    if mostly_differ([np.stack(parts) for parts in zip(*rows, strict=True)], expected):
        _log.warning(
            "Brevitas's export of %s gives other results than the module, on the example. One "
            "cause is a 1-bit integer quantiser, which it exports as a sign: use a binary one.",
            graph.name,
        )
