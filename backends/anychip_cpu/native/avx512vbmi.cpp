// The kernels for x86-64 with AVX-512 VBMI and VNNI, as from Ice Lake and Zen 4. A permute picks
// any bytes from 128, so the horizontal pass needs no transposing. What is not here is AVX2's.
#if defined(__x86_64__)

// GCC 12 warns about the undefined vectors in its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include <cstring>

#include "kernels.h"

#define VBMI __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vnni")))

namespace anychip {
namespace {

using V = __m512i;

VBMI inline V load(const void* from) { return _mm512_loadu_si512(from); }
VBMI inline void store(void* to, V value) { _mm512_storeu_si512(to, value); }

// Two weights that sum to 1 need no 32-bit lanes: first + (second - first) * weight.
VBMI inline V between(V first, V second, V weights_of_2_15) {
  return _mm512_add_epi16(first,
                          _mm512_mulhrs_epi16(_mm512_sub_epi16(second, first), weights_of_2_15));
}

// The same, to wide samples from levels, which it clamps to bytes.
VBMI inline V between_levels(V first, V second, V weights_of_2_15) {
  const V in_turn =
      _mm512_broadcast_i32x4(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  const V pairs = _mm512_shuffle_epi8(_mm512_packus_epi16(first, second), in_turn);
  const V of_first = _mm512_set1_epi16(1 << wide_bits);
  const V difference =
      _mm512_set1_epi16(0x100 << wide_bits | static_cast<uint8_t>(-(1 << wide_bits)));
  return _mm512_add_epi16(
      _mm512_maddubs_epi16(pairs, of_first),
      _mm512_mulhrs_epi16(_mm512_maddubs_epi16(pairs, difference), weights_of_2_15));
}

struct Window {
  V low, high;

  VBMI Window(V low, V high) : low(low), high(high) {}
  VBMI Window(const uint8_t* row, const PermuteTaps::Block& block)
      : low(_mm512_maskz_loadu_epi8(block.masks[0], row + block.start)),
        high(_mm512_maskz_loadu_epi8(block.masks[1], row + block.start + 64)) {}

  VBMI V bytes(V picks) const { return _mm512_permutex2var_epi8(low, picks, high); }
  // Only the even picks count, and each fills a 16-bit lane.
  VBMI V words(V picks) const {
    return _mm512_maskz_permutex2var_epi8(0x5555555555555555, low, picks, high);
  }
};

// Converts the samples that a block names, with a usual matrix. Each result is [sample][channel].
struct Converter {
  V black, of_luma, red_of_v, green_of_u, green_of_v, blue_of_u, bias[3];

  VBMI explicit Converter(const YuvMatrix& m)
      : black(_mm512_set1_epi8(static_cast<char>(m.black))),
        of_luma(_mm512_set1_epi16(m.luma[0])),
        red_of_v(_mm512_set1_epi16(m.v[0])),
        green_of_u(_mm512_set1_epi16(m.u[1])),
        green_of_v(_mm512_set1_epi16(m.v[1])),
        blue_of_u(_mm512_set1_epi16(m.u[2])) {
    for (int c = 0; c < 3; ++c) bias[c] = _mm512_set1_epi16(m.bias[c]);
  }

  // One of a pair of bytes, in the high byte of its lane.
  VBMI static V sample(V pairs, int which) {
    return which ? _mm512_and_si512(pairs, _mm512_set1_epi16(-256)) : _mm512_slli_epi16(pairs, 8);
  }

  VBMI void tints(const Window& chroma, V picks, V out[2][3]) const {
    const V odd = _mm512_set1_epi8(1), centre = _mm512_set1_epi8(-128);
    const V us = _mm512_xor_si512(chroma.bytes(_mm512_andnot_si512(odd, picks)), centre);
    const V vs = _mm512_xor_si512(chroma.bytes(_mm512_or_si512(odd, picks)), centre);
    for (int s = 0; s < 2; ++s) {
      const V u = sample(us, s), v = sample(vs, s);
      const V green =
          _mm512_add_epi16(_mm512_mulhi_epi16(u, green_of_u), _mm512_mulhi_epi16(v, green_of_v));
      out[s][0] = _mm512_add_epi16(bias[0], _mm512_mulhi_epi16(v, red_of_v));
      out[s][1] = _mm512_add_epi16(bias[1], green);
      out[s][2] = _mm512_add_epi16(bias[2], _mm512_mulhi_epi16(u, blue_of_u));
    }
  }

  VBMI void levels(const Window& luma, V picks, const V tints[2][3], V out[2][3]) const {
    const V ys = _mm512_subs_epu8(luma.bytes(picks), black);
    for (int s = 0; s < 2; ++s) {
      const V y = _mm512_mulhi_epu16(sample(ys, s), of_luma);
      for (int c = 0; c < 3; ++c)
        out[s][c] = _mm512_srai_epi16(_mm512_add_epi16(y, tints[s][c]), YuvMatrix::sum_bits);
    }
  }
};

template <int luma_rows, int chroma_rows>
VBMI void permute_rows(Nv12Row upper, Nv12Row lower, RowTaps down, const YuvMatrix& matrix,
                       const PermuteTaps& taps, Wide* out, ptrdiff_t plane) {
  const Converter convert(matrix);
  const V downward = _mm512_set1_epi16(down.second_weight());
  const int16_t* weights = taps.weights.data();
  for (const PermuteTaps::Block& block : taps.blocks) {
    down.upcoming->prefetch(block.start);
    down.upcoming->prefetch(block.start + cache_line);
    const V picks = load(block.picks), across = load(weights);
    V tints[2][3], above[2][3], below[2][3];
    convert.tints({upper.chroma, block}, picks, tints);
    convert.levels({upper.luma, block}, picks, tints, above);
    if (chroma_rows == 2) convert.tints({lower.chroma, block}, picks, tints);
    if (luma_rows == 2) convert.levels({lower.luma, block}, picks, tints, below);
    for (int c = 0; c < 3; ++c)
      if (luma_rows == 1)
        store(out + c * plane, between_levels(above[0][c], above[1][c], across));
      else
        store(out + c * plane, between(between_levels(above[0][c], below[0][c], downward),
                                       between_levels(above[1][c], below[1][c], downward), across));
    weights += PermuteTaps::nv12_block, out += PermuteTaps::nv12_block;
  }
}

void permute_nv12(const Nv12Row rows[2], RowTaps down, const YuvMatrix& matrix,
                  const PermuteTaps& taps, Wide* out, ptrdiff_t plane) {
  const auto permute = down.count == 1                    ? permute_rows<1, 1>
                       : rows[0].chroma == rows[1].chroma ? permute_rows<2, 1>
                                                          : permute_rows<2, 2>;
  permute(rows[0], rows[1], down, matrix, taps, out, plane);
}

VBMI void permute_packed(const uint8_t* row, const PermuteTaps& taps, bool clips, Wide* out,
                         ptrdiff_t plane) {
  const int pairs = taps.pairs, shift = taps.shift - wide_bits;
  const V half = _mm512_set1_epi32(1 << (shift - 1)), by = _mm512_set1_epi32(shift);
  const V least = _mm512_set1_epi32(clips ? 0 : INT16_MIN),
          most = _mm512_set1_epi32(clips ? 255 << wide_bits : INT16_MAX);
  const int16_t* weights = taps.weights.data();
  for (const PermuteTaps::Block& block : taps.blocks) {
    const Window window(row, block);
    V picks = load(block.picks), sums[3] = {half, half, half};
    for (int pair = 0; pair < pairs; ++pair, weights += 2 * PermuteTaps::packed_block) {
      for (int c = 0; c < 3; ++c) {
        const V samples = window.words(_mm512_add_epi8(picks, _mm512_set1_epi8(c)));
        sums[c] = _mm512_dpwssd_epi32(sums[c], samples, load(weights));
      }
      picks = _mm512_add_epi8(picks, _mm512_set1_epi8(6));
    }
    for (int c = 0; c < 3; ++c) {
      const V wide =
          _mm512_min_epi32(_mm512_max_epi32(_mm512_srav_epi32(sums[c], by), least), most);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + c * plane), _mm512_cvtepi32_epi16(wide));
    }
    out += PermuteTaps::packed_block;
  }
}

// Adds 64 values of two rows, in the order that two packs undo.
VBMI inline void add_rows(V sums[4], const Wide* upper, const Wide* lower, V weights) {
  for (int k = 0; k < 2; ++k) {
    const V a = load(upper + 32 * k), b = load(lower + 32 * k);
    sums[2 * k] = _mm512_dpwssd_epi32(sums[2 * k], _mm512_unpacklo_epi16(a, b), weights);
    sums[2 * k + 1] = _mm512_dpwssd_epi32(sums[2 * k + 1], _mm512_unpackhi_epi16(a, b), weights);
  }
}

VBMI inline void add_rows(V sums[4], const uint8_t* upper, const uint8_t* lower, V weights) {
  const V columns = _mm512_setr_epi32(0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27);
  const Window both{load(upper), load(lower)};
  for (int k = 0; k < 4; ++k) {
    const V own = _mm512_add_epi32(columns, _mm512_set1_epi32(k / 2 * 32 + k % 2 * 4));
    const V picks =
        _mm512_or_si512(own, _mm512_slli_epi32(_mm512_or_si512(own, _mm512_set1_epi32(64)), 16));
    sums[k] = _mm512_dpwssd_epi32(sums[k], both.words(picks), weights);
  }
}

// A count that is known when compiling keeps the rows and weights in registers. 0 takes any count.
template <typename Sample, int fixed_count>
VBMI void blend_rows(const Sample* const* __restrict rows, RowTaps taps, int n,
                     Wide* __restrict out) {
  const int count = fixed_count ? fixed_count : taps.count;
  const int shift = taps.shift - (sizeof(Sample) == 1 ? wide_bits : 0);
  const V half = _mm512_set1_epi32(1 << (shift - 1)), by = _mm512_set1_epi32(shift);
  const V last_weight = _mm512_set1_epi32(static_cast<uint16_t>(taps.weights[count - 1]));
  for (int i : Vectors{n, 64}) {
    if (sizeof(Sample) == 1) taps.upcoming->prefetch(i);
    V sums[4] = {half, half, half, half};
    int t = 0;
    for (; t + 1 < count; t += 2) {
      int32_t pair;
      std::memcpy(&pair, taps.weights + t, sizeof pair);
      add_rows(sums, rows[t] + i, rows[t + 1] + i, _mm512_set1_epi32(pair));
    }
    if (t < count) add_rows(sums, rows[t] + i, rows[t] + i, last_weight);
    for (int k = 0; k < 2; ++k)
      store(out + i + 32 * k, _mm512_packs_epi32(_mm512_srav_epi32(sums[2 * k], by),
                                                 _mm512_srav_epi32(sums[2 * k + 1], by)));
  }
}

template <typename S>
void blend(const S* const* rows, RowTaps taps, int n, Wide* out) {
  constexpr decltype(&blend_rows<S, 0>) by_count[] = {
      blend_rows<S, 3>, blend_rows<S, 4>, blend_rows<S, 5>, blend_rows<S, 6>, blend_rows<S, 7>};
  const bool is_usual = taps.count >= 3 && taps.count <= 7;
  (is_usual ? by_count[taps.count - 3] : blend_rows<S, 0>)(rows, taps, n, out);
}

void blend_bytes(const uint8_t* const* rows, RowTaps taps, int n, Wide* out) {
  (n < 64 || taps.count < 3 ? avx2.blend_bytes : blend<uint8_t>)(rows, taps, n, out);
}

VBMI void blend_wide(const Wide* const* rows, RowTaps taps, int n, Wide* out) {
  if (!taps.interpolates()) return blend(rows, taps, whole_lines(n), out);
  const Wide *upper = rows[0], *lower = rows[1];
  const V weight = _mm512_set1_epi16(taps.second_weight());
  for (ptrdiff_t i = 0; i < n; i += 32)
    store(out + i, between(load(upper + i), load(lower + i), weight));
}

VBMI void narrow(const Wide* row, int n, uint8_t* out) {
  const V rounding_shift = _mm512_set1_epi16(1 << (15 - wide_bits));
  const V in_order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
  for (ptrdiff_t i = 0; i < n; i += 64) {
    const V bytes = _mm512_packus_epi16(_mm512_mulhrs_epi16(load(row + i), rounding_shift),
                                        _mm512_mulhrs_epi16(load(row + i + 32), rounding_shift));
    store(out + i, _mm512_permutexvar_epi64(in_order, bytes));
  }
}

// Sixteen values of an Affine, which repeat every three such vectors.
VBMI inline __m512 sixteen(const float (&values)[Affine::period], int k) {
  return _mm512_loadu_ps(values + 16 * k % 3);
}

template <bool streams>
VBMI void normalise(const uint8_t* row, const Affine& affine, int n, float* out) {
  if (n % 16) return avx2.to_float32(row, affine, n, out);
  const __m512 gain[3] = {sixteen(affine.gain, 0), sixteen(affine.gain, 1),
                          sixteen(affine.gain, 2)};
  const __m512 bias[3] = {sixteen(affine.bias, 0), sixteen(affine.bias, 1),
                          sixteen(affine.bias, 2)};
  for (ptrdiff_t i = 0; i < n;)
    for (int k = 0; k < 3 && i < n; ++k, i += 16) {
      const V levels =
          _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(row + i)));
      const __m512 values =
          _mm512_add_ps(_mm512_mul_ps(_mm512_cvtepi32_ps(levels), gain[k]), bias[k]);
      streams ? _mm512_stream_ps(out + i, values) : _mm512_storeu_ps(out + i, values);
    }
}

Kernels with_permutes(Kernels kernels) {
  kernels.name = "avx512vbmi";
  kernels.blend_bytes = blend_bytes;
  kernels.blend_wide = blend_wide;
  kernels.narrow = narrow;
  kernels.to_float32 = normalise<false>;
  kernels.stream_float32 = normalise<true>;
  kernels.permute_nv12 = permute_nv12;
  kernels.permute_packed = permute_packed;
  return kernels;
}

}  // namespace

const Kernels avx512vbmi = with_permutes(avx2);

}  // namespace anychip

#endif
