"""The search for a folding: beside brute force on made-up units, and then with real FINN."""

import gzip
import itertools
import random

import numpy as np
import onnx
import pytest
from torch import nn

import anychip
from anychip_xilinx.boards import RESOURCES, SHELL, Board, board_named
from anychip_xilinx.compiler.folding import SWEEP_TITLE, Folder
from anychip_xilinx.compiler.knapsack import pack
from anychip_xilinx.compiler.options import DEFAULTS, settle
from anychip_xilinx.reports.units import Unit, problems_of
from tests.anychip_xilinx import networks, plain_networks
from tests.anychip_xilinx.helpers import SAMPLE, on_cpu, sample_rows
from tests.helpers import slow

BOARD = Board("Small", "7z020clg400", (SHELL["LUT"] + 1000, SHELL["BRAM_18K"] + 40, 0, 40))
HERTZ = 100_000_000
WIDTHS = (8, 127, 128, 129)  # No converter joins two of the last three.


def unit(name, sources, number, cycles, bits=(8, 8), **resources):
    """As the worker describes it. Its PE tells which of its group it is."""
    return {
        "name": name,
        "tensor": name,
        "sources": sources,
        "is_last": False,
        "folding": {"PE": number},
        "cycles": cycles,
        "input_words": 1,
        "output_words": 1,
        "input_bits": [bits[0]] * len(sources),
        "output_bits": bits[1],
        "resources": dict.fromkeys(RESOURCES, 0) | resources,
    }


def random_groups(rng):
    """A chain of four, whose last unit also reads the first."""
    groups = []
    for at, sources in enumerate([[None], ["u0"], ["u1"], ["u2", "u0"]]):
        groups.append([])
        for number in range(4):
            bits = rng.choice(WIDTHS) if at else 8, rng.choice(WIDTHS)
            used = {"LUT": rng.randrange(500), "BRAM_18K": rng.randrange(20)}
            used["DSP"] = rng.randrange(20)
            cycles = rng.choice([3, 7, 12, 30, 70])
            groups[-1].append([unit(f"u{at}", sources, number, cycles, bits, **used)])
    return groups


def folder(board=BOARD, **options):
    return Folder(board, settle({**DEFAULTS, **options}))


def chosen(groups, chooser):
    settings = chooser.choose(groups)
    return [group[settings[group[0][0]["name"]]["PE"]][0] for group in groups] if settings else []


def rate_within(design, limits):
    """It is 0 for a design that cannot be built, or does not fit."""
    used = {name: SHELL[name] + sum(u["resources"][name] for u in design) for name in RESOURCES}
    if not design or any(used[name] > most for name, most in limits.items()):
        return 0
    if any(problems_of([Unit(**fields) for fields in design])):
        return 0
    return HERTZ // max(fields["cycles"] for fields in design)


def rates_within(groups, limits):
    designs = ([units[0] for units in design] for design in itertools.product(*groups))
    return {rate_within(design, limits) for design in designs} - {0}


def test_packing_finds_an_answer_whenever_there_is_one():
    rng, answered = np.random.default_rng(0), 0
    for _ in range(150):
        groups, room = rng.integers(0, 9, (4, 4, 3)), rng.integers(8, 20, 3)
        fits = any((sum(items) <= room).all() for items in itertools.product(*groups))
        found = pack(groups.tolist(), room.tolist())
        assert (found is not None) == fits
        if fits:
            assert (groups[range(4), found].sum(axis=0) <= room).all()
        answered += fits
    assert 30 < answered < 120


def test_any_target_that_fits_is_reached():
    rng, reached = random.Random(0), 0
    for _ in range(80):
        groups = random_groups(rng)
        for target in rates_within(groups, BOARD.room):
            assert rate_within(chosen(groups, folder(target_fps=target)), BOARD.room) >= target
            reached += 1
    assert reached > 60


