"""The one kernel: a batch of images of any sizes, to a tensor.

A program is one warp, which makes a few tiles of the canvas from left to right. It reads the source
under them in chunks of a tile's size. Each pass of the resize is a product with a band of weights,
which the tensor cores work out:

    tile = weights down @ source @ weights across

The factors are float16 and the sums float32. Levels are taken less 128, which halves the error.
`render` is a plain function, for its user to give to `triton.jit` or to Triton's interpreter.
"""

# Triton has no types, and builds its tuples an item at a time.
# mypy: allow-untyped-decorators, disable-error-code="assignment"
import triton
import triton.language as tl

from anychip_cuda import readers, taps, writer

# An image's row in `jobs`, which renderer.py fills:
#   0 to 7    tensors.Addressing
#   8         which of the three readers below suits its strides
#   9         the address of the colour matrix
#   10, 11    the source's width, and whether the first pass is the vertical one
#   12 to 16  for the axis across: where the image starts on the canvas, and then its taps.Band's
#             address, outputs, span and lines
#   17 to 21  the same for the axis down
BYTES = tl.constexpr(0)
INTERLEAVED = tl.constexpr(1)
PLANES = tl.constexpr(2)
# Triton would otherwise compile again when one of these is 1, or a multiple of 16.
UNSPECIALIZED = ("job_step", "origin", "spacing", "height", "reach", "fill")

_GROUP = tl.constexpr(taps.GROUP)
_SCALE = tl.constexpr(taps.SCALE)


