"""The kernel's ways to read a chunk of an image, and to make levels of it.

A chunk is given as pointers to the numbers of its rows, its first column and the image's width. A
reader returns a block of words for each channel, with four samples in a word. Columns past the
image's width come back with any values.
"""

# Triton has no types, and builds its tuples an item at a time.
# mypy: allow-untyped-decorators, disable-error-code="assignment"
import triton
import triton.language as tl

# The wide readers reach less than this many bytes past either end of a row.
OVERREACH = 64


@triton.jit
def permute(low: tl.tensor, high: tl.tensor, SELECTOR: tl.constexpr) -> tl.tensor:
    """A word of any four of these eight bytes. Each hex digit of the selector numbers one."""
    operands = [low, high, tl.full([], SELECTOR, tl.uint32)]
    return tl.inline_asm_elementwise(
        "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, is_pure=True, pack=1
    )


@triton.jit
def _interleave(blocks: tl.tuple) -> tl.tensor:
    """One block from four, with a column of each in turn."""
    first, second, third, fourth = blocks
    joined = tl.join(tl.join(first, third), tl.join(second, fourth))
    return tl.reshape(joined, [first.shape[0], 4 * first.shape[1]])


@triton.jit
def _load_four(address: tl.tensor, mask: tl.tensor = None) -> tl.tuple:
    """Four blocks of words, by one load of 16 aligned bytes for each thread."""
    words = tl.multiple_of(address.to(tl.pointer_type(tl.uint32)), [16, 16])
    four = tl.load(words[:, :, None] + tl.arange(0, 4)[None, None, :], mask=mask)
    even, odd = tl.split(tl.reshape(four, [four.shape[0], four.shape[1], 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _load_aligned(address: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    words = ()
    for i in tl.static_range(COUNT // 4):
        words += _load_four(address + 16 * i)
    return words


@triton.jit
def _load_unaligned(address: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """It loads the aligned words around those that it wants, and shifts them."""
    offset, start = address.to(tl.uint32) & 15, address & -16
    words = _load_aligned(start, COUNT) + _load_four(start + 4 * COUNT, (offset > 0)[:, :, None])
    words = skip(skip(words, 2, offset & 8 != 0), 1, offset & 4 != 0)
    bits = (offset & 3).to(tl.uint64) * 8
    shifted = ()
    for i in tl.static_range(COUNT):
        pair = words[i + 1].to(tl.uint64) << 32 | words[i].to(tl.uint64)
        shifted += ((pair >> bits).to(tl.uint32),)
    return shifted


@triton.jit
def _load(addresses: tl.tuple, COUNT: tl.constexpr, alignment: tl.tensor) -> tl.tuple:
    """This many words from each address. `alignment` has each low bit that any of them has."""
    if alignment & 15 == 0:
        words = [_load_aligned(address, COUNT) for address in addresses]
    else:
        words = [_load_unaligned(address, COUNT) for address in addresses]
    return words


@triton.jit
def skip(words: tl.tuple, COUNT: tl.constexpr, where: tl.tensor) -> tl.tuple:
    """Drop this many of the first words where it says, and of the last elsewhere."""
    rest = ()
    for i in tl.static_range(len(words) - COUNT):
        rest += (tl.where(where, words[i + COUNT], words[i]),)
    return rest


@triton.jit
def _places(chunk: tl.tuple, WIDTH: tl.constexpr) -> tl.tuple:
    """The rows, and the first of every sixteen columns, which one thread reads."""
    rows, column, width = chunk
    columns = tl.minimum(column + 16 * tl.arange(0, WIDTH // 16), (width - 1) & -16)
    return tl.load(rows), columns[None, :]


@triton.jit
def read_interleaved(
    address: tl.tensor, row_step: tl.tensor, chunk: tl.tuple, WIDTH: tl.constexpr
) -> tl.tuple:
    """Three bytes for each pixel. The channels come back in the order that they are stored."""
    rows, columns = _places(chunk, WIDTH)
    first = address + rows.to(tl.int64) * row_step + columns * 3
    words = _load((first,), 12, address | row_step)[0]
    a, b, c = (), (), ()
    for i in tl.static_range(0, 12, 3):
        abca, bcab, cabc = words[i], words[i + 1], words[i + 2]
        bcbc, abab = permute(abca, bcab, 0x5421), permute(bcab, cabc, 0x6532)
        a += (permute(abca, abab, 0x6430),)
        b += (permute(bcbc, abab, 0x7520),)
        c += (permute(bcbc, cabc, 0x7431),)
    return _interleave(a), _interleave(b), _interleave(c)


@triton.jit
def read_planes(
    address: tl.tensor,
    row_step: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    chunk: tl.tuple,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    rows, columns = _places(chunk, WIDTH)
    first = address + rows.to(tl.int64) * row_step + columns
    a, b, c = _load((first, first + second, first + third), 4, address | row_step | second | third)
    return _interleave(a), _interleave(b), _interleave(c)


@triton.jit
def read_nv12(
    address: tl.tensor, row_step: tl.tensor, second: tl.tensor, chunk: tl.tuple, WIDTH: tl.constexpr
) -> tl.tuple:
    """U and V are in bytes 0 and 2 of their words, as each serves two pixels."""
    rows, columns = _places(chunk, WIDTH)
    luma_at = address + columns + rows.to(tl.int64) * row_step
    chroma_at = address + columns + second + (rows >> 1).to(tl.int64) * row_step
    luma, chroma = _load((luma_at, chroma_at), 4, address | row_step | second)
    return _interleave(luma), _interleave(chroma), _interleave(chroma) >> 8


@triton.jit
def read_bytes(
    job: tl.tensor, address: tl.tensor, chunk: tl.tuple, WIDTH: tl.constexpr, NV12: tl.constexpr
) -> tl.tuple:
    """Any strides. It is slower than the others, but touches only the image's own samples."""
    rows, column, width = tl.load(chunk[0]), chunk[1], chunk[2]
    a = tl.full([rows.shape[0], WIDTH // 4], 0, tl.uint32)
    b, c = a, a
    # A step reads one byte of each word. With more, this path would need the most registers.
    for step in tl.range(3 * tl.minimum(4, width - column), disable_licm=True):
        pixel, channel = step // 3, step % 3
        columns = tl.minimum(column + pixel + 4 * tl.arange(0, WIDTH // 4), width - 1)[None, :]
        first = address + tl.load(job + 2 + channel, mask=channel > 0, other=0)
        if NV12 and (channel > 0) & (tl.load(job + 5) != 0):
            samples = _chroma(job, first, rows & -2, columns & -2)
        else:
            samples = _byte(job, first, rows, columns)
        a, b, c = b, c, a | samples << 8 * pixel  # Three steps bring them round again.
    return a, b, c


@triton.jit
def _chroma(job: tl.tensor, address: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """U or V for the 2x2 pixels from these rows and columns.

    At an odd offset those span several samples. They share the mean, as a crop's pixels do.
    """
    last_column, last_row = tl.load(job + 6).to(tl.int32), tl.load(job + 7).to(tl.int32)
    corners = tl.where(last_column + last_row > 0, 4, 1)
    total = tl.full([rows.shape[0], columns.shape[1]], 0, tl.uint32)
    for corner in tl.range(corners, disable_licm=True):
        right = tl.where(columns < last_column, (corner & 1) * 2, 0)
        below = tl.where(rows < last_row, corner >> 1, 0)
        total += _byte(job, address, (rows >> 1) + below, columns + right)
    return tl.where(corners == 4, (total + 2) >> 2, total)


@triton.jit
def _byte(job: tl.tensor, address: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    places = address + rows * tl.load(job + 1) + columns * tl.load(job + 2)
    return tl.load(places.to(tl.pointer_type(tl.uint8))).to(tl.uint32)


@triton.jit
def _halves(words: tl.tensor) -> tl.tuple:
    """The two float16 in each word. Shifts and casts would compile to more instructions."""
    return tl.inline_asm_elementwise(
        "mov.b32 {$0, $1}, $2;", "=h,=h,r", [words], (tl.float16, tl.float16), is_pure=True, pack=1
    )


@triton.jit
def unpack(words: tl.tensor) -> tl.tensor:
    """The samples as float16, less 128.

    A byte below 0x64 is the float16 for 1024 plus that byte. A conversion would be much slower.
    """
    exponent = tl.full([], 0x64, tl.uint32)
    low, high = permute(words, exponent, 0x4140), permute(words, exponent, 0x4342)
    return _interleave(_halves(low) + _halves(high)) - 1152


@triton.jit
def _float(words: tl.tensor, BYTE: tl.constexpr) -> tl.tensor:
    return (words >> 8 * BYTE & 255).to(tl.float32)


@triton.jit
def load_matrix(values: tl.tensor) -> tl.tuple:
    """Its rows, for `convert`. They give 1 for level 255, and 1/2048 less for each level below."""
    rows, black = (), tl.load(values + 12)
    for i in tl.static_range(0, 12, 4):
        of_luma, of_u, of_v, constant = [tl.load(values + i + j) * (1 / 2048) for j in (0, 1, 2, 3)]
        rows += ((of_luma, of_u, of_v, constant + (1 - 255 / 2048), black),)
    return rows


@triton.jit
def convert(luma: tl.tensor, u: tl.tensor, v: tl.tensor, row: tl.tuple) -> tl.tensor:
    """One channel of NV12's colours, in the form that `unpack` gives.

    It is rounded to levels before any resizing, as in OpenCV and Pillow. The cast does that, since
    float16 goes in steps of 1/2048 just below 1. A clamp from 0 to 1 costs the GPU nothing.
    """
    of_luma, of_u, of_v, constant, black = row
    four = ()
    for pixel in tl.static_range(4):
        chroma = of_u * _float(u, pixel & 2) + (of_v * _float(v, pixel & 2) + constant)
        four += (tl.clamp(of_luma * tl.maximum(_float(luma, pixel), black) + chroma, 0.0, 1.0),)
    levels = _interleave(four).to(tl.float16) * 2048 - (2048 - 127)
    return tl.maximum(levels, tl.full([], -128, tl.float16))


@triton.jit
def to_gray(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    luma = 0.299 * red.to(tl.float32) + 0.587 * green.to(tl.float32) + 0.114 * blue.to(tl.float32)
    return (luma + 1152).to(tl.float16) - 1152
