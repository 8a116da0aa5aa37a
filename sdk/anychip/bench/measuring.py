"""The measurements of one backend. They run in a fresh process, or nothing would be cold."""

import functools
import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anychip._support import timing, trace
from anychip._support.device_spec import DeviceSpec
from anychip._support.trace_event import Event
from anychip.bench.clips import Clip, Player
from anychip.bench.inputs import batches_of, read_items
from anychip.compiler.multi_target import short_name
from anychip.runtime.device import Device
from anychip.runtime.model import Model, runner_of
from anychip.runtime.outputs import Outputs

_WARM_UP_CALLS = 2
_MIN_CALLS = 10
_TRACED_SHARE = 0.25  # of the time that is measured, and on top of it
_DEFAULT_SIZES = (1, 4, 16)


def measure(
    spec: str,
    bundle: str,
    paths: list[str],
    sizes: list[int],
    seconds: float,
    videos: Sequence[str] = (),
) -> dict[str, Any]:
    """One backend's entry in the report, whose keys docs/reference/formats.md lists.

    `videos` are those of the paths that are videos.
    """
    lap = _stopwatch()
    with Device(DeviceSpec.parse(spec)) as device:
        cold = {"open": lap()}
        memory = [device.memory_used()]
        lap()
        model = device.load(bundle)
        cold["load"] = lap()
        runner = runner_of(model)
        fixed = runner.fixed_batch or (None if runner.batched else 1)
        sizes = [fixed] if fixed else sorted(set(sizes or _DEFAULT_SIZES))
        items = read_items(runner, paths, max(sizes), videos)
        clips = [value for item in items for value in item.values() if isinstance(value, Clip)]
        player = Player(device)
        call: Callable[..., object] = (
            functools.partial(_call_and_decode, model) if model.task else model
        )
        if clips:
            call = functools.partial(player.call, call)
        calls = {
            size: [functools.partial(call, batch) for batch in batches_of(runner, items, size)]
            for size in sizes
        }
        lap()
        calls[sizes[0]][0]()
        cold["first_call"] = lap()
        batches = []
        for size in sizes:
            batches.append(_measure_steady_state(device, calls[size], size, seconds))
            memory.append(device.memory_used())
        used = [reading for reading in memory if reading is not None]
        share = seconds / max(len(clips), 1)
        decoding = {clip.path: player.seconds_to_decode(clip, share) for clip in clips}
        return {
            "backend": short_name(device.spec),
            "device": device.description,
            "simulated": device.backend.is_simulated(),
            "cold_start": cold,
            "batches": batches,
            **({"video_decoding": decoding} if decoding else {}),
            "peak_memory": {
                "host": timing.peak_memory(),
                "chip": max(used) - used[0] if used else None,
            },
        }


def _call_and_decode(model: Model, batch: dict[str, Any]) -> None:
    """Not `predict`, which would cut the batch to its own size and overlap the stages."""
    outputs = model(batch)
    runner = runner_of(model)
    count = len(outputs[0]) if runner.batched else len(outputs.geometry)
    if count <= 1:
        model.result(outputs)
        return
    for row in range(count):
        rows = slice(row, row + 1)
        arrays = [array[rows] for array in outputs]
        model.result(Outputs(runner.names, arrays, outputs.geometry[rows], outputs.source[rows]))


def _stopwatch() -> Callable[[], float]:
    """Each call gives the seconds since the one before."""
    times = [time.perf_counter()]

    def lap() -> float:
        times.append(time.perf_counter())
        return times[-1] - times[-2]

    return lap


def _measure_steady_state(
    device: Device, calls: Sequence[Callable[[], object]], size: int, seconds: float
) -> dict[str, Any]:
    def time_calls(duration: float, min_calls: int) -> list[float]:
        """In whole rounds, so that every batch has the same weight."""
        rounds = math.ceil(min_calls / len(calls))
        return list(itertools.chain(*timing.time_interleaved(calls, duration, rounds)))

    time_calls(0, _WARM_UP_CALLS)
    fallbacks_before = device.stats.fallback_reasons
    modelled_before = device.backend.modelled_seconds() or 0
    times = time_calls(seconds, _MIN_CALLS)
    items = size * len(times)
    fallbacks = {
        reason: (count - fallbacks_before.get(reason, 0)) / items
        for reason, count in device.stats.fallback_reasons.items()
        if count != fallbacks_before.get(reason, 0)
    }
    modelled = (device.backend.modelled_seconds() or 0) - modelled_before
    with trace.recording() as events:  # in calls of their own, as tracing takes time
        traced = time_calls(_TRACED_SHARE * seconds, _WARM_UP_CALLS)
    return {
        "batch_size": size,
        "calls": len(times),
        **{f"p{share}": float(np.percentile(times, share)) for share in (50, 90, 99)},
        "throughput": size / statistics.fmean(times),
        "modelled_throughput": items / modelled if modelled else None,
        "stages": by_stage(events, traced),
        "fallbacks": fallbacks,
    }


def by_stage(events: Sequence[Event], calls: Sequence[float]) -> dict[str, dict[str, float]]:
    """Seconds in a mean call. Each moment counts for the innermost operation that it is in."""
    total: defaultdict[str, float] = defaultdict(float, other=sum(calls))
    copying: defaultdict[str, float] = defaultdict(float)
    stacks: defaultdict[int, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start, -event.seconds)):
        stack = stacks[event.thread]
        while stack and stack[-1].start + stack[-1].seconds <= event.start:
            stack.pop()
        outer = stack[-1].name if stack else "other"
        if event.kind == "operation":
            total[outer] -= event.seconds
            total[event.name] += event.seconds
            stack.append(event)
        elif event.kind == "copy":
            copying[outer] += event.seconds
    return {
        name: {
            "seconds": total[name] / len(calls),
            "without_copies": (total[name] - copying[name]) / len(calls),
        }
        for name in sorted(total, key=stage_order)
    }


def stage_order(name: str) -> tuple[bool, bool, str]:
    return name == "other", name == "postprocess", name
