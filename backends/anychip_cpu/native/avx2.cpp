// The kernels for x86-64 with AVX2. Only functions marked AVX2 use it, so the module loads
// anywhere.
#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "kernels.h"
#include "nv12_rows.h"

#define AVX2 __attribute__((target("avx2,f16c")))

namespace anychip {
namespace {

using V = __m256i;

AVX2 inline V load(const void* from) { return _mm256_loadu_si256(static_cast<const V*>(from)); }
AVX2 inline __m128i load_half(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
AVX2 inline V load_halves(const void* low, const void* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load_half(low)), load_half(high), 1);
}
AVX2 inline V both_halves(__m128i half) { return _mm256_broadcastsi128_si256(half); }
AVX2 inline V broadcast_pair(const int16_t* from) {
  int32_t pair;
  std::memcpy(&pair, from, sizeof pair);
  return _mm256_set1_epi32(pair);
}
AVX2 inline void store(void* to, V value) { _mm256_storeu_si256(static_cast<V*>(to), value); }
AVX2 inline void store_half(void* to, __m128i value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), value);
}
AVX2 inline V multiply_add(V sum, V pairs, V weights) {
  return _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, weights));
}
AVX2 inline V shift_and_pack(V low, V high, int shift) {
  const V by = _mm256_set1_epi32(shift);
  return _mm256_packs_epi32(_mm256_srav_epi32(low, by), _mm256_srav_epi32(high, by));
}

AVX2 inline void add_byte_rows(V sums[4], V upper, V lower, V weights) {
  const V zero = _mm256_setzero_si256();
  const V low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
  sums[0] = multiply_add(sums[0], _mm256_unpacklo_epi8(low, zero), weights);
  sums[1] = multiply_add(sums[1], _mm256_unpackhi_epi8(low, zero), weights);
  sums[2] = multiply_add(sums[2], _mm256_unpacklo_epi8(high, zero), weights);
  sums[3] = multiply_add(sums[3], _mm256_unpackhi_epi8(high, zero), weights);
}

AVX2 void widen(const uint8_t* row, int n, Wide* out) {
  for (int i : Vectors{n, 16})
    store(out + i, _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_half(row + i)), wide_bits));
}

AVX2 inline void store_unpacked(Wide* out, V low, V high) {
  store(out, _mm256_permute2x128_si256(low, high, 0x20));
  store(out + 16, _mm256_permute2x128_si256(low, high, 0x31));
}

// Two weights that sum to 1 need no 32-bit lanes: upper + (lower - upper) * weight.
AVX2 inline V between(V upper, V lower, V weights_of_2_15) {
  return _mm256_add_epi16(upper,
                          _mm256_mulhrs_epi16(_mm256_sub_epi16(lower, upper), weights_of_2_15));
}

// The same, to wide samples from pairs of bytes.
AVX2 inline V between(V pairs, V weights_of_2_15) {
  const V first = _mm256_set1_epi16(1 << wide_bits);
  const V difference =
      _mm256_set1_epi16(0x100 << wide_bits | static_cast<uint8_t>(-(1 << wide_bits)));
  return _mm256_add_epi16(
      _mm256_maddubs_epi16(pairs, first),
      _mm256_mulhrs_epi16(_mm256_maddubs_epi16(pairs, difference), weights_of_2_15));
}

AVX2 void interpolate(const uint8_t* upper, const uint8_t* lower, RowTaps taps, int n, Wide* out) {
  const V weight = _mm256_set1_epi16(taps.second_weight());
  for (int i : Vectors{n, 32}) {
    if (i % cache_line == 0) taps.upcoming->prefetch(i);
    const V a = load(upper + i), b = load(lower + i);
    store_unpacked(out + i, between(_mm256_unpacklo_epi8(a, b), weight),
                   between(_mm256_unpackhi_epi8(a, b), weight));
  }
}

