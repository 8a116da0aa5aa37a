// Included ahead of avx512.cpp, so that it runs on SIMDe's portable versions of the instructions.
#include <immintrin.h>

#define AVX512
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// SIMDe 0.7.4 gives this alias the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It lacks these two.
inline __m512i widen_bytes(__m256i bytes) {
  const __m256i halves[2] = {_mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 0)),
                             _mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 1))};
  return _mm512_loadu_si512(halves);
}
inline __m512i shift_right(__m512i values, __m128i by) {
  return (__m512i)((__v16si)values >> _mm_cvtsi128_si32(by));
}
#undef _mm512_sra_epi32
#define _mm512_sra_epi32 shift_right
#undef _mm512_cvtepu8_epi16
#define _mm512_cvtepu8_epi16 widen_bytes
