"""Bundles and packages whose checksums are right, and whose contents are not."""

import contextlib
import hashlib
import json

import numpy as np
import pytest
from click.testing import CliRunner

import anychip
from anychip.cli import inspect
from tests.abuse.mutation import fuzz, spoilt_bytes, spoilt_json, spoilt_text, unzipped, zipped
from tests.helpers import ROOT, noise

SAMPLES = {
    name: unzipped((ROOT / "tests" / folder / "samples/bundle-v1.anychip").read_bytes())
    for name, folder in [
        ("cpu", "anychip"),
        ("ascend-sim", "anychip_ascend"),
        ("xilinx-sim", "anychip_xilinx"),
    ]
}
BOARD = "xilinx-sim,board=Pynq-Z1"


def spoilt_file(rng, name, data):
    if name.endswith(".json") and rng.random() < 0.9:
        return spoilt_json(rng, data)
    if name.endswith((".hwh", ".dat")):
        return spoilt_text(rng, data.decode()).encode()
    return spoilt_bytes(rng, data)


def saved(path, files):
    manifest = json.loads(files["manifest.json"])
    for name in manifest["checksums"]:
        manifest["checksums"][name] = hashlib.sha256(files[name]).hexdigest()
    path.write_bytes(zipped(files | {"manifest.json": json.dumps(manifest)}))
    return path


def use(device, path):
    for options in ([], ["--json"]):
        error = CliRunner().invoke(inspect.command, [str(path), *options]).exception
        if error and not isinstance(error, anychip.Error):
            raise error
    with contextlib.suppress(anychip.Error):
        model = device.load(path)
        model(noise(40, 48, 3) if model.recipe else np.ones((2, 41), np.float32))


@pytest.fixture(scope="module", params=SAMPLES)
def opened(request):
    name = request.param
    with anychip.open(
        name + {"cpu": ",threads=1", "xilinx-sim": ",timeout=0.05"}.get(name, "")
    ) as device:
        yield device, SAMPLES[name]


@fuzz(60)
def test_a_manifest(opened, tmp_path, rng):
    device, files = opened
    changed = {"manifest.json": spoilt_json(rng, files["manifest.json"])}
    (path := tmp_path / "b.anychip").write_bytes(zipped(files | changed))
    use(device, path)


@fuzz(60)
def test_a_file_in_a_bundle(opened, tmp_path, rng):
    device, files = opened
    name = rng.choice([n for n in files if not n.startswith(("manifest", "report"))])
    use(device, saved(tmp_path / "b.anychip", files | {name: spoilt_file(rng, name, files[name])}))


@pytest.mark.parametrize("tables", [b"", b"[1]", b'[{"title": "", "columns": [], "rows": [1]}]'])
def test_a_bundles_tables(tmp_path, tables):
    path = saved(tmp_path / "b.anychip", SAMPLES["xilinx-sim"] | {"tables.json": tables})
    with pytest.raises(anychip.BundleError, match=r"no sound tables\.json"):
        _ = anychip.Bundle.load(path).tables


@fuzz(40)
def test_compiling_a_bundle_again(tmp_path, rng):
    files, path = SAMPLES["cpu"], tmp_path / "b.anychip"
    name = rng.choice(list(files))
    changed = files | {name: spoilt_file(rng, name, files[name])}
    path.write_bytes(zipped(changed)) if name == "manifest.json" else saved(path, changed)
    with contextlib.suppress(anychip.Error):
        anychip.compile(path, backend="cpu", cache=False, top1=rng.random() < 0.3)


@fuzz(60)
def test_an_onnx_file(tmp_path, rng):
    data = SAMPLES[rng.choice(["cpu", "xilinx-sim"])]["model.onnx"]
    (path := tmp_path / "model.onnx").write_bytes(spoilt_bytes(rng, data))
    with contextlib.suppress(anychip.Error):
        anychip.compile(path, backend="cpu", cache=False).save(tmp_path / "b.anychip")


@fuzz(100)
def test_a_package(tmp_path, rng):
    files = {n: d for n, d in SAMPLES["xilinx-sim"].items() if n.startswith(("deploy", "report"))}
    name, path = rng.choice([*files, *["deploy/driver/settings.json"] * 4]), tmp_path / "p.zip"
    if rng.random() < 0.3:
        path.write_bytes(spoilt_bytes(rng, zipped(files)))
    else:
        path.write_bytes(zipped(files | {name: spoilt_file(rng, name, files[name])}))
    try:
        bundle = anychip.compile(path, backend=BOARD)
    except anychip.Error:
        return
    bundle.save(tmp_path / "b.anychip")
    assert anychip.Bundle.load(tmp_path / "b.anychip") == bundle
