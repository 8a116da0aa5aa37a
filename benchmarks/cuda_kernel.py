"""python -m benchmarks.cuda_kernel: estimates of the kernel's ceiling on an H100, with no card.

It compiles the driver's own launches for sm_90 and counts the instructions in the machine code,
with the trips that each launch's tables give its loops. It fails if issuing them would take longer
than a copy of as many bytes.
"""

import contextlib
import ctypes
import inspect
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import attrs
import numpy as np
import torch
import triton
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table
from triton.backends.compiler import GPUTarget

import anychip
from anychip_cuda import kernel, readers, taps, toolkit
from anychip_sim.cuda import backend, interpreter
from benchmarks import sass

_CYCLES = 132 * 1.98e9  # of all the SMs, in a second
_SCHEDULERS = 4  # Each issues one instruction of a warp in a cycle.
_BANDWIDTH = 3.0e12
_FRAMES = 64
_CAVEATS = """\
Every figure is an estimate from compiled code. None was measured on a card.
The ceiling is the copy's time over the time to issue. At 100%, the schedulers could just keep up.
Every predicated instruction is counted, and the longer side of a branch, so planar counts as RGB.
Two other limits are given as least times too: conversions at 16 a cycle on each SM, and
shared memory at 128 bytes a cycle with no bank conflicts.
The count leaves out waits for memory, the launch, the last partly filled round of programs, the
caches' traffic, the tensor cores' own rate, and that many integer instructions run at half rate.
So a card will be slower than the ceiling, and never faster than the copy."""


@attrs.frozen
class Launch:
    arguments: dict[str, Any]  # by the kernel's names
    programs: int
    compiled: Any


