#if defined(__x86_64__)
#include "kernels.h"

#define TARGET __attribute__((target("avx2")))
constexpr size_t table_columns = anychip::narrow_table, vector_bytes = 32, tile_windows = 4;

#include "tables.h"

void anychip::multiply_by_table_avx2(const Windows& windows, const Tables& layer, uint8_t* out) {
  multiply_by_table(windows, layer, out);
}
#endif
