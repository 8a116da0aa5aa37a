"""Takes a process's findings to the command that started it.

A process may end by `os._exit` or a signal, and may free things in its last destructor. So nothing
is left to do at its end: the report is two files that are always up to date. One has a line of JSON
for each place of the program. The other has a tally for each finding and each thing not yet freed.
"""

import errno
import fcntl
import json
import mmap
import os
import pathlib
import struct
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import attrs

from anychip_sim.findings import Call, Finding, Findings, Rule

REPORTS = "ANYCHIP_SIM_REPORTS"
SIZE = "{size}"  # In a leak's detail, it stands for the thing's size.
# After a process's id, it says that native code made calls once Python had ended, which were lost.
_LATE_CALLS = ".late"

_TALLY = struct.Struct("qqq")  # the place's line number, a count and a size
_MOST_TALLIES = 1 << 22  # The file is sparse.
_NOWHERE = -1


class Reporter:
    _tallies: mmap.mmap | None
    _path: str  # of the report, less a suffix

    def __init__(self, findings: Findings) -> None:
        self._folder = os.environ[REPORTS]
        self._findings = findings
        findings.on_add = self._count
        os.register_at_fork(after_in_child=self._forked)
        self._begin()

    def hold(self, rule: Rule, call: Call, detail: str, size: int) -> int:
        """Record a leak, which `release` takes back by the number that this returns."""
        with self._lock:
            line = self._lines.get((call, detail))
            if line is None:
                line = self._describe(Finding.of(rule, call, detail), is_leak=True)
                self._lines[call, detail] = line
            slot = self._free_slots.pop() if self._free_slots else self._new_slot()
            self._write(slot, line, 1, size)
            return slot

    def release(self, slot: int) -> None:
        with self._lock:
            self._write(slot, _NOWHERE, 0, 0)
            self._free_slots.append(slot)

    def _count(self, finding: Finding) -> None:
        with self._lock:
            if finding.place not in self._counted:
                line = self._describe(finding, is_leak=False)
                self._counted[finding.place] = self._new_slot(), line
            self._write(*self._counted[finding.place], finding.count, 0)

    def _describe(self, finding: Finding, is_leak: bool) -> int:
        text = json.dumps({**attrs.asdict(finding), "is_leak": is_leak})
        if self._path:
            try:  # Python may be so near its end that the built-in `open` is gone.
                file = os.open(f"{self._path}.places", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            except FileNotFoundError:  # This process has outlived the command.
                self._tallies = None
            else:
                os.write(file, f"{text}\n".encode())
                os.close(file)
        self._line_count += 1
        return self._line_count

    def _new_slot(self) -> int:
        slot = self._slot_count
        last_byte = (slot + 1) * _TALLY.size - 1
        if self._tallies and slot < _MOST_TALLIES and last_byte % mmap.PAGESIZE < _TALLY.size:
            _take_page(self._tallies, last_byte)
        self._slot_count += 1
        return slot

    def _write(self, slot: int, line: int, count: int, size: int) -> None:
        if self._tallies and slot < _MOST_TALLIES:
            _TALLY.pack_into(self._tallies, slot * _TALLY.size, line, count, size)

    def _begin(self) -> None:
        self._lock = threading.RLock()
        self._lines: dict[tuple[Call, str], int] = {}
        self._counted: dict[object, tuple[int, int]] = {}
        self._free_slots: list[int] = []
        self._line_count = self._slot_count = 0
        self._tallies = None
        self._path = ""
        try:
            file, name = tempfile.mkstemp(".tallies", f"{os.getpid()}-", self._folder)
        except FileNotFoundError:
            return
        self._path = name.removesuffix(".tallies")
        os.ftruncate(file, _MOST_TALLIES * _TALLY.size)
        self._tallies = mmap.mmap(file, 0)
        fcntl.lockf(file, fcntl.LOCK_EX)  # The system lifts it when this process ends.

    def _forked(self) -> None:
        self._findings.clear()
        self._begin()


def _take_page(tallies: mmap.mmap, offset: int) -> None:
    """On a full disk, our own store to a new page is a SIGBUS. The system's is an error."""
    zeros = os.open("/dev/zero", os.O_RDONLY)
    try:
        os.readv(zeros, [memoryview(tallies)[offset : offset + 1]])
    except OSError as error:
        advice = "The disk has no room for the simulator's report. Set TMPDIR to another folder"
        raise OSError(errno.ENOSPC, advice) from error
    finally:
        os.close(zeros)


def read_reports(folder: pathlib.Path, leaks: bool) -> Iterator[Finding]:
    """A process that still runs has leaked nothing yet."""
    for path in sorted(folder.glob("*.places")):
        # The last line is empty, or is being written.
        places = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        has_late_calls = (folder / (path.name.partition("-")[0] + _LATE_CALLS)).exists()
        with path.with_suffix(".tallies").open("r+b") as file:
            judges_leaks = leaks and _has_ended(file.fileno())
            tallies = sorted(_used_tallies(file.fileno()), key=lambda tally: tally[0])
        found = [
            _finding(places[line - 1], count, size)
            for line, count, size in tallies
            if count and line <= len(places)
        ]
        yield from (finding for finding, is_leak in found if not is_leak)
        for finding, is_leak in found:
            if is_leak and judges_leaks and not (has_late_calls and finding.is_native):
                yield finding


def _has_ended(tallies: int) -> bool:
    try:
        fcntl.lockf(tallies, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _used_tallies(file: int) -> Iterator[tuple[int, int, int]]:
    while chunk := os.read(file, 4096 * _TALLY.size):
        for tally in _TALLY.iter_unpack(chunk):
            if not tally[0]:
                return
            yield tally


def _finding(place: dict[str, Any], count: int, size: int) -> tuple[Finding, bool]:
    fields = {**place, "count": count}
    is_leak = fields.pop("is_leak")
    if is_leak:
        fields["detail"] = fields["detail"].replace(SIZE, f"{size:,}")
    return Finding(**fields), is_leak
