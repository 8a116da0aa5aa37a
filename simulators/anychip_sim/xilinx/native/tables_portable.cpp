#include "kernels.h"

#define TARGET
constexpr size_t table_columns = anychip::narrow_table, vector_bytes = 16, tile_windows = 2;

#include "tables.h"

void anychip::multiply_by_table_portable(const Windows& windows, const Tables& layer,
                                         uint8_t* out) {
  multiply_by_table(windows, layer, out);
}
