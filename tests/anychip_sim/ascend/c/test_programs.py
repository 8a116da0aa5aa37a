"""C and C++ programs, built and run as their authors would."""

import re
import resource
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from anychip_sim.ascend.c import toolkit
from anychip_sim.ascend.rules import RULES
from tests.anychip_sim.ascend.video_helpers import clip, frames_of, nv12
from tests.helpers import python, slow

pytestmark = pytest.mark.usefixtures("files")

PROGRAMS = Path(__file__).parent / "programs"
LINKS = ("-lascendcl", "-lacl_dvpp", "-pthread")
ONLY_IN_PYTHON = {"dangling-pointer", "early-view", "feed-type", "feed-shape", "feed-view"}
NO_FINDINGS = "Simulated Ascend310P3: no findings\n"


@pytest.fixture(scope="session")
def build(tmp_path_factory, prepared):
    folder, built = tmp_path_factory.mktemp("built"), {}

    def compile_once(name, *flags):
        if (name, flags) not in built:
            built[name, flags] = output = str(folder / f"{name}-{len(built)}")
            source = PROGRAMS / f"{name}.cpp"
            words = ("g++", "-std=c++17", "-Wall", "-Werror", *flags, source, "-o", output, *LINKS)
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("ANYCHIP_CACHE_DIR", str(folder))
                result = python("-m", "anychip", "sim", "ascend", "--", *words)
            assert result.returncode == 0, result.stderr
        return built[name, flags]

    return compile_once


def findings(summary):
    return re.findall(r"^(.*):(\d+): \[([a-z0-9-]+).*?\] (\w+):", summary, re.MULTILINE)


def check_the_clean_programs_results():
    photo = Image.open("photo.jpg")
    expected = cv2.resize(np.asarray(photo), (64, 48)).transpose(2, 0, 1)
    assert np.abs(np.fromfile("tensor.bin", "f4").reshape(3, 48, 64) - expected).mean() < 2
    luma = np.asarray(photo.convert("L"), int)
    crops = np.fromfile("crops.bin", "u1").reshape(2, 16, 32)
    assert np.abs(crops - [luma[:16, :32], luma[32:48, 64:96]]).max() <= 1
    frames = np.stack([nv12(frame) for frame in frames_of(clip())])
    np.testing.assert_array_equal(np.fromfile("frames.bin", "u1").reshape(frames.shape), frames)
    with av.open("out.h264") as written:
        again = np.stack([nv12(frame) for frame in written.decode(video=0)])
    assert np.abs(again - frames.astype(int)).mean() < 2


@pytest.mark.parametrize("flag", ["-O2", slow("-fsanitize=address")])
def test_a_clean_program_gives_right_results_and_no_finding(sim, build, flag):
    result = sim("--strict", build("clean", flag), str(len(clip())))
    assert result == (0, "done on Ascend310P3\n", NO_FINDINGS)
    check_the_clean_programs_results()


@pytest.mark.parametrize(
    "rule", [slow(r) if r == "video-stall" else r for r in RULES if r not in ONLY_IN_PYTHON]
)
def test_each_rule_names_the_c_call_and_its_line(sim, build, rule):
    source = PROGRAMS / "findings.cpp"
    lines = source.read_text().splitlines()
    start = lines.index(f'  if (rule == "{rule}") {{')
    line = next(n for n, text in enumerate(lines, 1) if n > start and text.endswith("// here"))
    options = [] if rule == "leak" else ["--ignore", "leak"]
    options += ["--soc", "Ascend310"] if rule == "missing-feature" else []
    status, _, summary = sim(*options, build("findings", "-g"), rule)
    assert status == 0, summary
    ((file, number, found, call),) = findings(summary)
    assert (file, int(number), found) == (str(source), line, rule)
    assert f"{call}(" in lines[line - 1]
    assert not re.search(r"\bacl\.\w|dvpp_malloc|set_device|memcpy_async", summary)


def test_with_no_debug_information_a_finding_names_the_function(sim, build):
    summary = sim("--ignore", "leak", build("findings", "-no-pie"), "double-free")[2]
    assert "(in main; build with -g for the line): [double-free] aclrtFree" in summary


