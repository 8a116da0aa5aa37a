"""anychip.validate: a bundle's accuracy on a device, and its outputs beside the reference's."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from anychip import compiler
from anychip._checks import integer
from anychip._files import Path
from anychip.agreement import float_range
from anychip.bundle import Bundle
from anychip.device import Device
from anychip.errors import ModelError
from anychip.labelled import Labelled, classes_of
from anychip.spec import DeviceSpec

_ROUNDING = 1e-5  # of the largest output: float32 sums in another order stay within it
_log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Validation:
    """The counts so far. Those about the reference are None for a bundle with no source graph."""

    device: str
    simulated: bool
    batches: int
    total_batches: int
    ok: int
    nok: int
    seconds: float  # wall time in the model's calls
    modelled_seconds: float | None  # an estimate, where a simulator has a model of the chip
    unequal: int | None  # rows whose outputs differ from the reference's in any bit
    different: int | None  # those of them that differ by more than float rounding

    @property
    def accuracy(self) -> float:
        return self.ok / (self.ok + self.nok)

    @property
    def throughput(self) -> float:
        return (self.ok + self.nok) / self.seconds


def validate(
    bundle: Bundle | Path,
    data: Path,
    *,
    backend: str | DeviceSpec | None = None,
    batch_size: int = 1000,
    limit_batches: int | None = None,
    on_batch: Callable[[Validation], object] = lambda _: None,
) -> Validation:
    """Classify an .npz file's `inputs`, and check them against its `labels` and against `cpu`.

    The device is `backend`, or else ANYCHIP_BACKEND, or else the one that the bundle is for.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
    step = integer("batch_size", batch_size, 1)
    most = None if limit_batches is None else integer("limit_batches", limit_batches, 1)
    spec, *others = bundle.signature.inputs
    if others:
        raise ModelError(f"{bundle.name} has several inputs, and validate gives it one.")
    rows = Labelled.load(data, spec, bundle.recipe)
    starts = range(0, len(rows.labels), step)[:most]
    own = DeviceSpec(bundle.target.device_name, options=bundle.target.options)
    with ExitStack() as stack:
        device = stack.enter_context(Device(DeviceSpec.parse(backend, own)))
        run, reference = _runner(device, _for_device(bundle, device), rows), None
        if bundle.manifest.source:
            cpu = stack.enter_context(Device(DeviceSpec("cpu")))
            reference = _runner(cpu, compiler.compile(bundle, backend="cpu"), rows)
        modelled_before = device.backend.modelled_seconds() or 0
        ok = count = unequal = different = 0
        seconds = 0.0
        for number, start in enumerate(starts, 1):
            inputs, labels = rows.inputs[start : start + step], rows.labels[start : start + step]
            began = time.perf_counter()
            outputs = run(inputs)
            seconds += time.perf_counter() - began
            ok, count = ok + int((classes_of(outputs[0]) == labels).sum()), count + len(labels)
            if reference:
                pairs = list(zip(outputs, reference(inputs), strict=True))
                unequal, different = (
                    unequal + _rows_off(pairs, 0),
                    different + _rows_off(pairs, _ROUNDING),
                )
            modelled = device.backend.modelled_seconds()
            result = Validation(
                device=str(device.spec),
                simulated=device.backend.is_simulated(),
                batches=number,
                total_batches=len(starts),
                ok=ok,
                nok=count - ok,
                seconds=seconds,
                modelled_seconds=modelled and modelled - modelled_before,
                unequal=unequal if reference else None,
                different=different if reference else None,
            )
            on_batch(result)
    return result


def _for_device(bundle: Bundle, device: Device) -> Bundle:
    """A simulator may stand in for the chip that ships. Hardware must get the very bundle."""
    target = device.backend.target()
    if bundle.target == target or not (target.simulated or target.backend == "cpu"):
        return bundle
    _log.warning(
        "%s is for %s, so its source is compiled for %s.", bundle.name, bundle.target, target
    )
    return compiler.compile(bundle, backend=device.spec)


def _runner(
    device: Device, bundle: Bundle, rows: Labelled
) -> Callable[[NDArray[Any]], list[NDArray[Any]]]:
    model, (spec,) = device.load(bundle), bundle.signature.inputs
    if rows.are_images:
        return lambda images: list(model(list(images)))
    run = model._runner.call_in_parts
    return lambda inputs: run({spec.name: inputs.astype(spec.dtype, copy=False)})


def _rows_off(pairs: list[tuple[NDArray[Any], NDArray[Any]]], tolerance: float) -> int:
    def off(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
        slack = tolerance * float_range(theirs)
        close = np.isclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)
        return np.asarray(~close.reshape(len(ours), -1).all(1))

    return int(np.any([off(*pair) for pair in pairs], 0).sum())
