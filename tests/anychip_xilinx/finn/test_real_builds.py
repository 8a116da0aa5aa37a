"""All that surrounds Vivado, which is not here: its reports, its failures, and its packages."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import anychip
from anychip_xilinx import bitstream
from anychip_xilinx.boards import board_named
from anychip_xilinx.reports.synthesis import Synthesis
from tests.anychip_xilinx.finn.models import accelerator_of, two_headed
from tests.anychip_xilinx.finn.stand_ins.tools import TIMING
from tests.anychip_xilinx.helpers import SAMPLE, bitfile_for
from tests.helpers import slow

REAL = "xilinx,board=Pynq-Z1"


@pytest.fixture
def package(tmp_path):
    """As FINN leaves its output folder."""
    zipfile.ZipFile(SAMPLE).extractall(folder := tmp_path / "output")
    (folder / "deploy/bitfile/finn-accel.bit").write_bytes(bitfile_for("7z020clg400"))
    return folder


def test_a_whole_build_keeps_its_reports_and_tells_of_a_missed_clock(stand_in_vivado, caplog):
    stand_in_vivado.report_slack(-0.412)
    bundle = anychip.compile(SAMPLE, backend=REAL)
    assert {"hls MVAU_hls_1", "stitch"} <= set(stand_in_vivado.calls)
    assert stand_in_vivado.calls[-1] == "link"
    assert not bundle.target.simulated
    assert bundle.manifest.toolchain["vivado"] == "Vivado/2024.2"
    assert bitstream.part_of(bundle.files["deploy/bitfile/finn-accel.bit"]) == "7z020clg400"
    assert json.loads(bundle.files["report/final_hw_config.json"])["MVAU_hls_1"]["SIMD"] == 6
    assert "MISSES its clock by 0.412 ns" in caplog.text
    tables = {table.title: table.rows for table in bundle.tables}
    assert ["Whole design", 9000, 5, 0, 0] in tables["Resources (after synthesis)"]
    assert tables["Timing (after synthesis)"] == [[-0.412, "MISSED"]]
    check_the_runner_finds_its_blocks(bundle)


def check_the_runner_finds_its_blocks(bundle):
    design = accelerator_of(bundle)
    wanted = [stream["dma"] for stream in design["inputs"] + design["outputs"]]
    weights = [name for name in bundle.files if name.endswith(".dat")]
    wanted += [f"StreamingDataflowPartition_{Path(name).name.split('_')[0]}" for name in weights]
    hwh = bundle.files["deploy/bitfile/finn-accel.hwh"].decode()
    assert set(wanted) <= set(re.findall(r'MEMRANGE INSTANCE="(\w+)"', hwh))


def test_a_design_with_branches_is_built_as_the_simulator_predicts(stand_in_vivado):
    real = anychip.compile(two_headed(), backend=REAL, target_fps=200_000)
    for unit in (
        "DuplicateStreams_hls_1",
        "StreamingConcat_hls_0",
        "UpsampleNearestNeighbour_hls_0",
    ):
        assert f"hls {unit}" in stand_in_vivado.calls
    assert stand_in_vivado.calls[-1] == "link"
    check_the_runner_finds_its_blocks(real)
    assert [stream["shape"] for stream in accelerator_of(real)["outputs"]] == [[4, 4, 3], [5]]
    simulated = anychip.compile(two_headed(), backend="xilinx-sim", target_fps=200_000)
    assert accelerator_of(real) == accelerator_of(simulated)


@pytest.mark.parametrize("names", [["MVAU_hls_1"], slow(["MVAU_hls_0", "MVAU_hls_1"])], ids=len)
def test_runtime_weights_keep_the_names_that_the_report_gives(stand_in_vivado, names):
    words = {"MVAU_hls_0": 48 * 24, "MVAU_hls_1": 24 * 6}  # one for each weight
    folding = {
        name: {"PE": 1, "SIMD": 1, "runtime_writeable_weights": name in names} for name in words
    }
    real = anychip.compile(SAMPLE, backend=REAL, folding=folding)
    design = accelerator_of(real)
    assert [row[0] for row in real.tables[0].rows] == list(words)
    assert design["weight_layers"] == names
    files = [real.files[path] for path in design["runtime_weights"]]
    assert [len(file.split()) for file in files] == [words[name] for name in names]
    check_the_runner_finds_its_blocks(real)
    simulated = anychip.compile(SAMPLE, backend="xilinx-sim", folding=folding)
    assert files == [simulated.files[path] for path in design["runtime_weights"]]


@pytest.mark.parametrize(
    "method",
    [  # FINN itself reaches each of these only after it has run the tools.
        "finn.custom_op.fpgadataflow.hls.iodma_hls.IODMA_hls.code_generation_ipgen",
        "finn.transformation.fpgadataflow.make_driver.MakePYNQDriver.apply",
    ],
    ids=["dma", "driver"],
)
def test_a_late_fault_stops_both_kinds_of_build_before_any_tool(stand_in_vivado, method):
    stand_in_vivado.break_finn(method)
    fault = f"a planted fault in {method.split('.')[-2]}"
    for backend, message in ((REAL, f"rehearse: {fault}"), ("xilinx-sim", fault)):
        with pytest.raises(anychip.ModelError, match=message) as raised:
            anychip.compile(SAMPLE, backend=backend)
        shutil.rmtree(logs_of(raised.value))
    assert stand_in_vivado.calls == []


def logs_of(error):
    return Path(re.search(r"The logs are in (.*)\.$", str(error))[1])


@pytest.mark.slow
def test_an_ultrascale_build_runs_the_processors_clock_at_100_mhz(stand_in_vivado):
    bundle = anychip.compile(SAMPLE, backend="xilinx,board=ZCU104", clock_ns=4)
    assert bitstream.part_of(bundle.files["deploy/bitfile/finn-accel.bit"]).startswith("xczu7ev")
    assert json.loads(bundle.files["design.json"])["accelerator"]["fclk0_mhz"] == 100
    check_the_runner_finds_its_blocks(bundle)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("hls", "generate hardware: HLS IP Generation failed"),
        ("stitch", "synthesize bitfile: CreateStitchedIP"),
        ("link", "synthesize bitfile: Synthesis failed"),
    ],
)
def test_a_tools_errors_are_quoted_and_the_logs_kept(stand_in_vivado, job, message):
    error = "ERROR: [Place 30-640] This design requires more RAMB18 cells than are available"
    stand_in_vivado.fail(job, error)
    with pytest.raises(anychip.ModelError, match=message) as raised:
        anychip.compile(SAMPLE, backend=REAL)
    assert str(raised.value).count(error) == 1
    folder = logs_of(raised.value)
    assert (folder / "output" / "build_dataflow.log").exists()
    shutil.rmtree(folder)


@pytest.mark.parametrize(("slack", "notes"), [("0.000", 0), ("1.250", 0), ("-0.001", 1)])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_routed_slack_decides(slack, notes, newline):
    report = TIMING.format(slack).replace("\n", newline).encode()
    synthesis = Synthesis.read({"post_route_timing.rpt": report}, board_named("Pynq-Z1"))
    assert (synthesis.slack_ns, len(synthesis.notes())) == (float(slack), notes)


def test_a_missed_hold_time_is_a_missed_clock():
    report = TIMING.format("1.250").replace("0.013", "-0.013").encode()
    synthesis = Synthesis.read({"post_route_timing.rpt": report}, board_named("Pynq-Z1"))
    assert synthesis.notes()[0].startswith("The design MISSES its clock's hold time by 0.013 ns")
    assert synthesis.tables()[-1].rows == [(1.25, "MISSED")]


def test_a_real_builds_reports_are_read_on_import(package, fpga_data):
    shutil.rmtree(package / "report")
    shutil.copytree(
        fpga_data / "vivado_measured" / "tfc_pynq_z1",
        package / "report",
        copy_function=shutil.copyfile,
    )
    shutil.copyfile(
        fpga_data / "hwh" / "pynq_z1_tfc.hwh", package / "deploy/bitfile/finn-accel.hwh"
    )
    bundle = anychip.compile(package, backend=REAL)
    tables = {table.title: table.rows for table in bundle.tables}
    assert ["MVAU_hls_0", 2201, 22, 0, 0] in tables["Resources (after synthesis)"]
    assert tables["Resources (after synthesis)"][-2:] == [
        ["Whole design", 10577, 30, 0, 0],
        ["Share of the Pynq-Z1", "20%", "11%", "", "0%"],
    ]
    assert tables["Timing (after synthesis)"] == [[1.045, "met"]]
    assert json.loads(bundle.files["design.json"])["accelerator"]["fclk0_mhz"] == 100

    timing = package / "report" / "ooc_synth_and_timing.json"
    timing.write_text(json.dumps(json.loads(timing.read_text()) | {"WNS": -2.5}))
    assert "MISSES its clock by 2.5 ns" in anychip.compile(package, backend=REAL).notes[-1]


def test_an_import_is_the_accelerator_alone(package):
    bundle = anychip.compile(package / "deploy", backend=REAL)
    assert str(bundle.signature.inputs[0]) == "float32[batch, 48] of binary values"
    assert (bundle.target.simulated, bundle.manifest.source, bundle.tables) == (False, (), [])
    assert "No timing report" in bundle.notes[-1]


@pytest.mark.parametrize("backend", ["xilinx-sim", "xilinx-sim,board=ZCU104"])
def test_a_real_package_is_refused_for_the_simulator_at_once(package, backend):
    with pytest.raises(anychip.ModelError, match="real bitfile, which cannot be simulated"):
        anychip.compile(package, backend=backend)


def test_an_old_drivers_shapes_are_read_and_its_code_is_not_run(package):
    shutil.rmtree(package / "deploy" / "driver")
    (package / "deploy" / "driver.py").write_text(
        """raise SystemExit
