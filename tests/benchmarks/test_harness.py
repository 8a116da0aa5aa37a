"""The benchmarks' own workings. Nothing here depends on how fast anything is."""

import json

import numpy as np
import pytest

from benchmarks import pages, report
from benchmarks.harness import Peer, Result, Target, race
from benchmarks.images import same_levels
from tests.helpers import ROOT, python


def test_a_peer_that_disagrees_stops_the_case():
    tensor = np.zeros((1, 3, 4, 4))
    peer = Peer("other", lambda: tensor + 2 / 255 / 0.229, Target("speedup"), same_levels(1))
    with pytest.raises(AssertionError, match="case: ours and other disagree"):
        race("case", lambda: tensor, [peer], 0)


@pytest.mark.parametrize(
    ("target", "figure", "met"),
    [
        (Target("speedup", 2), 3, True),
        (Target("speedup", 4), 3, False),
        (Target("ratio", 0.3), 1 / 3, False),
        (Target("added", 15), -2e6, True),
        (Target("speedup"), 3, None),
    ],
)
def test_the_figure_is_the_median_of_the_rounds(target, figure, met):
    result = Result.of("case", "peer", target, [1, 1, 1], [2, 3, 10])
    assert (result.figure, result.met) == (figure, met)


def test_every_image_path_agrees_with_its_peers():
    done = python("-m", "benchmarks", "500x375", "--seconds", 0, "--json", "-", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert document["machine"]["versions"]["pillow"]
    assert len({result["case"] for result in document["results"]}) == 6


def test_a_headline_is_against_the_fastest_peer_that_does_the_whole_job():
    peers = {"slow": ("speedup", 9), "fast": ("speedup", 2), "a part": ("ratio", 1)}
    results = [
        Result.of(case, peer, Target(measure), [1, 1], [time, time])
        for case in pages.HEADLINES.values()
        for peer, (measure, time) in peers.items()
    ]
    assert pages.headline_table(pages.headlines(results)).count("| fast | 2.00x |") == 12


def test_the_full_table_marks_a_miss():
    result = Result.of("case", "peer", Target("speedup", 8), [1, 1], [4, 4])
    assert report.cells(result)[-3:] == ["4.00x its speed", "4.00 to 4.00", "≥ 8x, missed"]
