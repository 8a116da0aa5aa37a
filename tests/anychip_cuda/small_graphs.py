"""Small graphs at the edges of what the CUDA provider takes."""

import numpy as np
import onnx.parser

FLAT = "(float[N, M] x) => (float[N, M] y)"
IMAGE = "(float[N, 2, 8, 8] x) => (float[N, 2, H, W] y)"
POOL = "MaxPool <kernel_shape = [2, 2], strides = [2, 2]>"


def graph(opset, text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {text}')


def example_for(model):
    """An array for the first input, with 3 along each open axis."""
    shape = [size.dim_value or 3 for size in model.graph.input[0].type.tensor_type.shape.dim]
    return np.random.default_rng(0).normal(0, 3, shape).astype(np.float32)


def scaled_by(steps, constants=""):
    """It divides the input by what `steps` make of its shape: from `s` to `m`."""
    body = f"s = Shape(x) {steps} f = Cast <to = 1> (m) y = Div(x, f)"
    return graph(17, f"{FLAT} {constants} {{ {body} }}")


TAKEN = {
    **{f"MaxPool at opset {n}": graph(n, f"{IMAGE} {{ y = {POOL} (x) }}") for n in (22, 25, 28)},
    "a pool that rounds up": graph(
        22,
        f"{IMAGE} {{ y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x) }}",
    ),
    "activations at opset 22": graph(
        22, f"{FLAT} {{ a = Elu(x) b = Selu(a) y = ThresholdedRelu <alpha = 0.0> (b) }}"
    ),
    "an instance norm at opset 22": graph(
        22, f"{IMAGE} <float[2] k = {{1, 2}}> {{ y = InstanceNormalization(x, k, k) }}"
    ),
    "a new attribute at its default": graph(
        24, f'{IMAGE} {{ a = Cast <to = 1, round_mode = "up"> (x) y = {POOL} (a) }}'
    ),
    "a pool beside newer operators": graph(
        24,
        f"""{IMAGE} <float[4] k = {{1, 2, 3, 4}}> {{
            a = {POOL} (x) b = RMSNormalization(a, k) y = Swish(b)
        }}""",
    ),
    "ReLU6 at opset 10": graph(10, f"{FLAT} {{ a = Neg(x) y = Clip <min = 0.0, max = 6.0> (a) }}"),
    "ReLU6 at opset 11": graph(
        11,
        f"{FLAT} <float low = {{0}}, float high = {{6}}> {{ a = Neg(x) y = Clip(a, low, high) }}",
    ),
    "GridSample": graph(
        17,
        f"{IMAGE} {{ t = Transpose <perm = [0, 2, 3, 1]> (x) g = Tanh(t) y = GridSample(x, g) }}",
    ),
    "an LSTM": graph(
        22,
        """(float[T, N, 1] x) => (float[T, 1, N, 1] y) <float[1, 4, 1] k = {1, -1, 0.5, 2}> {
            y = LSTM <hidden_size = 1> (x, k, k)
        }""",
    ),
    "an int32 bias": graph(
        13,
        """(float[N, 2] x) => (float[N, 2] y) <int32[2] k = {-7, 90}, float[2] s = {0.5, 0.125}> {
            b = DequantizeLinear <axis = 0> (k, s) y = Add(x, b)
        }""",
    ),
    "uint16 weights in blocks": graph(
        21,
        """(float[N, 3] x) => (float[N, 3] y)
        <uint16[1, 3] k = {1, 9, 40}, float[1, 2] s = {0.5, 0.25}, uint16[1, 2] z = {4, 30}> {
            b = DequantizeLinear <block_size = 2> (k, s, z) y = Mul(x, b)
        }""",
    ),
    "a float bias between pairs": graph(
        13,
        """(float[N, 2] x) => (float[N, 2] y)
        <int8[2, 2] k = {1, 2, 3, -4}, float[2] b = {1, 2}, float s = {0.5}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) w = DequantizeLinear(k, s, z)
            c = Gemm(a, w, b) r = QuantizeLinear(c, s, z) y = DequantizeLinear(r, s, z)
        }""",
    ),
    "ReduceMax of a shape": scaled_by("m = ReduceMax(s)"),
    "Clip of a shape": scaled_by("c = Clip(s, low) m = ReduceMin(c)", "<int64 low = {5}>"),
    "Atan of a shape": scaled_by("c = Cast <to = 1> (s) a = Atan(c) m = ReduceSum(a)"),
    "a shape in a branch": scaled_by(
        """n = Size(x) c = GreaterOrEqual(n, k) m = If(c) <
            then_branch = a () => (int64[1] p) { p = ReduceMax(s) },
            else_branch = b () => (int64[1] q) { q = ReduceMin(s) }
        >""",
        "<int64 k = {5}>",
    ),
}

# By what the error says of each.
REFUSED = {
    "Atan on float32": graph(17, f"{FLAT} {{ a = Atan(x) b = Neg(a) y = Abs(b) }}"),
    "Max on uint8": graph(
        17, "(uint8[N, M] x, uint8[N, M] w) => (uint8[N, M] y) { y = Max(x, w) }"
    ),
    "Min on int8": graph(17, "(int8[N, M] x, int8[N, M] w) => (int8[N, M] y) { y = Min(x, w) }"),
    "Mod on int8": graph(17, "(int8[N, M] x, int8[N, M] w) => (int8[N, M] y) { y = Mod(x, w) }"),
    "Less on uint8": graph(17, "(uint8[N] x, uint8[N] w) => (bool[N] y) { y = Less(x, w) }"),
    "Pad on uint8": graph(17, "(uint8[N] x, int64[2] p) => (uint8[M] y) { y = Pad(x, p) }"),
    "Where on int8": graph(
        17, "(bool[N] c, int8[N] x, int8[N] w) => (int8[N] y) { y = Where(c, x, w) }"
    ),
    "DequantizeLinear on int32": graph(
        17, "(int32[N] x) => (float[N] y) <float s = {2}> { y = DequantizeLinear(x, s) }"
    ),
    "Tan on float32": graph(
        17,
        """(float[N] x, int64 n) => (float[N] y) { y = Loop(n, , x) <
            body = b (int64 i, bool go, float[N] v) => (bool on, float[N] w) {
                on = Identity(go) w = Tan(v)
            }
        > }""",
    ),
    # Before opset 22, its inferred size would be 5 and not 4.
    "MaxPool on float32": graph(
        22,
        """(float[1, 1, 7] x) => (float[1, 1, 4] y) {
            y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)
        }""",
    ),
}
