#if defined(__x86_64__)
#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#define TARGET __attribute__((target("avx2")))
#define REGISTER "+x"

namespace {

typedef uint8_t Bytes __attribute__((vector_size(32)));
typedef uint16_t Shorts __attribute__((vector_size(32)));
constexpr size_t tile_windows = 2;

TARGET inline Bytes repeated(const uint8_t* table) {
  const __m128i sixteen = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return Bytes(_mm256_broadcastsi128_si256(sixteen));
}

TARGET inline Bytes shuffle(Bytes table, Bytes indices) {
  return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

}  // namespace

#include "tables.h"

void anychip::multiply_by_table_avx2(const Windows& windows, const Tables& layer, uint8_t* out) {
  multiply_by_table(windows, layer, out);
}
#endif
