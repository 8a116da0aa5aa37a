"""Makes a simulator this process's `acl`, under `anychip sim ascend`."""

import json
import os
import sys

from anychip_sim.ascend.simulator import Simulator
from anychip_sim.reporter import Reporter

SETTINGS = "ANYCHIP_SIM_ASCEND"
ACL_SOURCE = f"import {__name__}\n\n{__name__}.install()\n"


def install() -> None:
    settings = json.loads(os.environ[SETTINGS])
    faults = settings.pop("faults")
    simulator = Simulator(**settings)
    for fault in faults:
        simulator.inject(fault)
    machine = simulator.machine
    machine.after_call = Reporter(machine.log.findings, simulator.findings).after_call
    sys.modules.update(simulator.modules)
