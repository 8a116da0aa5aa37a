from pathlib import Path

import onnx
import pytest

import anychip
from anychip.testing import networks
from anychip.testing.pictures import encode, photo


@pytest.fixture(autouse=True)
def project(_isolated, tmp_path, tmp_path_factory, monkeypatch):
    """A model, its recipe and three photos, in the working folder. The tests share a cache."""
    monkeypatch.setenv("ANYCHIP_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "compared"))
    monkeypatch.chdir(tmp_path)
    onnx.save(networks.classifier(), "model.onnx")
    anychip.Preprocess(64, 64).save("recipe.yaml")
    Path("photos").mkdir()
    for seed, name in enumerate(("a.jpg", "b.jpg", "c.jpg")):
        Path("photos", name).write_bytes(encode(photo(200, 150, seed), "jpeg", quality=95))