// A count that is known when compiling keeps the rows and weights in registers. 0 takes any count.
template <int fixed_count>
AVX2 void blend_rows(const uint8_t* const* __restrict rows, RowTaps taps, int n,
                     Wide* __restrict out) {
  const int count = fixed_count ? fixed_count : taps.count, shift = taps.shift - wide_bits;
  const V half = _mm256_set1_epi32(1 << (shift - 1));
  const V last_weight = _mm256_set1_epi32(static_cast<uint16_t>(taps.weights[count - 1]));
  for (int i : Vectors{n, 32}) {
    if (i % cache_line == 0) taps.upcoming->prefetch(i);
    V sums[4] = {half, half, half, half};
    int t = 0;
    for (; t + 1 < count; t += 2)
      add_byte_rows(sums, load(rows[t] + i), load(rows[t + 1] + i),
                    broadcast_pair(taps.weights + t));
    if (t < count) add_byte_rows(sums, load(rows[t] + i), half, last_weight);
    store_unpacked(out + i, shift_and_pack(sums[0], sums[1], shift),
                   shift_and_pack(sums[2], sums[3], shift));
  }
}

void blend_bytes(const uint8_t* const* rows, RowTaps taps, int n, Wide* out) {
  if (n < 32) return portable.blend_bytes(rows, taps, n, out);
  if (taps.count == 1) return widen(rows[0], n, out);
  if (taps.interpolates()) return interpolate(rows[0], rows[1], taps, n, out);
  constexpr decltype(&blend_rows<0>) by_count[] = {blend_rows<3>, blend_rows<4>, blend_rows<5>,
                                                   blend_rows<6>, blend_rows<7>};
  (taps.count >= 3 && taps.count <= 7 ? by_count[taps.count - 3] : blend_rows<0>)(rows, taps, n,
                                                                                  out);
}

AVX2 inline void add_wide_rows(V sums[4], const Wide* upper, const Wide* lower, V weights) {
  for (int k = 0; k < 2; ++k) {
    const V a = load(upper + 16 * k), b = load(lower + 16 * k);
    sums[2 * k] = multiply_add(sums[2 * k], _mm256_unpacklo_epi16(a, b), weights);
    sums[2 * k + 1] = multiply_add(sums[2 * k + 1], _mm256_unpackhi_epi16(a, b), weights);
  }
}

AVX2 void blend_wide(const Wide* const* rows, RowTaps taps, int n, Wide* out) {
  if (taps.interpolates()) {
    const Wide *upper = rows[0], *lower = rows[1];
    const V weight = _mm256_set1_epi16(taps.second_weight());
    for (ptrdiff_t i = 0; i < n; i += 32)
      for (const ptrdiff_t at : {i, i + 16})
        store(out + at, between(load(upper + at), load(lower + at), weight));
    return;
  }
  const V half = _mm256_set1_epi32(1 << (taps.shift - 1));
  const V last_weight = _mm256_set1_epi32(static_cast<uint16_t>(taps.weights[taps.count - 1]));
  for (int i = 0; i < n; i += 32) {
    V sums[4] = {half, half, half, half};
    int t = 0;
    for (; t + 1 < taps.count; t += 2)
      add_wide_rows(sums, rows[t] + i, rows[t + 1] + i, broadcast_pair(taps.weights + t));
    if (t < taps.count) add_wide_rows(sums, rows[t] + i, rows[t] + i, last_weight);
    store(out + i, shift_and_pack(sums[0], sums[1], taps.shift));
    store(out + i + 16, shift_and_pack(sums[2], sums[3], taps.shift));
  }
}

// Broadcasts and blends: the gather instruction is slower on AMD, and on Intel since Downfall.
AVX2 inline V gather_pairs(const Wide* row, const int32_t* at) {
  const V a = _mm256_blend_epi32(broadcast_pair(row + at[0]), broadcast_pair(row + at[1]), 0x02);
  const V b = _mm256_blend_epi32(broadcast_pair(row + at[2]), broadcast_pair(row + at[3]), 0x08);
  const V c = _mm256_blend_epi32(broadcast_pair(row + at[4]), broadcast_pair(row + at[5]), 0x20);
  const V d = _mm256_blend_epi32(broadcast_pair(row + at[6]), broadcast_pair(row + at[7]), 0x80);
  return _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x0c), _mm256_blend_epi32(c, d, 0xc0), 0xf0);
}

