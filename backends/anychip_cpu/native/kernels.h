// The row operations that each instruction set implements. All give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "taps.h"

namespace anychip {

// Between passes a sample is "wide": signed 16 bits, 6 of them fraction. Rounding it to a byte
// there would sometimes put the result two levels from Pillow's, and further from OpenCV's.
using Wide = int16_t;
constexpr int wide_bits = 6;

// Source rows that a later call will read. A kernel asks for each column of them as it passes its
// own, so that the wait for memory overlaps with its arithmetic.
struct Upcoming {
  static constexpr int most = 8;
  const uint8_t* rows[most];
  int count;

  void prefetch(ptrdiff_t byte) const {
    for (int t = 0; t < count; ++t) __builtin_prefetch(rows[t] + byte);
  }
};

inline constexpr Upcoming nothing_upcoming{};

// The weights of one output row.
struct RowTaps {
  const int16_t* weights;
  int count, shift;
  const Upcoming* upcoming = &nothing_upcoming;

  // Whether the output lies between two rows.
  bool interpolates() const {
    return count == 2 && shift <= 15 && weights[0] > 0 && weights[1] > 0;
  }
  // Of one row or two, out of 1 << 15.
  int16_t second_weight() const { return count == 2 ? weights[1] << (15 - shift) : 0; }
};

// channel = (luma * max(Y - black, 0) / 256 + u * (U - 128) / 256 + v * (V - 128) / 256 + bias) /
// 32, each division rounding down, which 16-bit lanes can do.
struct YuvMatrix {
  static constexpr int sum_bits = 5, coefficient_bits = 8 + sum_bits;
  uint8_t black;
  int16_t luma[3], u[3], v[3], bias[3];

  // As every standard's matrix to RGB is.
  bool is_usual() const { return luma[0] == luma[1] && luma[0] == luma[2] && !u[0] && !v[2]; }
};

struct Nv12Row {
  const uint8_t *luma, *chroma;
};

// A ColourMatrix in fixed point, with half a level added to round.
struct PackingMatrix {
  static constexpr int bits = 16;
  int32_t m[3][4];
};

// BT.601 luma in 16 bits, as Pillow has it.
constexpr uint32_t gray_red = 19595, gray_green = 38470, gray_blue = 7471;

// value * gain + bias, repeating along a row. The period suits one channel or three.
struct Affine {
  static constexpr int period = 24;
  float gain[period], bias[period];
};

// Those that work only on scratch rows (blend_wide, filter_*, shuffle_*, narrow) may run on to the
// end of a cache line. The others touch nothing past the n values or pixels that they are given.
struct Kernels {
  const char* name;
  // Vertical passes over n values.
  void (*blend_bytes)(const uint8_t* const* rows, RowTaps taps, int n, Wide* out);
  void (*blend_wide)(const Wide* const* rows, RowTaps taps, int n, Wide* out);
  // Horizontal passes. The second takes packed pixels and writes three planes.
  void (*filter_gray)(const Wide* row, const ColumnTaps& taps, Wide* out);
  void (*filter_colour)(const Wide* row, const ColumnTaps& taps, Wide* out, ptrdiff_t plane);
  // filter_colour straight from bytes. Null where widening them first is as fast.
  void (*filter_bytes)(const uint8_t* row, const ColumnTaps& taps, Wide* out, ptrdiff_t plane);
  void (*narrow)(const Wide* row, int n, uint8_t* out);
  void (*interleave)(const uint8_t* const planes[3], int pixels, uint8_t* out);
  void (*from_nv12)(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& matrix,
                    int even_pixels, uint8_t* out);
  // Two rows of packed pixels to two of luma, and the mean chroma of each 2x2.
  void (*to_nv12)(const uint8_t* const rows[2], const PackingMatrix& matrix, ptrdiff_t even_pixels,
                  uint8_t* const luma[2], uint8_t* chroma);
  void (*to_gray)(const uint8_t* row, bool bgr, int pixels, uint8_t* out);
  void (*to_float32)(const uint8_t* row, const Affine& affine, int n, float* out);
  void (*to_float16)(const uint8_t* row, const Affine& affine, int n, uint16_t* out);
  // to_float32 for whole cache lines, which it may write past the cache. A fence must follow.
  void (*stream_float32)(const uint8_t* row, const Affine& affine, int n, float* out);

  // A quicker way for NV12 with WindowTaps, in which channels stay in planes. It may be null.
  static constexpr int least_plane = 32;  // pixels
  void (*planes_from_nv12)(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& matrix,
                           int even_pixels, uint8_t* out, ptrdiff_t plane) = nullptr;
  void (*shuffle_bytes)(const uint8_t* row, ptrdiff_t row_plane, const WindowTaps& taps, Wide* out,
                        ptrdiff_t plane) = nullptr;
  void (*shuffle_wide)(const Wide* row, ptrdiff_t row_plane, const WindowTaps& taps, Wide* out,
                       ptrdiff_t plane) = nullptr;

  // The vertical pass and then the horizontal, from two rows of NV12 with a usual matrix to whole
  // blocks of three planes. It may be null.
  void (*picks_from_nv12)(const Nv12Row rows[2], RowTaps down, const YuvMatrix& matrix,
                          const PickTaps& taps, uint8_t* out, ptrdiff_t plane) = nullptr;

  // filter_bytes for a band of rows, which it does not read past. With `clips`, the results stay
  // within a byte's range. `work` has the room that the taps ask for. It may be null.
  void (*filter_band)(const uint8_t* const* rows, const BandTaps& taps, bool clips, int16_t* work,
                      Wide* const* out, ptrdiff_t plane) = nullptr;

  // Whether picks_from_nv12, and blend_bytes of two rows or more, prefetch RowTaps::upcoming.
  bool prefetches = false;

  // These two read nothing past a row, write whole blocks of three planes, and may be null.
  // picks_from_nv12, with wide results. Given one row, it is the horizontal pass alone.
  void (*permute_nv12)(const Nv12Row rows[2], RowTaps down, const YuvMatrix& matrix,
                       const PermuteTaps& taps, Wide* out, ptrdiff_t plane) = nullptr;
  // filter_band for one row.
  void (*permute_packed)(const uint8_t* row, const PermuteTaps& taps, bool clips, Wide* out,
                         ptrdiff_t plane) = nullptr;
};

extern const Kernels portable;
#if defined(__x86_64__)
extern const Kernels avx2, avx512, avx512vbmi;
#elif defined(__aarch64__)
extern const Kernels neon;
#endif

// The sets that this processor can run, the preferred one first.
std::vector<const Kernels*> usable_kernels();

// Steps through [0, n) in whole vectors, the last overlapping the one before, so that nothing
// outside a caller's row is touched. Needs n >= width.
struct Vectors {
  int n, width;

  struct Step {
    int i, width, last;
    int operator*() const { return i < last ? i : last; }
    void operator++() { i += width; }
    bool operator!=(int end) const { return i < end; }
  };
  Step begin() const { return {0, width, n - width}; }
  int end() const { return n; }
};

}  // namespace anychip
