"""The public API keeps what was released, and `help()` explains all of it."""

import copy
import re
import subprocess

import griffe
import pytest

from tests.docstrings import API, NAMES, NEED_A_HOST, NEED_DATASETS, WITH_EXAMPLES, run_example
from tests.helpers import ROOT
from tools import api_reference, public_api

# They give their arguments, their errors and an example.
MAIN = {
    "anychip": "compare compile deploy nms open read_labels validate Bundle.load Preprocess.load "
    "Device.decode Device.image Device.load Device.preprocess Model.__call__ Model.map "
    "quantize Device.video Device.video_writer Model.stream Model.predict Image.crops "
    "Geometry.mask_to_source "
    "Image.convert Image.crop Image.encode Image.letterbox Image.paste Image.resize Image.save",
    "anychip.data": "convert_dvps inspect_dvps read_dvps",
    "anychip.training": "detection_metrics fit keras_callbacks read_coco read_voc read_yolo",
}


@pytest.fixture(scope="module")
def released():
    try:
        return public_api.load_released()
    except subprocess.CalledProcessError:
        pytest.skip(f"this copy's history lacks the release {public_api.RELEASED}")


def test_the_reference_is_up_to_date():
    """`python -m tools.api_reference` writes it again."""
    assert api_reference.reference(API).splitlines() == api_reference.PAGE.read_text().splitlines()


def test_nothing_that_was_released_is_broken(released):
    assert list(public_api.breakages(released, API)) == []


def test_a_removal_would_be_found(released):
    fewer = {module: dict(names) for module, names in API.items()}
    del fewer["anychip"]["nms"]
    fewer["anychip"]["open"] = changed = copy.copy(API["anychip"]["open"])
    changed.parameters = griffe.Parameters()
    found = " ".join(public_api.breakages(released, fewer))
    assert re.search(r"object was removed: \w+\.nms", found)
    assert re.search(r"Parameter was removed: \w+\.open", found)


@pytest.mark.usefixtures("released")
def test_every_released_flag_and_attribute_is_still_listed():
    """griffe sees neither commands, nor attributes that are assigned together."""
    command = ["git", "show", f"{public_api.RELEASED}:docs/api.md"]
    pages = subprocess.check_output(command, cwd=ROOT, text=True), api_reference.PAGE.read_text()
    old, new = map(listed_names, pages)
    for owner, entry in re.findall(r"^### `(\w+)`\n(.*?)(?=^##)", pages[1], re.M | re.S):
        names = re.findall(r"^- `(\w+)`", entry.partition("**Attributes**")[2], re.M)
        new |= {(f"`{owner}`'s attributes", name) for name in names}
    assert ("`anychip run MODEL INPUT...`", "--labels") in old
    assert old - new == set()


def listed_names(page):
    rows = re.findall(r"^\| (`anychip [^`]*`|`\w+`'s attributes) \| (.*) \|$", page, re.MULTILINE)
    return {(owner, name) for owner, names in rows for name in re.findall(r"[\w-]+", names)}


def test_every_public_name_has_a_docstring():
    assert [name for name, thing in NAMES.items() if not thing.docstring] == []


@pytest.mark.parametrize("name", [f"{m}.{n}" for m, names in MAIN.items() for n in names.split()])
def test_a_main_name_is_explained_in_full(name):
    function = NAMES[name]
    text = function.docstring.value
    assert name in WITH_EXAMPLES
    assert "Args:" in text
    assert "Raises:" in text
    assert str(function.returns) == "None" or "Returns:" in text or "Yields:" in text
    for parameter in function.parameters:
        if parameter.name not in ("self", "cls"):
            assert re.search(rf"^ +\**{parameter.name}:", text, re.MULTILINE), parameter.name
            assert str(parameter.annotation) not in ("object", "None"), parameter.name


@pytest.mark.parametrize("name", sorted({*WITH_EXAMPLES} - {*NEED_DATASETS, *NEED_A_HOST}))
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(name)
