"""Makes a simulator this process's `acl`, under `anychip sim ascend`."""

import atexit
import json
import os
import sys
import threading

from anychip_sim.ascend.simulator import Simulator
from anychip_sim.launch import Report

SETTINGS = "ANYCHIP_SIM_ASCEND"
ACL_SOURCE = f"import {__name__}\n\n{__name__}.install()\n"


def install() -> None:
    settings = json.loads(os.environ[SETTINGS])
    faults = settings.pop("faults")
    simulator = Simulator(**settings)
    for fault in faults:
        simulator.inject(fault)
    _Reporter(simulator)
    sys.modules.update(simulator.modules)


class _Reporter:
    """A finding is written at once, so that it outlives a crash. Leaks wait for the end."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        simulator.machine.log.on_new_finding = self._write
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._forked)
        self._begin()

    def _begin(self) -> None:
        self._report, self._lock, self._ended = Report(), threading.RLock(), False
        self._simulator.machine.after_call = self._first_call

    def _forked(self) -> None:
        log = self._simulator.machine.log
        log.findings = type(log.findings)()
        self._begin()

    def _first_call(self) -> None:
        self._simulator.machine.after_call = None
        if util := sys.modules.get("multiprocessing.util"):  # Its forked workers skip atexit.
            util.Finalize(None, self._end, exitpriority=-sys.maxsize)

    def _end(self) -> None:
        # Many programs free their resources in destructors, which run later still.
        self._ended, self._simulator.machine.after_call = True, self._write
        self._write()

    def _write(self) -> None:
        with self._lock:
            self._report.write(self._simulator.findings(leaks=self._ended))
