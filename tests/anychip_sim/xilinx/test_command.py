"""anychip sim xilinx, and FINN's own two drivers on it, unmodified."""

import ast
import json
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anychip
from tests.anychip_sim.xilinx.helpers import write_bitfile
from tests.anychip_xilinx.helpers import SAMPLE, sample_rows
from tests.helpers import python

# The last release of finn-plus that has AMD's driver templates. `make test` puts it here.
OLD_FINN = Path(sys.prefix, "share", "finn-driver-templates")
CARELESS = """
import numpy as np, pynq
overlay = pynq.Overlay("a.bit")
source, sink = (pynq.allocate(size, np.uint8, cacheable=True) for size in (4, 2))
source[:] = 1
for dma, buffer in ((overlay.odma0, sink), (overlay.idma0, source)):
    dma.write(0x10, buffer.device_address); dma.write(0x1C, 1); dma.write(0, 1)
print(overlay.odma0.read(0) & 2, sink[0])
"""
PLUS = """
import json, numpy as np
from finn_plus_driver.overlays.dma import FINNDMAOverlay
keys = json.load(open("settings.json"))["driver_information"]
accelerator = FINNDMAOverlay("../bitfile/finn-accel.bit", batch_size=20, **keys)
np.save("output.npy", accelerator.execute(np.load("input.npy")))
assert accelerator.throughput_test()["fclk[mhz]"] == 100
"""
# finn-examples installs only on a board. Its overlay is AMD's driver, and this is how it picks one.
EXAMPLES = """
import platform, pynq
name = pynq.Device.active_device.name
assert name in [device.name for device in pynq.Device.devices]
print(name, platform.processor(), platform.machine())
"""


def simulated(*arguments, cwd):
    return python("-m", "anychip", "sim", "xilinx", *arguments, cwd=cwd)


def test_findings_name_the_programs_lines(tmp_path):
    write_bitfile(tmp_path, "ZCU104")
    (tmp_path / "careless.py").write_text(CARELESS)
    done = simulated("--board", "zcu104", "--strict", "--", "python", "careless.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "2 0\n")
    assert "careless.py:7: [missing-flush] idma0.write" in done.stderr
    assert "careless.py:8: [missing-invalidate] indexing" in done.stderr
    assert "30 modelled cycles" in done.stderr
    assert done.stderr.endswith("Simulated ZCU104: 2 findings\n")


def test_a_stall_can_be_injected_and_a_rule_ignored(tmp_path):
    write_bitfile(tmp_path)
    options = "--fault", "stall", "--ignore", "in-flight", "--strict"
    done = simulated(*options, "--", "python", "-c", CARELESS, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "0 0\n")


def test_the_real_backend_runs_under_it(tmp_path):
    np.savez(tmp_path / "rows.npz", inputs=sample_rows(9), labels=np.zeros(9))
    command = "anychip", "validate", SAMPLE, "rows.npz", "--backend", "xilinx"
    done = simulated("--strict", "--", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "all 9 rows equal cpu bit for bit" in done.stdout


@pytest.fixture
def package(tmp_path):
    """The driver's folder with an input, and the accelerator's own output for that."""
    zipfile.ZipFile(SAMPLE).extractall(tmp_path)
    folder, rows = tmp_path / "deploy" / "driver", np.pad(sample_rows(20), ((0, 0), (0, 7)))
    np.save(folder / "input.npy", rows)
    with anychip.open("xilinx-sim") as device:
        return folder, device.load(tmp_path / "deploy")(rows)[0]


def test_finn_plus_driver(package):
    folder, expected = package
    done = simulated("--strict", "--", "python", "-c", PLUS, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "Wrote runtime weights of 1 layer" in done.stdout
    np.testing.assert_array_equal(np.load(folder / "output.npy"), expected)


def test_amds_driver_runs_and_its_package_imports(package, monkeypatch):
    folder, expected = package
    shapes = json.loads((folder / "settings.json").read_text())["driver_information"][
        "io_shape_dict"
    ]
    (folder / "settings.json").unlink()
    shutil.copy(OLD_FINN / "finn/qnn-data/templates/driver/driver_base.py", folder)
    source = OLD_FINN / "finn/transformation/fpgadataflow/template_driver.py"
    fields = {"PLATFORM": "zynq-iodma", "EXT_WEIGHT_NUM": 0, "NUM_INPUTS": 1, "NUM_OUTPUTS": 1}
    for side in ("INPUT", "OUTPUT"):
        letter = side[0].lower()
        fields[f"{side}_FINN_DATATYPE"] = f"[{shapes[letter + 'dt'][0]}]"
        fields[f"{side}_DMA_NAME"] = shapes[f"{letter}dma_names"]
        for form in ("normal", "folded", "packed"):
            fields[f"{side}_SHAPE_{form.upper()}"] = [tuple(shapes[f"{letter}shape_{form}"][0])]
    template = ast.parse(source.read_text()).body[-1].value.value
    (folder / "driver.py").write_text(re.sub(r"\$(\w+)\$", lambda m: str(fields[m[1]]), template))

    monkeypatch.setenv("PYTHONPATH", str(OLD_FINN))
    command = "python", "driver.py", "--bitfile", "../bitfile/finn-accel.bit", "--batchsize", "20"
    done = simulated("--strict", "--", *command, cwd=folder)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(folder / "output.npy"), expected)
    with anychip.open("xilinx-sim") as device:
        imported = device.load(shutil.make_archive(folder.parent, "zip", folder.parent))
        np.testing.assert_array_equal(imported(np.load(folder / "input.npy"))[0], expected)


@pytest.mark.parametrize(("board", "processor"), [("Pynq-Z1", "armv7l"), ("ZCU104", "aarch64")])
def test_finn_examples_can_tell_a_zynq_from_an_alveo_host(tmp_path, board, processor):
    done = simulated("--board", board, "--", "python", "-c", EXAMPLES, cwd=tmp_path)
    assert done.stdout.split() == [board, processor, platform.machine()], done.stderr


def test_a_board_with_no_overlay_passes_its_check_up(tmp_path):
    # Without that variable, the backend takes the board for a real one, and builds no model.
    command = "env", "-u", "ANYCHIP_STAND_IN", "anychip", "devices", "--check", "-b", "xilinx"
    done = simulated("--no-overlay", "--strict", "--", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no design loaded since boot" in " ".join(done.stdout.split())


def test_a_forked_childs_findings_count(tmp_path):
    write_bitfile(tmp_path)
    forking = f"import os, pynq\nif os.fork():\n    os.wait()\nelse:\n    exec({CARELESS!r})"
    (tmp_path / "forking.py").write_text(forking)
    done = simulated("--strict", "--", "python", "forking.py", cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)


def test_simulators_nest(tmp_path):
    code = (
        "import anychip\nfor name in 'ascend', 'xilinx': "
        "print(anychip.open(name).backend.target().simulated)"
    )
    done = simulated("--", "anychip", "sim", "ascend", "--", "python", "-c", code, cwd=tmp_path)
    assert done.stdout.split() == ["True", "True"], done.stderr
