"""Seeded QDQ graphs, of all that the FPGA can run, in any order."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.anychip_xilinx.qdq.helpers import parsed

SHAPE = (3, 7, 6)
INPUTS = (np.random.default_rng(0).integers(-40, 40, (6, *SHAPE)) / 16).astype(np.float32)


def literally(model):
    """Its outputs for INPUTS, from ONNX Runtime with all its rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"x": INPUTS})


class RandomGraph:
    """Its scales are small multiples of powers of two, so that float32 computes it exactly."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.model = parsed(f"(float[N, {str(SHAPE)[1:-1]}] x) => () {{ }}", opset=19)
        self.shapes = {"x": SHAPE}
        self.quantised = [self.quantise("x")]
        moves = [self.layer, self.layer, self.residual, self.concat, self.pool, self.enlarge]
        self.quantised.append(self.layer(self.quantised[0]))
        for _ in range(self.rng.integers(2, 7)):
            self.quantised.append(self.pick(moves)(self.quantised[-1]))
        outputs = [self.pick([self.dense, self.conv])(self.quantised[-1])]
        outputs += [self.conv(self.pick(self.quantised))] * self.pick([0, 0, 1])
        for name in outputs:
            value = helper.make_tensor_value_info(name, 1, ("N", *self.shapes[name]))
            self.model.graph.output.append(value)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def node(self, op, *inputs, shape=None, **attributes):
        graph, names = self.model.graph, []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype == np.float64 else array
                value = f"c{len(graph.initializer)}"
                graph.initializer.append(numpy_helper.from_array(array, value))
            names.append(value)
        name = f"t{len(graph.node)}"
        graph.node.append(helper.make_node(op, names, [name], **attributes))
        self.shapes[name] = shape or self.shapes.get(names[0])
        return name

    def values(self, x):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        model.graph.output.add(name=x)
        return literally(model)[0]

    def quantise(self, x):
        """With a scale that suits the values, so that the outputs depend on the input."""
        low, high = self.pick([(0, 1), (0, 3), (-1, 1), (-8, 7), (0, 15), (-2, 9), (-128, 127)])
        step = (np.abs(self.values(x)).mean() or 1) * 2 / high
        scale = 2.0 ** int(np.log2(step) // 1) * self.pick([1, 1.25, 1.5])
        zero = np.int8(self.pick([0, 0, 0, 3, -2]))
        codes = self.node("QuantizeLinear", x, scale, zero)
        if high < 127:
            codes = self.node("Clip", codes, np.int8(low + zero), np.int8(high + zero))
        return self.node("DequantizeLinear", codes, scale, zero)

    def weights(self, shape, axis):
        levels = self.pick([[-1, 1], [-1, 0, 1], [0, 1], range(-4, 4), range(-7, 8)])
        scales = self.rng.choice([0.125, 0.25, 0.375], shape[axis])
        codes = self.rng.choice(levels, shape).astype(np.int8)
        return self.node("DequantizeLinear", codes, scales, np.int8(0 * scales), axis=axis)

    def by_channel(self, x, choices):
        return self.rng.choice(choices, (self.shapes[x][0], 1, 1))

    def conv(self, x, keeps_shape=False):
        channels, *sides = self.shapes[x]
        outputs = channels if keeps_shape else self.pick([channels, 2, 4])
        groups = self.pick([g for g in (1, 1, 2, channels) if channels % g == outputs % g == 0])
        size, strides, dilations = np.array([self.pick([1, 3]), self.pick([1, 3])]), [1, 1], [1, 1]
        pads = np.tile(size // 2, 2)
        if not keeps_shape and min(sides) > 4:
            size, pads = self.rng.integers(1, 4, 2), self.rng.integers(0, 2, 4)
            strides, dilations = self.rng.integers(1, 3, (2, 2)).tolist()
        made = (sides + pads[:2] + pads[2:] - (size - 1) * dilations - 1) // strides + 1
        return self.node(
            *("Conv", x, self.weights((outputs, channels // groups, *size), 0)),
            self.rng.integers(-8, 8, outputs) / 8,
            shape=(outputs, *made.tolist()),
            group=groups,
            strides=strides,
            dilations=dilations,
            pads=pads.tolist(),
        )

    def activate(self, x):
        x = self.node(
            "Sub", x, np.quantile(self.values(x), 0.5, (0, 2, 3), method="lower")[:, None, None]
        )
        if self.pick([False, True]):
            x = self.node("Mul", x, self.by_channel(x, [0.5, 1.0, -0.5, -1.0]))
        op, operands, attributes = self.pick(
            [
                ("Identity", (), {}),
                ("Relu", (), {}),
                ("LeakyRelu", (), {"alpha": 0.25}),
                ("Clip", (0.0, 6.0), {}),
            ]
        )
        return self.quantise(self.node(op, x, *operands, **attributes))

    def layer(self, x):
        return self.activate(self.conv(x))

    def residual(self, x):
        branch = self.pick([str, self.quantise])(self.conv(x, keeps_shape=True))
        return self.activate(self.node(self.pick(["Add", "Sub"]), x, branch))

    def concat(self, x):
        alike = [name for name in self.quantised if self.shapes[name][1:] == self.shapes[x][1:]]
        parts = [x, self.pick(alike), self.quantise(self.conv(x, keeps_shape=True))]
        parts = self.rng.permutation(parts)[: self.pick([2, 3])].tolist()
        shape = (sum(self.shapes[part][0] for part in parts), *self.shapes[x][1:])
        return self.pick([str, self.quantise])(self.node("Concat", *parts, axis=1, shape=shape))

    def pool(self, x):
        channels, *sides = self.shapes[x]
        if min(sides) < 3:
            return x
        op, size, pad, attributes = self.pick(
            [
                ("MaxPool", 2, 0, {}),
                ("MaxPool", 3, 1, {}),
                ("MaxPool", 2, 0, {"ceil_mode": 1}),
                ("AveragePool", 2, 0, {}),
                ("AveragePool", 2, 1, {"count_include_pad": 1}),
            ]
        )
        rounding = attributes.get("ceil_mode", 0)
        shape = (channels, *((side + 2 * pad - size + rounding) // 2 + 1 for side in sides))
        attributes |= {"kernel_shape": [size] * 2, "strides": [2, 2], "pads": [pad] * 4}
        return self.pick([str, self.quantise])(self.node(op, x, shape=shape, **attributes))

    def enlarge(self, x):
        channels, height, width = self.shapes[x]
        if height * width > 64:
            return x
        if self.pick([False, True]):
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            shape = channels, 2 * height, 2 * width
            return self.node("Resize", x, "", [1.0, 1, 2, 2], shape=shape, **nearest)
        size, pad, extra = self.pick([(2, 0, 0), (3, 1, 1), (4, 1, 0)])
        attributes = {"strides": [2, 2], "pads": [pad] * 4, "output_padding": [extra] * 2}
        weights, shape = self.weights((channels, 2, size, size), 1), (2, 2 * height, 2 * width)
        return self.activate(self.node("ConvTranspose", x, weights, shape=shape, **attributes))

    def dense(self, x):
        width = int(np.prod(self.shapes[x]))
        sums = self.node("MatMul", self.node("Flatten", x), self.weights((width, 4), 1), shape=(4,))
        return self.node("Add", sums, self.rng.integers(-8, 8, 4) / 8)