AVX2 void filter_gray(const Wide* row, const ColumnTaps& taps, Wide* out) {
  const int pairs = taps.pairs, shift = taps.shift;
  const int16_t* weights = taps.weights.data();
  const int32_t* at = taps.offsets.data();
  for (int blocks = taps.blocks; blocks > 0; --blocks, at += 8, out += 8) {
    V sum = _mm256_set1_epi32(1 << (shift - 1));
    for (int pair = 0; pair < pairs; ++pair, weights += 16)
      sum = multiply_add(sum, gather_pairs(row + 2 * pair, at), load(weights));
    store_half(out, _mm256_castsi256_si128(
                        _mm256_permute4x64_epi64(shift_and_pack(sum, sum, shift), 0x08)));
  }
}

AVX2 inline V side_by_side(V even, V odd, int shift) {
  return _mm256_blend_epi16(_mm256_srav_epi32(even, _mm256_set1_epi32(shift)),
                            _mm256_sllv_epi32(odd, _mm256_set1_epi32(16 - shift)), 0xaa);
}

// Each half of sums[k] belongs to one output pixel, k or k + 4, and holds its three channels.
template <typename Sample, int fixed_pairs>
AVX2 void filter_pixels(const Sample* row, const ColumnTaps& taps, Wide* out, ptrdiff_t plane) {
  constexpr bool bytes = sizeof(Sample) == 1;
  const int pairs = fixed_pairs ? fixed_pairs : taps.pairs,
            shift = taps.shift - (bytes ? wide_bits : 0);
  const V half = _mm256_set1_epi32(1 << (shift - 1));
  const V by_channel =
      both_halves(bytes ? _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1)
                        : _mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, -1, -1, -1, -1));
  const int16_t* weights = taps.weights.data();
  const int32_t* at = taps.offsets.data();
  for (int blocks = taps.blocks; blocks > 0; --blocks, at += 8, out += 8) {
    V sums[4] = {half, half, half, half};
    const Sample* in = row;
    for (int pair = 0; pair < pairs; ++pair, in += 6, weights += 16) {
      const V all = load(weights);
      const V own[4] = {_mm256_shuffle_epi32(all, 0x00), _mm256_shuffle_epi32(all, 0x55),
                        _mm256_shuffle_epi32(all, 0xaa), _mm256_shuffle_epi32(all, 0xff)};
      for (int k = 0; k < 4; ++k) {
        const V pixels = load_halves(in + at[k], in + at[k + 4]);
        sums[k] = multiply_add(sums[k], _mm256_shuffle_epi8(pixels, by_channel), own[k]);
      }
    }
    const V left = side_by_side(sums[0], sums[1], shift),
            right = side_by_side(sums[2], sums[3], shift);
    const V first_two = _mm256_permute4x64_epi64(_mm256_unpacklo_epi32(left, right), 0xd8);
    const V third = _mm256_permute4x64_epi64(_mm256_unpackhi_epi32(left, right), 0xd8);
    store_half(out, _mm256_castsi256_si128(first_two));
    store_half(out + plane, _mm256_extracti128_si256(first_two, 1));
    store_half(out + 2 * plane, _mm256_castsi256_si128(third));
  }
}

template <typename S>
void filter_colour(const S* row, const ColumnTaps& taps, Wide* out, ptrdiff_t plane) {
  constexpr decltype(&filter_pixels<S, 0>) by_pairs[] = {filter_pixels<S, 0>, filter_pixels<S, 1>,
                                                         filter_pixels<S, 2>, filter_pixels<S, 3>,
                                                         filter_pixels<S, 4>};
  by_pairs[taps.pairs <= 4 ? taps.pairs : 0](row, taps, out, plane);
}

// In each half, 32-bit lane j of vector k changes places with lane k of vector j.
AVX2 inline void transpose(V v[4]) {
  const V a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpackhi_epi32(v[0], v[1]);
  const V c = _mm256_unpacklo_epi32(v[2], v[3]), d = _mm256_unpackhi_epi32(v[2], v[3]);
  v[0] = _mm256_unpacklo_epi64(a, c);
  v[1] = _mm256_unpackhi_epi64(a, c);
  v[2] = _mm256_unpacklo_epi64(b, d);
  v[3] = _mm256_unpackhi_epi64(b, d);
}