io_shape_dict = {"idt": DataType.UINT8, "odt": DataType.UINT8,
    "ishape_normal": (1, 784), "ishape_folded": (1, 16, 49), "ishape_packed": (1, 16, 49),
    "oshape_normal": (1, 1), "oshape_folded": (1, 1, 1), "oshape_packed": (1, 1, 1)}"""
    )
    signature = anychip.compile(package, backend=REAL).signature
    assert list(map(str, signature.inputs + signature.outputs)) == [
        "float32[batch, 784] of uint8 values",
        "int64[batch, 1]",
    ]


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        (
            "bitfile/finn-accel.bit",
            bitfile_for("xczu7ev-ffvc1156-2-e"),
            "is for a xczu7ev.*Pynq-Z1 has a 7z020",
        ),
        ("bitfile/finn-accel.bit", bitfile_for("7z020clg400")[:-1], "not as long as"),
        ("bitfile/finn-accel.bit", None, "has 0 .bit files"),
        ("bitfile/finn-accel.hwh", None, "has no bitfile/finn-accel.hwh"),
        ("bitfile/finn-accel.hwh", b"<a", "not XML"),
        ("bitfile/finn-accel.xclbin", b"", "Alveo"),
        ("driver/runtime_weights/*.dat", None, "runtime_weights folder is missing"),
        ("driver/settings.json", b'{"io_shape_dict": 1}', "not as FINN writes it"),
        ("driver/settings.json", None, "nor a package that xilinx imports"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_package_that_cannot_run_is_refused(package, path, content, message):
    if content is None:
        next((package / "deploy").glob(path)).unlink()
    else:
        (package / "deploy" / path).write_bytes(content)
    with pytest.raises(anychip.ModelError, match=message):
        anychip.compile(package / "deploy", backend=REAL)
