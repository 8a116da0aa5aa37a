"""The driver that a build generates runs on the simulated board, unmodified."""

import zipfile

import numpy as np

import anychip
from tests.anychip_xilinx.finn.models import raw_streams, two_headed
from tests.helpers import python

PROGRAM = """
import json, numpy as np
from finn_plus_driver.overlays.dma import FINNDMAOverlay
keys = json.load(open("settings.json"))["driver_information"]
accelerator = FINNDMAOverlay("../bitfile/finn-accel.bit", batch_size=20, **keys)
np.savez("outputs.npz", *accelerator.execute(np.load("input.npy")))
"""


def test_finn_plus_driver_gives_both_outputs(tmp_path):
    bundle = anychip.compile(two_headed(), backend="xilinx-sim", target_fps=200_000)
    bundle.save(tmp_path / "design.anychip")
    zipfile.ZipFile(tmp_path / "design.anychip").extractall(tmp_path)
    folder, (codes, expected) = tmp_path / "deploy" / "driver", raw_streams(20)
    np.save(folder / "input.npy", codes)
    command = "sim", "xilinx", "--strict", "--", "python", "-c", PROGRAM
    done = python("-m", "anychip", *command, cwd=folder)
    assert done.returncode == 0, done.stderr
    with np.load(folder / "outputs.npz") as outputs:
        for actual, wanted in zip(outputs.values(), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
