// Sums by table look-up, for weights and activations of one or two bits.
//
// A byte shuffle looks up 32 columns at once. Its index is a pair of weights. Its table is chosen
// by a pair of activations from each of two frames, and holds their two sums as two nibbles. So
// one shuffle does 128 multiplications.
#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <array>
#include <cstring>
#include <memory>

#define AVX2 __attribute__((target("avx2")))
#define INLINE __attribute__((target("avx2"), always_inline)) inline
// The loop needs all 16 registers. If GCC moves work ahead, it spills some.
#define IN_ORDER(a, b) asm volatile("" : "+x"(a), "+x"(b))

namespace anychip {
namespace {

INLINE __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// One frame's sums for 32 columns. Bytes widen with no shuffle: `both` gets them in pairs, and
// `odd` the upper of each pair.
struct Totals {
  __m256i both, odd;

  INLINE void add(__m256i bytes, bool is_first) {
    const __m256i upper = _mm256_srli_epi16(bytes, 8);
    both = is_first ? bytes : _mm256_add_epi16(both, bytes);
    odd = is_first ? upper : _mm256_add_epi16(odd, upper);
  }

  INLINE __m256i count(const int16_t* thresholds, size_t steps) const {
    const __m256i even = _mm256_sub_epi16(both, _mm256_slli_epi16(odd, 8));
    __m256i even_count = _mm256_set1_epi16(static_cast<short>(steps)), odd_count = even_count;
    for (size_t step = 0; step < steps; ++step, thresholds += table_columns) {
      even_count = _mm256_add_epi16(even_count, _mm256_cmpgt_epi16(load(thresholds), even));
      odd_count = _mm256_add_epi16(odd_count, _mm256_cmpgt_epi16(load(thresholds + 16), odd));
    }
    return _mm256_or_si256(even_count, _mm256_slli_epi16(odd_count, 8));
  }
};

// Two frames' sums for 32 columns, modulo 256. Nothing is masked on the way in: the nibbles that
// land in each other's sums are taken out again at the end.
struct Mixed {
  __m256i whole{}, shifted{};

  INLINE void add(__m256i nibbles) {
    whole = _mm256_add_epi8(whole, nibbles);
    shifted = _mm256_add_epi8(shifted, _mm256_srli_epi16(nibbles, 4));
    IN_ORDER(whole, shifted);
  }

  INLINE void part(Totals& first, Totals& second, bool is_first) const {
    // An even byte of `shifted` has 16 times its odd neighbour's first sum too.
    const __m256i stray = _mm256_and_si256(_mm256_srli_epi16(whole, 4), _mm256_set1_epi16(0xF0));
    const __m256i upper = _mm256_sub_epi8(shifted, stray);
    const __m256i sixteens = _mm256_and_si256(_mm256_slli_epi16(upper, 4), _mm256_set1_epi8(-16));
    first.add(_mm256_sub_epi8(whole, sixteens), is_first);
    second.add(upper, is_first);
  }
};

// One window's sums for a panel, while they fit nibbles.
struct Nibbles {
  __m256i left{}, right{};

