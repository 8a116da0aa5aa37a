"""The kernel's last step: a tile's sums to levels, and those to the canvas."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from anychip_cuda.readers import permute


@triton.jit
def pack(planes: tl.tuple) -> tl.tensor:
    """A word for each pixel, with a byte for each channel. The planes hold levels less 128."""
    levels = [tl.minimum(tl.maximum(plane + 128.5, 0).to(tl.uint32), 255) for plane in planes]
    pixels = levels[0]
    if len(planes) == 3:
        pixels = permute(permute(pixels, levels[1], 0x1140), levels[2], 0x2410)
    return pixels


@triton.jit
def write(
    canvas: tl.tuple,
    x: tl.tensor,
    y: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
) -> None:
    """Scale a tile of packed pixels, and store the part that is on the canvas."""
    start, width, height, gains, biases = canvas
    along = tl.arange(0, pixels.shape[1])[None, :]
    rows = tl.arange(0, pixels.shape[0])[:, None]
    if PLANAR:
        corner = start + y.to(tl.int64) * width + x
        on_canvas = (rows < height - y) & (along < width - x)
        for i in tl.static_range(CHANNELS):
            target = corner + width.to(tl.int64) * height * i + (rows * width + along)
            _store(target, pixels, i, gains[i], biases[i], on_canvas)
    else:
        # A row of the tile is three times as long in memory, but a block's side is a power of two.
        for third in tl.static_range(3):
            value = third * pixels.shape[1] + along
            channel = value % 3
            spread = tl.gather(pixels, tl.broadcast_to(value // 3, pixels.shape), 1)
            gain = tl.where(channel == 0, gains[0], tl.where(channel == 1, gains[1], gains[2]))
            bias = tl.where(channel == 0, biases[0], tl.where(channel == 1, biases[1], biases[2]))
            target = start + (y + rows).to(tl.int64) * (3 * width) + (3 * x + value)
            on_canvas = (y + rows < height) & (3 * x + value < 3 * width)
            _store(target, spread, channel, gain, bias, on_canvas)


@triton.jit
def _store(
    target: tl.tensor,
    pixels: tl.tensor,
    channel: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    mask: tl.tensor,
) -> None:
    level = (pixels >> tl.cast(8 * channel, tl.uint32) & 255).to(tl.float32)
    tl.store(target, (level * gain + bias).to(target.dtype.element_ty), mask=mask)
