"""The quantising example, with the real weights from the model hub."""

import pytest

import anychip
from examples import quantize


@pytest.mark.slow
def test_int8_names_the_same_things(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    quantize.main()
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["float: Egyptian cat, espresso", "int8: Egyptian cat, espresso"]
    assert anychip.Bundle.load("build/quantize/resnet18.anychip").quantization.bits == 8
