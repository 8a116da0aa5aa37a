"""From a quantised graph, through FINN, to a bundle's files."""

import contextlib
import json
import pathlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

from anychip import ModelError, UnavailableError
from anychip.hal import Artifact, Graph, Preprocess, progress, scratch_folder
from anychip_xilinx import bitstream
from anychip_xilinx.board.model import DESIGN_FILE
from anychip_xilinx.boards import Board
from anychip_xilinx.compiler import cross_check
from anychip_xilinx.compiler.design import design_file, reports_in
from anychip_xilinx.compiler.folding import Folder, budget_on
from anychip_xilinx.compiler.host_layers import Stage, stages_of
from anychip_xilinx.compiler.input_padding import pad_input
from anychip_xilinx.compiler.source import Source
from anychip_xilinx.finn import build, locate, package
from anychip_xilinx.finn.package import BITFILE, HWH
from anychip_xilinx.finn.units import to_hardware
from anychip_xilinx.reports.estimates import Estimates
from anychip_xilinx.reports.synthesis import Synthesis
from anychip_xilinx.reports.units import Unit
from anychip_xilinx.reports.work import Work, listed
from anychip_xilinx.streamlining.layers import Layer, bits_for, in_order

_WIDE_BITS = 16  # of a matrix layer's input. An average or a sum of a few values stays below it.


def compile_graph(
    graph: Graph,
    recipe: Preprocess | None,
    options: Mapping[str, Any],
    board: Board,
    synthesise: bool,
) -> Artifact:
    """Without `synthesise`, the simulator takes the place of Vivado."""
    progress.info("Streamlining")
    source = Source.of(graph, recipe)
    if synthesise and "vivado" not in locate.versions():
        raise UnavailableError(
            "A bitfile needs Vivado and Vitis HLS, and XILINX_VIVADO is not set. Source Vivado's "
            "settings64.sh, or compile for xilinx-sim, which needs neither."
        )
    design, work = source.partition, Work(source.partition.matrices)
    before, after = stages_of(design.before, "before"), stages_of(design.after, "after")
    notes = [*work.notes(), *_host_notes(before, after, work), *_width_notes(design.outputs)]
    notes += cross_check.notes(source)
    notes += pad_input(design, options["pad_input"])
    if synthesise:  # Warn now, and not only in an hour.
        for note in notes:
            progress.warning(note)
    hardware = to_hardware(_frame_shapes(source, bool(before)), design.outputs)

    target, folder_of_units = options["target_fps"], Folder(board, options)
    job = {**options, "board": board.name, "synthesise": synthesise}
    job["target_fps"] = target if isinstance(target, int) else 1  # the smallest that HLS accepts
    with _build_folder() as folder:

        def estimates(described: Sequence[Mapping[str, Any]]) -> Estimates:
            reports = reports_in(_files(folder / "output", "report/*"))
            return Estimates.read(reports, board, [Unit(**fields) for fields in described])

        def check(described: Sequence[Mapping[str, Any]]) -> None:
            estimates(described).check(options["check_fit"], budget_on(board, options["budget"]))

        (folder / "model.onnx").write_bytes(hardware.model.SerializeToString())
        answers = {"folded": folder_of_units.wants_choices, "choices": folder_of_units.choose}
        build.build(folder, job, {**answers, "estimated": check})
        estimated = estimates(json.loads((folder / "estimated.json").read_bytes()))
        reports = reports_in(_files(folder / "output", "*.json", "report/*"))
        files = _files(folder / "output", "deploy/**/*")
        accelerator = package.accelerator(files)
        accelerator["weight_layers"] = _weight_layers(folder, accelerator["runtime_weights"])
        if synthesise:
            accelerator["fclk0_mhz"] = bitstream.fclk0_mhz(files[HWH])
        else:
            accelerator["fclk0_mhz"] = 1000 / options["clock_ns"]
            files[BITFILE], files[HWH] = _simulate_synthesis(folder, board, accelerator, reports)

    for stream, datatype in zip(accelerator["inputs"], design.input_types, strict=True):
        if datatype in ("BINARY", "BIPOLAR"):  # The bits are the same, whichever FINN calls them.
            stream["type"] = datatype
    part = work.share_on_chip if work.on_host else None
    notes += estimated.notes(target, part, folder_of_units.shortfall)
    tables = [*estimated.tables(part, hardware.origins), work.table(), *folder_of_units.tables]
    if synthesise:
        synthesis = Synthesis.read(reports, board)
        notes += synthesis.notes()
        tables += synthesis.tables()

    accelerator["frame_seconds"] = 1 / estimated.fps
    files[DESIGN_FILE] = design_file(
        source.inputs,
        source.outputs,
        accelerator,
        before=[stage.spec for stage in before],
        after=[stage.spec for stage in after],
    )
    files |= {stage.spec["file"]: stage.data for stage in before + after}
    files |= {f"report/{name}": data for name, data in reports.items()}
    return Artifact(files, DESIGN_FILE, notes, tables)


