"""Whatever a named model's keys hold, its config is read or refused with an anychip.Error."""

import contextlib
import sys

import pytest

import anychip
from anychip.training.config.keys import Keys
from anychip.training.project import Project
from anychip.training.quantization_aware.bits import Bits
from anychip.training.st.chain import Quantizing, mode_quantizes
from tests.anychip.training import datasets

KEYS = """
model model.name model.pretrained model.pretrained_weights model.input_shape model.backbone
model.dropout dataset dataset.path dataset.format dataset.class_names dataset.validation_split
dataset.quantization_split dataset.quantization_path preprocessing preprocessing.color_mode
preprocessing.width preprocessing.resizing.aspect_ratio postprocessing compile
postprocessing.confidence_thresh training training.callbacks training.optimizer training.epochs
training.frozen_layers training.quantization_aware training.quantization_aware.bits operation_mode
general.model_type training.model.name quantization quantization.max_drop quantization.granularity
""".split()  # noqa: SIM905
VALUES = [
    *(True, False, 0, -1, 0.5, 1e30, float("nan"), "", "None", "x", "hf:", "(1, 2)", "1/0", "a\0b"),
    *([], [0], ["x", None], [[1, 2]], {}, {"x": 1}, {1: None}),
]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return datasets.drawn_at_random(tmp_path_factory.mktemp("fuzz") / "pets", 10)


@pytest.mark.parametrize("base", [{}, {"operation_mode": "chain_tqe"}], ids=["ours", "ST's"])
@pytest.mark.parametrize("key", KEYS)
def test_any_value_is_read_or_refused(key, base, pets, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(pets)
    document = {"model": {"name": "detector"}, "dataset": {"path": str(pets)}, **base}
    for value in VALUES:
        with contextlib.suppress(anychip.Error):
            keys = Keys(document, {key: value})
            quantizing = Quantizing.of(keys) if mode_quantizes(keys) else None
            project = Project(keys, pets)
            Bits.take(keys)
            if quantizing:
                quantizing.calibration(project.splits.train, 0, 1)
