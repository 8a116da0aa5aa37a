#if defined(__x86_64__)
#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#define TARGET __attribute__((target("avx512bw")))
#define REGISTER "+v"

namespace {

typedef uint8_t Bytes __attribute__((vector_size(64)));
typedef uint16_t Shorts __attribute__((vector_size(64)));
constexpr size_t tile_windows = 4;

TARGET inline Bytes repeated(const uint8_t* table) {
  const __m128i sixteen = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return Bytes(_mm512_maskz_broadcast_i32x4(0xFFFF, sixteen));  // GCC 12 warns of the plain one.
}

TARGET inline Bytes shuffle(Bytes table, Bytes indices) {
  return Bytes(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
}

}  // namespace

#include "tables.h"

void anychip::multiply_by_table_avx512(const Windows& windows, const Tables& layer, uint8_t* out) {
  multiply_by_table(windows, layer, out);
}
#endif
