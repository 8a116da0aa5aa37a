#if defined(__x86_64__)
#include <cstddef>

#define TARGET __attribute__((target("avx2,avx512f,avx512bw,avx512vl")))
constexpr size_t vector_bytes = 32, tile_windows = 8;

#include "tables.h"

void anychip::multiply_by_table_avx512(const Windows& windows, const Tables& layer, uint8_t* out) {
  multiply_by_table(windows, layer, out);
}
#endif
