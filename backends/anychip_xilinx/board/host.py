"""The layers before and after the FPGA."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from .errors import BoardError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Stage = Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[Any]]]


def _multi_threshold(x: Any, steps: Any, axis: int, scale: float, bias: float) -> Any:
    counts = np.empty(x.shape, np.float32)
    if len(steps) == 1:
        counts[...] = np.searchsorted(np.sort(steps[0]), x, "right")
    else:
        for thresholds, values, out in zip(
            steps, np.moveaxis(x, axis, 0), np.moveaxis(counts, axis, 0)
        ):
            out[...] = np.searchsorted(np.sort(thresholds), values, "right")
    return counts * np.float32(scale) + np.float32(bias)


def _im2col(x: Any, size: Any, stride: Any, dilation: Any, pads: Any, fill: float) -> Any:
    x = np.pad(x, ((0, 0), pads[::2], pads[1::2], (0, 0)), "constant", constant_values=fill)
    high, wide = (x.shape[1 + axis] - (size[axis] - 1) * dilation[axis] for axis in (0, 1))
    corners = np.array(list(np.ndindex(*size))) * dilation
    taps = [x[:, y : y + high : stride[0], z : z + wide : stride[1]] for y, z in corners]
    return np.concatenate(taps, 3)


def _conv(x: Any, kernels: Any, bias: Any = None, group: int = 1, **window: Any) -> Any:
    """A 1-D signal counts as one column."""
    shape, sides = kernels.shape, x.ndim - 2
    size, stride, dilation = (
        [*pair, 1][:2] for pair in (shape[2:], window["strides"], window.get("dilations", [1]))
    )
    pads = [*window["pads"][:sides], 0][:2] + [*window["pads"][sides:], 0][:2]
    pixels = x.reshape(*x.shape[:3], -1).transpose(0, 2, 3, 1)
    rows = _im2col(pixels, size, stride, dilation, pads, 0)
    columns = rows.reshape(-1, size[0] * size[1], group, shape[1]).transpose(2, 0, 3, 1)
    weights = kernels.reshape(group, shape[0] // group, -1).transpose(0, 2, 1)
    sums = (columns.reshape(group, -1, weights.shape[1]) @ weights).transpose(1, 0, 2)
    sums = sums.reshape(*rows.shape[: 1 + sides], -1)
    return np.moveaxis(sums if bias is None else sums + bias, -1, 1)


def _pad(x: Any, fill: Any = None, *, widths: Any) -> Any:
    pairs = list(zip(widths[: x.ndim], widths[x.ndim :]))
    return np.pad(x, pairs, "constant", constant_values=0 if fill is None else fill)


def _softmax(x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _top_k(x: Any, k: Any) -> Any:
    order = np.argsort(-x, -1, "stable")[..., : int(k.item())]  # Ties go to the lowest index.
    return np.take_along_axis(x, order, -1), order


MOVES = ("Gather", "Reshape", "Transpose")  # They change no value.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "BipolarQuant": lambda x, scale: np.where(x < 0, -scale, scale),
    "Cast": lambda x, to: x.astype(to),
    "Ceil": np.ceil,
    "Clip": lambda x, low=None, high=None: x.clip(low, high),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": _conv,
    "Div": np.divide,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gather": np.take,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "Im2Col": _im2col,
    "LogSoftmax": _log_softmax,
    "MatMul": np.matmul,
    "Mul": np.multiply,
    "MultiThreshold": _multi_threshold,
    "Pad": _pad,
    "ReduceMean": lambda x, axes, keepdims: x.mean(tuple(axes), keepdims=keepdims),
    "Relu": lambda x: np.maximum(x, np.float32(0)),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Round": np.rint,
    "Sigmoid": lambda x: np.exp(-np.logaddexp(np.float32(0), -x)),
    "Softmax": _softmax,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "TopK": _top_k,
    "Transpose": lambda x, perm: x.transpose(perm),
}


def load_stage(folder: str, spec: Mapping[str, Any]) -> Stage:
    path = os.path.join(folder, spec["file"])
    run = _on_numpy(path, spec) if "steps" in spec else _on_onnxruntime(path, spec)
    only_moves = "steps" in spec and all(step["op"] in MOVES for step in spec["steps"])

    def stage(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        """A stream's shape may not be its tensor's. Pixels stay bytes for as long as they can."""
        ports = zip(arrays, spec["dtypes"], spec["shapes"])
        return run(
            [
                np.asarray(a, None if only_moves else dtype).reshape(-1, *shape)
                for a, dtype, shape in ports
            ]
        )

    return stage


def _on_numpy(path: str, spec: Mapping[str, Any]) -> Stage:
    # NumPy would leave a damaged file open.
    with open(path, "rb") as raw, np.load(raw, allow_pickle=False) as file:
        try:
            constants = {name: file[f"arr_{i}"] for i, name in enumerate(spec["constants"])}
        except RuntimeError as error:  # zipfile's, for a flag that asks for a password or a codec
            raise ValueError(error) from error

    def run(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        tensors: dict[str, Any] = {"": None, **constants, **dict(zip(spec["inputs"], arrays))}
        for step in spec["steps"]:
            operator, inputs = OPERATORS[step["op"]], [tensors[name] for name in step["inputs"]]
            try:
                result = operator(*inputs, **step["with"])
            except TypeError as error:  # Only the operator knows which arguments it takes.
                raise BoardError(f"The host layer {step['op']} fails: {error}") from error
            tensors.update(zip(step["outputs"], result if isinstance(result, tuple) else [result]))
        return [tensors[name] for name in spec["outputs"]]

    return run


def _on_onnxruntime(path: str, spec: Mapping[str, Any]) -> Stage:
    try:
        import onnxruntime
    except ImportError as error:
        raise BoardError(
            f"The host layers {', '.join(spec['needs'])} need ONNX Runtime, which this board "
            "lacks. Install onnxruntime in PYNQ's Python, or quantise those layers."
        ) from error
    settings = onnxruntime.SessionOptions()
    # Otherwise int8 sums saturate on x86 without VNNI. On Arm it changes nothing.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    with _in_onnxruntime(spec["file"]):
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    names = spec["inputs"]
    takes_one = session.get_inputs()[0].shape[:1] == [1]

    def run(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        if takes_one and len(arrays[0]) > 1:
            rows = [run([a[row : row + 1] for a in arrays]) for row in range(len(arrays[0]))]
            return [np.concatenate(parts) for parts in zip(*rows)]
        with _in_onnxruntime(spec["file"]):
            outputs: list[NDArray[Any]] = session.run(None, dict(zip(names, arrays)))
        return outputs

    return run


@contextlib.contextmanager
def _in_onnxruntime(file: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its errors share no narrower base.
        raise BoardError(f"ONNX Runtime fails on {file}: {error}") from error
