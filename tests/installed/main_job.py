"""What a new user does first, with only the base install. `make test-wheel` runs it."""

import json
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

import numpy as np
import onnx

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo

FRAMEWORKS = ("torch", "tensorflow", "keras", "chainer", "triton", "cv2", "pytest")


def command(*words, status=0):
    program = Path(sys.executable).with_name("anychip")
    done = subprocess.run([program, *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def check_the_installed_files():
    assert Path(anychip.__file__).is_relative_to(sys.prefix), anychip.__file__
    assert not [name for name in FRAMEWORKS if util.find_spec(name)]
    assert "Tag: cp311-abi3-" in metadata.distribution("anychip").read_text("WHEEL")
    files = {str(file) for file in metadata.files("anychip")}
    packages = "anychip/data", "anychip_cpu", "anychip_xilinx", "anychip_sim/xilinx"
    natives = {f"{name}/_native.abi3.so" for name in packages}
    assert natives | {"anychip/py.typed", "anychip_xilinx/board/run.sh"} <= files
    assert not [file for file in files if file.startswith(("tests/", "benchmarks/", "examples/"))]
    for entry in metadata.distribution("anychip").entry_points:
        if entry.group in ("anychip.backends", "anychip.commands"):
            entry.load()


def check_the_main_job(backend):
    command("compile", "net.onnx", "-o", "net.anychip", "--preprocess", "net.yaml", "-b", backend)
    (result,) = json.loads(command("run", "net.anychip", "a.jpg", "--json", "-b", backend).stdout)
    (output,) = result["outputs"].values()
    with anychip.open("cpu") as device:
        tensor = np.asarray(device.preprocess(["a.jpg"], "net.yaml"))
    np.testing.assert_allclose(output["values"], networks.classify(tensor), atol=0.05)


def check_a_cpp_program():
    Path("main.cpp").write_text(
        '#include "acl/acl.h"\nint main() { return aclInit(nullptr) || aclFinalize(); }\n'
    )
    command("sim", "ascend", "--strict", "--", "sh", "-c", "g++ main.cpp -lascendcl && ./a.out")


def main():
    check_the_installed_files()
    onnx.save(networks.classifier(), "net.onnx")
    anychip.Preprocess(networks.SIDE, networks.SIDE, "letterbox").save("net.yaml")
    Path("a.jpg").write_bytes(encode(photo(320, 240), "jpeg"))
    for backend in ("cpu", "ascend-sim"):
        check_the_main_job(backend)
    if sys.platform == "linux":
        check_a_cpp_program()
    assert "pip install" in command("run", "net.anychip", "a.jpg", "-b", "cuda", status=1).stderr
    print(f"The installed anychip ran on cpu and ascend-sim, on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    main()
