#include "kernels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace anychip {
namespace {

constexpr size_t block_rows = 8 * tile_rows;  // They stay in the cache while the panels pass.

template <typename Value>
void store(const Value (&tile)[tile_rows][tile_columns], size_t rows, size_t columns, size_t stride,
           Value* out) {
  if (columns >= tile_columns) {
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(out + row * stride, tile[row], sizeof tile[row]);
    return;
  }
  for (size_t column = 0; column < columns; ++column)  // By row, it would be a call of memcpy each.
    for (size_t row = 0; row < rows; ++row) out[row * stride + column] = tile[row][column];
}

typedef uint8_t Sixteen __attribute__((vector_size(16)));

// Does as many channels as it can, `count` of `Lanes` at a time. Gives the first that is left.
template <typename Lanes, size_t count>
size_t greatest(const uint8_t* window, const Windows& windows, size_t first, size_t channels,
                uint8_t* __restrict out) {
  for (; first + count * sizeof(Lanes) <= channels; first += count * sizeof(Lanes)) {
    Lanes best[count] = {};
    for (size_t tap = 0; tap < windows.offset_count; ++tap)
      for (size_t i = 0; i < count; ++i) {
        Lanes next;
        std::memcpy(&next, window + windows.offsets[tap] + first + i * sizeof next, sizeof next);
        const Lanes old = best[i];
        best[i] = old > next ? old : next;
      }
    for (size_t i = 0; i < count; ++i)
      std::memcpy(out + first + i * sizeof(Lanes), &best[i], sizeof(Lanes));
  }
  return first;
}

}  // namespace

std::vector<const Kernels*> usable_kernels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    return {__builtin_cpu_supports("avx512vnni") ? &avx512_with_vnni : &avx512, &avx2, &portable};
  if (__builtin_cpu_supports("avx2")) return {&avx2, &portable};
#endif
  return {&portable};
}

void multiply(const Kernels& kernels, const Windows& windows, const Product& product, void* out) {
  const size_t quads = windows.offset_count;
  // A whole sum is two of those that `safe_quads` is for.
  const bool is_small = kernels.count_small && 2 * quads < product.safe_quads;
  const uint8_t* rows[block_rows];
  WindowCursor cursor{windows};
  for (size_t first = 0; const size_t count = cursor.fill(rows, block_rows); first += count) {
    for (size_t column = 0; column < product.columns; column += tile_columns)
      for (size_t row = 0; row < count; row += tile_rows) {
        alignas(32) Sums sums;
        const int8_t* weights = product.weights + column * quads * 4;
        const size_t height = std::min<size_t>(tile_rows, count - row);
        const size_t width = product.columns - column,
                     at = (first + row) * product.columns + column;
        if (!product.thresholds) {
          kernels.sum(rows + row, windows.offsets, weights, quads, product.safe_quads, sums);
          store(sums, height, width, product.columns, static_cast<int32_t*>(out) + at);
          continue;
        }
        alignas(32) Counts counts;
        const int32_t* thresholds = product.thresholds + column * product.steps;
        if (is_small) {
          kernels.count_small(rows + row, windows.offsets, weights, quads, thresholds,
                              product.steps, counts);
        } else {
          kernels.sum(rows + row, windows.offsets, weights, quads, product.safe_quads, sums);
          kernels.count(sums, thresholds, product.steps, counts);
        }
        store(counts, height, width, product.columns, static_cast<uint8_t*>(out) + at);
      }
  }
}

void multiply_depthwise(const Windows& windows, const int16_t* weights, size_t channels,
                        int32_t* __restrict out) {
  const uint8_t* window;
  for (WindowCursor cursor{windows}; cursor.fill(&window, 1); out += channels) {
    std::fill(out, out + channels, 0);
    for (size_t tap = 0; tap < windows.offset_count; ++tap) {
      const uint8_t* pixel = window + windows.offsets[tap];
      for (size_t c = 0; c < channels; ++c) out[c] += pixel[c] * weights[tap * channels + c];
    }
  }
}

void maximum(const Windows& windows, size_t channels, uint8_t* __restrict out) {
  const uint8_t* window;
  for (WindowCursor cursor{windows}; cursor.fill(&window, 1); out += channels) {
    size_t done = greatest<Sixteen, 4>(window, windows, 0, channels, out);
    done = greatest<Sixteen, 1>(window, windows, done, channels, out);
    greatest<uint8_t, 1>(window, windows, done, channels, out);
  }
}

