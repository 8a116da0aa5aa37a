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

  AVX2 __m256i joined() const {
    const __m256i ones = _mm256_set1_epi16(1);
    return _mm256_packs_epi32(_mm256_madd_epi16(left, ones), _mm256_madd_epi16(right, ones));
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

// A tile's rows are named one by one, as an array or a struct of them would live in memory.
template <typename... Rows>
AVX2 __attribute__((always_inline)) inline void add_quads(const uint8_t* const* rows,
                                                          const int32_t* offsets,
                                                          const int8_t* weights, size_t first,
                                                          size_t stop, Rows&... pairs) {
  for (size_t quad = first; quad < stop; ++quad) {
    const int8_t* own = weights + quad * quad_weights;
    const __m256i left = load(own), right = load(own + 32);
    const ptrdiff_t at = offsets[quad];
    const uint8_t* const* row = rows;
    (pairs.add(*row++ + at, left, right), ...);
  }
}

AVX2 void sum(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
              size_t quads, size_t safe_quads, Sums& sums) {
  for (size_t first = 0; first < quads; first += safe_quads) {
    // Quantised products are small, so most layers never leave 16 bits until the end.
    Pairs a, b, c, d, e, f;
    add_quads(rows, offsets, weights, first, std::min(quads, first + safe_quads), a, b, c, d, e, f);
    a.widen(!first, sums[0]), b.widen(!first, sums[1]), c.widen(!first, sums[2]);
    d.widen(!first, sums[3]), e.widen(!first, sums[4]), f.widen(!first, sums[5]);
  }
}

// Two rows of counts, from packing that has left their columns in fours out of order.
AVX2 void store_two(__m256i first, __m256i second, uint8_t* counts) {
  const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(counts),
                      _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), in_order));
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
    store_two(_mm256_packs_epi32(reached[0], reached[1]),
              _mm256_packs_epi32(reached[2], reached[3]), counts[row]);
  }
}

AVX2 void count_small(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights,
                      size_t quads, const int32_t* thresholds, size_t steps, Counts& counts) {
  Pairs a, b, c, d, e, f;
  add_quads(rows, offsets, weights, 0, quads, a, b, c, d, e, f);
  const __m256i sums[] = {a.joined(), b.joined(), c.joined(), d.joined(), e.joined(), f.joined()};
  __m256i reached[tile_rows];
  for (__m256i& row : reached) row = _mm256_set1_epi16(static_cast<int16_t>(steps));
  for (size_t step = 0; step < steps; ++step, thresholds += tile_columns) {
    // Packing saturates, which leaves a threshold beyond every sum where it was.
    const __m256i own = _mm256_packs_epi32(load(thresholds), load(thresholds + 8));
    for (int row = 0; row < tile_rows; ++row)
      reached[row] = _mm256_add_epi16(reached[row], _mm256_cmpgt_epi16(own, sums[row]));
  }
  for (int row = 0; row < tile_rows; row += 2)
    store_two(reached[row], reached[row + 1], counts[row]);
}

}  // namespace

const Kernels avx2 = {"avx2", sum, count, count_small, multiply_by_table_avx2};
const Kernels avx512 = {
    "avx512", sum, count, count_small, multiply_by_table_avx512, multiply_by_wide_table_avx512};

}  // namespace anychip
#endif
