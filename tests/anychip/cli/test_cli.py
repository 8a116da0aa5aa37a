import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import anychip
from anychip.cli import main
from anychip.testing import networks, oracles
from anychip.testing.pictures import encode, photo
from tests.helpers import largest_error, python

MEANS = """(float[N, 3, 8, 8] image) => (float[N, 3] means) {
    means = ReduceMean <axes = [2, 3], keepdims = 0> (image)
}"""
COLOURS = {
    "photos/a [red].PNG": (9, 2, 2),
    "photos/more/b.bmp": (2, 9, 2),
    "photos/more/é.png": (2, 2, 9),
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    for name, colour in COLOURS.items():
        Path(name).write_bytes(encode(np.full((20, 30, 3), colour, np.uint8), name[-3:]))
    for stray in ("notes.txt", "._a.png"):
        Path("photos", stray).write_text("not a photo")
    onnx.save(networks.parse(MEANS), "model.onnx")
    Path("recipe.yaml").write_text("width: 8\nheight: 8\nscale: 1\n")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    anychip.compile("model.onnx", preprocess="recipe.yaml").save("model.anychip")


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_run_prints_top_classes_for_a_folder():
    result = run("run model.onnx photos --preprocess recipe.yaml --labels labels.txt --top 1")
    lines = ["red [0]", "green [1]", "blue [2]"]
    assert result.stdout == "".join(
        f"{n}\n   99.82%  {x}\n" for n, x in zip(COLOURS, lines, strict=True)
    )
    assert result.stderr == ""


def test_run_reports_a_bad_file_and_goes_on():
    Path("cut.npy").write_bytes(b"")
    np.save("pixels.npy", np.full((5, 5, 3), 7, np.uint8))
    result = run(
        "run model.anychip photos/notes.txt cut.npy pixels.npy photos/more/b.bmp --json", 1
    )
    text, cut, pixels, green = json.loads(result.stdout)
    assert "notes.txt is not a JPEG" in text["error"]
    assert "Cannot read cut.npy" in cut["error"]
    assert pixels["outputs"]["means"] == {"shape": [1, 3], "dtype": "float32", "values": [[7] * 3]}
    assert green["geometry"]["source_size"] == [30, 20]
    assert result.stderr.count("Error: ") == 2


def test_run_takes_arrays():
    onnx.save(networks.sum_and_product(), "two.onnx")
    np.savez("pair.npz", b=np.float32([[1, 2, 3, np.inf]]), a=np.ones(4, "f4"))
    (record,) = json.loads(run("run two.onnx pair.npz --json").stdout)
    assert record["outputs"]["sum"]["values"] == [[2, 3, 4, None]]
    np.save(
        "batch.npy", np.broadcast_to(np.eye(3, dtype="f4")[[2, 0], :, None, None], (2, 3, 8, 8))
    )
    (record,) = json.loads(run("run model.onnx batch.npy --labels labels.txt --json").stdout)
    assert [row["top"][0]["label"] for row in record["rows"]] == ["blue", "red"]
    assert "means: float32[2, 3] [0. 0. 1. 1. 0. 0.]" in run("run model.onnx batch.npy").stdout


def test_run_never_unpickles():
    np.save("objects.npy", np.array([{}]))
    assert "no array of numbers" in run("run model.onnx objects.npy", 1).stderr


def test_a_name_cannot_steer_the_terminal():
    Path("photos/more/b.bmp").rename("\x1b[2J.bmp")
    assert run(["run", "model.anychip", "\x1b[2J.bmp"]).stdout.startswith("\\x1b[2J.bmp\n")


def test_the_progress_bar_goes_to_the_terminal_and_results_to_the_pipe():
    ours, terminal = pty.openpty()
    command = [sys.executable, "-m", "anychip", "run", "model.anychip", "photos", "--json"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            shown += chunk
    assert b"3/3" in shown
    assert [record["source"] for record in json.loads(done.stdout)] == list(COLOURS)


def test_inspect_lists_only_the_first_of_many_names():
    wide = networks.parse("(float[N, 25] x) => (float[N, 25] y) { y = Relu(x) }")
    anychip.compile(wide).with_class_names([f"c{n}" for n in range(25)]).save("wide.anychip")
    assert "c8, c9, and 15 more" in run("inspect wide.anychip").stdout
    assert '"c24"' in run("inspect wide.anychip --json").stdout


def test_compile_and_inspect():
    options = "--preprocess recipe.yaml -O source=false -O optimization=none"
    run(f"compile model.onnx -o new.anychip {options}")
    manifest = json.loads(run("inspect new.anychip --json").stdout)
    assert (manifest["options"], manifest["source"]) == ({"optimization": "none"}, [])
    text = run("inspect new.anychip").stdout
    assert "image: float32[N, 3, 8, 8]\n" in text
    assert "width=8" in text


def test_image():
    pixels = photo(100, 80)
    Path("in.png").write_bytes(encode(pixels, "png"))
    letterbox = anychip.Preprocess(50, 60, "letterbox", fill=(1, 2, 3))
    for options, expected in {
        "": pixels,
        "--crop 3,4,50x40": pixels[4:44, 3:53],
        "--resize 30X20 --filter bicubic --antialias": oracles.resize(
            pixels, 30, 20, "bicubic", True
        ),
        "--letterbox 50x60 --fill 1,2,3": oracles.levels(pixels, letterbox),
        "--letterbox 50x60 --align top-left": oracles.levels(
            pixels, anychip.Preprocess(50, 60, "letterbox", align="top-left")
        ),
    }.items():
        run(f"image in.png out.png {options}")
        assert largest_error(oracles.decode(Path("out.png").read_bytes()), expected) <= 1


def test_devices_says_why_a_backend_is_unavailable(plugin):
    devices = {device["name"]: device for device in json.loads(run("devices --json").stdout)}
    assert [devices[name]["available"] for name in ("cpu", "toy", "broken")] == [True, True, False]
    assert "no_such_vendor_module" in run("devices").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run model.anychip photos --backend cpuu", 2, "Did you mean 'cpu'"),
        ("run model.onnx photos", 2, "--preprocess"),
        ("run model.anychip photos --labels recipe.yaml", 1, "recipe.yaml"),
        ("run model.anychip photos --labels photos/notes.txt --json", 2, "1 labels"),
        ("run absent.onnx photos", 1, "absent.onnx"),
        ("compile model.onnx -o x -O colour", 2, "key=value"),
        ("compile model.onnx -o x -O backend=cpu", 2, "not a compile option"),
        ("compile model.onnx -o absent/x", 1, "Cannot write absent/x"),
        ("compile model.onnx -o ./model.onnx", 1, "would replace"),
        ("inspect model.onnx", 1, "not a bundle"),
        ("image photos/more/b.bmp o.png --resize 30", 2, "WxH"),
        ("image photos/more/b.bmp o.png --crop 20,0,20x20", 2, "outside"),
        ("image photos/more/b.bmp o.png --resize 3x3 --letterbox 3x3", 2, "not both"),
        ("image photos/more/b.bmp o.png --align top-left", 2, "is for --letterbox"),
        ("runn", 2, "No such command"),
    ],
)
def test_a_mistake_is_a_message(line, status, message):
    result = run(line, status)
    assert message in result.stderr
    assert result.stdout == ""


