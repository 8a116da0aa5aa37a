"""anychip finn sweep, with real FINN."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import anychip
from anychip.cli import main
from tests.anychip_xilinx import networks
from tests.anychip_xilinx.helpers import SAMPLE

SWEEP = "finn sweep net.anychip -b xilinx-sim"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XILINX_VIVADO", raising=False)
    monkeypatch.delenv("ANYCHIP_BACKEND", raising=False)
    shutil.copy(SAMPLE, "net.anychip")


def run(line, status=0):
    done = CliRunner().invoke(main, shlex.split(line))
    assert done.exit_code == status, done.output
    return done


def test_a_real_board_needs_no_vivado_and_each_rate_is_reached():
    line = "finn sweep net.anychip -b xilinx,board=zcu104 -O folding=null -O clock_ns=3"
    lines = run(f"{line} --plot sweep.png").stdout.splitlines()
    assert lines[0] == "net.anychip on the ZCU104 at 333.3 MHz (estimated)"
    assert "keeps to 161,000 LUT, 488 BRAM_18K, 73 URAM, 1,382 DSP" in "".join(lines)
    rates = [row.split()[0] for row in lines[2 : lines.index("")]]
    with Image.open("sweep.png") as image:
        assert image.size == (1000, 500)

    designs = json.loads(run(f"{line} --json --plot sweep.png").stdout)["designs"]
    assert [f"{design['model_fps']:,}" for design in designs] == rates
    assert designs[-1]["model_fps"] > 100 * designs[0]["model_fps"]
    assert designs[-1]["resources"]["LUT"] > designs[0]["resources"]["LUT"]
    backend = "xilinx-sim,board=ZCU104"
    for rate in (rates[0], rates[-1]):
        bundle = anychip.compile(SAMPLE, backend=backend, folding=None, clock_ns=3, target_fps=rate)
        assert bundle.tables[1].rows[0][0] >= int(rate.replace(",", ""))
        assert not [note for note in bundle.notes if "missed" in note]


def test_a_budget_ends_the_sweep_and_is_drawn():
    done = run(f"{SWEEP} -O budget=LUT=8,000,DSP=0 -O target_fps=max --json --plot sweep.svg")
    result = json.loads(done.stdout)
    assert result["estimated"] is True
    assert result["board_resources"] == {"LUT": 53_200, "BRAM_18K": 280, "DSP": 220}
    assert result["limits"] == {"LUT": 8000, "BRAM_18K": 224, "DSP": 0}
    assert max(design["resources"]["LUT"] for design in result["designs"]) <= 8000
    drawing = Path("sweep.svg").read_text()
    for label in ("Estimated frames a second", "All of the Pynq-Z1", "Limit of 8,000 LUT"):
        assert label in drawing
    assert "mathdefault" not in drawing


def test_the_chips_part_is_never_given_as_the_models_rate():
    inputs = np.random.default_rng(0).normal(size=(20, 2, 4, 4)).astype(np.float32)
    module = networks.calibrated(networks.half_float, inputs)
    anychip.compile(module, backend="cpu", example=inputs).save("net.anychip")
    text = run(f"{SWEEP} --plot sweep.svg").stdout
    assert text.startswith("The FPGA's ")
    assert "These are not the model's rates" in text
    assert "Frames a second" not in text
    assert "target_fps" not in text
    assert "The host sets the model's rate" in Path("sweep.svg").read_text()
    result = json.loads(run(f"{SWEEP} --json").stdout)
    assert 0 < float(result["work_on_fpga"].removesuffix("%")) < 100
    assert {design["model_fps"] for design in result["designs"]} == {None}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("finn sweep net.anychip", "A sweep is for an FPGA, not cpu"),
        ("finn sweep net.anychip -b xilinx,board=ZCU105", "Unknown board"),
        ("finn sweep net.anychip -b xilinx,bord=ZCU104", "bord"),
        ("finn sweep https://me:secret@models.invalid/net.onnx -b xilinx-sim", "MODEL is a URL"),
        (f"{SWEEP} -O target_fps=1000", "leave target_fps out"),
        (f"{SWEEP} -O budget=FF=3", "budget must be"),
        (f"{SWEEP} --plot sweep.jpg", "must end in .png, .svg or .pdf"),
    ],
)
def test_a_wrong_call_is_refused_before_finn_starts(line, message):
    done = run(line, 2)
    assert message in done.stderr
    assert "FINN step" not in done.output
    assert "secret" not in done.output


@pytest.mark.parametrize(
    ("flags", "mode", "cause"),
    [
        ("", 0o644, "which is not a plot"),
        ("", 0o444, "is read-only"),
        ("-O folding=kept.pdf", 0o644, "which is an input"),
    ],
)
def test_the_plot_replaces_only_a_plot(flags, mode, cause):
    Path("kept.pdf").write_text("{}")
    os.chmod("kept.pdf", mode)
    done = run(f"{SWEEP} {flags} --plot kept.pdf", 1)
    assert cause in done.stderr
    assert "FINN step" not in done.output
    assert Path("kept.pdf").read_text() == "{}"