@contextlib.contextmanager
def _build_folder() -> Iterator[pathlib.Path]:
    with scratch_folder("finn", keep_on=(build.BuildFailed,)) as folder:
        try:
            yield folder
        except (BrokenPipeError, FileNotFoundError, KeyError, ValueError) as error:
            raise build.BuildFailed(
                f"FINN's results cannot be used: {error}. They are in {folder}."
            ) from error


def _files(root: pathlib.Path, *patterns: str) -> dict[str, bytes]:
    paths = (path for pattern in patterns for path in sorted(root.glob(pattern)) if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _frame_shapes(source: Source, has_host_layers: bool) -> dict[Layer, Sequence[int]]:
    """FINN's own driver takes the model's input in its own shape, though a first layer is flat."""
    design = source.partition
    shapes: dict[Layer, Sequence[int]] = {layer: layer.shape for layer in design.inputs}
    first, own = design.inputs[0], source.inputs[0]["shape"][1:]
    readers = [layer.kind for layer in in_order(design.outputs) if first in layer.inputs]
    if not has_host_layers and len(first.shape) == 1 and readers == ["threshold"]:
        shapes[first] = own
    return shapes


def _weight_layers(folder: pathlib.Path, paths: Sequence[str]) -> list[str]:
    """Each file's unit, by the name that it has in the reports and in a folding."""
    names = json.loads((folder / "names.json").read_bytes())
    return [names[posixpath.basename(path).removesuffix(".dat").split("_", 2)[2]] for path in paths]


def _simulate_synthesis(
    folder: pathlib.Path, board: Board, accelerator: Mapping[str, Any], reports: Mapping[str, bytes]
) -> tuple[bytes, bytes]:
    synthesise = metadata.entry_points(group="anychip.stand_ins")["vivado"].load()
    dataflow = folder / "dataflow.onnx"
    performance = reports["estimate_network_performance.json"]
    try:
        bitfile, hwh = synthesise(dataflow.read_bytes(), board.name, accelerator, performance)
    except ValueError as error:
        raise ModelError(f"The simulator cannot run this design: {error}.") from error
    return bitfile, hwh


def _host_notes(before: Sequence[Stage], after: Sequence[Stage], work: Work) -> Iterator[str]:
    on_chip = {matrix.layer for matrix in work.matrices if not matrix.obstacle}
    for side, stages in (("Before", before), ("After", after)):
        layers = [name for stage in stages for name in stage.layers]
        if names := [f"the bias of {name}" if name in on_chip else name for name in layers]:
            yield f"{side} the FPGA, the host runs {', '.join(names)}."
    if needs := [name for stage in (*before, *after) for name in stage.spec.get("needs", ())]:
        yield f"The board will need ONNX Runtime, as NumPy does not cover {', '.join(needs)}."


def _width_notes(outputs: Sequence[Layer]) -> Iterator[str]:
    matrices = [layer for layer in in_order(outputs) if layer.kind in ("product", "depthwise")]
    widths = {m.origin: bits_for(m.inputs[0].low, m.inputs[0].high) for m in matrices}
    if wide := [name for name, bits in widths.items() if bits > _WIDE_BITS]:
        yield (
            f"With no quantiser before {listed(wide)}, the FPGA multiplies values of up to "
            f"{max(widths.values())} bits there. One would make the design smaller."
        )
