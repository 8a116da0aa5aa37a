"""Each planted fault is traced to its stage or its layer."""

import attrs
import numpy as np
import onnx
import pytest

import anychip
from anychip.hal import Yuv
from anychip.testing import networks
from anychip_ascend.compiler import aipp

# The second product passes 65,504, and the third brings it back down.
OVERFLOWING = """(float[N, 8] x) => (float[N, 8] y) {
    [first] a = MatMul(x, small)
    [squash] b = Sigmoid(a)
    [second] c = MatMul(b, large)
    [third] y = MatMul(c, tiny)
}"""

FP16 = {"precision": "fp16"}


def overflowing():
    weights = np.random.default_rng(0).uniform(0.5, 1, (3, 8, 8)).astype("f4")
    named = dict(zip(("small", "large", "tiny"), weights * [[[1]], [[3e4]], [[1e-4]]], strict=True))
    return networks.parse(OVERFLOWING, **{name: w.astype("f4") for name, w in named.items()})


def against_cpu(backend, recipe="recipe.yaml", **options):
    found = anychip.compare("model.onnx", "photos", ["cpu", backend], preprocess=recipe, **options)
    (difference,) = found.differences
    assert found.passed == bool(found) == difference.passed
    return difference


def failed(difference):
    return [name for name, stage in difference.stages.items() if not stage.passed]


def test_a_sound_model_passes():
    difference = against_cpu("ascend-sim", layers=True)
    assert (failed(difference), difference.blame, difference.first_layer) == ([], (), None)
    assert list(difference.stages) == ["decoded", "tensor", "model", "outputs", "top_class"]
    assert [layer.operator for layer in difference.layers] == ["AveragePool", "Flatten", "MatMul"]
    assert 0 < difference.stages["model"].error < 2e-3
    assert not difference.bit_equal
    assert against_cpu("cpu,simd=portable").verdict.endswith("of cpu bit for bit.")


@pytest.mark.parametrize(("antialias", "tolerance"), [(False, 0.15), (True, 0.02)])
def test_the_wider_tolerances_are_only_for_images_that_the_chip_prepared(antialias, tolerance):
    """Ascend leaves an antialiased resize to the host."""
    recipe = attrs.evolve(anychip.Preprocess.load("recipe.yaml"), antialias=antialias)
    difference = against_cpu("ascend-sim,soc=Ascend310", recipe)
    assert difference.passed
    assert difference.stages["outputs"].tolerance == tolerance


@pytest.mark.parametrize(
    ("backend", "stage", "cause"),
    [
        ("toy,fault=swap", "tensor", "Red and blue are swapped"),
        ("toy,fault=swap,nv12=yes", "tensor", "Red and blue are swapped"),
        ("toy,fault=range,nv12=yes", "decoded", "full-range colour is read as video range"),
        ("toy,fault=filter", "tensor", "cpu is sharper: antialiasing on one side only"),
    ],
)
def test_a_fault_in_a_backend(plugin, backend, stage, cause):
    difference = against_cpu(backend, layers=True)
    assert (failed(difference)[0], difference.blame) == (stage, ("preprocessing",))
    assert cause in difference.verdict
    assert (difference.stages["model"].error, difference.first_layer) == (0, None)


def test_video_range_in_the_part_that_is_compiled_into_the_model(mocker):
    def wrongly(acl, scope, colours, *rest, create=aipp.create):
        return create(acl, scope, colours and Yuv(range="limited"), *rest)

    mocker.patch.object(aipp, "create", wrongly)
    difference = against_cpu("ascend-sim,soc=Ascend310")  # whose AIPP reads NV12
    assert (failed(difference)[0], difference.blame) == ("tensor", ("preprocessing",))
    assert "read as video range" in difference.verdict


def test_a_chip_that_approximates_antialiasing():
    recipe = anychip.Preprocess(64, 64, antialias=True)
    difference = against_cpu("ascend-sim", recipe, options={"approximate": True})
    assert (failed(difference)[0], difference.blame) == ("tensor", ("preprocessing",))
    assert "ascend-sim is sharper: antialiasing on one side only" in difference.verdict


