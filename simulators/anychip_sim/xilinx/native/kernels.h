// The engine's inner loops. Activations are unsigned bytes, and all arithmetic is exact.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace anychip {

constexpr int tile_rows = 6, tile_columns = 16;  // 12 AVX2 accumulators
constexpr int quad_weights = 4 * tile_columns;
constexpr size_t narrow_table = 64, wide_table = 128;  // the columns in a panel of tables
constexpr size_t most_table_rows = 32, largest_group = 5, longest_nibble_run = 4;

// Where a frame's windows lie: each is the bytes at start + offset, for every offset.
struct Windows {
  const uint8_t* frames;
  size_t frame_count, frame_bytes;
  const int32_t* starts;
  size_t start_count;
  const int32_t* offsets;
  size_t offset_count;
};

// Goes through the windows of all the frames, a block at a time.
struct WindowCursor {
  const Windows& windows;
  size_t frame = 0, start = 0;

  // How many rows it gave. The rest repeat the first, so that a short tile has some to read.
  size_t fill(const uint8_t** rows, size_t room) {
    size_t count = 0;
    for (; count < room && frame < windows.frame_count; ++count) {
      rows[count] = windows.frames + frame * windows.frame_bytes + windows.starts[start];
      if (++start == windows.start_count) start = 0, ++frame;
    }
    if (count) std::fill(rows + count, rows + room, rows[0]);
    return count;
  }
};

// A dense or convolution layer. Each offset of its windows stands for four bytes in a row.
struct Product {
  const int8_t* weights;  // [panel][offset][column][4], a panel being `tile_columns` columns
  size_t columns;
  size_t safe_quads;          // how many a 16-bit sum can take
  const int32_t* thresholds;  // [panel][step][column], or null for the sums themselves
  size_t steps;
};

// The same for narrow weights and activations. Each offset stands for `nibble_run` groups of
// activations in a row.
struct Tables {
  size_t levels, group, rows;  // A table has a row for each way to give a group its levels.
  bool from_bits;              // Frames have a bit for each activation, and offsets count nibbles.
  const uint8_t* tables;       // [panel][group][row][half of a panel's columns]
  size_t columns;
  size_t nibble_run, byte_run;  // how many groups a nibble can sum, and how many offsets a byte
  const int16_t* thresholds;    // [panel][step][even, odd][half of a panel's columns]
  size_t steps;

  size_t choices_in(size_t bytes) const { return from_bits ? 2 * bytes : bytes; }
};

using Sums = int32_t[tile_rows][tile_columns];
using Counts = uint8_t[tile_rows][tile_columns];

struct Kernels {
  const char* name;
  void (*sum)(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
              size_t quads, size_t safe_quads, Sums& sums);
  // How many of its column's thresholds each sum reaches.
  void (*count)(const Sums& sums, const int32_t* thresholds, size_t steps, Counts& counts);
  // Both at once, for sums within 16 bits. Null where that would be no quicker.
  void (*count_small)(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
                      size_t quads, const int32_t* thresholds, size_t steps, Counts& counts);
  void (*multiply_by_table)(const Windows& windows, const Tables& layer, uint8_t* out);
  void (*multiply_by_wide_table)(const Windows& windows, const Tables& layer,
                                 uint8_t* out) = nullptr;
};

extern const Kernels portable, avx2, avx512, avx512_with_vnni;
void multiply_by_wide_table_avx512(const Windows& windows, const Tables& layer, uint8_t* out);
void multiply_by_table_avx512(const Windows& windows, const Tables& layer, uint8_t* out);
void multiply_by_table_avx2(const Windows& windows, const Tables& layer, uint8_t* out);
void multiply_by_table_portable(const Windows& windows, const Tables& layer, uint8_t* out);
std::vector<const Kernels*> usable_kernels();  // the fastest first

// `out` has a row for each window: uint8 counts with thresholds, otherwise int32 sums.
void multiply(const Kernels& kernels, const Windows& windows, const Product& product, void* out);

// Each offset stands for `channels` bytes, and has a weight for each.
void multiply_depthwise(const Windows& windows, const int16_t* weights, size_t channels,
                        int32_t* out);

void maximum(const Windows& windows, size_t channels, uint8_t* out);

// `thresholds` is [step][channel]. Its channels go round again for `threshold_lanes` - 1 more.
constexpr size_t threshold_lanes = 16;
void threshold(const int32_t* values, size_t rows, size_t channels, const int32_t* thresholds,
               size_t steps, uint8_t* out);

// The same by binary search, for int32 or int64. `thresholds` is [channel][step], and ascends.
template <typename Value>
void search(const Value* values, size_t rows, size_t channels, const Value* thresholds,
            size_t steps, uint8_t* out);

// `table` is [channel][256].
void look_up(const uint8_t* codes, size_t rows, size_t channels, const uint8_t* table,
             uint8_t* out);

// A byte for each lane of each stream word, with the bits of `flip` inverted.
void unpack(const uint8_t* words, size_t count, int bits, size_t lanes, uint8_t flip, uint8_t* out);

}  // namespace anychip
