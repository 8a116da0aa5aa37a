"""Each tutorial is followed as a reader would, and must print what its page shows.

A page's blocks mean this:

- An `sh` block is run, in one shell with the page's others. One that installs anychip is not.
- A `text` block is the output of the `sh` block before it. `...` stands for any lines.
- A `diff` block changes the file that the sentence before it names.
- Any other block is saved, if the sentence before it ends in "as `NAME`:".
"""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))
BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<text>.*?)^```", re.M | re.S)
NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
# Timings and a free port change. So does an estimated drop, which `quantize` holds to its limit.
VARIES = re.compile(r"Time for an input|Images a second|passed in|Estimated drop|127\.0\.0\.1:")
END_OF_BLOCK = "<end of block>"


def is_close(shown, real):
    """Whole numbers are equal. Others may be off by 3%, or by 3 in the last digit shown."""
    if "." not in shown:
        return float(shown) == float(real)
    last_digit = 10 ** -len(shown.partition(".")[2])
    return math.isclose(float(shown), float(real), rel_tol=0.03, abs_tol=3 * last_digit)


def same_line(shown, real):
    ours, theirs = (NUMBER.split(" ".join(line.split())) for line in (shown, real))
    if ours[::2] != theirs[::2]:
        return False
    return bool(VARIES.search(shown)) or all(map(is_close, ours[1::2], theirs[1::2]))


def same_lines(shown, real):
    if not shown:
        return not real
    if shown[0] == "...":
        return any(same_lines(shown[1:], real[start:]) for start in range(len(real) + 1))
    return bool(real) and same_line(shown[0], real[0]) and same_lines(shown[1:], real[1:])


def patched(text, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert text.count(old) == 1, diff
    return text.replace(old, new)


@contextlib.contextmanager
def shell(folder, programs):
    """It gives a function that runs commands, and returns all that they print."""
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.Popen(
        ["timeout", "900", "bash", "-e"],
        cwd=folder,
        env=os.environ | {"PATH": path, "COLUMNS": "200", "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )

    def run(commands):
        # A command must not read the shell's input, and a background job must not outlive it.
        stop = "trap 'kill $(jobs -p) 2>/dev/null' EXIT"
        script = f"{stop}\n{{\n{commands}}} </dev/null\necho '{END_OF_BLOCK}'"
        print(script, file=process.stdin, flush=True)
        lines = []
        for line in process.stdout:
            if line.strip() == END_OF_BLOCK:
                return "".join(lines).replace(str(folder), "/home/me")
            lines.append(line)
        pytest.fail(f"This failed:\n{commands}\n{''.join(lines)}", pytrace=False)

    with process:
        try:
            yield run
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def follow(page, folder, programs=Path(sys.executable).parent):
    """Returns how many of the page's outputs it checked."""
    checked, output = 0, None
    with shell(folder, programs) as run:
        for block in BLOCK.finditer(page):
            file, kind, text = block.groups()
            if kind == "sh" and not text.startswith("pip install"):
                output = run(text)
            elif kind == "text":
                is_same = same_lines(text.splitlines(), output.splitlines())
                assert is_same, f"The page shows:\n{text}\nThe real output is:\n{output}"
                checked += 1
            elif kind == "diff":
                (folder / file).write_text(patched((folder / file).read_text(), text))
            elif file:
                (folder / file).write_text(text)
            else:
                assert kind != "python", f"This is never saved:\n{text}"
    return checked


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_prints_what_it_shows(page, tmp_path):
    assert follow(page.read_text(), tmp_path) >= 4


@pytest.mark.parametrize(
    ("shown", "passes"),
    [
        ("cat 0.90 in 9 frames\n2 passed in 0.1s", True),
        ("cat   0.91 in 9 frames\n...", True),
        ("...\n2 passed in 70.5s", True),
        ("dog 0.90 in 9 frames\n...", False),
        ("cat 0.80 in 9 frames\n...", False),
        ("cat 0.90 in 8 frames\n...", False),
        ("cat 0.90 in 9 frames", False),
        ("...\nmore", False),
    ],
)
def test_only_timings_and_last_digits_may_differ(shown, passes, tmp_path):
    page = (
        "Save this as `a.txt`:\n\n```ini\ncat 0.90 in 9 frames\n```\n"
        f"```sh\ncat a.txt\necho 2 passed in 0.1s\n```\n```text\n{shown}\n```\n"
    )
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="real output"):
        assert follow(page, tmp_path) == 1


def test_a_command_that_fails_is_a_failure(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="This failed"):
        follow("```sh\nsleep 100 &\nfalse\ntrue\n```\n", tmp_path)
