"""ANYCHIP_TRACE, and the events behind it."""

import json
import os
import signal
import time

import pytest

import anychip
from anychip._support import trace
from anychip._support.trace_event import Event
from anychip._support.trace_file import TraceFile
from anychip.testing import networks
from anychip.testing.pictures import encode, photo
from tests.helpers import python

FORK_AND_CRASH = """
import anychip, numpy, os, signal
def work():
    anychip.open().image(numpy.zeros((8, 8, 3), "u1")).resize(4, 4)
work()
if not os.fork():
    work(), work()
    os._exit(0)
print(os.wait()[0], flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCHIP_TRACE", str(tmp_path / "trace.json"))
    yield lambda name="trace.json": json.loads((tmp_path / name).read_bytes())["traceEvents"]
    monkeypatch.delenv("ANYCHIP_TRACE")
    trace.follow_environment()
    assert not trace.is_tracing()


def test_operations_copies_waits_and_fallbacks_are_there_by_thread(events):
    files = [encode(photo(200, 150), codec) for codec in ("jpeg", "png")]

    def files_and_then_a_wait():
        """The caller would prepare a batch itself, if it got there before the helper."""
        yield from files
        while "preprocess" not in device.stats.operations:
            time.sleep(0.01)

    with anychip.open("ascend-sim") as device:
        model = device.load(networks.classifier(), preprocess=anychip.Preprocess(64, 64))
        assert len(list(model.map(files_and_then_a_wait(), batch_size=2))) == 2
    threads = {e["tid"]: e["args"]["name"] for e in events() if e["name"] == "thread_name"}
    spans = [e for e in events() if e["ph"] == "X"]
    assert {(threads[e["tid"]], e["cat"], e["name"]) for e in spans} >= {
        *(("MainThread", "operation", name) for name in ("open", "compile", "load", "run")),
        ("anychip-map", "operation", "preprocess"),
        ("anychip-map", "fallback", "preprocess: the chip does not decode png"),
        ("anychip-map", "copy", "to the chip"),
        ("MainThread", "copy", "to the host"),
        ("MainThread", "wait", "mdl.execute_async"),
        ("MainThread", "wait", "the next batch"),
    }
    assert sum(e["cat"] == "copy" for e in spans) == device.backend.simulator.copies.total()
    (run,) = (e for e in spans if e["name"] == "run")
    for wait in (e for e in spans if e["name"] == "mdl.execute_async"):
        assert run["ts"] < wait["ts"] < wait["ts"] + wait["dur"] < run["ts"] + run["dur"]


def test_a_crash_leaves_a_whole_file_and_a_child_has_its_own(events):
    done = python("-c", FORK_AND_CRASH)
    assert done.returncode == -signal.SIGKILL, done.stderr
    for name, count in [("trace.json", 1), (f"trace.{int(done.stdout)}.json", 2)]:
        assert [each["name"] for each in events(name)].count("resize") == count


def test_each_checked_backend_keeps_its_trace(events, tmp_path):
    python("-m", "anychip", "devices", "--check", "-b", "cpu", "-b", "cpu")
    assert [each["name"] for each in events()].count("another process") == 2
    assert len(list(tmp_path.glob("trace.*.json"))) == 2


def test_a_full_disk_ends_the_trace_and_not_the_job(events, mocker, caplog):
    with anychip.open() as device:
        write, before = os.pwrite, events()
        room = os.path.getsize(os.environ["ANYCHIP_TRACE"]) + 9
        mocker.patch("os.pwrite", lambda file, data, at: write(file, data[: room - at], at))
        assert device.image(photo(8, 8)).resize(4, 4).resize(2, 2).width == 2
    assert (events(), caplog.text.count("ends here")) == (before, 1)


def test_a_wrong_path_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCHIP_TRACE", str(tmp_path / "no" / "trace.json"))
    with pytest.raises(anychip.FileError, match="Correct ANYCHIP_TRACE"):
        anychip.open()


def test_a_trace_replaces_no_file_of_another_kind(tmp_path, monkeypatch):
    (tmp_path / "labels.json").write_text('["cat"]')
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"labels.json": "not a trace", "pipe": "Name a file"}.items():
        monkeypatch.setenv("ANYCHIP_TRACE", str(tmp_path / name))
        with pytest.raises(anychip.FileError, match=message):
            anychip.open("cpu")
    assert (tmp_path / "labels.json").read_text() == '["cat"]'


def test_writers_with_one_process_number_get_a_file_each(tmp_path):
    writers = [TraceFile(str(tmp_path / "trace.json")) for _ in range(3)]
    for number, writer in enumerate(writers):
        writer.write(Event("wait", f"writer {number}", 0, 1))
    last = [json.loads(path.read_text())["traceEvents"][-1] for path in tmp_path.iterdir()]
    assert sorted(event["name"] for event in last) == ["writer 0", "writer 1", "writer 2"]
