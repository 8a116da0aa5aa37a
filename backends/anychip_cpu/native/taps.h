// Which source samples make each output sample along one axis, and with what weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "scratch.h"

namespace anychip {

enum class Filter { nearest, bilinear, bicubic };

// One axis of a resize, and the part of its result that is wanted.
struct Axis {
  int samples;    // in the source
  double origin;  // The picture covers [origin, origin + extent) of those samples: all of them,
  double extent;  // unless a JPEG decoder scaled it down and rounded the size up.
  int resized;
  int first, count;  // the wanted part of [0, resized)

  bool operator==(const Axis& other) const {
    return samples == other.samples && origin == other.origin && extent == other.extent &&
           resized == other.resized && first == other.first && count == other.count;
  }
};

struct Taps {
  struct Run {
    int start, length;  // source samples
    size_t weights;     // index of the first in Taps::weights
  };
  std::vector<Run> runs;
  std::vector<int16_t> weights;  // Those of a run sum to exactly 1 << shift.
  int shift;
  int longest;
  int begin, end;  // the source samples that any run reads
};

// With antialias these are Pillow's taps; without, OpenCV's.
Taps make_taps(const Axis& axis, Filter filter, bool antialias);

// For a whole row in which two channels alternate, such as U and V. `axis` counts both.
Taps make_paired_taps(const Axis& axis, Filter filter, bool antialias);

// Taps arranged to filter along a row, a block of output pixels at a time.
struct ColumnTaps {
  static constexpr int block = 8;

  ColumnTaps(const Taps& taps, int channels);

  int blocks, pairs, shift;
  std::vector<int32_t> offsets;  // [block][pixel]: first value read, counted from Taps::begin
  Scratch<int16_t> weights;      // [block][pair][pixel][2], padded with zeros
};

// Taps arranged to filter a band of rows at once. Each step takes an even pixel and the next.
struct BandTaps {
  static constexpr int rows = 8, block = ColumnTaps::block;
  static constexpr int group = 4;  // The source is transposed so many pixels at a time.
  static constexpr int values_per_pixel = 3 * rows;

  struct Block {
    int begin, end;     // the pixels that it reads, in whole groups, counted from Taps::begin
    int starts[block];  // each output's first pixel, which is even
  };

  // Empty if the taps are too short to repay the transposing, or so long as to outgrow the cache.
  static std::optional<BandTaps> of(const Taps& taps);

  int pixels, pairs, shift;
  int room;  // how many transposed pixels are kept
  std::vector<Block> blocks;
  Scratch<int16_t> weights;  // [output][pair][2], padded with zeros
};

// Taps of one or two samples that lie so close together that a byte shuffle can gather them. Each
// window is 16 bytes of a row, and serves 8 outputs if samples are bytes or 4 if they are wide.
struct WindowTaps {
  static constexpr int block = 16, window_bytes = 16;

  // Empty unless the taps suit.
  static std::optional<WindowTaps> of(const Taps& taps, int sample_bytes);

  int blocks;
  std::vector<int32_t> starts;  // each window's first sample, counted from Taps::begin
  Scratch<uint8_t> picks;       // [window][output][sample][byte]: a place in that window
  Scratch<int16_t> weights;     // of each output's second sample, out of 1 << 15
};

// Taps of one or two samples that leave out much of a row of NV12, so that it pays to pick the
// samples before converting them. Each window is 16 bytes of luma or chroma, and serves 4 outputs.
struct PickTaps {
  static constexpr int block = 16, window_bytes = 16, served = 4;

  // A pick is a place in a window. It goes to the high byte of a 16-bit lane, whose low byte is 0.
  struct alignas(32) Block {
    uint16_t picks[2][3][2][2][served];  // [window % 2][Y, U, V][window / 2][sample][output]
    int16_t weights[block];              // of each output's second sample, out of 1 << 15
    int32_t starts[block / served];      // counted from the even pixel at or before Taps::begin
  };

  // Empty unless the taps suit.
  static std::optional<PickTaps> of(const Taps& taps);

  bool blends;  // whether any output has two samples
  std::vector<Block> blocks;
};

// Taps for a permute that can pick any bytes from a window of two 64-byte vectors.
struct PermuteTaps {
  static constexpr int window_bytes = 128;
  static constexpr int nv12_block = 32, packed_block = 16;  // the outputs that a window serves

  struct alignas(cache_line) Block {
    // For NV12, each output's two samples. For packed pixels, the first byte of its first two, each
    // in a 16-bit lane.
    uint8_t picks[64];
    uint64_t masks[2];  // the bytes of the window that lie in the row
    int32_t start;      // in bytes, from Taps::begin, or for NV12 the even pixel at or before it
  };

  // Each is empty unless the taps suit. For NV12 they must have one or two samples.
  static std::optional<PermuteTaps> for_nv12(const Taps& taps);
  static std::optional<PermuteTaps> for_packed(const Taps& taps);

  int pairs, shift;
  std::vector<Block> blocks;
  // For NV12, that of each output's second sample, out of 1 << 15. For packed pixels,
  // [block][pair][output][2], padded with zeros.
  Scratch<int16_t> weights;
};

}  // namespace anychip
