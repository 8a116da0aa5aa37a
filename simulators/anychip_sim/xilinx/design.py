"""What a simulated bitfile holds: the layers of a dataflow design, and its DMAs."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs
from numpy.typing import NDArray

Kind = Literal[
    "product",
    "depthwise",
    "threshold",
    "pad",
    "max",
    "sum",
    "add",
    "scale",
    "offset",
    "top_k",
    "reshape",
    "concat",
    "repeat",
    "spread",
]


@attrs.frozen
class Window:
    """Each pair is a height and a width."""

    size: tuple[int, ...] = attrs.field(converter=tuple[int, ...])
    stride: tuple[int, ...] = attrs.field(default=(1, 1), converter=tuple[int, ...])
    dilation: tuple[int, ...] = attrs.field(default=(1, 1), converter=tuple[int, ...])


@attrs.frozen(eq=False, kw_only=True)
class Layer:
    name: str  # also of its output
    kind: Kind
    inputs: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    shape: tuple[int, ...] = attrs.field(converter=tuple[int, ...])  # of a frame, channels last
    window: Window | None = None  # "repeat" and "spread" have only its stride.
    # Taps and input channels, by output channels; or a scale or offset.
    weights: NDArray[Any] | None = None
    xnor: bool = False  # The weights are bits, and it counts the input bits that equal them.
    thresholds: NDArray[Any] | None = None  # channels, or one row for all, by steps
    lowest: int = 0  # the output for no threshold reached
    bipolar: bool = False  # Its one threshold gives -1 or +1.
    padding: tuple[int, ...] = attrs.field(default=(), converter=tuple[int, ...])  # as in ONNX
    shift: int = 0  # to the right, after a sum


@attrs.frozen(kw_only=True)
class Stream:
    """A DMA, and the tensor that it carries."""

    dma: str
    tensor: str
    type: str  # FINN's name for it
    shape: tuple[int, ...] = attrs.field(converter=tuple[int, ...])
    lanes: int  # in a word


@attrs.frozen(kw_only=True)
class WeightPort:
    """How a program supplies a layer's weights: through registers, or by DMA for each frame."""

    block: str  # the partition's name, or the DMA's
    layer: str
    type: str
    pe: int
    simd: int
    streamed: bool


@attrs.frozen(eq=False, kw_only=True)
class Design:
    board: str
    part: str
    clock_mhz: float
    latency_cycles: int  # FINN's estimates, for the first frame and for each further one
    frame_cycles: int
    inputs: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    layers: tuple[Layer, ...]
    weight_ports: tuple[WeightPort, ...] = ()

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Design":
        layers = [
            layer | {"window": None if layer["window"] is None else Window(**layer["window"])}
            for layer in fields["layers"]
        ]
        nested = {
            "inputs": tuple(Stream(**stream) for stream in fields["inputs"]),
            "outputs": tuple(Stream(**stream) for stream in fields["outputs"]),
            "layers": tuple(Layer(**layer) for layer in layers),
            "weight_ports": tuple(WeightPort(**port) for port in fields["weight_ports"]),
        }
        return cls(**{**fields, **nested})