// Four pixels of each row, as [pair of pixels][channel][row][2]. It reads 16 bytes of each.
AVX2 inline void transpose_group(const uint8_t* const* rows, ptrdiff_t at, int16_t* out) {
  const V by_channel =
      both_halves(_mm_setr_epi8(0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11, -1, -1, -1, -1));
  V v[4];
  for (int k = 0; k < 4; ++k)
    v[k] = _mm256_shuffle_epi8(load_halves(rows[k] + at, rows[k + 4] + at), by_channel);
  transpose(v);
  for (int c = 0; c < 3; ++c) {
    store(out + 16 * c, _mm256_and_si256(v[c], _mm256_set1_epi16(0xff)));
    store(out + 16 * c + 48, _mm256_srli_epi16(v[c], 8));
  }
}

// Pixels [begin, end) in whole groups, of rows that have only `pixels`.
AVX2 inline void transpose_pixels(const uint8_t* const* band, ptrdiff_t pixels, ptrdiff_t begin,
                                  ptrdiff_t end, int16_t* out) {
  constexpr int step = BandTaps::group * BandTaps::values_per_pixel;
  const uint8_t* rows[BandTaps::rows];
  std::copy_n(band, BandTaps::rows, rows);
  ptrdiff_t at = 3 * begin;
  for (const ptrdiff_t stop = std::min(3 * end, 3 * pixels - 15); at < stop; at += 12, out += step)
    transpose_group(rows, at, out);
  for (; at < 3 * std::min(end, pixels); at += 12, out += step) {
    uint8_t ends[BandTaps::rows][16] = {};
    const uint8_t* padded[BandTaps::rows];
    for (int k = 0; k < BandTaps::rows; ++k) {
      std::memcpy(ends[k], rows[k] + at, 3 * pixels - at);
      padded[k] = ends[k];
    }
    transpose_group(padded, 0, out);
  }
}

// Once the rows are transposed, each has a lane of its own, and the taps need no shuffles.
AVX2 void filter_band(const uint8_t* const* rows, const BandTaps& taps, bool clips, int16_t* work,
                      Wide* const* out, ptrdiff_t plane) {
  constexpr ptrdiff_t per_pixel = BandTaps::values_per_pixel;
  const ptrdiff_t pairs = taps.pairs;
  const int shift = taps.shift - wide_bits;
  const V half = _mm256_set1_epi32(1 << (shift - 1));
  const V least = _mm256_set1_epi16(clips ? 0 : INT16_MIN),
          most = _mm256_set1_epi16(clips ? 255 << wide_bits : INT16_MAX);
  const int16_t* weights = taps.weights.data();
  int begin = 0, end = 0;  // the pixels in `work`
  ptrdiff_t x = 0;
  for (const BandTaps::Block& block : taps.blocks) {
    if (block.begin < begin || block.end > begin + taps.room) begin = end = block.begin;
    transpose_pixels(rows, taps.pixels, end, block.end, work + (end - begin) * per_pixel);
    end = std::max(end, block.end);

    V done[3][4];
    for (int k = 0; k < 4; ++k, weights += 4 * pairs) {
      V sums[2][3] = {{half, half, half}, {half, half, half}};
      const int16_t* in[2] = {work + (block.starts[2 * k] - begin) * per_pixel,
                              work + (block.starts[2 * k + 1] - begin) * per_pixel};
      for (ptrdiff_t pair = 0; pair < pairs; ++pair)
        for (int i = 0; i < 2; ++i) {
          const V weight = broadcast_pair(weights + 2 * (i * pairs + pair));
          for (int c = 0; c < 3; ++c)
            sums[i][c] = multiply_add(sums[i][c], load(in[i] + 48 * pair + 16 * c), weight);
        }
      for (int c = 0; c < 3; ++c)
        done[c][k] = _mm256_min_epi16(
            _mm256_max_epi16(side_by_side(sums[0][c], sums[1][c], shift), least), most);
    }
    for (int c = 0; c < 3; ++c) {
      transpose(done[c]);
      for (int k = 0; k < 4; ++k) {
        store_half(out[k] + c * plane + x, _mm256_castsi256_si128(done[c][k]));
        store_half(out[k + 4] + c * plane + x, _mm256_extracti128_si256(done[c][k], 1));
      }
    }
    x += BandTaps::block;
  }
}