def test_help_lists_the_commands():
    text = python("-m", "anychip", "--help").stdout
    assert all(f"\n  {name} " in text for name in ("compile", "devices", "image", "inspect", "run"))


def test_one_result_that_is_nan_fails_alone():
    np.save("nan.npy", np.full((3, 8, 8), np.nan, "f4"))
    np.savez("named.npz", wrong=np.ones((3, 8, 8), "f4"))
    np.savez("plain.npz", np.ones((3, 8, 8), "f4"))
    result = run("run model.onnx nan.npy named.npz plain.npz --labels labels.txt --json", 1)
    assert ["error" in record for record in json.loads(result.stdout)] == [True, True, False]
    assert "nan.npy: The scores are NaN" in result.stderr


def test_labels_numbered_from_one():
    Path("labels.txt").write_text("1. red\n2. green\n3. blue\n")
    assert (
        "green [1]" in run("run model.anychip photos/more/b.bmp --labels labels.txt --top 1").stdout
    )


def test_linked_folders_are_followed_once():
    Path("links").mkdir()
    Path("links/more").symlink_to("../photos/more")
    Path("photos/more/up").symlink_to("../../links")
    records = json.loads(run("run model.anychip links --json").stdout)
    assert [record["source"] for record in records] == ["links/more/b.bmp", "links/more/é.png"]
