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

// A row's products, summed two at a time in 16 bits.
struct Pairs {
  __m256i left{}, right{};

  AVX2 void add(const uint8_t* codes, __m256i left_weights, __m256i right_weights) {
    int32_t four;
    std::memcpy(&four, codes, 4);
    const __m256i bytes = _mm256_set1_epi32(four);
    left = _mm256_add_epi16(left, _mm256_maddubs_epi16(bytes, left_weights));
    right = _mm256_add_epi16(right, _mm256_maddubs_epi16(bytes, right_weights));
    asm("" : "+x"(left), "+x"(right));  // GCC otherwise copies each to another register.
  }

  AVX2 void widen(bool is_first, int32_t* sums) const {
    for (const __m256i pairs : {left, right}) {
      const __m256i wide = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
      const __m256i total = is_first ? wide : _mm256_add_epi32(wide, load(sums));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums), total);
      sums += 8;
    }
  }
};

AVX2 void sum(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
              size_t quads, size_t safe_quads, Sums& sums) {
  for (size_t first = 0; first < quads; first += safe_quads) {
    // Quantised products are small, so most layers never leave 16 bits until the end.
    Pairs a, b, c, d, e, f;  // An array of them would live in memory.
    const size_t stop = std::min(quads, first + safe_quads);
    for (size_t quad = first; quad < stop; ++quad) {
      const int8_t* own = weights + quad * quad_weights;
      const __m256i left = load(own), right = load(own + 32);
      const ptrdiff_t at = offsets[quad];
      a.add(rows[0] + at, left, right), b.add(rows[1] + at, left, right);
      c.add(rows[2] + at, left, right), d.add(rows[3] + at, left, right);
      e.add(rows[4] + at, left, right), f.add(rows[5] + at, left, right);
    }
    a.widen(!first, sums[0]), b.widen(!first, sums[1]), c.widen(!first, sums[2]);
    d.widen(!first, sums[3]), e.widen(!first, sums[4]), f.widen(!first, sums[5]);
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

const Kernels avx2 = {"avx2", sum, count, multiply_by_table_avx2};
const Kernels avx512 = {"avx512", sum, count, multiply_by_table_avx512};

}  // namespace anychip
#endif
