"""Errors name their real cause, and cross to other processes."""

import inspect
import io
import pickle
import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import anychip
from anychip._support import array_files
from anychip._support.folders import NoSuchSplit
from anychip.bundles.manifest import Manifest
from anychip.comparison import Side
from anychip.testing import networks
from anychip.testing.pictures import photo

SAMPLES = Path(__file__).parent


def test_an_error_with_its_own_arguments_is_pickled_whole():
    error = NoSuchSplit(Path("data"), "val")
    error.add_note("in a worker")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.__notes__) == (NoSuchSplit, str(error), ["in a worker"])


def test_what_lives_on_a_device_says_how_to_cross_instead(device):
    model = device.load(networks.classifier(), preprocess=anychip.Preprocess(64, 64))
    image = device.image(photo(8, 8))
    for each in (device, model, image, device.preprocess(image, model.recipe)):
        with pytest.raises(TypeError, match="Send the bundle and arrays"):
            pickle.dumps(each)


def test_the_device_that_is_advised_loads_the_bundle(device):
    bundle = anychip.compile(networks.classifier(), backend="ascend-sim,soc=Ascend910B1")
    with pytest.raises(anychip.BundleError) as refusal:
        device.load(bundle)
    with anychip.open(re.search(r"Or open (\S+)\.$", str(refusal.value))[1]) as advised:
        assert advised.load(bundle).signature == bundle.signature


def test_help_shows_a_recipes_keys():
    assert list(inspect.signature(anychip.Preprocess).parameters)[:3] == ["width", "height", "fit"]


@pytest.mark.parametrize("failure", [MemoryError, TypeError, AttributeError, IndexError])
def test_a_sound_file_is_not_blamed_for_a_bug_or_a_lack_of_memory(mocker, tmp_path, failure):
    np.save(array := tmp_path / "a.npy", [1])
    for owner, name, read in [
        (
            Manifest,
            "from_dict",
            lambda: anychip.Bundle.load(SAMPLES / "bundles/samples/bundle-v1.anychip"),
        ),
        (Side, "__init__", lambda: anychip.compare(load=SAMPLES / "comparison/comparison-v1.zip")),
        (np, "load", lambda: array_files.read_arrays(array, "")),
    ]:
        mocker.patch.object(owner, name, side_effect=failure)
        with pytest.raises(failure):
            read()


def test_a_header_that_claims_petabytes_is_damage(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    (path := tmp_path / "a.npy").write_bytes(file.getvalue())
    with pytest.raises(anychip.FileError, match="shorter than its header says"):
        array_files.read_arrays(path, "")


def test_a_model_with_no_file_has_a_capital_only_at_the_start():
    open_size = networks.parse("(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Neg(x) }")
    bundle = anychip.compile(open_size)
    with pytest.raises(anychip.ModelError, match="'x' of the bundle is"):
        anychip.compile(bundle, backend="ascend-sim")
    with pytest.raises(anychip.ModelError, match=r"^The bundle has nothing to quantise"):
        anychip.quantize(bundle, [])
    with pytest.raises(anychip.ModelError, match=r"^The given model has nothing to quantise"):
        anychip.quantize(open_size, [])
    spoilt = attrs.evolve(bundle, files={**bundle.files, "model.onnx": b"spoilt"})
    with anychip.open("cpu") as device, pytest.raises(anychip.ModelError, match="load the bundle:"):
        device.load(spoilt)
