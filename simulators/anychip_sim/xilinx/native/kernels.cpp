#include "kernels.h"

#include <algorithm>
#include <cstring>

namespace anychip {
namespace {

constexpr size_t block_rows = 8 * tile_rows;  // They stay in the cache while the panels pass.

template <typename Value>
void store(const Value (&tile)[tile_rows][tile_columns], size_t rows, size_t columns, size_t stride,
           Value* out) {
  for (size_t row = 0; row < rows; ++row) {
    if (columns >= tile_columns)
      std::memcpy(out + row * stride, tile[row], sizeof tile[row]);
    else
      std::memcpy(out + row * stride, tile[row], columns * sizeof(Value));
  }
}

}  // namespace

std::vector<const Kernels*> usable_kernels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return {&avx2, &portable};
#endif
  return {&portable};
}

void multiply(const Kernels& kernels, const Windows& windows, const Product& product, void* out) {
  const size_t total = windows.frame_count * windows.start_count, quads = windows.offset_count;
  const uint8_t* frame = windows.frames;
  size_t start = 0;
  for (size_t first = 0; first < total; first += block_rows) {
    const size_t count = std::min(block_rows, total - first);
    const uint8_t* rows[block_rows];
    for (size_t row = 0; row < count; ++row) {
      rows[row] = frame + windows.starts[start];
      if (++start == windows.start_count) start = 0, frame += windows.frame_bytes;
    }
    std::fill(rows + count, rows + block_rows, rows[0]);  // A short tile repeats a row.

    for (size_t column = 0; column < product.columns; column += tile_columns)
      for (size_t row = 0; row < count; row += tile_rows) {
        alignas(32) Sums sums;
        const int8_t* weights = product.weights + column * quads * 4;
        kernels.sum(rows + row, windows.offsets, weights, quads, product.safe_quads, sums);
        const size_t height = std::min<size_t>(tile_rows, count - row);
        const size_t width = product.columns - column, at = (first + row) * product.columns + column;
        if (product.thresholds) {
          alignas(32) Counts counts;
          kernels.count(sums, product.thresholds + column * product.steps, product.steps, counts);
          store(counts, height, width, product.columns, static_cast<uint8_t*>(out) + at);
        } else {
          store(sums, height, width, product.columns, static_cast<int32_t*>(out) + at);
        }
      }
  }
}

void multiply_depthwise(const Windows& windows, const int16_t* weights, size_t channels,
                        int32_t* __restrict out) {
  for (size_t frame = 0; frame < windows.frame_count; ++frame)
    for (size_t start = 0; start < windows.start_count; ++start, out += channels) {
      const uint8_t* window = windows.frames + frame * windows.frame_bytes + windows.starts[start];
      std::fill(out, out + channels, 0);
      for (size_t tap = 0; tap < windows.offset_count; ++tap) {
        const uint8_t* pixel = window + windows.offsets[tap];
        for (size_t c = 0; c < channels; ++c) out[c] += pixel[c] * weights[tap * channels + c];
      }
    }
}

void threshold(const int32_t* values, size_t rows, size_t channels, const int32_t* thresholds,
               size_t steps, uint8_t* __restrict out) {
  for (size_t row = 0; row < rows; ++row, values += channels, out += channels) {
    std::fill(out, out + channels, 0);
    for (size_t step = 0; step < steps; ++step)
      for (size_t c = 0; c < channels; ++c) out[c] += values[c] >= thresholds[step * channels + c];
  }
}

void look_up(const uint8_t* codes, size_t rows, size_t channels, const uint8_t* table,
             uint8_t* out) {
  for (size_t row = 0; row < rows; ++row)
    for (size_t c = 0; c < channels; ++c) *out++ = table[256 * c + *codes++];
}

void unpack(const uint8_t* words, size_t count, int bits, size_t lanes, uint8_t flip,
            uint8_t* out) {
  const size_t word_bytes = (lanes * bits + 7) / 8;
  const unsigned mask = (1u << bits) - 1;
  size_t word = 0;
  if (8 % bits == 0) {
    // Each byte writes eight lanes. Later ones write over the excess, so the last words wait.
    uint8_t spread[256][8] = {};
    const size_t per_byte = 8 / bits;
    for (unsigned byte = 0; byte < 256; ++byte)
      for (size_t i = 0; i < per_byte; ++i) spread[byte][i] = (byte >> i * bits & mask) ^ flip;
    for (; (word + 1) * lanes + 8 <= count * lanes; ++word)
      for (size_t byte = 0; byte < word_bytes; ++byte)
        std::memcpy(out + word * lanes + byte * per_byte, spread[words[word * word_bytes + byte]], 8);
  }
  for (; word < count; ++word)
    for (size_t lane = 0; lane < lanes; ++lane) {
      const uint8_t* at = words + word * word_bytes + lane * bits / 8;
      const unsigned shift = lane * bits % 8;
      const unsigned both = shift + bits > 8 ? at[0] | at[1] << 8 : at[0];
      out[word * lanes + lane] = (both >> shift & mask) ^ flip;
    }
}

}  // namespace anychip