void threshold(const int32_t* values, size_t rows, size_t channels, const int32_t* thresholds,
               size_t steps, uint8_t* __restrict out) {
  typedef int32_t Four __attribute__((vector_size(16)));
  constexpr size_t fours = threshold_lanes / 4;
  const size_t size = rows * channels, stride = channels + threshold_lanes - 1;
  const size_t advance = threshold_lanes % channels;
  size_t at = 0, channel = 0;
  for (; at + threshold_lanes <= size; at += threshold_lanes) {
    Four own[fours], missed[fours] = {};  // A comparison that holds gives -1.
    for (size_t i = 0; i < fours; ++i) std::memcpy(own + i, values + at + 4 * i, sizeof(Four));
    for (size_t step = 0; step < steps; ++step)
      for (size_t i = 0; i < fours; ++i) {
        Four least;
        std::memcpy(&least, thresholds + step * stride + channel + 4 * i, sizeof least);
        missed[i] += least > own[i];
      }
    int32_t lanes[threshold_lanes];
    std::memcpy(lanes, missed, sizeof lanes);
    for (size_t i = 0; i < threshold_lanes; ++i) out[at + i] = steps + lanes[i];
    channel += advance;
    if (channel >= channels) channel -= channels;
  }
  for (; at < size; ++at, ++channel) {
    out[at] = 0;
    for (size_t step = 0; step < steps; ++step)
      out[at] += values[at] >= thresholds[step * stride + channel];
  }
}

template <typename Value>
void search(const Value* values, size_t rows, size_t channels, const Value* thresholds,
            size_t steps, uint8_t* __restrict out) {
  // A few rows go together, as each step of one search waits for the step before.
  constexpr size_t together = 4;
  for (size_t row = 0; row < rows; row += together)
    for (size_t c = 0; c < channels; ++c) {
      const Value* own = thresholds + c * steps;
      size_t at[together], passed[together] = {};
      for (size_t i = 0; i < together; ++i) at[i] = std::min(row + i, rows - 1) * channels + c;
      for (size_t left = steps; left > 1; left -= left / 2)
        for (size_t i = 0; i < together; ++i)
          passed[i] += left / 2 * (values[at[i]] >= own[passed[i] + left / 2 - 1]);
      for (size_t i = 0; i < together; ++i)
        out[at[i]] = passed[i] + (values[at[i]] >= own[passed[i]]);
    }
}

template void search(const int32_t*, size_t, size_t, const int32_t*, size_t, uint8_t*);
template void search(const int64_t*, size_t, size_t, const int64_t*, size_t, uint8_t*);

void look_up(const uint8_t* codes, size_t rows, size_t channels, const uint8_t* table,
             uint8_t* out) {
  for (size_t row = 0; row < rows; ++row)
    for (size_t c = 0; c < channels; ++c) *out++ = table[256 * c + *codes++];
}

void unpack(const uint8_t* words, size_t count, int bits, size_t lanes, uint8_t flip,
            uint8_t* __restrict out) {
  const size_t word_bytes = (lanes * bits + 7) / 8;
  const unsigned mask = (1u << bits) - 1;
  size_t word = 0;
  if (8 % bits == 0) {
    // Each byte writes eight lanes. Later ones write over the excess, so the last words wait.
    uint8_t spread[256][8] = {};
    const size_t per_byte = 8 / bits;
    for (unsigned byte = 0; byte < 256; ++byte)
      for (size_t i = 0; i < per_byte; ++i) spread[byte][i] = (byte >> i * bits & mask) ^ flip;
    const size_t early = count * lanes < 8 ? 0 : (count * lanes - 8) / lanes;
    const auto spread_words = [&](auto bytes) {
      for (; word < early; ++word)
        for (size_t i = 0; i < bytes; ++i)
          std::memcpy(out + word * lanes + i * per_byte, spread[words[word * bytes + i]], 8);
    };
    // Short words are the common ones, and a constant length unrolls the inner loop.
    if (word_bytes == 1) spread_words(std::integral_constant<size_t, 1>());
    if (word_bytes == 2) spread_words(std::integral_constant<size_t, 2>());
    spread_words(word_bytes);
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