@pytest.mark.parametrize(
    ("change", "stages"), [({"channels": "bgr"}, 5), ({"antialias": True}, 5), ({"mean": 0.5}, 4)]
)
def test_a_recipe_for_each_side(change, stages):
    difference = against_cpu("cpu", [anychip.Preprocess(64, 64, **keys) for keys in ({}, change)])
    assert (difference.backend, difference.blame) == ("cpu (2)", ("preprocessing",))
    assert f"The recipes differ in {min(change)}." in difference.verdict
    assert len(difference.stages) == stages


@pytest.mark.parametrize(
    "backends",
    [
        ["cpu", "ascend-sim"],
        ["cpu", "ascend-sim,soc=Ascend910B1"],
        ["ascend-sim", "cpu"],
        ["ascend-sim", "ascend-sim,soc=Ascend910B1"],
    ],
)
def test_an_overflow_is_named_with_its_layer(backends):
    rows = np.random.default_rng(1).uniform(-9, -8, (40, 8)).astype("f4")
    rows[31] = 1  # Only this one overflows.
    (difference,) = anychip.compare(
        overflowing(), rows, backends, layers=True, options=FP16
    ).differences
    assert (difference.blame, difference.first_layer.name) == (("model",), "second")
    assert "second (MatMul). It overflows fp16 on " in difference.verdict


def test_an_input_that_overflows_is_named():
    model = networks.parse(
        "(float[N, 2] x) => (float[N, 2] y) { y = Mul(x, scale) }", scale=np.float32([1e-3])
    )
    for backend, options, is_named in (("ascend-sim", FP16, True), ("cpu", {}, False)):
        found = anychip.compare(
            model, np.float32([[1, 2], [3, -2e5]]), ["cpu", backend], options=options
        )
        note = found.differences[0].stages["outputs"].note
        assert ("That input reaches 200,000, which overflows" in note) == is_named == (not found)


def test_the_model_is_blamed_behind_a_sound_recipe():
    model = networks.classifier()
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(np.abs(networks.WEIGHTS) * 1e4, "weights")
    )
    onnx.save(model, "model.onnx")
    difference = against_cpu("ascend-sim", options=FP16)
    assert (failed(difference)[:2], difference.blame) == (["model", "outputs"], ("model",))
    assert "Compare its layers" in difference.verdict


def test_tolerances_decide():
    assert failed(against_cpu("ascend-sim", tolerances={"model": 1e-6})) == ["model"]
    strict = against_cpu("ascend-sim", tolerances={"outputs": 1e-6})
    assert strict.blame == ("preprocessing",)
    assert "sensitive" in strict.verdict
    for wrong, message in [({"tensors": 1}, "Did you mean 'tensor'"), ({"model": -1}, "0 or more")]:
        with pytest.raises(anychip.ArgumentError, match=message):
            against_cpu("cpu", tolerances=wrong)


def test_nan_on_both_sides_is_no_agreement_but_a_mask_is():
    model = networks.parse("(float[N, 2] x) => (float[N, 2] y) { y = Log(x) }")
    assert anychip.compare(model, np.array([[0, 2]], "f4"), ["cpu", "cpu"]).passed
    found = anychip.compare(model, np.array([[-1, 2]], "f4"), ["cpu", "cpu"])
    assert not found.passed
    assert found.differences[0].stages["outputs"].note.endswith("on the reference itself.")


def test_one_bad_row_is_not_lost_among_many():
    model = networks.parse(
        """(float[N, 1] x) => (float[N] y) <float[1] lift = {2048}> {
        [up] lifted = Add(x, lift)
        [down] lowered = Sub(lifted, lift)
        y = ReduceSum <keepdims = 0> (lowered, axis)
    }""",
        axis=np.array([1]),
    )
    rows = np.full((64, 1), 8, "f4")
    rows[7] = 8.8  # Past 2,048 fp16 has only even numbers, so this comes back as 8.
    found = anychip.compare(model, rows, ["cpu", "ascend-sim"], layers=True, options=FP16)
    (difference,) = found.differences
    assert difference.stages["outputs"].error == pytest.approx(0.1, abs=0.001)
    assert "The first layer to diverge is down (Sub)." in difference.verdict
