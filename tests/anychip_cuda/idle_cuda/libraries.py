"""Builds the libraries that the CUDA provider wants, with every call that it makes."""

import mmap
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ANSWERS = Path(__file__).with_name("answers.c")
DRIVER, CUDNN, CURAND = "libcuda.so.1", "libcudnn.so.9", "libcurand.so.10"


def build(provider, folder):
    """Returns the libraries' paths."""
    paths = []
    for library, calls in calls_of(provider).items():
        source, exports = folder / f"{library}.c", folder / f"{library}.map"
        # A weak definition gives way to the one in answers.c.
        lines = [f"__attribute__((weak)) int {call}(void) {{ return 0; }}\n" for call in calls]
        source.write_text("".join(lines))
        exported = "".join(f"{call}; " for call in calls) or "unused;"
        exports.write_text(f"{library} {{ global: {exported} local: *; }};")
        linking = f"-Wl,-soname={library},--version-script={exports}"
        paths.append(folder / library)
        command = ["cc", "-shared", "-fPIC", linking, "-o", paths[-1], source, ANSWERS]
        subprocess.run(command, check=True)
    return paths


def calls_of(provider):
    """By library. A symbol's version is its library's name. The driver's symbols have none."""
    calls = defaultdict(list, {CURAND: []})
    imports = subprocess.check_output(["nm", "--dynamic", "--undefined-only", provider], text=True)
    for call, library in re.findall(r" (_*cu\w+)(?:@(\S+))?$", imports, re.MULTILINE):
        calls[library or DRIVER].append(call)
    # The provider looks cuDNN's calls up by name as it runs, so they are only among its strings.
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        names = re.findall(rb"cudnn[A-Z]\w+(?=\0)", data)
    calls[CUDNN] = sorted({name.decode() for name in names})
    return calls
