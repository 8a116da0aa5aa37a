#include "kernels.h"

namespace anychip {
namespace {

void sum(const uint8_t* const* rows, const int32_t* offsets, const int8_t* weights, size_t quads,
         size_t, Sums& sums) {
  for (int row = 0; row < tile_rows; ++row) {
    int32_t lanes[quad_weights] = {};
    for (size_t quad = 0; quad < quads; ++quad) {
      const uint8_t* four = rows[row] + offsets[quad];
      const int8_t* own = weights + quad * quad_weights;
      for (int column = 0; column < quad_weights; column += 4)
        for (int i = 0; i < 4; ++i)
          lanes[column + i] += static_cast<int16_t>(four[i] * own[column + i]);
    }
    for (int column = 0; column < tile_columns; ++column) {
      const int32_t* four = lanes + 4 * column;
      sums[row][column] = four[0] + four[1] + four[2] + four[3];
    }
  }
}

void count(const Sums& sums, const int32_t* thresholds, size_t steps, Counts& counts) {
  for (int row = 0; row < tile_rows; ++row) {
    int32_t reached[tile_columns] = {};
    for (size_t step = 0; step < steps; ++step)
      for (int column = 0; column < tile_columns; ++column)
        reached[column] += sums[row][column] >= thresholds[step * tile_columns + column];
    for (int column = 0; column < tile_columns; ++column)
      counts[row][column] = static_cast<uint8_t>(reached[column]);
  }
}

}  // namespace

const Kernels portable = {"portable", sum, count, nullptr, multiply_by_table_portable};

}  // namespace anychip
