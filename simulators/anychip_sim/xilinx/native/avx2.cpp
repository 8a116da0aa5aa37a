#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cstring>

#define AVX2 __attribute__((target("avx2")))

namespace anychip {
namespace {

AVX2 __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// Written out, as GCC otherwise copies each accumulator to another register and spills some.
AVX2 inline void accumulate(__m256i& pairs, __m256i bytes, __m256i weights) {
  const __m256i products = _mm256_maddubs_epi16(bytes, weights);
  asm("vpaddw %1, %0, %0" : "+x"(pairs) : "x"(products));
}

AVX2 void sum(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
              size_t quads, size_t safe_quads, Sums& sums) {
  for (size_t first = 0; first < quads; first += safe_quads) {
    // Quantised products are small, so most layers never leave 16 bits until the end.
    __m256i pairs[tile_rows][2] = {};
    const size_t stop = std::min(quads, first + safe_quads);
    for (size_t quad = first; quad < stop; ++quad) {
      const int8_t* own = weights + quad * quad_weights;
      const __m256i left = load(own), right = load(own + 32);
      const ptrdiff_t offset = offsets[quad];
#pragma GCC unroll 6
      for (int row = 0; row < tile_rows; ++row) {
        int32_t four;
        std::memcpy(&four, rows[row] + offset, 4);
        const __m256i bytes = _mm256_set1_epi32(four);
        accumulate(pairs[row][0], bytes, left);
        accumulate(pairs[row][1], bytes, right);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 2 * tile_rows; ++i) {
      auto* to = reinterpret_cast<__m256i*>(sums[i / 2] + 8 * (i % 2));
      const __m256i wide = _mm256_madd_epi16(pairs[i / 2][i % 2], _mm256_set1_epi16(1));
      _mm256_storeu_si256(to, first ? _mm256_add_epi32(wide, load(to)) : wide);
    }
  }
}

AVX2 void count(const Sums& sums, const int32_t* thresholds, size_t steps, Counts& counts) {
  for (int row = 0; row < tile_rows; row += 2) {
    __m256i values[4], reached[4];
    for (int i = 0; i < 4; ++i) {
      values[i] = load(sums[row + i / 2] + 8 * (i % 2));
      reached[i] = _mm256_set1_epi32(static_cast<int>(steps));
    }
    for (size_t step = 0; step < steps; ++step)
      for (int i = 0; i < 4; ++i) {
        const __m256i own = load(thresholds + step * tile_columns + 8 * (i % 2));
        reached[i] = _mm256_add_epi32(reached[i], _mm256_cmpgt_epi32(own, values[i]));
      }
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(reached[0], reached[1]),
                                              _mm256_packs_epi32(reached[2], reached[3]));
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(counts + row),
                        _mm256_permutevar8x32_epi32(bytes, in_order));
  }
}

}  // namespace

const Kernels avx2 = {"avx2", sum, count};

}  // namespace anychip
#endif
