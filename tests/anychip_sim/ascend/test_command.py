"""`anychip sim ascend`. One test starts it as users do; the rest save that half second."""

import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest

from tests.anychip_sim.ascend.helpers import DOUBLE, atc_arguments, compiled
from tests.helpers import python

pytestmark = pytest.mark.usefixtures("folder")

START = "import acl\nacl.init()\nacl.rt.set_device(0)\n"
END = "acl.rt.reset_device(0)\nacl.finalize()\n"
LEAKY = f"{START}acl.rt.malloc(64, 0)\n{END}"


def program(text):
    Path("program.py").write_text(textwrap.dedent(text))
    return "python", "program.py"


def places(summary):
    found = re.findall(r"^.*program\.py:(\d+): \[(.*?)\]", summary, re.MULTILINE)
    return sorted((int(line), rule) for line, rule in found)


def test_the_run_goes_on_and_ends_with_a_summary_on_standard_error():
    result = python("-m", "anychip", "sim", "ascend", "--", *program(f"{LEAKY}print('done')"))
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert result.stderr.splitlines() == [
        f"{Path.cwd()}/program.py:4: [leak] acl.rt.malloc: "
        "the 64-byte buffer that it made was never freed",
        "    What a program makes, it frees.",
        "Simulated Ascend310P3: 1 finding",
    ]


@pytest.mark.parametrize(
    ("options", "ending", "status", "count"),
    [
        ("--strict", "", 1, "1 finding"),
        ("--strict --ignore LEAK", "", 0, "no findings"),
        ("--strict --ignore overrun", "raise SystemExit(7)", 7, "1 finding"),
    ],
)
def test_strict_fails_a_run_with_findings(sim, options, ending, status, count):
    code, _, err = sim(*options.split(), "--", *program(LEAKY + ending))
    assert (code, err.splitlines()[-1]) == (status, f"Simulated Ascend310P3: {count}")


@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 3", 3), ("kill $$", 143)])
def test_the_commands_status_passes_through(sim, script, status):
    assert sim("--strict", "sh", "-c", script) == (
        status,
        "",
        "Simulated Ascend310P3: no findings\n",
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "Missing argument"),
        ("--soc 950 true", 2, "'950' is not a simulated chip"),
        ("--fault crash true", 2, "'crash' is not a fault"),
        ("--fault fail:rt.maloc true", 2, "rt.maloc is not a simulated call"),
        ("--ignore leek true", 2, "'leek' is not one of"),
        ("--memory 0 true", 2, "--memory"),
        ("./missing", 127, "cannot run ./missing"),
    ],
)
def test_mistakes_are_named(sim, words, status, message):
    code, out, err = sim(*words.split())
    assert (code, out) == (status, "")
    assert message in err


def test_options_reach_a_program_that_knows_nothing_of_anychip(sim):
    text = f"""{START}import sys, acl.rt
from acl import media
from acl.rt import get_run_mode
print("anychip" in sys.modules, media is acl.media, sys.argv[1:])
print(acl.get_soc_name(), get_run_mode(), acl.rt.get_device_count(), acl.rt.get_mem_info(0)[1])
print([acl.rt.synchronize_device() for _ in range(3)], acl.rt.malloc(1, 0))
{END}"""
    options = "--soc 310b4 --run-mode device --devices 2 --memory 1 --fault oom:rt.malloc"
    fault = "--fault=fail:rt.synchronize_device:2=5"
    assert sim(*options.split(), fault, *program(text), "--strict") == (
        0,
        "False True ['--strict']\nAscend310B4 (0, 0) (2, 0) 1048576\n[0, 5, 0] (0, 207001)\n",
        "Simulated Ascend310B4: no findings\n",
    )


def test_children_report_too_and_each_finding_once(sim):
    text = """\
        import multiprocessing, subprocess, sys
        import acl

        def leak():
            acl.media.dvpp_create_pic_desc()

        def borrow():
            acl.rt.synchronize_device()

        def run(method, target):
            child = multiprocessing.get_context(method).Process(target=target)
            child.start()
            child.join()

        if __name__ == "__main__":
            run("fork", leak)
            acl.init(), acl.rt.set_device(0)
            acl.rt.free(0)
            run("fork", borrow)
            run("spawn", leak)
            subprocess.run([sys.executable, "-c", "import program; program.leak()"])
            acl.rt.reset_device(0), acl.finalize()
    """
    code, _, err = sim(*program(text))
    assert places(err) == [(5, "leak, 3 times"), (8, "forked, assumed"), (18, "bad-argument")]
    assert (code, err.splitlines()[-1]) == (0, "Simulated Ascend310P3: 3 findings")


def test_what_is_freed_at_exit_is_no_leak(sim):
    text = """\
        import atexit
        atexit.register(lambda: acl.rt.free(address))
        import acl

        class Resource:
            def __init__(self):
                acl.init(), acl.rt.set_device(0)
                self.stream, _ = acl.rt.create_stream()
                self.itself = self

            def __del__(self):
                print(acl.rt.destroy_stream(self.stream), acl.rt.reset_device(0), acl.finalize())

        resource = Resource()
        address, _ = acl.rt.malloc(64, 0)
    """
    assert sim("--strict", *program(text)) == (0, "0 0 0\n", "Simulated Ascend310P3: no findings\n")


