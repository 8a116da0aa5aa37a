"""What has been found so far, each at the program's own line."""

import os
import sys

import numpy as np

from anychip_sim.findings import Call, Finding, Findings, Rule

_NOT_THE_PROGRAM = tuple(os.path.dirname(file) + os.sep for file in (__file__, np.__file__))


def call(name: str) -> Call:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_PROGRAM):
        frame = frame.f_back
    return Call(name, frame.f_code.co_filename, frame.f_lineno)


class Log:
    def __init__(self) -> None:
        self.findings = Findings()

    def note(self, rule: Rule, where: Call, detail: str) -> None:
        self.findings.add(Finding.of(rule, where, detail))