@contextlib.contextmanager
def compiling(capability: int) -> Iterator[tuple[anychip.Device, list[Launch]]]:
    """A device with a card's tiles, which compiles each launch for that card but runs none."""
    launches: list[Launch] = []

    class Compiler:
        def __init__(self, function: Callable[..., None], **options: Any) -> None:
            self._function = triton.jit(function, **options)

        def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
            def launch(*arguments: Any, **constants: Any) -> None:
                compiled = self._function.run(*arguments, grid=grid, warmup=True, **constants)
                named = dict(zip(self._function.arg_names, arguments, strict=False))
                launches.append(Launch(named | constants, grid[0], compiled))

            return launch

    card = SimpleNamespace(
        get_current_device=int,
        get_current_stream=int,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    with (
        mock.patch.object(triton.runtime.driver, "_active", card),
        mock.patch.object(interpreter, "Interpreted", Compiler),
        mock.patch.object(backend, "_BLOCK", toolkit.BLOCK),
        anychip.open("cuda-sim,fallback=error") as device,
    ):
        yield device, launches


@attrs.frozen
class _Band:
    """One axis of a job, read back from the memory that the kernel would read."""

    start: int
    firsts: list[int]
    ends: list[int]
    samples: NDArray[np.int32]

    @classmethod
    def at(cls, start: int, address: int, outputs: int, span: int, lines: int) -> "_Band":
        after_weights = address + 2 * outputs * span * taps.GROUP
        values = np.frombuffer(ctypes.string_at(after_weights, 4 * (2 * outputs + lines)), np.int32)
        firsts, ends, samples = np.split(values, [outputs, 2 * outputs])
        return cls(start, (firsts * taps.GROUP).tolist(), ends.tolist(), samples)

    def lines(self, corner: int, side: int) -> range:
        """Those that a tile needs. It is empty in a letterbox's bar."""
        first, last = max(corner - self.start, 0), min(corner + side - self.start, len(self.ends))
        return range(self.firsts[first], self.ends[last - 1]) if first < last else range(0)


def _jobs(arguments: dict[str, Any]) -> Iterator[list[int]]:
    rows = np.atleast_2d(arguments["jobs"].numpy())
    for image in range(len(arguments["out"])):
        job = rows[image if arguments["job_step"] else 0].tolist()
        job[0] += arguments["origin"] + image * arguments["spacing"]
        yield job


def trips(arguments: dict[str, Any]) -> Counter[str]:
    """How often a launch runs each part of the kernel. Its first pass must be the vertical one."""
    if arguments["CLIP"]:
        raise ValueError("The trips of Pillow's bicubic are not worked out.")
    width, height, reach = arguments["WIDTH"], arguments["HEIGHT"], arguments["reach"]
    count: Counter[str] = Counter()
    for job in _jobs(arguments):
        across, down = _Band.at(*job[12:17]), _Band.at(*job[17:22])
        address, row_step, _, second, third, halved = job[:6]
        if job[8] == int(kernel.INTERLEAVED):
            alignment = address + min(third, 0) | row_step
        else:
            alignment = address | row_step | second | (0 if halved else third)
        wide = "unaligned chunks" if alignment % 16 else "aligned chunks"
        for y in range(0, arguments["height"], height):
            lines, kept = down.lines(y, height)[::height], -width
            for tile, x in enumerate(range(0, arguments["width"], width)):
                if tile % reach == 0:
                    count["programs"] += 1
                    kept = -width
                columns = across.lines(x, width)
                if not lines or not columns:
                    count["bare tiles"] += 1
                    continue
                count["tiles"] += 1
                first = kept if kept <= columns.start < kept + width else columns.start & -16
                for column in range(first, columns.stop, width):
                    count["kept passes" if column == kept else "new passes"] += 1
                    for line in lines if column != kept else ():
                        at_end = line + height + 1 >= job[21] and column + width + 16 > job[10]
                        is_narrow = job[8] == int(kernel.BYTES) or line == column == 0 or at_end
                        count["byte chunks" if is_narrow else wide] += 1
                    kept = column
    return count


def _issued(listing: sass.Listing, count: Counter[str]) -> Counter[str]:
    """Each opcode, and how often a warp issues it in the whole launch."""
    # The loops are over tiles, passes and chunks, and then the byte reader's steps and corners.
    if listing.loops not in ([1, 2, 3, 4], [1, 2, 3, 4, 5]):
        raise ValueError(f"The compiler made other loops than the kernel has: {listing.loops}.")
    source, first = inspect.getsourcelines(readers.skip.fn)
    shifting = {
        index
        for index, block in enumerate(listing.blocks)
        for instruction in block
        if instruction.file == readers.__file__ and first <= instruction.line < first + len(source)
    }
    byte_loop = {index for index, depth in listing.depths.items() if depth == 4}

    def no_deeper(depth: int) -> Callable[[int], bool]:
        return lambda index: listing.depths[index] > depth

    def anywhere(index: int) -> bool:
        return False

    parts = [
        (count["programs"], 0, anywhere),
        (count["tiles"], 1, anywhere),
        (count["bare tiles"], 1, no_deeper(1)),
        (count["new passes"], 2, anywhere),
        (count["kept passes"], 2, no_deeper(2)),
        (count["aligned chunks"], 3, (shifting | byte_loop).__contains__),
        (count["unaligned chunks"], 3, byte_loop.__contains__),
        (count["byte chunks"], 3, anywhere),
        (12 * count["byte chunks"], 4, anywhere),
        (32 * count["byte chunks"], 5, anywhere),
    ]
    issued: Counter[str] = Counter()
    for times, depth, avoids in parts:
        issued.update({name: n * times for name, n in listing.longest(depth, avoids).items()})
    return +issued


def _moved(arguments: dict[str, Any]) -> int:
    """The bytes of the output, and of each row of the source that has some weight."""
    moved: int = arguments["out"].nbytes
    for job in _jobs(arguments):
        samples, second, halved = _Band.at(*job[17:22]).samples, job[3], job[5]
        if halved:
            moved += job[10] * (len(samples) + len(np.unique(samples // 2)))
        else:
            moved += job[10] * len(samples) * (3 if second else 1)
    return moved


def _bytes(opcode: str) -> int:
    """What a load or a store moves for each thread."""
    if matrices := re.fullmatch(r"(?:LD|ST)SM\.16\.MT?88\.?(\d?)", opcode):
        return 4 * int(matrices[1] or 1)
    bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(bits[1]) // 8 if bits else 4


def _width(issued: Counter[str], kind: str) -> str:
    """The commonest width of an access, and its share of the bytes."""
    moved: Counter[int] = Counter()
    for opcode, times in issued.items():
        if opcode.startswith(kind):
            moved[_bytes(opcode)] += times * _bytes(opcode)
    ((width, most),) = moved.most_common(1)
    return f"{width} B ({most / moved.total():.0%})"


def estimate(launch: Launch) -> tuple[float, list[str]]:
    """The ceiling as a share of the bandwidth, and the cells of its row."""
    cubin, count = launch.compiled.asm["cubin"], trips(launch.arguments)
    if count["programs"] != launch.programs or launch.arguments["num_warps"] != 1:
        raise ValueError("The launch has other programs than those that were counted.")
    issued = _issued(sass.Listing(cubin), count)
    conversions = sum(n for name, n in issued.items() if re.match(r"(I2F|F2I|F2F|MUFU)\b", name))
    shared = sum(n * _bytes(name) for name, n in issued.items() if name.startswith(("LDS", "STS")))
    issue, copy = issued.total() / _SCHEDULERS / _CYCLES, _moved(launch.arguments) / _BANDWIDTH
    seconds = conversions * 32 / 16 / _CYCLES, shared * 32 / 128 / _CYCLES, issue, copy
    return copy / issue, [
        str(sass.resources(cubin)["REG"]),
        f"{launch.compiled.metadata.shared} B",
        _width(issued, "LDG"),
        _width(issued, "STG"),
        *(f"{time * 1e6:.0f} us" for time in seconds),
        f"{copy / issue:.0%}",
    ]


def _frames(device: anychip.Device, source: str, width: int) -> list[anychip.Image]:
    """Nothing reads their pixels, so their memory is never touched."""
    height = width * 9 // 16
    shape = {"RGB": (height, width, 3), "planar": (3, height, width)}.get(source)
    frames = torch.empty((_FRAMES, *(shape or (height * 3 // 2, width))), dtype=torch.uint8)
    if source == "planar":
        frames = frames.permute(0, 2, 3, 1)
    return [device.image(frame, "rgb" if shape else "nv12", copy=False) for frame in frames]


def main() -> None:
    table = Table(title=f"Estimates for {_FRAMES} frames, letterboxed to 640, on an H100")
    limits = "Conversions", "Shared memory", "Issue", "Copy", "Ceiling"
    for heading in ("Case", "Registers", "Shared", "Loads", "Stores", *limits):
        table.add_column(heading, justify="left" if heading == "Case" else "right")
    too_slow = []
    cases = itertools.product(
        ["RGB", "planar", "NV12"], ["nchw", "nhwc"], [False, True], [1920, 2048]
    )
    with compiling(90) as (device, launches):
        for source, layout, antialias, width in cases:
            options: dict[str, Any] = {"layout": layout, "antialias": antialias}
            recipe = anychip.Preprocess(640, 640, "letterbox", **options)
            device.preprocess(_frames(device, source, width), recipe)
            (launch,) = launches
            launches.clear()
            kind = "antialiased" if antialias else "plain"
            name = f"{source} to {layout.upper()}, {kind} {width}"
            ceiling, cells = estimate(launch)
            table.add_row(name, *cells)
            if ceiling < 1:
                too_slow.append(name)
    out = Console(markup=False, width=None if sys.stdout.isatty() else 200)
    out.print(table, _CAVEATS)
    if too_slow:
        sys.exit(f"The ceiling is under the bandwidth for {'; '.join(too_slow)}.")


if __name__ == "__main__":
    main()