def test_findings_survive_a_crash(sim):
    text = f"{START}acl.rt.free(0)\nimport os\nos.kill(os.getpid(), {signal.SIGKILL:d})"
    code, _, err = sim(*program(text))
    assert (code, places(err)) == (128 + signal.SIGKILL, [(4, "bad-argument")])


def test_atc_is_on_the_path_whatever_the_folder_holds(sim, rig):
    Path("onnx.py").write_text("raise SystemExit('the wrong onnx')")
    code, out, _ = sim("atc", *atc_arguments(DOUBLE, input_shape="x:1,64"))
    assert (code, "ATC run success" in out) == (0, True)
    assert rig.mdl.load_from_file("model.om")[1] == 0
    code, out, _ = sim("sh", "-c", "atc --framework=5")
    assert (code, "E10004" in out) == (255, True)


def test_the_users_own_module_path_is_kept(sim, monkeypatch):
    Path("mine").mkdir()
    Path("mine/helper.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", "mine")
    assert sim(sys.executable, "-c", "import helper")[:2] == (0, "mine\n")


@pytest.mark.parametrize("name", ["acl", "acl.rt", "ais_bench.infer.interface", "aclruntime"])
def test_find_spec_works_before_and_after_an_import(sim, name):
    text = f"from importlib.util import find_spec\nfor _ in 'ab':\n assert find_spec({name!r})\n"
    assert sim(*program(f"{text} import {name}"))[0] == 0


HOLDER = """
import acl

class Holder:
    def __init__(self):
        acl.init(), acl.rt.set_device(0)
        self.pointer, _ = acl.rt.malloc(64, 0)
        self.stream, _ = acl.rt.create_stream()
        self.model, _ = acl.mdl.load_from_file("model.om")
        self.image = acl.media.dvpp_create_pic_desc()

    def __del__(self):
        acl.rt.synchronize_stream(self.stream), acl.rt.destroy_stream(self.stream)
        acl.mdl.unload(self.model), acl.media.dvpp_destroy_pic_desc(self.image)
        acl.rt.free(self.pointer), acl.rt.reset_device(0), acl.finalize()

holder = Holder()
holder.cycle = holder
"""
SESSION = """
from ais_bench.infer.interface import InferSession

class Backend:
    def __del__(self):
        self.model.free_resource()

backend = Backend()
backend.model = InferSession(0, "model.om")

# As when an extension such as torch holds them: Python then empties the modules, newest first.
import ctypes, sys
for module in list(sys.modules.values()):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
"""


@pytest.mark.parametrize("text", [HOLDER, SESSION], ids=["acl", "ais_bench"])
def test_a_destructor_at_exit_frees_in_time(sim, text):
    compiled(DOUBLE, input_shape="x:1,64")
    assert sim("--strict", *program(text))[::2] == (0, "Simulated Ascend310P3: no findings\n")


@pytest.mark.parametrize(
    "text",
    [
        f"{LEAKY}import os; os._exit(0)",
        f"from multiprocessing import Pool\nwith Pool(1) as pool: pool.map(exec, [{LEAKY!r}])",
    ],
    ids=["os._exit", "a pool's worker"],
)
def test_no_way_of_ending_hides_a_leak(sim, text):
    status, _, summary = sim("--strict", *program(text))
    assert status == 1
    assert "[leak] acl.rt.malloc" in summary


def test_a_full_disk_under_the_report_is_an_error_and_no_crash(sim):
    """A page past a file's end fails as one that a full disk cannot give."""
    status, _, errors = sim(
        *program("""
        import acl, mmap, os, pathlib
        acl.init()
        acl.rt.set_device(0)
        folder = pathlib.Path(os.environ["ANYCHIP_SIM_REPORTS"])
        (tallies,) = folder.glob("*.tallies")
        os.truncate(tallies, 3 * mmap.PAGESIZE)
        for _ in range(mmap.PAGESIZE):
            acl.rt.malloc(64, 0)
        """)
    )
    assert status == 1
    assert "The disk has no room for the simulator's report" in errors


def test_the_benchmark_command_of_ais_bench_says_that_it_is_not_modelled(sim):
    status, _, errors = sim("python", "-m", "ais_bench", "--model", "model.om")
    assert status == 1
    assert "does not model this command" in errors


@pytest.mark.parametrize("chip", ["310B4", "910B3"])
def test_npu_smi_shows_the_chips(sim, chip):
    options = ("--soc", chip, "--devices", "2", "--memory", "8000", "npu-smi", "info")
    status, table, _ = sim(*options)
    assert status == 0
    assert len({len(line) for line in table.splitlines()}) == 1
    assert re.findall(r"^\| (\d) +(\w+) +\| OK", table, re.MULTILINE) == [("0", chip), ("1", chip)]
    assert table.count("/ 8000") == 2
    assert ("HBM" in table) == (chip == "910B3")
    assert re.search(r"Total Count +: 2", sim(*options, "-l")[1])
    assert f"Ascend {chip}" in sim(*options, "-m")[1]
    assert sim(*options, "watch")[0] == 1