def test_max_is_the_fastest_design_within_a_budget_and_its_sweep_is_reached():
    rng, swept = random.Random(1), 0
    for _ in range(150):
        groups = random_groups(rng)
        budget = {name: rng.randint(most - most // 8, most) for name, most in BOARD.room.items()}
        if not (rates := rates_within(groups, budget)):
            continue
        chooser = folder(budget=budget)
        assert rate_within(chosen(groups, chooser), budget) == max(rates)
        listed = [row[0] for row in chooser.tables[0].rows]
        assert listed == sorted(set(listed))
        assert listed[-1] == max(rates)
        assert set(listed) <= rates
        swept += 1
    assert swept > 20


def ladder():
    """One unit, whose LUTs double with its rate."""
    return [[[unit("u", [None], n, 2048 >> n, LUT=2000 << n)] for n in range(9)]]


@pytest.mark.parametrize(
    ("options", "luts"),
    [
        ({}, 2000),
        ({"target_fps": 100_000}, 8000),
        ({"target_fps": "max"}, 16_000),  # 32,000 and the shell are past 70% of 53,200.
        ({"target_fps": 781_250}, 32_000),
        ({"budget": "100%"}, 32_000),
        ({"budget": "LUT=10000000"}, 32_000),
        ({"budget": "LUT=15000"}, 8000),
        ({"budget": "LUT=14999", "target_fps": 781_250}, 4000),
        ({"budget": "LUT=100"}, 2000),  # for the refusal to quote
        ({"target_fps": 1e7, "check_fit": False}, 512_000),
        ({"target_fps": "max", "check_fit": False}, 16_000),
    ],
)
def test_where_the_search_stops(options, luts):
    (choice,) = chosen(ladder(), folder(board_named("Pynq-Z1"), **options))
    assert choice["resources"]["LUT"] == luts


def test_max_leaves_room_for_the_comparators_that_finn_does_not_count():
    groups = ladder()
    groups[0][3][0]["compared_bits"] = 40_000
    assert chosen(groups, folder(board_named("Pynq-Z1"), target_fps="max")) == groups[0][2]


@pytest.mark.parametrize(("finns", "other", "kept"), [(20, 5, 0), (36, 5, 1), (36, 34, 0)])
def test_finns_folding_gives_way_only_if_it_is_crowded_and_another_is_not(finns, other, kept):
    group = [[unit("u", [None], n, 10, DSP=count)] for n, count in enumerate([finns, other])]
    board = Board("Small", "7z020clg400", (53_200, 280, 0, 40))
    chooser = folder(board, target_fps=1000)
    settings = chooser.choose([group]) if chooser.wants_choices(group[0]) else {}
    assert settings.get("u", {"PE": 0})["PE"] == kept


def test_a_large_budget_is_not_spent_for_no_gain():
    crowded = unit("u", [None], 0, 10, LUT=35_000)
    spread = unit("u", [None], 1, 10, LUT=20_000, DSP=150)
    chooser = folder(board_named("Pynq-Z1"), budget="100%")
    assert chosen([[[crowded], [spread]]], chooser) == [spread]


@pytest.mark.parametrize(("board", "is_short"), [("Pynq-Z1", True), ("ZCU111", False)])
def test_a_miss_is_laid_on_the_board_only_if_a_quicker_folding_exists(board, is_short):
    chooser = folder(board_named(board), target_fps=1e9)
    chooser.choose([ladder()[0][:7]])
    assert bool(chooser.shortfall) == is_short


@pytest.mark.parametrize("clock_ns", [10, 3, 3.3, 6.667, 1000])
def test_a_sweeps_rates_give_its_designs_at_any_clock(clock_ns):
    board = board_named("ZCU104")
    chooser = folder(board, target_fps="max", clock_ns=clock_ns)
    chooser.choose(ladder())
    rows = chooser.tables[0].rows
    assert [row[1] for row in rows] == [SHELL["LUT"] + (2000 << n) for n in range(7)]
    for rate, luts, *_ in rows:
        (choice,) = chosen(ladder(), folder(board, target_fps=rate, clock_ns=clock_ns))
        assert SHELL["LUT"] + choice["resources"]["LUT"] == luts


def rate_of(bundle):
    return bundle.tables[1].rows[0][0]


def needs_of(bundle):
    return {name: layers + shell for name, layers, shell, *_ in bundle.tables[2].rows}


def check_equals_cpu(bundle, inputs):
    expected = on_cpu(bundle, inputs)
    assert len(np.unique(expected, axis=0)) > 1
    with anychip.open(f"xilinx-sim,strict=true,board={bundle.target.options['board']}") as fpga:
        np.testing.assert_array_equal(fpga.load(bundle)(inputs)[0], expected, strict=True)


def test_a_target_past_finns_own_widest_folding_is_reached():
    inputs = np.random.default_rng(0).normal(size=(50, 64)).astype(np.float32)
    build = lambda: nn.Sequential(networks.signed(4), networks.dense(64, 8, 4))  # noqa: E731
    module = networks.calibrated(build, inputs)
    bundle = anychip.compile(
        module, backend="xilinx-sim,board=ZCU104", example=inputs, target_fps=4e7
    )
    assert rate_of(bundle) >= 4e7
    check_equals_cpu(bundle, inputs)


def test_max_keeps_to_the_budget_and_to_the_users_folding():
    folding = {"MVAU_hls_0": {"PE": 2, "ram_style": "block"}, "MVAU_hls_1": {"SIMD": 3}}
    bundle = anychip.compile(SAMPLE, backend="xilinx-sim", folding=folding, budget="BRAM=5")
    first, second = bundle.tables[0].rows
    assert (first[1], second[2]) == (2, 3)
    assert first[2] > 1
    assert first[5] > 0  # The block RAM is the user's choice.
    assert needs_of(bundle)["BRAM_18K"] <= 5
    check_equals_cpu(bundle, sample_rows(50))


def test_a_budget_that_nothing_keeps_to_is_refused():
    with pytest.raises(anychip.ModelError, match=r"No folding keeps to the budget.* of 7,001 LUT"):
        anychip.compile(SAMPLE, backend="xilinx-sim", budget="LUT=7001")


def test_max_on_a_window_as_large_as_its_image():
    """FINN cannot generate the quickest folding of that window."""
    inputs = np.random.default_rng(0).normal(size=(50, 4, 3, 3)).astype(np.float32)
    build = lambda: nn.Sequential(networks.signed(2), networks.conv(4, 4, 3, 2))  # noqa: E731
    module = networks.calibrated(build, inputs)
    bundle = anychip.compile(module, backend="xilinx-sim", example=inputs, target_fps="max")
    check_equals_cpu(bundle, inputs)


@pytest.mark.slow
def test_max_on_a_unet_takes_a_pixel_in_each_cycle():
    inputs = np.random.default_rng(0).normal(size=(20, 3, 16, 16)).astype(np.float32)
    module = networks.calibrated(plain_networks.UNet, inputs)
    backend = "xilinx-sim,board=ZCU104"
    smallest = anychip.compile(module, backend=backend, example=inputs[:2])
    fastest = anychip.compile(smallest, backend=backend, target_fps="max")
    assert rate_of(fastest) == HERTZ // (18 * 18 + 2)  # of the padded image
    with anychip.open(f"{backend},strict=true") as fpga:
        outputs = [fpga.load(bundle)(inputs)[0] for bundle in (fastest, smallest)]
    np.testing.assert_array_equal(*outputs)


def test_the_intrusion_mlp_at_max(fpga_data):
    model = fpga_data / "cybsec" / "cybsec_mlp_w2a2.onnx"
    bundle = anychip.compile(model, backend="xilinx-sim,board=ZCU104", target_fps="max")
    assert rate_of(bundle) == 10_000_000
    with np.load(fpga_data / "cybsec" / "unsw_nb15_test_approx.npz") as rows:
        bits = np.unpackbits(rows["bits"][:2000], 1, 600, "little")
    check_equals_cpu(bundle, bits * np.float32(2) - 1)


@pytest.mark.parametrize(
    ("name", "board", "rate"),
    [
        ("tfc_2w2a", "ZCU104", 2_040_816),
        slow("cnv_1w1a", "ZCU104", 21_258),
        slow("cnv_2w2a", "Pynq-Z1", 2657),
    ],
)
def test_an_image_network_at_max(fpga_data, name, board, rate):
    folder = fpga_data / "models"
    data = gzip.decompress(next(folder.glob(f"{name}*u8_top1.onnx.gz")).read_bytes())
    backend = f"xilinx-sim,board={board}"
    bundle = anychip.compile(onnx.load_from_string(data), backend=backend, target_fps="max")
    assert not [note for note in bundle.notes if "crowded" in note]
    (sweep,) = [table for table in bundle.tables if table.title == SWEEP_TITLE]
    fastest = dict(zip(sweep.columns, sweep.rows[-1], strict=True))
    assert rate_of(bundle) >= sweep.rows[-1][0] == rate
    assert needs_of(bundle).items() <= fastest.items()
    with np.load(next(folder.glob(f"{name[:3]}_*_vectors.npz"))) as vectors:
        check_equals_cpu(bundle, vectors["images"])