AVX2 void shuffle_bytes(const uint8_t* row, ptrdiff_t row_plane, const WindowTaps& taps, Wide* out,
                        ptrdiff_t plane) {
  const int32_t* at = taps.starts.data();
  const uint8_t* picks = taps.picks.data();
  const int16_t* weights = taps.weights.data();
  for (int blocks = taps.blocks; blocks > 0; --blocks) {
    const V pick = load(picks), weight = load(weights);
    const uint8_t *low = row + at[0], *high = row + at[1];
    for (int c = 0; c < 3; ++c) {
      const V windows = load_halves(low + c * row_plane, high + c * row_plane);
      store(out + c * plane, between(_mm256_shuffle_epi8(windows, pick), weight));
    }
    at += 2, picks += 32, weights += 16, out += 16;
  }
}

AVX2 void shuffle_wide(const Wide* row, ptrdiff_t row_plane, const WindowTaps& taps, Wide* out,
                       ptrdiff_t plane) {
  const V firsts_then_seconds =
      both_halves(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const int32_t* at = taps.starts.data();
  const uint8_t* picks = taps.picks.data();
  const int16_t* weights = taps.weights.data();
  for (int blocks = taps.blocks; blocks > 0; --blocks) {
    const V weight = load(weights);
    const ptrdiff_t starts[4] = {at[0], at[1], at[2], at[3]};
    V pick[2];
    for (int k = 0; k < 2; ++k)
      pick[k] = _mm256_shuffle_epi8(load_halves(picks + 16 * k, picks + 16 * k + 32),
                                    firsts_then_seconds);
    for (int c = 0; c < 3; ++c) {
      const Wide* in = row + c * row_plane;
      V both[2];
      for (int k = 0; k < 2; ++k)
        both[k] = _mm256_shuffle_epi8(load_halves(in + starts[k], in + starts[k + 2]), pick[k]);
      store(out + c * plane, between(_mm256_unpacklo_epi64(both[0], both[1]),
                                     _mm256_unpackhi_epi64(both[0], both[1]), weight));
    }
    at += 4, picks += 64, weights += 16, out += 16;
  }
}

AVX2 void narrow(const Wide* row, int n, uint8_t* out) {
  const V rounding_shift = _mm256_set1_epi16(1 << (15 - wide_bits));
  for (int i = 0; i < n; i += 32) {
    const V bytes = _mm256_packus_epi16(_mm256_mulhrs_epi16(load(row + i), rounding_shift),
                                        _mm256_mulhrs_epi16(load(row + i + 16), rounding_shift));
    store(out + i, _mm256_permute4x64_epi64(bytes, 0xd8));
  }
}

// Sixteen packed pixels span three 16-byte parts. Byte i of part p is channel (p + i) % 3, so one
// shuffle can put a channel's bytes in their places for all three parts, and blends pick them.
struct Packing {
  uint8_t spread[3][16], collect[3][16], third[3][16];

  // `evens_first` is for channels that hold their even pixels, then their odd ones.
  constexpr explicit Packing(bool evens_first) : spread(), collect(), third() {
    for (int c = 0; c < 3; ++c)
      for (int x = 0; x < 16; ++x) {
        spread[c][(3 * x + c) % 16] = static_cast<uint8_t>(evens_first ? x / 2 + x % 2 * 8 : x);
        collect[c][x] = (3 * x + c) % 16;
        third[c][x] = x % 3 == c ? 0xff : 0;
      }
  }
};
constexpr Packing in_order(false), evens_first(true);

AVX2 inline V table(const uint8_t (&bytes)[16]) { return both_halves(load_half(bytes)); }

// Byte i comes from a, b or c as (i - first) % 3 is 0, 1 or 2.
AVX2 inline V take_turns(V a, V b, V c, int first) {
  return _mm256_blendv_epi8(_mm256_blendv_epi8(a, b, table(in_order.third[(first + 1) % 3])), c,
                            table(in_order.third[(first + 2) % 3]));
}

AVX2 inline void store_pixels(uint8_t* out, const V channels[3], const Packing& packing) {
  V spread[3], parts[3];
  for (int c = 0; c < 3; ++c)
    spread[c] = _mm256_shuffle_epi8(channels[c], table(packing.spread[c]));
  for (int p = 0; p < 3; ++p) parts[p] = take_turns(spread[0], spread[1], spread[2], 3 - p);
  store(out, _mm256_permute2x128_si256(parts[0], parts[1], 0x20));
  store(out + 32, _mm256_blend_epi32(parts[2], parts[0], 0xf0));
  store(out + 64, _mm256_permute2x128_si256(parts[1], parts[2], 0x31));
}

AVX2 void interleave(const uint8_t* const planes[3], int pixels, uint8_t* out) {
  if (pixels < 32) return portable.interleave(planes, pixels, out);
  for (int x : Vectors{pixels, 32}) {
    const V channels[3] = {load(planes[0] + x), load(planes[1] + x), load(planes[2] + x)};
    store_pixels(out + 3 * x, channels, in_order);
  }
}

// A YuvMatrix for samples in the high bytes of 16-bit lanes, less their black or their centre.
struct YuvConverter {
  V of_luma[3], of_u[3], of_v[3], bias[3];

  AVX2 explicit YuvConverter(const YuvMatrix& m) {
    for (int c = 0; c < 3; ++c) {
      of_luma[c] = _mm256_set1_epi16(m.luma[c]);
      of_u[c] = _mm256_set1_epi16(m.u[c]);
      of_v[c] = _mm256_set1_epi16(m.v[c]);
      bias[c] = _mm256_set1_epi16(m.bias[c]);
    }
  }

  AVX2 V tint(V u, V v, int c) const {
    return _mm256_add_epi16(
        _mm256_add_epi16(_mm256_mulhi_epi16(u, of_u[c]), _mm256_mulhi_epi16(v, of_v[c])), bias[c]);
  }

  AVX2 V level(V y, V tint, int c) const {
    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_mulhi_epu16(y, of_luma[c]), tint),
                             YuvMatrix::sum_bits);
  }
};

