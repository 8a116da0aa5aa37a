// The AVX2 kernels with wider vertical passes. Those are the ones that do their arithmetic on long
// contiguous rows; the others mostly store, or load from scattered places.
#if defined(__x86_64__)

// GCC 12 warns about the undefined vectors in its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "kernels.h"

#ifndef AVX512  // a build that emulates the instructions defines it as nothing
#define AVX512 __attribute__((target("avx512f,avx512bw")))
#endif

namespace anychip {
namespace {

using V = __m512i;

AVX512 inline V load_widened(const Wide* from) { return _mm512_loadu_si512(from); }
AVX512 inline V load_widened(const uint8_t* from) {
  return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

template <typename Sample, auto Kernels::* narrower>
AVX512 void blend(const Sample* const* rows, RowTaps taps, int n, Wide* out) {
  if (n < 64 || taps.count == 1) return (avx2.*narrower)(rows, taps, n, out);
  const int shift = taps.shift - (sizeof(Sample) == 1 ? wide_bits : 0);
  const V half = _mm512_set1_epi32(1 << (shift - 1));
  const __m128i by = _mm_cvtsi32_si128(shift);
  for (int i : Vectors{n, 64}) {
    taps.upcoming->prefetch(i);
    V low[2] = {half, half}, high[2] = {half, half};
    for (int t = 0; t < taps.count; t += 2) {
      const bool paired = t + 1 < taps.count;
      const V weights = _mm512_set1_epi32(static_cast<uint16_t>(taps.weights[t]) +
                                          (paired ? taps.weights[t + 1] * 0x10000 : 0));
      for (int k = 0; k < 2; ++k) {
        const V a = load_widened(rows[t] + i + 32 * k),
                b = load_widened(rows[t + paired] + i + 32 * k);
        low[k] = _mm512_add_epi32(low[k], _mm512_madd_epi16(_mm512_unpacklo_epi16(a, b), weights));
        high[k] =
            _mm512_add_epi32(high[k], _mm512_madd_epi16(_mm512_unpackhi_epi16(a, b), weights));
      }
    }
    for (int k = 0; k < 2; ++k)
      _mm512_storeu_si512(out + i + 32 * k, _mm512_packs_epi32(_mm512_sra_epi32(low[k], by),
                                                               _mm512_sra_epi32(high[k], by)));
  }
}

Kernels widened(Kernels kernels) {
  kernels.name = "avx512";
  kernels.blend_bytes = blend<uint8_t, &Kernels::blend_bytes>;
  kernels.blend_wide = blend<Wide, &Kernels::blend_wide>;
  return kernels;
}

}  // namespace

const Kernels avx512 = widened(avx2);

}  // namespace anychip

#endif