  INLINE void add(const uint8_t* entries, __m256i left_pairs, __m256i right_pairs) {
    const __m128i half = _mm_loadu_si128(reinterpret_cast<const __m128i*>(entries));
    const __m256i table = _mm256_broadcastsi128_si256(half);
    left = _mm256_add_epi8(left, _mm256_shuffle_epi8(table, left_pairs));
    right = _mm256_add_epi8(right, _mm256_shuffle_epi8(table, right_pairs));
    IN_ORDER(left, right);
  }
};

using Tile = Totals[2][2][2];  // by window, frame and half of the panel

template <size_t run>  // look-ups whose sum fits a nibble
AVX2 void sum(const uint16_t* a, const uint16_t* b, const Windows& windows, const Tables& layer,
              const uint8_t* pairs, Tile& tile) {
  const int32_t* const offsets = windows.offsets;
  const uint8_t* const tables = layer.tables;
  for (size_t first = 0; first < windows.offset_count; first += layer.byte_run) {
    Mixed a0, a1, b0, b1;
    const size_t stop = std::min(windows.offset_count, first + layer.byte_run);
    for (size_t at = first; at < stop; at += run) {
      Nibbles of_a, of_b;
#pragma GCC unroll 6
      for (size_t i = 0; i < run; ++i, pairs += table_columns) {
        __m256i left = load(pairs), right = load(pairs + 32);
        IN_ORDER(left, right);
        of_a.add(tables + a[offsets[at + i]], left, right);
        of_b.add(tables + b[offsets[at + i]], left, right);
      }
      a0.add(of_a.left), a1.add(of_a.right), b0.add(of_b.left), b1.add(of_b.right);
    }
    a0.part(tile[0][0][0], tile[0][1][0], !first), a1.part(tile[0][0][1], tile[0][1][1], !first);
    b0.part(tile[1][0][0], tile[1][1][0], !first), b1.part(tile[1][0][1], tile[1][1][1], !first);
  }
}

// For each two activations of two frames, the byte offset of their table.
AVX2 void choose_tables(const uint8_t* first, const uint8_t* second, size_t count, uint16_t levels,
                        uint16_t* __restrict out) {
  const uint16_t square = levels * levels, last = square * square - 1;
  for (size_t i = 0; i < count; ++i) {
    uint16_t a, b;
    std::memcpy(&a, first + 2 * i, 2), std::memcpy(&b, second + 2 * i, 2);
    const uint16_t digits = a + b * square;  // None is large enough to carry.
    out[i] = std::min<uint16_t>((digits & 255) + (digits >> 8) * levels, last) * 16;
  }
}

// The same straight from bits: a byte has four pairs.
void choose_tables_by_bits(const uint8_t* first, const uint8_t* second, size_t bytes,
                           uint16_t* out) {
  static constexpr auto offsets = [] {
    std::array<uint64_t, 256> all{};
    for (uint64_t byte = 0; byte < 256; ++byte)
      for (int pair = 0; pair < 4; ++pair) all[byte] |= (byte >> 2 * pair & 3) * 16 << 16 * pair;
    return all;
  }();
  for (size_t i = 0; i < bytes; ++i) {
    const uint64_t four = offsets[first[i]] + 4 * offsets[second[i]];
    std::memcpy(out + 4 * i, &four, sizeof four);
  }
}

AVX2 void store(const Totals (&totals)[2], const int16_t* thresholds, size_t steps, size_t columns,
                uint8_t* out) {
  alignas(32) uint8_t spare[table_columns];
  auto* to = reinterpret_cast<__m256i*>(columns < table_columns ? spare : out);
  _mm256_storeu_si256(to, totals[0].count(thresholds, steps));
  _mm256_storeu_si256(to + 1, totals[1].count(thresholds + 32, steps));
  if (columns < table_columns) std::memcpy(out, spare, columns);
}

}  // namespace

AVX2 void multiply_by_table_avx2(const Windows& windows, const Tables& layer, uint8_t* out) {
  const auto sum_tile = layer.nibble_run == 6   ? sum<6>
                        : layer.nibble_run == 3 ? sum<3>
                        : layer.nibble_run == 2 ? sum<2>
                                                : sum<1>;
  // Enough frames at a time to use a panel of weights often, and few enough to stay cached.
  const size_t width = layer.pairs_in(windows.frame_bytes), pixels = windows.start_count;
  const size_t block = 2 * std::clamp<size_t>(2048 / width, 1, 16), last = windows.frame_count - 1;
  const std::unique_ptr<uint16_t[]> chosen(new uint16_t[block * width]);
  struct Place {
    const uint16_t* window;
    size_t rows[2];
  };
  const std::unique_ptr<Place[]> places(new Place[block * pixels]);

  for (size_t frame = 0; frame <= last;) {
    size_t count = 0;
    for (size_t i = 0; i < block && frame <= last; ++i, frame += 2) {
      const size_t other = std::min(frame + 1, last);  // An odd one out is paired with itself.
      const uint8_t *first = windows.frames + frame * windows.frame_bytes,
                    *second = windows.frames + other * windows.frame_bytes;
      if (layer.from_bits)
        choose_tables_by_bits(first, second, windows.frame_bytes, &chosen[i * width]);
      else
        choose_tables(first, second, width, layer.levels, &chosen[i * width]);
      for (size_t pixel = 0; pixel < pixels; ++pixel)
        places[count++] = {&chosen[i * width + windows.starts[pixel]],
                           {frame * pixels + pixel, other * pixels + pixel}};
    }
    for (size_t column = 0; column < layer.columns; column += table_columns)
      for (size_t at = 0; at < count; at += 2) {
        const Place two[] = {places[at], places[std::min(at + 1, count - 1)]};
        Tile tile;
        sum_tile(two[0].window, two[1].window, windows, layer,
                 layer.pairs + column * windows.offset_count, tile);
        for (int i = 0; i < 4; ++i)
          store(tile[i / 2][i % 2], layer.thresholds + column * layer.steps, layer.steps,
                layer.columns - column, out + two[i / 2].rows[i % 2] * layer.columns + column);
      }
  }
}

}  // namespace anychip
#endif
