"""timm's pretrained ResNet-18 as an ONNX graph, made from its weights with no framework.

`hf:timm/resnet18.a1_in1k` gives the same model in one line. That needs torch and timm, which would
make the demo several times its size.
"""

from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

import anychip

REPOSITORY = "timm/resnet18.a1_in1k"
_EPSILON = 1e-5  # of batch normalisation


class _Builder:
    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, name: str, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value.astype(np.float32), name))
        return name

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolution(self, x: str, name: str, norm: str, stride: int = 1) -> str:
        """With the batch normalisation that follows it folded into its weights."""
        gain = self.weights[f"{norm}.weight"] / np.sqrt(
            self.weights[f"{norm}.running_var"] + _EPSILON
        )
        bias = self.weights[f"{norm}.bias"] - gain * self.weights[f"{norm}.running_mean"]
        kernel = self.weights[f"{name}.weight"] * gain[:, None, None, None]
        inputs = x, self.constant(f"{name}.weight", kernel), self.constant(f"{name}.bias", bias)
        side = kernel.shape[-1]
        shape = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [stride] * 2}
        return self.node("Conv", name, *inputs, **shape)

    def block(self, x: str, name: str) -> str:
        shortcut, stride = x, 1
        if f"{name}.downsample.0.weight" in self.weights:
            stride = 2
            shortcut = self.convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        y = self.convolution(x, f"{name}.conv1", f"{name}.bn1", stride)
        y = self.node("Relu", f"{name}.act1", y)
        y = self.convolution(y, f"{name}.conv2", f"{name}.bn2")
        y = self.node("Add", f"{name}.add", y, shortcut)
        return self.node("Relu", f"{name}.act2", y)


def pretrained() -> onnx.ModelProto:
    """It takes `image`, of N x 3 x 224 x 224, and gives `logits` for ImageNet's 1,000 classes."""
    net = _Builder(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    x = net.node("Relu", "act1", net.convolution("image", "conv1", "bn1", stride=2))
    x = net.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for layer in range(1, 5):
        x = net.block(x, f"layer{layer}.0")
        x = net.block(x, f"layer{layer}.1")
    x = net.node("Flatten", "features", net.node("GlobalAveragePool", "pool", x))
    head = [net.constant(name, net.weights[name]) for name in ("fc.weight", "fc.bias")]
    net.node("Gemm", "logits", x, *head, transB=1)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(net.nodes, "resnet18", [image], [logits], net.constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def class_names() -> list[str]:
    """timm's repository has none, and every ImageNet classifier has the same."""
    return anychip.read_labels(hf_hub_download("microsoft/resnet-50", "config.json"))


def bundle() -> anychip.Bundle:
    """The model for `cpu`, with its recipe and its task."""
    recipe = anychip.Preprocess.load(hf_hub_download(REPOSITORY, "config.json"))
    task = anychip.Task("classify", names=class_names())
    return anychip.compile(pretrained(), backend="cpu", preprocess=recipe, task=task)
