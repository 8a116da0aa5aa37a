// Sums by table look-up, for weights and activations of a few bits.
//
// A group of two to five activations chooses a row of that group's table. The row holds what the
// group adds to a panel's columns, as a nibble each. So a 32-byte add does 128 to 320 products.
//
// The file that includes this gives TARGET, `table_columns`, `vector_bytes`, and `tile_windows`,
// which is how many windows are summed side by side.
#include <array>
#include <cstring>
#include <memory>
#include <type_traits>

#include "kernels.h"

#define INLINE TARGET __attribute__((always_inline)) inline
// Unrolled at once, so that the arrays in `sum` live in registers.
#define EACH(index, count) _Pragma("GCC unroll 8") for (size_t index = 0; index < count; ++index)

namespace anychip {
namespace {

typedef uint8_t Bytes __attribute__((vector_size(vector_bytes)));
typedef uint16_t Shorts __attribute__((vector_size(vector_bytes)));
typedef int16_t Signed __attribute__((vector_size(vector_bytes)));

constexpr size_t table_row_bytes = table_columns / 2;
constexpr size_t parts = table_row_bytes / vector_bytes;  // vectors in a row
constexpr size_t block_windows = 512;  // They share the cost of bringing tables into the cache.
constexpr size_t cache_line = 64;
// A choice is its row's offset in these units, which fits a byte, and which an address can scale.
constexpr size_t choice_unit = 8, choice_step = table_row_bytes / choice_unit;

template <typename Vector>
INLINE Vector load(const void* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Sums for a vector of columns. Bytes widen with no shuffle: `both` gets them in pairs, and `odd`
// the upper of each pair.
struct alignas(vector_bytes) Totals {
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

// The sums of the low nibbles and of the high ones, modulo 256. Nothing is masked on the way in:
// the nibbles that land in each other's sums are taken out again at the end.
struct Mixed {
  Bytes whole{}, shifted{};

  INLINE void add(Bytes nibbles) {
    whole += nibbles;
    shifted += Bytes(Shorts(nibbles) >> 4);
  }

  INLINE void part(Totals& low, Totals& high, bool is_first) const {
    // An even byte of `shifted` has 16 times its odd neighbour's low sum too.
    const Bytes upper = shifted - Bytes(Shorts(whole) >> 4 & 0xF0);
    low.add(whole - Bytes(Shorts(upper) << 4 & 0xF0F0), is_first);
    high.add(upper, is_first);
  }
};

struct Panel {
  Totals totals[2 * parts];  // in the order of their columns
};

// Adds the offsets from `first` to `stop`, whose tables fit the nearest cache, to every window.
// Each stands for `run` groups, whose sum fits a nibble, and whose choices are `step` bytes apart.
template <size_t step, size_t run>
TARGET void sum(const uint8_t* const* windows, size_t count, const int32_t* offsets, size_t first,
                size_t stop, const uint8_t* tables, size_t table_bytes, Panel* panels) {
  // The loop waits for its loads, so one load brings two choices.
  using Two =
      std::conditional_t<step == 1, uint16_t, std::conditional_t<step <= 3, uint32_t, uint64_t>>;
  for (size_t tile = 0; tile < count; tile += tile_windows) {
    const uint8_t* choices[tile_windows];
    EACH(w, tile_windows) choices[w] = windows[tile + w];
    Mixed mixed[tile_windows][parts];
    const uint8_t* table = tables;
    for (const int32_t* offset = offsets + first; offset < offsets + stop; ++offset) {
      Bytes nibbles[tile_windows][parts] = {};
      size_t two[tile_windows];
      EACH(i, run) {
        EACH(w, tile_windows) {
          two[w] = i % 2 ? two[w] >> 8 * step : load<Two>(choices[w] + *offset + i * step);
          const uint8_t* row = table + (two[w] & 255) * choice_unit;
          EACH(p, parts) nibbles[w][p] += load<Bytes>(row + p * vector_bytes);
        }
        table += table_bytes;
        asm("" : "+r"(table));  // GCC otherwise adds each window's choice to several tables.
      }
      EACH(w, tile_windows) EACH(p, parts) mixed[w][p].add(nibbles[w][p]);
    }
    EACH(w, tile_windows) {
      Totals* totals = panels[tile + w].totals;
      EACH(p, parts) mixed[w][p].part(totals[p], totals[parts + p], first == 0);
    }
  }
}

template <size_t step>
constexpr std::array by_run = {sum<step, 1>, sum<step, 2>, sum<step, 3>, sum<step, 4>};
constexpr std::array by_step = {by_run<1>, by_run<2>, by_run<3>, by_run<4>, by_run<5>};
static_assert(by_step.size() == largest_group && by_run<1>.size() == longest_nibble_run);

// For the group that starts at each activation, its row. Activations past the last count as zero.
TARGET void choose_rows(const uint8_t* codes, size_t count, const Tables& layer,
                        uint8_t* __restrict choices) {
  const uint16_t levels = layer.levels;
  const size_t group = layer.group;
  const uint8_t last = (layer.rows - 1) * choice_step;  // Even a wrong code stays in its table.
  size_t i = 0;
  for (; i + vector_bytes + group <= count; i += vector_bytes) {
    Shorts rows{};  // No byte is large enough to carry.
    for (size_t j = group; j--;) rows = rows * levels + load<Shorts>(codes + i + j);
    const Bytes chosen = Bytes(rows * choice_step), most = Bytes{} + last;
    const Bytes within = chosen < most ? chosen : most;
    std::memcpy(choices + i, &within, sizeof within);
  }
  for (; i < count; ++i) {
    size_t row = 0;
    for (size_t j = std::min(group, count - i); j--;) row = row * levels + codes[i + j];
    choices[i] = std::min<size_t>(row * choice_step, last);
  }
}

// The same straight from bits, where a group is a nibble.
TARGET void choose_rows_by_bits(const uint8_t* bytes, size_t count, uint8_t* __restrict choices) {
  for (size_t i = 0; i < count; ++i) {
    choices[2 * i] = (bytes[i] & 15) * choice_step;
    choices[2 * i + 1] = (bytes[i] >> 4) * choice_step;
  }
}

INLINE void store(const Panel& panel, const int16_t* thresholds, size_t steps, size_t columns,
                  uint8_t* out) {
  uint8_t spare[table_columns], *const to = columns < table_columns ? spare : out;
  EACH(p, 2 * parts) {
    const Bytes counts = panel.totals[p].count(thresholds + p * vector_bytes / 2, steps);
    std::memcpy(to + p * vector_bytes, &counts, sizeof counts);
  }
  if (columns < table_columns) std::memcpy(out, spare, columns);
}

TARGET void multiply_by_table(const Windows& given, const Tables& layer, uint8_t* out) {
  const auto sum_offsets = by_step[layer.from_bits ? 0 : layer.group - 1][layer.nibble_run - 1];
  const size_t width = layer.choices_in(given.frame_bytes), offsets = given.offset_count;
  const size_t table_bytes = layer.rows * table_row_bytes;
  const size_t block = std::clamp<size_t>(block_windows / given.start_count, 1, given.frame_count);
  // A frame's last run of groups can pass its end, where the weights are zero.
  std::vector<uint8_t> choices(block * width + largest_group * longest_nibble_run + 8);
  const std::unique_ptr<Panel[]> panels(new Panel[block_windows]);
  const uint8_t* windows[block_windows];

  Windows chosen = given;
  chosen.frames = choices.data(), chosen.frame_bytes = width;
  for (size_t frame = 0; frame < given.frame_count; frame += block) {
    chosen.frame_count = std::min(block, given.frame_count - frame);
    const uint8_t* codes = given.frames + frame * given.frame_bytes;
    const size_t bytes = chosen.frame_count * given.frame_bytes;
    if (layer.from_bits)
      choose_rows_by_bits(codes, bytes, choices.data());
    else
      choose_rows(codes, bytes, layer, choices.data());

    WindowCursor cursor{chosen};
    for (; const size_t count = cursor.fill(windows, block_windows); out += count * layer.columns) {
      const uint8_t* tables = layer.tables;
      for (size_t column = 0; column < layer.columns; column += table_columns) {
        for (size_t first = 0; first < offsets; first += layer.byte_run) {
          const size_t stop = std::min(offsets, first + layer.byte_run);
          const size_t size = (stop - first) * layer.nibble_run * table_bytes;
          if (count >= layer.rows / 2)  // Most rows will be wanted, and they come quicker in order.
            for (size_t at = 0; at < size; at += cache_line) __builtin_prefetch(tables + at);
          sum_offsets(windows, count, given.offsets, first, stop, tables, table_bytes, &panels[0]);
          tables += size;
        }
        const int16_t* thresholds = layer.thresholds + column * layer.steps;
        const size_t steps = layer.steps, columns = layer.columns;
        for (size_t i = 0; i < count; ++i)
          store(panels[i], thresholds, steps, columns - column, out + i * columns + column);
      }
    }
  }
}

}  // namespace
}  // namespace anychip
