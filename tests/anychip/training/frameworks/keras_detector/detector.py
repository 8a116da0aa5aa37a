"""A detector with no anchors. Each cell of a grid scores the classes and measures one box."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

STRIDE = 8
_UNIT = 16  # pixels, for a side whose output is 0
_SPREAD = 0.12  # of the peak at a box's centre, as a share of its sides
_BOX_WEIGHT = 3
_RARE = -4.0  # the logit that every class starts from


def network(num_classes: int, width: int = 64, blocks: int = 3) -> Any:
    """It takes any size. The last four channels are the distances to a box's sides, as logs."""

    def conv_block(x: Any, channels: int, stride: int = 1) -> Any:
        x = layers.Conv2D(channels, 3, stride, "same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))

    x = image = keras.Input((None, None, 3), name="image")
    for channels in (width // 4, width // 2, width):
        x = conv_block(x, channels, stride=2)
    for _ in range(blocks):
        x = x + conv_block(conv_block(x, width), width)
    start = keras.initializers.Constant([_RARE] * num_classes + [0] * 4)
    head = layers.Conv2D(num_classes + 4, 1, kernel_initializer="zeros", bias_initializer=start)
    return keras.Model(image, head(x), name="cells")


def loss(truths: Any, outputs: Any) -> Any:
    """A focal loss towards a peak at each box's centre, and an IoU loss under the peaks."""
    logits, predicted = _by_cell(outputs, ops)
    centres = _centres(outputs, ops)[None, :, None]  # batch, cell, box, axis
    classes, corners = truths[..., 0], truths[..., 1:]
    starts, ends = corners[:, None, :, :2], corners[:, None, :, 2:]
    spread = ops.maximum(_SPREAD * (ends - starts), STRIDE / 2)
    peaks = ops.exp(-0.5 * ops.sum(ops.square((centres - (starts + ends) / 2) / spread), -1))
    peaks *= ops.cast(classes >= 0, "float32")[:, None] / (ops.max(peaks, 1, keepdims=True) + 1e-9)

    # A cell answers for the box whose peak is highest there.
    heights, owner = ops.max(peaks, -1), ops.one_hot(ops.argmax(peaks, -1), ops.shape(truths)[1])
    wanted = heights[..., None] * (
        owner @ ops.one_hot(ops.cast(classes, "int32"), logits.shape[-1])
    )
    focal = ops.square(wanted - ops.sigmoid(logits))
    focal *= ops.binary_crossentropy(wanted, logits, from_logits=True)
    shares = ops.sum(owner * peaks / (ops.sum(peaks, 1, keepdims=True) + 1e-9), -1)
    misses = shares * (1 - _iou(predicted, owner @ corners))
    count = ops.maximum(ops.sum(ops.cast(classes >= 0, "float32")), 1)
    return (ops.sum(focal) + _BOX_WEIGHT * ops.sum(misses)) / count


def boxes(outputs: NDArray[Any]) -> NDArray[Any]:
    """For each image and cell: class, score, x1, y1, x2, y2."""
    logits, corners = _by_cell(outputs, np)
    return np.asarray(np.dstack([logits.argmax(-1), 1 / (1 + np.exp(-logits.max(-1))), corners]))


def decoder(outputs: Any) -> NDArray[Any]:
    """For `device.load(bundle, task=decoder)`: an image's rows of x1, y1, x2, y2, score, class."""
    return np.asarray(boxes(outputs[0])[0][:, [2, 3, 4, 5, 1, 0]])


def _by_cell(outputs: Any, xp: Any) -> tuple[Any, Any]:
    """Logits and corners, in NumPy or in Keras's operations."""
    cells = xp.reshape(outputs, (xp.shape(outputs)[0], -1, outputs.shape[-1]))
    sides, centres = _UNIT * xp.exp(xp.clip(cells[..., -4:], -4, 4)), _centres(outputs, xp)
    return cells[..., :-4], xp.concatenate([centres - sides[..., :2], centres + sides[..., 2:]], -1)


def _centres(outputs: Any, xp: Any) -> Any:
    rows, columns = (xp.arange(side, dtype="float32") for side in xp.shape(outputs)[1:3])
    return (xp.reshape(xp.stack(xp.meshgrid(columns, rows), -1), (-1, 2)) + 0.5) * STRIDE


def _iou(a: Any, b: Any) -> Any:
    def area(starts: Any, ends: Any) -> Any:
        sides = ops.relu(ends - starts)
        return sides[..., 0] * sides[..., 1]

    shared = area(ops.maximum(a[..., :2], b[..., :2]), ops.minimum(a[..., 2:], b[..., 2:]))
    return shared / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared)
