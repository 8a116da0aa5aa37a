"""`compile` rewrites graphs for the CUDA provider, and keeps their results."""

import numpy as np
import onnx
import pytest

import anychip
from anychip_cuda.cpu_nodes import without_gpu_kernels
from anychip_cuda.graph_walk import name_nodes, opset_of
from tests.anychip_cuda.small_graphs import FLAT, IMAGE, REFUSED, TAKEN, example_for, graph


def compiled(model, **options):
    bundle = anychip.compile(model, backend="cuda", **options)
    return onnx.load_from_string(bundle.files["model.onnx"])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-6), ("fp16", 0.05)])
@pytest.mark.parametrize("name", TAKEN)
def test_a_rewritten_graph_gives_what_its_source_gives(gpu, device, name, precision, tolerance):
    model = TAKEN[name]
    x = example_for(model)
    expected = device.load(model, optimization="none")(x)[0]
    actual = gpu.load(model, precision=precision)(x)[0]
    np.testing.assert_allclose(actual, expected, atol=tolerance, strict=True)


@pytest.mark.parametrize("cause", REFUSED)
def test_the_simulator_refuses_what_has_no_kernel(gpu, cause):
    with pytest.raises(anychip.ModelError, match=f"no GPU kernel for {cause} at opset"):
        gpu.load(REFUSED[cause])


@pytest.mark.parametrize(
    ("opset", "text", "expected"),
    [
        (25, f"{FLAT} {{ y = Relu(x) }}", 21),
        (25, f"{FLAT} <float[1] k = {{2}}> {{ y = RMSNormalization(x, k) }}", 23),
        (28, f"{FLAT} {{ y = Mod(x, x) }}", 28),
        (28, f'{IMAGE} {{ y = SpaceToDepth <blocksize = 1, mode = "CRD"> (x) }}', 28),
        (17, f"{FLAT} {{ y = Relu(x) }}", 17),
    ],
)
def test_an_opset_goes_no_lower_than_the_graph_allows(opset, text, expected):
    assert opset_of(compiled(graph(opset, text))) == expected


def test_relu6_stays_in_fp16_at_opset_11():
    nodes = compiled(TAKEN["ReLU6 at opset 11"], precision="fp16").graph.node
    assert sorted(node.op_type for node in nodes) == ["Cast", "Cast", "Clip", "Neg"]


def test_fp16_does_not_round_a_size(gpu):
    body = """s = Shape(x) f = Cast <to = 1> (s) k = Constant <value = float {0.9999}> ()
        m = Mul(f, k) n = Cast <to = 7> (m) y = Slice(x, zero, n)"""
    model = graph(17, f"(float[N] x) => (float[M] y) <int64[1] zero = {{0}}> {{ {body} }}")
    assert gpu.load(model, precision="fp16")(np.ones(5003, "f4"))[0].shape == (5002,)


def test_a_node_on_a_shape_is_told_from_its_namesake_on_data(gpu):
    body = "s = Shape(x) f = Cast <to = 1> (s) m = Max(f, f) c = Cast <to = 2> (m) "
    body += "u = Max(c, c) y = Max(x, x)"
    model = gpu.load(graph(17, f"(float[N] x) => (float[N] y, uint8[1] u) {{ {body} }}"))
    assert model(np.ones(3, "f4"))["u"].tolist() == [3]


def test_only_the_first_of_a_run_of_cpu_nodes_is_blamed():
    model = graph(17, f"{FLAT} {{ a = Atan(x) y = Neg(a) }}")
    name_nodes(model.graph)
    on_cpu = {(node.name, node.op_type) for node in model.graph.node}
    assert without_gpu_kernels(model, on_cpu) == ["Atan on float32"]


def test_a_cpu_node_that_an_optimiser_made_is_reported_unless_it_only_moves_values():
    model = graph(17, f"{FLAT} {{ y = Neg(x) }}")
    assert without_gpu_kernels(model, {("a", "Cast"), ("b", "Tan")}) == ["Tan"]
