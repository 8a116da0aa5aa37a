// With VNNI, one instruction adds four products to each 32-bit sum, and a vector is a tile's row.
#include "kernels.h"

#if defined(__x86_64__)
// GCC 12 warns about the undefined vectors in its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include <cstring>

#define VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))
#define EACH_ROW _Pragma("GCC unroll 6") for (int row = 0; row < tile_rows; ++row)

namespace anychip {
namespace {

struct Tile {
  __m512i rows[tile_rows];
};

VNNI __attribute__((always_inline)) inline Tile add_quads(const uint8_t* const* rows,
                                                          const int32_t* offsets,
                                                          const int8_t* weights, size_t quads) {
  Tile sums{};
  for (size_t quad = 0; quad < quads; ++quad) {
    const __m512i own = _mm512_loadu_si512(weights + quad * quad_weights);
    EACH_ROW {
      int32_t four;
      std::memcpy(&four, rows[row] + offsets[quad], 4);
      sums.rows[row] = _mm512_dpbusd_epi32(sums.rows[row], _mm512_set1_epi32(four), own);
    }
  }
  return sums;
}

VNNI __attribute__((always_inline)) inline void count_tile(const Tile& sums,
                                                           const int32_t* thresholds, size_t steps,
                                                           Counts& counts) {
  const __m512i one = _mm512_set1_epi32(1);
  Tile reached{};
  for (size_t step = 0; step < steps; ++step) {
    const __m512i own = _mm512_loadu_si512(thresholds + step * tile_columns);
    EACH_ROW {
      const __mmask16 passes = _mm512_cmpge_epi32_mask(sums.rows[row], own);
      reached.rows[row] = _mm512_mask_add_epi32(reached.rows[row], passes, reached.rows[row], one);
    }
  }
  EACH_ROW {
    const __m128i bytes = _mm512_cvtepi32_epi8(reached.rows[row]);
    std::memcpy(counts[row], &bytes, sizeof bytes);
  }
}

VNNI void sum(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
              size_t quads, size_t, Sums& sums) {
  const Tile tile = add_quads(rows, offsets, weights, quads);
  EACH_ROW _mm512_storeu_si512(sums[row], tile.rows[row]);
}

VNNI void count(const Sums& sums, const int32_t* thresholds, size_t steps, Counts& counts) {
  Tile tile;
  EACH_ROW tile.rows[row] = _mm512_loadu_si512(sums[row]);
  count_tile(tile, thresholds, steps, counts);
}

VNNI void count_small(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
                      size_t quads, const int32_t* thresholds, size_t steps, Counts& counts) {
  count_tile(add_quads(rows, offsets, weights, quads), thresholds, steps, counts);
}

}  // namespace

const Kernels avx512_with_vnni = {
    "avx512", sum, count, count_small, multiply_by_table_avx512, multiply_by_wide_table_avx512};

}  // namespace anychip
#endif