template <bool planar>
AVX2 void convert_nv12(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& m,
                       int even_pixels, uint8_t* out, ptrdiff_t plane) {
  const V in_turn =
      both_halves(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  const V black = _mm256_set1_epi8(static_cast<char>(m.black)), centre = _mm256_set1_epi8(-128);
  const V high_byte = _mm256_set1_epi16(-256);
  const YuvConverter to_rgb(m);
  for (int x : Vectors{even_pixels, 32}) {
    // Even and odd pixels go apart, so that both line up with the chroma that they share.
    const V y = _mm256_subs_epu8(load(luma + x), black),
            uv = _mm256_xor_si256(load(chroma + x), centre);
    const V ys[2] = {_mm256_slli_epi16(y, 8), _mm256_and_si256(y, high_byte)};
    const V u = _mm256_slli_epi16(uv, 8), v = _mm256_and_si256(uv, high_byte);
    V channels[3];
    for (int c = 0; c < 3; ++c) {
      const V tint = to_rgb.tint(u, v, c);
      channels[c] = _mm256_packus_epi16(to_rgb.level(ys[0], tint, c), to_rgb.level(ys[1], tint, c));
    }
    if (planar)
      for (int c = 0; c < 3; ++c)
        store(out + c * plane + x, _mm256_shuffle_epi8(channels[c], in_turn));
    else
      store_pixels(out + 3 * x, channels, evens_first);
  }
}

void from_nv12(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& m, int even_pixels,
               uint8_t* out) {
  if (even_pixels < 32) return portable.from_nv12(luma, chroma, m, even_pixels, out);
  convert_nv12<false>(luma, chroma, m, even_pixels, out, 0);
}

// Converts the pixels that a block of PickTaps names, with a usual matrix. Half `k` of the block is
// windows k and k + 2, and each of those gives four first samples and then four second ones.
struct Picker {
  const YuvConverter to_rgb;
  const V black;

  AVX2 explicit Picker(const YuvMatrix& m)
      : to_rgb(m), black(_mm256_set1_epi8(static_cast<char>(m.black))) {}

  AVX2 V luma(const uint8_t* row, const PickTaps::Block& block, int k) const {
    const V windows = load_halves(row + block.starts[k], row + block.starts[k + 2]);
    return _mm256_shuffle_epi8(_mm256_subs_epu8(windows, black), load(block.picks[k][0]));
  }

  AVX2 void chroma(const uint8_t* row, const PickTaps::Block& block, int k, V uv[2]) const {
    const V windows = load_halves(row + block.starts[k], row + block.starts[k + 2]);
    const V centred = _mm256_xor_si256(windows, _mm256_set1_epi8(-128));
    for (int c = 0; c < 2; ++c) uv[c] = _mm256_shuffle_epi8(centred, load(block.picks[k][1 + c]));
  }

  // All channels have the same share of luma. Red has none of U, and blue none of V.
  AVX2 V level(V y, const V uv[2], int c) const {
    V tint = to_rgb.bias[c];
    if (c != 0) tint = _mm256_add_epi16(tint, _mm256_mulhi_epi16(uv[0], to_rgb.of_u[c]));
    if (c != 2) tint = _mm256_add_epi16(tint, _mm256_mulhi_epi16(uv[1], to_rgb.of_v[c]));
    return to_rgb.level(y, tint, 0);
  }
};

AVX2 inline void store_levels(uint8_t* out, V levels) {
  store_half(out,
             _mm_packus_epi16(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1)));
}

