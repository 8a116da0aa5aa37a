// Sums by table look-up, for weights and activations of one or two bits.
//
// A byte shuffle looks up a vector of columns at once. Its index is a pair of weights. Its table is
// chosen by a pair of activations from each of two frames, and holds their two sums as two nibbles.
// So each byte of a shuffle does four multiplications.
//
// The file that includes this gives TARGET, REGISTER, the vectors `Bytes` and `Shorts`, `repeated`,
// `shuffle`, and `tile_windows`, which is as many as its registers can hold.
#include <array>
#include <cstring>
#include <memory>

#include "kernels.h"

#define INLINE TARGET __attribute__((always_inline)) inline
// The loop needs nearly every register. If GCC moves work ahead, it spills some.
#define IN_ORDER(value) asm volatile("" : REGISTER(value))

namespace anychip {
namespace {

constexpr size_t parts = table_columns / sizeof(Bytes);  // vectors in a panel
typedef int16_t Signed __attribute__((vector_size(sizeof(Bytes))));

template <typename Vector>
INLINE Vector load(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// One frame's sums for a vector of columns. Bytes widen with no shuffle: `both` gets them in pairs,
// and `odd` the upper of each pair.
struct Totals {
  Shorts both, odd;

  INLINE void add(Bytes bytes, bool is_first) {
    const Shorts pairs = Shorts(bytes);
    both = is_first ? pairs : both + pairs;
    odd = is_first ? pairs >> 8 : odd + (pairs >> 8);
  }

  INLINE Bytes count(const int16_t* thresholds, size_t steps) const {
    const Signed even = Signed(both - (odd << 8));
    Shorts even_count = Shorts{} + static_cast<uint16_t>(steps), odd_count = even_count;
    for (size_t step = 0; step < steps; ++step, thresholds += table_columns) {
      even_count += Shorts(load<Signed>(thresholds) > even);
      odd_count += Shorts(load<Signed>(thresholds + table_columns / 2) > Signed(odd));
    }
    return Bytes(even_count | odd_count << 8);
  }
};

// Two frames' sums for a vector of columns, modulo 256. Nothing is masked on the way in: the
// nibbles that land in each other's sums are taken out again at the end.
struct Mixed {
  Bytes whole{}, shifted{};

  INLINE void add(Bytes nibbles) {
    whole += nibbles;
    shifted += Bytes(Shorts(nibbles) >> 4);
    IN_ORDER(whole);
    IN_ORDER(shifted);
  }

  INLINE void part(Totals& first, Totals& second, bool is_first) const {
    // An even byte of `shifted` has 16 times its odd neighbour's first sum too.
    const Bytes upper = shifted - Bytes(Shorts(whole) >> 4 & 0xF0);
    first.add(whole - Bytes(Shorts(upper) << 4 & 0xF0F0), is_first);
    second.add(upper, is_first);
  }
};

// A window of two frames, and their rows of the output.
struct Place {
  const uint16_t* window;
  size_t rows[2];
};

using Tile = Totals[tile_windows][2][parts];  // by window, frame and part of the panel

// Unrolled at once, so that the arrays in `sum` live in registers.
#define EACH(index, count) _Pragma("GCC unroll 8") for (size_t index = 0; index < count; ++index)

template <size_t run>  // look-ups whose sum fits a nibble
TARGET void sum(const Place* places, const Windows& windows, const Tables& layer,
                const uint8_t* pairs, Tile& tile) {
  const int32_t* const offsets = windows.offsets;
  const uint8_t* const tables = layer.tables;
  const uint16_t* chosen[tile_windows];
  EACH(w, tile_windows) chosen[w] = places[w].window;
  for (size_t first = 0; first < windows.offset_count; first += layer.byte_run) {
    Mixed mixed[tile_windows][parts];
    const size_t stop = std::min(windows.offset_count, first + layer.byte_run);
    for (size_t at = first; at < stop; at += run) {
      Bytes nibbles[tile_windows][parts] = {};
      EACH(i, run) {
        Bytes weights[parts];
        EACH(p, parts) {
          weights[p] = load<Bytes>(pairs), pairs += sizeof(Bytes);
          IN_ORDER(weights[p]);
        }
        EACH(w, tile_windows) {
          const Bytes table = repeated(tables + chosen[w][offsets[at + i]]);
          EACH(p, parts) {
            nibbles[w][p] += shuffle(table, weights[p]);
            IN_ORDER(nibbles[w][p]);
          }
        }
      }
      EACH(w, tile_windows) EACH(p, parts) mixed[w][p].add(nibbles[w][p]);
    }
    EACH(w, tile_windows) EACH(p, parts) mixed[w][p].part(tile[w][0][p], tile[w][1][p], !first);
  }
}

// For each two activations of two frames, the byte offset of their table.
TARGET void choose_tables(const uint8_t* first, const uint8_t* second, size_t count,
                          uint16_t levels, uint16_t* __restrict out) {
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

TARGET void store(const Totals (&totals)[parts], const int16_t* thresholds, size_t steps,
                  size_t columns, uint8_t* out) {
  uint8_t spare[table_columns], *const to = columns < table_columns ? spare : out;
  EACH(p, parts) {
    const Bytes counts = totals[p].count(thresholds + p * sizeof(Bytes) / 2, steps);
    std::memcpy(to + p * sizeof counts, &counts, sizeof counts);
  }
  if (columns < table_columns) std::memcpy(out, spare, columns);
}

TARGET void multiply_by_table(const Windows& windows, const Tables& layer, uint8_t* out) {
  const auto sum_tile = layer.nibble_run == 6   ? sum<6>
                        : layer.nibble_run == 3 ? sum<3>
                        : layer.nibble_run == 2 ? sum<2>
                                                : sum<1>;
  // Enough frames at a time to use a panel of weights often, and few enough to stay cached.
  const size_t width = layer.pairs_in(windows.frame_bytes), pixels = windows.start_count;
  const size_t block = tile_windows * std::clamp<size_t>(2048 / width, 1, 32 / tile_windows);
  const size_t last = windows.frame_count - 1;
  const std::unique_ptr<uint16_t[]> chosen(new uint16_t[block * width]);
  const std::unique_ptr<Place[]> places(new Place[block * pixels + tile_windows]);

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
    std::fill_n(&places[count], tile_windows, places[count - 1]);  // for a short last tile
    for (size_t column = 0; column < layer.columns; column += table_columns)
      for (size_t at = 0; at < count; at += tile_windows) {
        Tile tile;
        sum_tile(&places[at], windows, layer, layer.pairs + column * windows.offset_count, tile);
        for (size_t i = 0; i < 2 * tile_windows; ++i)
          store(tile[i / 2][i % 2], layer.thresholds + column * layer.steps, layer.steps,
                layer.columns - column,
                out + places[at + i / 2].rows[i % 2] * layer.columns + column);
      }
  }
}

}  // namespace
}  // namespace anychip
