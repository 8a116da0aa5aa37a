"""AscendCL's C functions in any order, with wrong handles and numbers, give an error code."""

import collections
import ctypes
import math
import os
import re
import struct

import pytest

from anychip_sim.ascend import Simulator
from anychip_sim.ascend.c import records, table
from anychip_sim.ascend.c.bridge import Bridge
from tests.anychip_sim.ascend.helpers import DOUBLE, compiled
from tests.fuzz.mutation import fuzz

NUMBERS = [0, 0, 0, 1, 1, 1, 2, 3, 16, 64, 128, 4608, -1, 2**40 + 2**31, 2**63]
# The first waits for a callback, and the others would leave nothing to call.
LEFT_OUT = {"aclrtProcessReport", "aclFinalize", "aclrtResetDevice", "aclrtDestroyContext"}
FUNCTIONS = [
    signature
    for signature in table.signatures().values()
    if signature.target not in ("native", "unmodelled") and signature.name not in LEFT_OUT
]


class Program:
    """Its pointers are null, or ones that it was given. A wild one would crash on a chip too."""

    def __init__(self, rng, paths):
        self.rng = rng
        self.paths = [ctypes.create_string_buffer(os.fsencode(path)) for path in paths]
        self.bridge = Bridge(Simulator().machine, 0)
        self.given = collections.defaultdict(list)  # by type
        self.buffers = []

    def call(self, name, *words):
        return self.bridge.handler(name)(struct.pack(f"Q{len(words)}Q", 0, *words))

    def call_at_random(self, signature):
        self.buffers.clear()
        words = [self.word_for(parameter) for parameter in signature.parameters]
        result = self.call(signature.name, *words)
        if signature.result.endswith("*") and "Create" in signature.name and result:
            self.given[signature.result].append(result)
        for parameter, word in zip(signature.parameters, words, strict=True):
            if "out" in parameter.marks and word and not result:
                kind = "model" if parameter.name == "model" else parameter.type[:-1].strip()
                self.given[kind].append(ctypes.c_uint64.from_address(word).value)
        return signature.result == "aclError" and not result

    def word_for(self, parameter):
        rng = self.rng
        kind = "model" if parameter.name == "model" else parameter.type.removeprefix("const ")
        if kind.endswith("Callback") or rng.random() < 0.05:
            return 0
        if "out" in parameter.marks or parameter.name == "value":
            return self.new_buffer()
        if kind == "char *":
            return ctypes.addressof(rng.choice(self.paths))
        if kind in ("float", "double"):
            return struct.unpack("Q", struct.pack("d", rng.choice([0, 1, 1e38, math.nan])))[0]
        if kind.endswith(("**", "_t *", "IODims *")):
            return self.new_buffer()
        if kind == "model" or records.ctype(kind) is ctypes.c_void_p:
            others = [each for key, own in self.given.items() if key[:3] == "acl" for each in own]
            is_mistaken = kind != "void *" and rng.random() < 0.05
            return rng.choice((others if is_mistaken else self.given[kind][-3:]) or [0])
        return records.ctype(kind)(rng.choice(NUMBERS)).value % 2**64

    def new_buffer(self):
        self.buffers.append(buffer := (ctypes.c_uint64 * 2**13)())
        return ctypes.addressof(buffer)


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {
        "gears.om": (DOUBLE, {"input_shape": "x:-1,64", "dynamic_batch_size": "1,2,4"}),
        "plain.om": (DOUBLE, {"input_shape": "x:1,64"}),
    }
    for name, (graph, flags) in models.items():
        os.rename(compiled(graph, **flags), name)
    return [*models, "x", "", "é\udcff", "."]


@fuzz(4)
def test_no_call_raises_in_python(paths, rng):
    program = Program(rng, paths)
    assert [program.call("aclInit", 0), program.call("aclrtSetDevice", 0)] == [0, 0]
    makers = [each for each in FUNCTIONS if re.search("Create|alloc|Load", each.name)]
    calls = [*makers * 3, *rng.choices(FUNCTIONS, k=1500)]
    return sum(map(program.call_at_random, calls)) > 100
