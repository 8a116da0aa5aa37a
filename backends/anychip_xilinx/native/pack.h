// Checks values and packs them into FINN's stream words. board/packing.py gives the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace anychip {

enum class Element { boolean, uint8, int8, int32, int64, float32, float64 };

// Each frame is `planes` planes of `pixels` values. In the stream, a pixel's planes are together.
struct Frames {
  const void* values;
  Element element;
  size_t count, planes, pixels;
};

struct Format {
  int bits;       // from 1 to 8
  int low, high;  // With one bit, the values are `low` and 1.
  size_t words, lanes;

  size_t word_bytes() const { return (lanes * bits + 7) / 8; }
};

struct Kernel {
  const char* name;
  // False if the format lacks one of the values. `out` then holds nothing of use.
  bool (*pack)(const Frames& frames, const Format& format, uint8_t* out);
};

std::vector<Kernel> usable_kernels();  // the fastest first

}  // namespace anychip
