"""The worker's packing of weights, beside FINN's own, in FINN's Python."""

import subprocess
from pathlib import Path

from anychip_xilinx.finn import locate

WORKER = Path(locate.__file__).with_name("worker")
COMPARISON = """
import itertools, sys
import numpy as np
from qonnx.core.datatype import DataType

sys.path.append(sys.argv[1])
import hex_words

own, hex_words.finns_own = hex_words.finns_own, None  # Falling back to it would prove nothing.
rng, count = np.random.default_rng(0), 0
names = ["BIPOLAR", "BINARY", "TERNARY"]
names += [f"{sign}INT{bits}" for sign in ("", "U") for bits in (2, 3, 4, 7, 8, 9, 16, 23)]
for name, lanes, spare, reverse in itertools.product(names, (1, 3, 8, 37), (0, 12), (False, True)):
    datatype = DataType[name]
    ends = datatype.min(), datatype.max()
    values = rng.integers(*ends, (*rng.integers(1, 3, rng.integers(2)), 4, lanes), endpoint=True)
    values[..., 0, :], values[..., 1, :] = ends
    if name == "BIPOLAR":
        values[values == 0] = 1
    width = -(-lanes * datatype.bitwidth() // 4) * 4 + spare
    arguments = values.astype(np.float32), datatype, width, reverse, str(rng.choice(["", "0x"]))
    actual, expected = hex_words.pack(*arguments), own(*arguments)
    assert actual.tolist() == expected.tolist(), (arguments, actual, expected)
    count += 1

hex_words.finns_own = own


def outcome(pack, values, name, width):
    try:
        return pack(np.array([values], np.float32), DataType[name], width).tolist()
    except Exception as error:
        return type(error), str(error)


# Floats, a value that the type lacks, a word that is too narrow, and one of less than a digit.
unusual = ([0.5], "FLOAT32", 32), ([2], "INT2", 4), ([1, 1], "INT8", 8), ([1], "BINARY", 1)
for case in unusual:
    assert outcome(hex_words.pack, *case) == outcome(own, *case), case
    count += 1
print(count)
"""


def test_words_equal_finns_own(tmp_path):
    done = subprocess.run(
        [*locate.python(), "-B", "-c", COMPARISON, WORKER],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=locate.environment(),
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-1] == "308"
