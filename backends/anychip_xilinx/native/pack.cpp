// Plain loops, which the compiler turns into vectors once for each instruction set.
#include "pack.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// So that each kernel has a copy of its own, in its own instructions.
#define INLINE __attribute__((always_inline)) inline

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "eight codes are read as one number");

namespace anychip {
namespace {

constexpr size_t block_codes = 512;  // Small frames go together, to fill the vectors.

enum class Flag : uint8_t {};  // NumPy's bool, which can hold any byte

template <typename Value>
INLINE Value number(Value value) {
  return value;
}
INLINE uint8_t number(Flag flag) { return flag != Flag{}; }

// As wide as a value, since vectors of mixed widths need shuffles.
template <typename Value>
using Unsigned = std::conditional_t<sizeof(Value) == 8, uint64_t,
                                    std::conditional_t<sizeof(Value) == 4, uint32_t, uint16_t>>;

template <typename Value>
INLINE bool to_bits(const Value* values, size_t count, int low, uint8_t* __restrict codes) {
  Unsigned<Value> right = 1;
  for (size_t i = 0; i < count; ++i) {
    const auto value = number(values[i]);
    right &= (value == 1) | (value == low);
    codes[i] = value == 1;
  }
  return right;
}

template <typename Value>
INLINE bool to_codes(const Value* values, size_t count, Format format, uint8_t* __restrict codes) {
  if (format.bits == 1) return to_bits(values, count, format.low, codes);
  const Unsigned<Value> low = format.low, span = format.high - format.low;
  const uint8_t mask = (1 << format.bits) - 1;
  Unsigned<Value> right = 1;
  for (size_t i = 0; i < count; ++i) {
    Unsigned<Value> whole;
    if constexpr (std::is_floating_point_v<Value>) {
      // A cast is undefined for NaN and large values. Adding this leaves the integer in the lowest
      // bits, and any other value gives bits that are out of range.
      const Value shift = sizeof(Value) == 4 ? 0x1.8p23 : 0x1.8p52, shifted = values[i] + shift;
      Unsigned<Value> zero;
      std::memcpy(&whole, &shifted, sizeof whole), std::memcpy(&zero, &shift, sizeof zero);
      whole -= zero;
      right &= shifted - shift == values[i];
    } else {
      whole = number(values[i]);
    }
    right &= static_cast<Unsigned<Value>>(whole - low) <= span;
    codes[i] = whole & mask;
  }
  return right;
}

// Eight codes of a byte each, with the gaps between them closed.
template <int bits>
INLINE uint64_t squeeze(uint64_t codes) {
  if (bits == 1) return codes * 0x0102040810204080 >> 56;
  codes = (codes & 0x00FF00FF00FF00FF) | (codes & 0xFF00FF00FF00FF00) >> (8 - bits);
  codes = (codes & 0x0000FFFF0000FFFF) | (codes & 0xFFFF0000FFFF0000) >> (16 - 2 * bits);
  return (codes & 0x00000000FFFFFFFF) | (codes & 0xFFFFFFFF00000000) >> (32 - 4 * bits);
}

// It reads up to seven codes past the last, and writes up to seven bytes past the last word.
template <int bits, typename Count>
INLINE void to_words(const uint8_t* codes, size_t words, size_t lanes, Count eights, uint8_t* out) {
  const size_t word_bytes = (lanes * bits + 7) / 8;
  const uint64_t own = ~uint64_t{} >> 8 * (8 * eights - lanes);  // The rest are the next word's.
  for (size_t word = 0; word < words; ++word, codes += lanes, out += word_bytes)
    for (size_t i = 0; i < eights; ++i) {
      uint64_t eight;
      std::memcpy(&eight, codes + 8 * i, sizeof eight);
      eight = squeeze<bits>(i + 1 < eights ? eight : eight & own);
      std::memcpy(out + i * bits, &eight, bits == 1 ? 1 : sizeof eight);
    }
}

template <int bits>
void to_words(const uint8_t* codes, size_t words, size_t lanes, uint8_t* out) {
  if (lanes * bits % 8 == 0) lanes *= words, words = 1;  // No word needs filling up.
  // Short words are the common ones, and a constant length unrolls the inner loop.
  const size_t eights = (lanes + 7) / 8;
  if (eights == 1)
    to_words<bits>(codes, words, lanes, std::integral_constant<size_t, 1>(), out);
  else if (eights == 2)
    to_words<bits>(codes, words, lanes, std::integral_constant<size_t, 2>(), out);
  else
    to_words<bits>(codes, words, lanes, eights, out);
}

void interleave(const uint8_t* codes, size_t planes, size_t pixels, uint8_t* __restrict out) {
  for (size_t plane = 0; plane < planes; ++plane)
    for (size_t pixel = 0; pixel < pixels; ++pixel) out[pixel * planes + plane] = *codes++;
}

template <typename Value>
INLINE bool pack_as(const Frames& frames, const Format& format, uint8_t* out) {
  constexpr void (*by_bits[])(const uint8_t*, size_t, size_t, uint8_t*) = {
      to_words<1>, to_words<2>, to_words<3>, to_words<4>, to_words<5>, to_words<6>, to_words<7>};
  const size_t given = frames.planes * frames.pixels, room = format.words * format.lanes;
  const size_t frame_bytes = format.words * format.word_bytes();
  const bool is_planar = frames.planes > 1;
  const size_t block = given < room || is_planar ? 1 : std::max<size_t>(1, block_codes / room);
  // The lanes past a short frame keep these zeros.
  std::vector<uint8_t> codes(block * room + 7), planar(is_planar ? given : 0);
  std::vector<uint8_t> words(block * frame_bytes + 7);
  for (size_t first = 0; first < frames.count; first += block) {
    const size_t count = std::min(block, frames.count - first);
    const Value* values = static_cast<const Value*>(frames.values) + first * given;
    if (!to_codes(values, count * given, format, (is_planar ? planar : codes).data())) return false;
    if (is_planar) interleave(planar.data(), frames.planes, frames.pixels, codes.data());
    const bool are_words = format.bits == 8 || format.lanes == 1;
    if (!are_words)
      by_bits[format.bits - 1](codes.data(), count * format.words, format.lanes, words.data());
    std::memcpy(out + first * frame_bytes, (are_words ? codes : words).data(), count * frame_bytes);
  }
  return true;
}

INLINE bool pack(const Frames& frames, const Format& format, uint8_t* out) {
  switch (frames.element) {
    case Element::boolean:
      return pack_as<Flag>(frames, format, out);
    case Element::uint8:
      return pack_as<uint8_t>(frames, format, out);
    case Element::int8:
      return pack_as<int8_t>(frames, format, out);
    case Element::int32:
      return pack_as<int32_t>(frames, format, out);
    case Element::int64:
      return pack_as<int64_t>(frames, format, out);
    case Element::float32:
      return pack_as<float>(frames, format, out);
    case Element::float64:
      return pack_as<double>(frames, format, out);
  }
  return false;
}

bool pack_portable(const Frames& frames, const Format& format, uint8_t* out) {
  return pack(frames, format, out);
}

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2")))

// Eight floats to a byte at once. It reads, and checks, up to eight values past the last frame.
AVX2 bool floats_to_bits(const float* values, size_t count, size_t given, const Format& format,
                         uint8_t* __restrict out) {
  struct Byte {
    size_t first;  // lane of the frame
    uint8_t own;   // The other bits are the next word's, or the next frame's.
  };
  std::vector<Byte> bytes;
  for (size_t word = 0; word < format.words; ++word)
    for (size_t lane = 0; lane < format.lanes; lane += 8) {
      const size_t first = std::min(word * format.lanes + lane, given);
      const size_t own = std::min({size_t{8}, format.lanes - lane, given - first});
      bytes.push_back({first, static_cast<uint8_t>((1 << own) - 1)});
    }
  const __m256 one = _mm256_set1_ps(1), low = _mm256_set1_ps(format.low);
  __m256 right = _mm256_cmp_ps(one, one, _CMP_EQ_OQ);
  for (size_t frame = 0; frame < count; ++frame, values += given)
#pragma GCC unroll 4
    for (const Byte& byte : bytes) {
      const __m256 eight = _mm256_loadu_ps(values + byte.first);
      const __m256 is_one = _mm256_cmp_ps(eight, one, _CMP_EQ_OQ);
      right = _mm256_and_ps(right, _mm256_or_ps(is_one, _mm256_cmp_ps(eight, low, _CMP_EQ_OQ)));
      *out++ = _mm256_movemask_ps(is_one) & byte.own;
    }
  return _mm256_movemask_ps(right) == 255;
}

AVX2 bool pack_avx2(const Frames& frames, const Format& format, uint8_t* out) {
  const size_t given = frames.pixels, early = frames.count - 1;
  const bool fills_vectors = format.lanes >= 8 && frames.planes == 1 && given >= 8;
  if (frames.element != Element::float32 || format.bits > 1 || !fills_vectors || !early)
    return pack(frames, format, out);
  const float* values = static_cast<const float*>(frames.values);
  const Frames last{values + early * given, frames.element, 1, 1, given};
  return floats_to_bits(values, early, given, format, out) &&
         pack_portable(last, format, out + early * format.words * format.word_bytes());
}
#endif

}  // namespace

std::vector<Kernel> usable_kernels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return {{"avx2", pack_avx2}, {"portable", pack_portable}};
#endif
  return {{"portable", pack_portable}};
}

}  // namespace anychip