def render(
    jobs: tl.tensor,
    out: tl.tensor,
    job_step: tl.int32,  # It is 0 where the images share one row.
    origin: tl.int64,  # An image is at its job's address, plus this, plus its index * spacing.
    spacing: tl.int64,
    width: tl.int32,
    height: tl.int32,
    reach: tl.int32,  # the tiles for each program
    fill: tl.int32,  # a byte for each channel
    gain0: float,
    gain1: float,
    gain2: float,
    bias0: float,
    bias1: float,
    bias2: float,
    WIDTH: tl.constexpr,  # of a tile, and of a chunk
    HEIGHT: tl.constexpr,
    CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
    NV12: tl.constexpr,  # Some image of the batch is NV12.
    CLIP: tl.constexpr,  # Pillow clips bicubic overshoot between its two passes.
) -> None:
    programs_across, strips = _count(0, width, reach * WIDTH), _count(0, height, HEIGHT)
    first_x = tl.program_id(0) % programs_across * reach * WIDTH
    strip = tl.program_id(0) // programs_across
    image, y = (strip // strips).to(tl.int64), strip % strips * HEIGHT
    start = out + image * width * height * CHANNELS
    canvas = start, width, height, (gain0, gain1, gain2), (bias0, bias1, bias2)
    bare = tl.full([HEIGHT, WIDTH], fill, tl.uint32)

    job = jobs + image * job_step
    source = _source(job, tl.load(job) + origin + image * spacing, NV12)
    left, right, band_across = _axis(job + 12)
    top, bottom, band_down = _axis(job + 17)
    down = _window(band_down, y - top, HEIGHT)
    vertical_first = _field(job, 11) != 0 if CLIP else True  # The order shows only if it clips.

    kept = _to_factors(_zeros(bare, CHANNELS), False), tl.full([], -WIDTH, tl.int32)
    # What the compiler moved out of these loops would cost more registers than it is worth.
    for tile in tl.range(tl.minimum(reach, _count(first_x, width, WIDTH)), disable_licm=True):
        x = first_x + tile * WIDTH
        if (x < right) & (x + WIDTH > left) & (y < bottom) & (y + HEIGHT > top):
            across = _window(band_across, x - left, WIDTH)
            planes, kept = _resize(source, down, across, kept, vertical_first, NV12, CLIP)
            columns, rows = x + tl.arange(0, WIDTH)[None, :], y + tl.arange(0, HEIGHT)[:, None]
            inside = (columns >= left) & (columns < right) & (rows >= top) & (rows < bottom)
            pixels = tl.where(inside, writer.pack(planes), bare)
            writer.write(canvas, x, y, pixels, CHANNELS, PLANAR)
        else:
            writer.write(canvas, x, y, bare, CHANNELS, PLANAR)


@triton.jit
def _resize(
    source: tl.tuple,
    down: tl.tuple,
    across: tl.tuple,
    kept: tl.tuple,
    vertical_first: tl.tensor,
    NV12: tl.constexpr,
    CLIP: tl.constexpr,
) -> tl.tuple:
    """One tile, as a plane for each channel, and what to keep for the next.

    Neighbouring tiles overlap in the source, so the latest first pass is kept, with its column.
    """
    between, kept_column = kept
    HEIGHT: tl.constexpr = between[0].shape[0]
    WIDTH: tl.constexpr = between[0].shape[1]
    weights_down, first_line, end_line, samples = down
    weights_across, first_column, end_column, _ = across
    starts_in_kept = (kept_column <= first_column) & (first_column < kept_column + WIDTH)
    first_column = tl.where(starts_in_kept, kept_column, first_column & -16)
    chunks_down = _count(first_line, end_line, HEIGHT)
    chunks_across = _count(first_column, end_column, WIDTH)

    totals = _zeros(between[0], len(between))
    for outer in tl.range(tl.where(vertical_first, chunks_across, chunks_down), disable_licm=True):
        outer_line, outer_column = first_line + outer * HEIGHT, first_column + outer * WIDTH
        if (outer_column != kept_column) | (not vertical_first):
            sums = _zeros(between[0], len(between))
            inner_count = tl.where(vertical_first, chunks_down, chunks_across)
            # NV12 is the exception. It has more registers, and fewer instructions to spare.
            for inner in tl.range(inner_count, disable_licm=not NV12):
                line = tl.where(vertical_first, first_line + inner * HEIGHT, outer_line)
                column = tl.where(vertical_first, outer_column, first_column + inner * WIDTH)
                # Lines past the tile's last have no weight, so that one is read in their place.
                rows = samples + tl.minimum(line + tl.arange(0, HEIGHT), end_line - 1)[:, None]
                chunk = _read(source, rows, line, column, WIDTH, len(between), NV12)
                if not CLIP or vertical_first:
                    sums = _add_vertical(sums, chunk, weights_down, line)
                else:
                    sums = _add_horizontal(sums, chunk, weights_across, column)
            between, kept_column = _to_factors(sums, CLIP), outer_column
        if not CLIP or vertical_first:
            totals = _add_horizontal(totals, between, weights_across, outer_column)
        else:
            totals = _add_vertical(totals, between, weights_down, outer_line)
    return [total * (1 / _SCALE / _SCALE) for total in totals], (between, kept_column)


@triton.jit
def _add_vertical(sums: tl.tuple, planes: tl.tuple, weights: tl.tuple, line: tl.tensor) -> tl.tuple:
    block, added = _load_weights(weights, line), ()
    for i in tl.static_range(len(sums)):
        added += (tl.dot(block, planes[i], sums[i]),)
    return added


@triton.jit
def _add_horizontal(
    sums: tl.tuple, planes: tl.tuple, weights: tl.tuple, column: tl.tensor
) -> tl.tuple:
    block, added = tl.trans(_load_weights(weights, column)), ()
    for i in tl.static_range(len(sums)):
        added += (tl.dot(planes[i], block, sums[i]),)
    return added


@triton.jit
def _to_factors(sums: tl.tuple, CLIP: tl.constexpr) -> tl.tuple:
    if CLIP:
        sums = [tl.clamp(plane, -128.0 * _SCALE, 127.0 * _SCALE) for plane in sums]
    return [plane.to(tl.float16) for plane in sums]


@triton.jit
def _axis(fields: tl.tensor) -> tl.tuple:
    """Where the image starts and ends on the canvas, and its band."""
    start, outputs, span = _field(fields, 0), _field(fields, 2), _field(fields, 3)
    table = tl.multiple_of(tl.load(fields + 1).to(tl.pointer_type(tl.float16)), 16)
    return start, start + outputs, (table, outputs, span)


@triton.jit
def _window(band: tl.tuple, corner: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    """A tile's weights, the range of lines that they are for, and the table of those lines."""
    table, count, span = band
    firsts = (table + count * span * _GROUP).to(tl.pointer_type(tl.int32))
    ends, samples = firsts + count, firsts + 2 * count
    # Places beside the image take the nearest output's weights, and are filled afterwards.
    outputs = _clamp(corner + tl.arange(0, SIDE), count)[:, None]
    # This is the shape of the weights' load, so that nothing moves between threads.
    outputs = tl.broadcast_to(outputs, [SIDE, SIDE // _GROUP])
    groups = tl.arange(0, SIDE // _GROUP)[None, :] - tl.load(firsts + outputs)
    begin = tl.load(firsts + _clamp(corner, count)) * _GROUP
    end = tl.load(ends + _clamp(corner + SIDE - 1, count))
    return (table, span, outputs * span, groups), begin, end, samples


@triton.jit
def _load_weights(weights: tl.tuple, line: tl.tensor) -> tl.tensor:
    """A square block: for each output of the tile, the weights of the lines from this one on."""
    table, span, starts, groups = weights
    groups += tl.maximum(line, 0) // _GROUP
    places = ((starts + groups) * _GROUP)[:, :, None] + tl.arange(0, _GROUP)[None, None, :]
    in_band = groups.to(tl.uint32) < span.to(tl.uint32)  # A negative one becomes huge.
    block = tl.load(table + places, mask=in_band[:, :, None], other=0)
    return tl.reshape(block, [starts.shape[0], starts.shape[0]])


@triton.jit
def _source(job: tl.tensor, address: tl.tensor, NV12: tl.constexpr) -> tl.tuple:
    """What `_read` needs to know of an image."""
    steps = _field(job, 1), tl.load(job + 3), tl.load(job + 4)
    halved, matrix = False, ()
    if NV12:
        halved = _field(job, 5) != 0
        matrix = readers.load_matrix(tl.load(job + 9).to(tl.pointer_type(tl.float32)))
    return job, address, steps, _field(job, 8), _field(job, 10), _field(job, 21), halved, matrix


@triton.jit
def _read(
    source: tl.tuple,
    rows: tl.tensor,
    line: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    NV12: tl.constexpr,
) -> tl.tuple:
    """The chunk at this line and column, as a plane of levels for each channel."""
    job, address, steps, reader, width, lines, halved, matrix = source
    row_step, second, third = steps
    chunk = rows, column, width
    # A wide load may reach into the next row, but the image's first and last have none beyond.
    # NV12's last row of chroma serves two lines.
    at_start = (line == 0) & (column == 0)
    at_end = (line + rows.shape[0] + 1 >= lines) & (column + WIDTH + 16 > width)
    if (reader == BYTES) | at_start | at_end:
        a, b, c = readers.read_bytes(job, address, chunk, WIDTH, NV12)
    elif NV12 and halved:
        a, b, c = readers.read_nv12(address, row_step, second, chunk, WIDTH)
    elif reader == PLANES:
        a, b, c = readers.read_planes(address, row_step, second, third, chunk, WIDTH)
    else:
        a, b, c = readers.read_interleaved(address + tl.minimum(third, 0), row_step, chunk, WIDTH)
        if third < 0:
            a, c = c, a
    if NV12 and halved:
        red = readers.convert(a, b, c, matrix[0])
        green = readers.convert(a, b, c, matrix[1])
        blue = readers.convert(a, b, c, matrix[2])
    else:
        red, green, blue = readers.unpack(a), readers.unpack(b), readers.unpack(c)
    return (readers.to_gray(red, green, blue),) if CHANNELS == 1 else (red, green, blue)


@triton.jit
def _field(job: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.load(job + index).to(tl.int32)


@triton.jit
def _clamp(index: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(index, 0), count - 1)


@triton.jit
def _count(begin: tl.tensor, end: tl.tensor, step: tl.tensor) -> tl.tensor:
    """The steps that cover a range. It is at least one, which spares each loop a test."""
    return tl.maximum(end - begin - 1, 0) // step + 1


@triton.jit
def _zeros(like: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    zero = tl.full(like.shape, 0, tl.float32)
    return (zero,) if CHANNELS == 1 else (zero, zero, zero)
