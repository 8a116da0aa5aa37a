"""A package that FINN built elsewhere, as a bundle's files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anychip import ModelError
from anychip.hal import Artifact, Imported, Signature, Table, Target, TensorSpec
from anychip_xilinx import bitstream
from anychip_xilinx.board.model import DESIGN_FILE
from anychip_xilinx.boards import board_named
from anychip_xilinx.compiler.design import design_file, reports_in
from anychip_xilinx.finn import package
from anychip_xilinx.finn.package import BITFILE, HWH
from anychip_xilinx.reports.estimates import Estimates
from anychip_xilinx.reports.synthesis import Synthesis

_SLOW_FRAME_SECONDS = 0.05  # assumed where no report says
_BARE = "An imported package is the accelerator alone, so it takes and gives FINN's own tensors."


def import_package(
    package_files: Mapping[str, bytes], name: str, wanted_target: Callable[[], Target]
) -> Imported | None:
    try:
        files = package.collect_files(package_files)
        if files is None:
            return None
        wanted = wanted_target()
        board = board_named(wanted.options["board"])
        is_simulated = bitstream.is_simulated(files[BITFILE])
        if wanted.simulated and not is_simulated:
            raise ModelError(
                f"Cannot import {name}: it has a real bitfile, which cannot be simulated. Import "
                "it for a board with --backend xilinx,board=NAME, or compile its model for "
                "xilinx-sim."
            )
        if not is_simulated:
            part = bitstream.part_of(files[BITFILE])
            if not board.has_part(part):
                raise ValueError(
                    f"its bitfile is for a {part}, and the {board.name} has a {board.part}"
                )
        accelerator = package.accelerator(files)
        accelerator["fclk0_mhz"] = bitstream.fclk0_mhz(files[HWH])
        accelerator["frame_seconds"] = _SLOW_FRAME_SECONDS
        reports = reports_in(package_files)
        notes = [_BARE]
        tables: list[Table] = []
        if "estimate_layer_cycles.json" in reports:
            estimates = Estimates.read(reports, board)
            accelerator["frame_seconds"] = 1 / estimates.fps
            tables = estimates.tables()
        if not is_simulated:
            synthesis = Synthesis.read(reports, board)
            notes += synthesis.notes()
            tables += synthesis.tables()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"a report lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelError(
            f"Cannot import {name}: {cause}. Check the folder and the board."
        ) from error

    signature = Signature(
        _specs(accelerator["inputs"], "input"),
        _specs(accelerator["outputs"], "output"),
        rows="independent",  # A dataflow design streams one row after another.
    )
    inputs = [
        {"name": spec.name, "shape": spec.shape, "values": spec.values} for spec in signature.inputs
    ]
    outputs = [{"name": s.name, "dtype": s.dtype.name, "shape": s.shape} for s in signature.outputs]
    files[DESIGN_FILE] = design_file(inputs, outputs, accelerator)
    files |= {f"report/{report}": data for report, data in reports.items()}
    target = Target("xilinx", {"board": board.name}, is_simulated)
    return Imported(Artifact(files, DESIGN_FILE, notes, tables), signature, target)


def _specs(streams: Sequence[Mapping[str, Any]], stem: str) -> tuple[TensorSpec, ...]:
    def spec(index: int, stream: Mapping[str, Any]) -> TensorSpec:
        datatype = stream["type"].lower()
        shape = ("batch", *stream["shape"])
        name = f"{stem}_{index}" if len(streams) > 1 else stem
        if stem == "output":  # One unsigned number is a class, as from top-1.
            is_class = datatype.startswith("uint") and shape[1:] == (1,)
            return TensorSpec(name, np.dtype(np.int64 if is_class else np.float32), shape)
        return TensorSpec(
            name, np.dtype(np.float32), shape, None if datatype[0] == "f" else datatype
        )

    return tuple(spec(*pair) for pair in enumerate(streams))