@pytest.mark.parametrize("way", ["static", "first-call-on-a-thread"])
@pytest.mark.parametrize("flag", ["-g", slow("-fsanitize=address")])
def test_what_is_freed_late_or_elsewhere_is_no_leak(sim, build, way, flag):
    assert sim("--strict", build("lifetimes", flag), way) == (0, "freed\n", NO_FINDINGS)


def test_an_extensions_destructors_after_python_has_ended_are_no_leak(sim, build):
    library = build("lifetimes", "-shared", "-fPIC")
    script = f"import ctypes; ctypes.CDLL({library!r}).start_engine()"
    status, _, summary = sim("--strict", "python", "-c", script)
    assert (status, summary) == (0, NO_FINDINGS)


def test_leaving_by_the_back_door_hides_no_leak(sim, build):
    summary = sim(build("lifetimes", "-g"), "_exit")[2]
    assert "[leak] aclInit: no aclFinalize follows it" in summary


def test_the_program_keeps_its_own_ctrl_c_and_locale(sim, build, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child inherits "ignore".
    try:
        assert sim(build("lifetimes", "-g"), "interrupted")[0] == 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_address_sanitizer_sees_a_copy_overrun_the_programs_own_memory(sim, build):
    status, _, errors = sim(build("lifetimes", "-fsanitize=address"), "short-vector")
    assert status != 0
    assert "heap-buffer-overflow" in errors


def test_a_fault_takes_a_c_name(sim, build):
    status, _, errors = sim("--fault", "fail:aclrtCreateStream", build("lifetimes", "-g"), "static")
    assert status == 3
    assert "(aclrtCreateStream(&stream)) == 0" in errors.replace("ACL_SUCCESS", "0")


def test_a_python_with_no_shared_library_gets_a_clear_message(sim, build, monkeypatch):
    program = build("lifetimes", "-g")
    monkeypatch.setitem(sysconfig.get_config_vars(), "LDVERSION", "absent")
    status, _, errors = sim(program, "static")
    assert status == 1
    assert "has no shared library (libpython)" in errors


def test_outside_the_command_the_library_says_how_to_run(build, tmp_path):
    environment = toolkit.toolkit_environment(tmp_path)
    words = [build("lifetimes", "-g"), "static"]
    result = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "anychip sim ascend -- COMMAND" in result.stderr


CMAKE_LISTS = f"""
cmake_minimum_required(VERSION 3.10)
project(App CXX)
include_directories($ENV{{DDK_PATH}}/runtime/include/ $ENV{{INSTALL_DIR}}/acllib/include/)
link_directories($ENV{{NPU_HOST_LIB}})
find_library(DVPP acl_dvpp REQUIRED)
add_definitions(-DENABLE_DVPP_INTERFACE -std=c++17)
add_executable(main {PROGRAMS}/lifetimes.cpp)
target_link_libraries(main ascendcl ${{DVPP}} acl_cblas pthread)
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="It needs CMake.")
def test_a_cmake_project_is_configured_built_and_run_by_separate_commands(sim):
    Path("CMakeLists.txt").write_text(CMAKE_LISTS)
    for words in (("cmake", "-B", "build"), ("cmake", "--build", "build")):
        status, *output = sim(*words)
        assert status == 0, output
    assert sim("--strict", "build/main", "static") == (0, "freed\n", NO_FINDINGS)


PLAIN_C = """
#include <dlfcn.h>
#include <stdio.h>
#include <acl/acl.h>
#include <acl/ops/acl_dvpp.h>

int main(void) {
  char name[32];
  aclError (*ask)(char*, uint32_t) = dlsym(dlopen("libruntime.so", RTLD_NOW), "rtGetSocVersion");
  aclError (*start)(const char*) = dlsym(dlopen("libascendcl.so", RTLD_NOW), "aclInit");
  aclError (*end)(void) = dlsym(dlopen("libacl_dvpp.so", RTLD_NOW), "aclFinalize");
  return ask(name, sizeof name) || puts(name) < 0 || start(NULL) || end();
}
"""


def test_a_c_program_opens_the_libraries_by_name(sim):
    Path("main.c").write_text(PLAIN_C)
    assert sim("gcc", "-Wall", "-Werror", "main.c", "-ldl")[0] == 0
    assert sim("--soc", "310b4", "--strict", "./a.out")[:2] == (0, "Ascend310B4\n")


def test_a_header_that_is_not_modelled_says_so(sim):
    Path("main.c").write_text('#include "acl/dvpp/hi_dvpp.h"\n')
    status, _, errors = sim("gcc", "-c", "main.c")
    assert status == 1
    assert "does not model the second media interface" in errors


CTYPES = """\
import acl, ctypes, numpy as np
library = ctypes.CDLL("libascendcl.so")
assert (library.aclInit(None), acl.init(), acl.rt.set_device(0)) == (0, 100002, 0)
pointer = ctypes.c_void_p()
assert library.aclrtMalloc(ctypes.byref(pointer), ctypes.c_size_t(64), 0) == 0
assert acl.rt.free(pointer.value) == library.aclrtFree(pointer) == 0
acl.rt.reset_device(0), acl.finalize()

widen, narrow = library.aclFloat16ToFloat, library.aclFloatToFloat16
widen.restype, narrow.restype, narrow.argtypes = ctypes.c_float, ctypes.c_uint16, [ctypes.c_float]
halves = np.arange(1 << 16, dtype="u2").view("f2")
np.testing.assert_array_equal([widen(bits) for bits in range(1 << 16)], halves)
finite = halves[np.isfinite(halves)].astype("f4")
floats = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, finite * 1.0003, [1e9, -np.inf]])
floats = floats.astype("f4")
with np.errstate(over="ignore"):
    expected = floats.astype("f2").view("u2")
