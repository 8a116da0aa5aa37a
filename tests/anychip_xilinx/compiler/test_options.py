"""The compile options as people write them. None of this needs FINN."""

import numpy as np
import pytest

import anychip
from anychip._support.documents import read_value
from anychip_xilinx.boards import RESOURCES
from anychip_xilinx.compiler.options import DEFAULTS, settle
from tests.anychip_xilinx.helpers import SAMPLE


def settled(**options):
    return settle({**DEFAULTS, **options})


@pytest.mark.parametrize(
    "spelt", [1e6, "1e6", "1,000,000", "1 000 000", "1_000_000", np.int64(10**6)]
)
def test_a_rate_as_people_write_it(spelt):
    assert settled(target_fps=spelt)["target_fps"] == 1_000_000


@pytest.mark.parametrize("spelt", ["max", "MAX", " Max ", max])
def test_max_as_people_write_it(spelt):
    assert settled(target_fps=spelt)["target_fps"] == "max"


@pytest.mark.parametrize(
    ("spelt", "share"),
    [("50%", "50%"), (" 12.5 % ", "12.5%"), (0.5, "50%"), ("1/4", "25%"), (1, "100%")],
)
def test_a_share_is_of_every_resource(spelt, share):
    assert settled(budget=spelt)["budget"] == dict.fromkeys(RESOURCES, share)


@pytest.mark.parametrize(
    ("spelt", "budget"),
    [
        ("LUT=50%,DSP=100", {"LUT": "50%", "DSP": 100}),
        ("luts = 0.5, dsps = 0,", {"LUT": "50%", "DSP": 0}),
        ("LUT:40000; BRAM:25%", {"LUT": 40_000, "BRAM_18K": "25%"}),
        ("LUT=40,000,DSP=1,200", {"LUT": 40_000, "DSP": 1200}),
        ("LUT=40 000 uram=1", {"LUT": 40_000, "URAM": 1}),
        ("{LUT: 4e4, bram_18k: 80%}", {"LUT": 40_000, "BRAM_18K": "80%"}),
        ("DSP: 20", {"DSP": 20}),
    ],
)
def test_a_budget_on_the_command_line(spelt, budget):
    assert settled(budget=read_value(spelt))["budget"] == budget


def test_a_budget_alone_asks_for_the_fastest_design_within_it():
    assert settled()["target_fps"] is None
    assert settled(budget={"DSP": np.int64(0)})["target_fps"] == "max"
    assert settled(budget="50%", target_fps=100)["target_fps"] == 100


def test_what_a_bundle_keeps_is_read_back_the_same():
    kept = settled(budget="LUT=0.33,DSP=1", folding={"MVAU_hls_0": {"pe": "2"}}, pad_input="64")
    assert settle(kept) == kept


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"target_fps": 0}, "target_fps must be from 1"),
        ({"target_fps": "1,5"}, "target_fps must be a number"),
        ({"target_fps": "fastest"}, "target_fps must be a number or max, not 'fastest'"),
        ({"clock_ns": "nan"}, "clock_ns"),
        ({"pad_input": 1.5}, "pad_input"),
        ({"folding": [4]}, "folding"),
        ({"budget": 50}, "budget must be a share of the board such as 50%"),
        ({"budget": {}}, "budget must be a share"),
        ({"budget": "FF=100"}, "any of LUT, BRAM_18K, URAM, DSP"),
        ({"budget": "150%"}, "budget, in percent, must be from 0 to 100"),
        ({"budget": True}, "budget must be a number"),
        ({"budget": "LUT=-5"}, "LUT of budget must be from 0"),
        ({"budget": "LUT=0,500"}, "LUT of budget must be a number"),
        ({"budget": "DSP=2.5"}, "DSP of budget"),
        ({"budget": "LUT=50%,DSP"}, "DSP of budget must be a number"),
        ({"budget": "BRAM=10,BRAM_18K=20"}, "gives BRAM_18K twice"),
        ({"budget": "LUT=10%,LUT=20%"}, "gives LUT twice"),
    ],
)
def test_a_wrong_option_is_named(wrong, message):
    with pytest.raises(anychip.ArgumentError, match=message):
        anychip.compile(SAMPLE, backend="xilinx-sim", **wrong)
