#include <algorithm>
#include <cmath>

#include "render.h"

namespace anychip {

void pack_nv12(const uint8_t* pixels, int width, int height, const ColourMatrix& to_yuv,
               uint8_t* out) {
  constexpr int bits = 16;
  int32_t m[3][4];
  for (int c = 0; c < 3; ++c)
    for (int k = 0; k < 4; ++k)
      m[c][k] =
          static_cast<int32_t>(std::lround(std::ldexp(to_yuv.m[c][k] + (k == 3 ? 0.5 : 0), bits)));
  // `sums` adds up 1 << spare pixels.
  const auto level = [&m](int c, const int sums[3], int spare) {
    const int32_t value =
        m[c][0] * sums[0] + m[c][1] * sums[1] + m[c][2] * sums[2] + m[c][3] * (1 << spare);
    return static_cast<uint8_t>(std::clamp(value >> (bits + spare), 0, 255));
  };

  const size_t stride = width + width % 2, rows = height + height % 2;
  for (int y = 0; y < height; y += 2) {
    uint8_t* chroma = out + (rows + y / 2) * stride;
    for (int x = 0; x < width; x += 2) {
      int sums[3] = {};
      for (int dy = 0; dy < 2; ++dy)
        for (int dx = 0; dx < 2; ++dx) {
          const size_t row = std::min(y + dy, height - 1);
          const uint8_t* in = pixels + 3 * (row * width + std::min(x + dx, width - 1));
          const int pixel[3] = {in[0], in[1], in[2]};
          out[(y + dy) * stride + x + dx] = level(0, pixel, 0);
          for (int c = 0; c < 3; ++c) sums[c] += pixel[c];
        }
      chroma[x] = level(1, sums, 2);
      chroma[x + 1] = level(2, sums, 2);
    }
  }
}

}  // namespace anychip