np.testing.assert_array_equal([narrow(x) for x in floats.tolist()], expected)
"""


def test_ctypes_shares_pyacls_machine_and_is_named_by_its_python_line(sim):
    Path("program.py").write_text(CTYPES)
    status, _, summary = sim("python", "program.py")
    assert status == 0, summary
    assert findings(summary) == [(f"{Path.cwd()}/program.py", "6", "double-free", "aclrtFree")]


INTERRUPTED = """
import ctypes, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
acl = ctypes.CDLL("libascendcl.so")
acl.aclInit(None)
sys.setprofile(lambda frame, *_: frame.f_code.co_name == "invoke" and signal.raise_signal(2))
try:
    acl.aclrtSetDevice(0)
    time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted", acl.aclFinalize())
"""
THREADS = """
import ctypes
from concurrent.futures import ThreadPoolExecutor
acl, size = ctypes.CDLL("libascendcl.so"), ctypes.c_size_t(64)
def work(number):
    memory, back = ctypes.c_void_p(), ctypes.create_string_buffer(64)
    codes = [acl.aclrtSetDevice(0)]
    for _ in range(100):
        codes.append(acl.aclrtMalloc(ctypes.byref(memory), size, 0))
        codes.append(acl.aclrtMemset(memory, size, number, size))
        codes += [acl.aclrtMemcpy(back, size, memory, size, 2), acl.aclrtFree(memory)]
        assert back.raw == bytes([number]) * 64
    return any([*codes, acl.aclrtResetDevice(0)])
acl.aclInit(None)
with ThreadPoolExecutor(8) as threads:
    print(any(threads.map(work, range(8))), acl.aclFinalize())
"""


@pytest.mark.parametrize(
    ("program", "output"),
    [(INTERRUPTED, "interrupted 0\n"), (THREADS, "False 0\n")],
    ids=["ctrl-c", "eight threads"],
)
def test_a_python_program_that_calls_c(sim, program, output):
    Path("program.py").write_text(program)
    assert sim("--strict", "python", "program.py") == (0, output, NO_FINDINGS)


def test_a_read_only_cache_still_gives_a_toolkit(sim, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ANYCHIP_CACHE_DIR", "file/cache")
    assert sim("sh", "-c", 'test -f "$DDK_PATH/runtime/include/acl/acl.h"')[0] == 0


def test_a_full_disk_is_explained_and_leaves_no_part_of_a_header(tmp_path, monkeypatch):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    monkeypatch.setenv("ANYCHIP_CACHE_DIR", str(cache := tmp_path / "empty cache"))
    result = python("-B", "-m", "anychip", "sim", "ascend", "--", "true", preexec_fn=limit)
    assert (result.returncode, "Set TMPDIR" in result.stderr) == (1, True)
    assert {path.suffix for path in cache.rglob("include/**/*.*")} == {".h"}