AVX2 void copy_picks(Nv12Row row, RowTaps down, const YuvMatrix& matrix, const PickTaps& taps,
                     uint8_t* out, ptrdiff_t plane) {
  const Picker picker(matrix);
  for (const PickTaps::Block& block : taps.blocks) {
    down.upcoming->prefetch(block.starts[0]);
    V y[2], halves[2][2], uv[2];
    for (int k = 0; k < 2; ++k) {
      y[k] = picker.luma(row.luma, block, k);
      picker.chroma(row.chroma, block, k, halves[k]);
    }
    for (int c = 0; c < 2; ++c) uv[c] = _mm256_unpacklo_epi64(halves[0][c], halves[1][c]);
    for (int c = 0; c < 3; ++c)
      store_levels(out + c * plane, picker.level(_mm256_unpacklo_epi64(y[0], y[1]), uv, c));
    out += PickTaps::block;
  }
}

template <bool same_chroma>
AVX2 void blend_picks(Nv12Row upper, Nv12Row lower, RowTaps down, const YuvMatrix& matrix,
                      const PickTaps& taps, uint8_t* out, ptrdiff_t plane) {
  const V in_turn =
      both_halves(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  const V weight = _mm256_set1_epi16(down.second_weight()),
          to_levels = _mm256_set1_epi16(1 << (15 - wide_bits));
  const Picker picker(matrix);
  for (const PickTaps::Block& block : taps.blocks) {
    down.upcoming->prefetch(block.starts[0]);
    V blended[2][3];
#pragma GCC unroll 2
    for (int k = 0; k < 2; ++k) {
      const V y[2] = {picker.luma(upper.luma, block, k), picker.luma(lower.luma, block, k)};
      V uv[2][2];
      picker.chroma(upper.chroma, block, k, uv[0]);
      picker.chroma(same_chroma ? upper.chroma : lower.chroma, block, k, uv[1]);
      for (int c = 0; c < 3; ++c) {
        const V both =
            _mm256_packus_epi16(picker.level(y[0], uv[0], c), picker.level(y[1], uv[1], c));
        blended[k][c] = between(_mm256_shuffle_epi8(both, in_turn), weight);
      }
    }
    const V across = load(block.weights);
    for (int c = 0; c < 3; ++c) {
      const V wide = between(_mm256_unpacklo_epi64(blended[0][c], blended[1][c]),
                             _mm256_unpackhi_epi64(blended[0][c], blended[1][c]), across);
      store_levels(out + c * plane, _mm256_mulhrs_epi16(wide, to_levels));
    }
    out += PickTaps::block;
  }
}

void picks_from_nv12(const Nv12Row rows[2], RowTaps down, const YuvMatrix& matrix,
                     const PickTaps& taps, uint8_t* out, ptrdiff_t plane) {
  if (down.count == 1 && !taps.blends) return copy_picks(rows[0], down, matrix, taps, out, plane);
  const auto blend = rows[0].chroma == rows[1].chroma ? blend_picks<true> : blend_picks<false>;
  blend(rows[0], rows[1], down, matrix, taps, out, plane);
}

AVX2 void to_nv12(const uint8_t* const rows[2], const PackingMatrix& matrix, ptrdiff_t even_pixels,
                  uint8_t* const luma[2], uint8_t* chroma) {
  nv12_rows(rows, matrix, even_pixels, luma, chroma);
}

AVX2 void to_gray(const uint8_t* row, bool bgr, int pixels, uint8_t* out) {
  if (pixels < 32) return portable.to_gray(row, bgr, pixels, out);
  // The weights sum to 1, so gray = green + a * (first - green) + b * (last - green).
  const V weights =
      _mm256_set1_epi32(bgr ? gray_red << 16 | gray_blue : gray_blue << 16 | gray_red);
  const V zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(0x8000);
  for (int x : Vectors{pixels, 32}) {
    V parts[3], channels[3], grays[2];
    for (int p = 0; p < 3; ++p)
      parts[p] = load_halves(row + 3 * x + 16 * p, row + 3 * x + 16 * p + 48);
    for (int c = 0; c < 3; ++c)
      channels[c] =
          _mm256_shuffle_epi8(take_turns(parts[c], parts[(c + 2) % 3], parts[(c + 1) % 3], 0),
                              table(in_order.collect[c]));
    for (int k = 0; k < 2; ++k) {
      V wide[3];
      for (int c = 0; c < 3; ++c)
        wide[c] =
            k ? _mm256_unpackhi_epi8(channels[c], zero) : _mm256_unpacklo_epi8(channels[c], zero);
      const V first = _mm256_sub_epi16(wide[0], wide[1]), last = _mm256_sub_epi16(wide[2], wide[1]);
      grays[k] = _mm256_add_epi16(
          wide[1],
          shift_and_pack(multiply_add(half, _mm256_unpacklo_epi16(first, last), weights),
                         multiply_add(half, _mm256_unpackhi_epi16(first, last), weights), 16));
    }
    store(out + x, _mm256_packus_epi16(grays[0], grays[1]));
  }
}

AVX2 inline void store_floats(float* out, __m256 values) { _mm256_storeu_ps(out, values); }
AVX2 inline void store_floats(uint16_t* out, __m256 values) {
  store_half(out, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

struct Normaliser {
  __m256 gain[3], bias[3];

  AVX2 explicit Normaliser(const Affine& affine) {
    for (int k = 0; k < 3; ++k) {
      gain[k] = _mm256_loadu_ps(affine.gain + 8 * k);
      bias[k] = _mm256_loadu_ps(affine.bias + 8 * k);
    }
  }

  // The k-th eight of the period that starts at `values`.
  AVX2 __m256 operator()(const uint8_t* values, int k) const {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(values + 8 * k));
    return _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)), gain[k]),
                         bias[k]);
  }
};

