// Included ahead of avx512.cpp, so that it runs on SIMDe's portable versions of the instructions.
#include <immintrin.h>

#define AVX512
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// SIMDe 0.7.4 gives this alias the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It lacks this one.
inline __m512i widen_bytes(__m256i bytes) {
  const __m256i halves[2] = {_mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 0)),
                             _mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 1))};
  return _mm512_loadu_si512(halves);
}
#undef _mm512_cvtepu8_epi16
#define _mm512_cvtepu8_epi16 widen_bytes
