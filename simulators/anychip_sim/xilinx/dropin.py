"""Makes a simulator this process's `pynq`, under `anychip sim xilinx`."""

import atexit
import json
import os
import sys

from anychip_sim.launch import Report
from anychip_sim.sudo import ROOT_VARIABLE
from anychip_sim.xilinx.simulator import Simulator

SETTINGS = "ANYCHIP_SIM_XILINX"
PYNQ_SOURCE = f"import {__name__}\n\n{__name__}.install()\n"


def install() -> None:
    settings = json.loads(os.environ[SETTINGS])
    simulator, report = Simulator(settings["board"], settings["memory_mib"]), Report()
    simulator.machine.is_root = not settings["needs_sudo"] or ROOT_VARIABLE in os.environ
    for fault in settings["faults"]:
        simulator.inject(fault)

    def end() -> None:
        report.write(simulator.findings())
        if simulator.frames and not settings["needs_sudo"]:
            print(f"Simulated {settings['board']}: {simulator.modelled()}", file=sys.stderr)

    # A finding is written at once, so that it outlives a hang or a crash.
    simulator.machine.log.on_new_finding = lambda: report.write(simulator.findings(final=False))
    atexit.register(end)
    sys.modules.update(simulator.modules)