template <typename Out, auto Kernels::* short_rows>
AVX2 void normalise(const uint8_t* row, const Affine& affine, int n, Out* out) {
  if (n < Affine::period) return (portable.*short_rows)(row, affine, n, out);
  const Normaliser normalised(affine);
  for (int i : Vectors{n, Affine::period})
    for (int k = 0; k < 3; ++k) store_floats(out + i + 8 * k, normalised(row + i, k));
}

AVX2 void stream_float32(const uint8_t* row, const Affine& affine, int n, float* out) {
  const Normaliser normalised(affine);
  for (int i = 0; i < n; i += Affine::period)
    for (int k = 0; k < 3; ++k)
      if (i + 8 * k < n) _mm256_stream_ps(out + i + 8 * k, normalised(row + i, k));
}

}  // namespace

const Kernels avx2 = {
    "avx2",
    blend_bytes,
    blend_wide,
    filter_gray,
    filter_colour<Wide>,
    filter_colour<uint8_t>,
    narrow,
    interleave,
    from_nv12,
    to_nv12,
    to_gray,
    normalise<float, &Kernels::to_float32>,
    normalise<uint16_t, &Kernels::to_float16>,
    stream_float32,
    convert_nv12<true>,
    shuffle_bytes,
    shuffle_wide,
    picks_from_nv12,
    filter_band,
    true,
};

}  // namespace anychip

#endif
