"""Makes a simulator this process's `pynq`, under `anychip sim xilinx`."""

import atexit
import json
import os
import platform
import sys

from anychip_sim.reporter import Reporter
from anychip_sim.ssh.sudo import ROOT_VARIABLE
from anychip_sim.xilinx.simulator import Simulator

SETTINGS = "ANYCHIP_SIM_XILINX"
PYNQ_SOURCE = f"import {__name__}\n\n{__name__}.install()\n"


def install() -> None:
    settings = json.loads(os.environ[SETTINGS])
    simulator = Simulator(settings["board"], settings["memory_mib"], overlay=settings["overlay"])
    simulator.machine.is_root = not settings["needs_sudo"] or ROOT_VARIABLE in os.environ
    for fault in settings["faults"]:
        simulator.inject(fault)

    def end() -> None:
        if simulator.frames and not settings["needs_sudo"]:
            print(f"Simulated {settings['board']}: {simulator.modelled()}", file=sys.stderr)

    Reporter(simulator.machine.log.findings)
    atexit.register(end)
    sys.modules.update(simulator.modules)
    # finn-examples takes any x86 machine for an Alveo card's host. `platform.machine` stays true,
    # since libraries choose their native code by it.
    platform.processor = lambda: simulator.machine.board.processor
