#include "taps.h"

#include <algorithm>
#include <cmath>

namespace anychip {
namespace {

// The most weight bits with which a sum over wide samples still fits 32 bits.
constexpr int max_shift = 16;

struct ExactTaps {
  std::vector<Taps::Run> runs;
  std::vector<double> weights;

  double* add_run(int start, int length) {
    runs.push_back({start, length, weights.size()});
    weights.resize(weights.size() + length);
    return &weights[runs.back().weights];
  }
};

double triangle(double x) { return std::max(0.0, 1.0 - std::fabs(x)); }

double cubic(double x, double a) {
  x = std::fabs(x);
  if (x < 1.0) return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
  return x < 2.0 ? (((x - 5.0) * x + 8.0) * x - 4.0) * a : 0.0;
}

int inside(double position, const Axis& axis) {
  return static_cast<int>(std::clamp(position, 0.0, axis.samples - 1.0));
}

int inside(int sample, const Axis& axis) { return std::clamp(sample, 0, axis.samples - 1); }

// Pillow adds up its step, and the rounding of that sum decides which pixel it takes.
void pillow_nearest(const Axis& axis, ExactTaps& taps) {
  const double step = axis.extent / axis.resized;
  double position = axis.origin + step / 2;
  for (int i = 0; i < axis.first + axis.count; ++i, position += step)
    if (i >= axis.first) *taps.add_run(inside(position, axis), 1) = 1.0;
}

// OpenCV samples at a pixel's left edge, and gets its step as a reciprocal.
void opencv_nearest(const Axis& axis, ExactTaps& taps) {
  const double step = 1.0 / (axis.resized / axis.extent);
  for (int i = axis.first; i < axis.first + axis.count; ++i)
    *taps.add_run(inside(axis.origin + i * step, axis), 1) = 1.0;
}

// The filter widens with the ratio. Taps outside the picture are dropped.
void pillow_smooth(const Axis& axis, bool bicubic, ExactTaps& taps) {
  const double step = axis.extent / axis.resized;
  const double widening = std::max(step, 1.0), narrowing = 1.0 / widening;
  const double support = (bicubic ? 2 : 1) * widening;
  for (int i = axis.first; i < axis.first + axis.count; ++i) {
    const double centre = axis.origin + (i + 0.5) * step;
    const int start = inside(centre - support + 0.5, axis);
    const int length = inside(centre + support - 0.5, axis) - start + 1;
    double* weights = taps.add_run(start, length);
    double sum = 0;
    for (int t = 0; t < length; ++t) {
      const double x = (start + t + 0.5 - centre) * narrowing;
      sum += weights[t] = bicubic ? cubic(x, -0.5) : triangle(x);
    }
    for (int t = 0; t < length; ++t) weights[t] /= sum;
  }
}

// The filter keeps its width. Taps outside the picture fall on its edge.
void opencv_smooth(const Axis& axis, bool bicubic, ExactTaps& taps) {
  const double step = axis.extent / axis.resized;
  const int reach = bicubic ? 2 : 1;
  taps.runs.resize(axis.count);
  taps.weights.resize(taps.runs.size() * 2 * reach);
  for (size_t n = 0; n < taps.runs.size(); ++n) {
    const double centre = axis.origin + (axis.first + static_cast<int>(n) + 0.5) * step - 0.5;
    const int left = static_cast<int>(centre + 1) - reach, right = left + 2 * reach - 1;
    const int start = inside(left, axis);
    taps.runs[n] = {start, inside(right, axis) - start + 1, n * 2 * reach};
    double* weights = &taps.weights[n * 2 * reach];
    if (!bicubic && taps.runs[n].length == 2) {  // the usual case, in which no tap is outside
      weights[0] = triangle(left - centre);
      weights[1] = triangle(right - centre);
      continue;
    }
    for (int t = left; t <= right; ++t)
      weights[inside(t, axis) - start] += bicubic ? cubic(t - centre, -0.75) : triangle(t - centre);
  }
}

Taps quantise(ExactTaps exact) {
  Taps taps{std::move(exact.runs),
            std::vector<int16_t>(exact.weights.size()),
            max_shift,
            1,
            INT32_MAX,
            0};
  const double largest = *std::max_element(exact.weights.begin(), exact.weights.end());
  while (largest * (1 << taps.shift) > INT16_MAX - 1) --taps.shift;

  const int unit = 1 << taps.shift;
  for (Taps::Run& run : taps.runs) {
    // Rounding the running sum keeps the total exact, however many taps share it.
    double sum = 1.0;  // the offset keeps it positive, so that a cast rounds down
    int given = unit;
    for (size_t t = run.weights; t < run.weights + run.length; ++t) {
      sum += exact.weights[t];
      const int due = static_cast<int>(sum * unit + 0.5);
      taps.weights[t] = static_cast<int16_t>(due - given);
      given = due;
    }
    while (taps.weights[run.weights] == 0) ++run.start, ++run.weights, --run.length;
    while (taps.weights[run.weights + run.length - 1] == 0) --run.length;
    taps.longest = std::max(taps.longest, run.length);
    taps.begin = std::min(taps.begin, run.start);
    taps.end = std::max(taps.end, run.start + run.length);
  }
  return taps;
}

// Of a run of one or two samples, out of 1 << 15. Empty unless the output lies between them.
std::optional<int16_t> second_weight(const Taps& taps, const Taps::Run& run) {
  const int weight = run.length == 2 ? taps.weights[run.weights + 1] : 0;
  if (weight < 0 || weight >= 1 << taps.shift) return std::nullopt;
  return static_cast<int16_t>(weight << (15 - taps.shift));
}

// The weights as [block][pair][output][2], padded with zeros.
Scratch<int16_t> in_pairs(const Taps& taps, size_t block, size_t pairs) {
  const size_t outputs = taps.runs.size(), blocks = (outputs + block - 1) / block;
  Scratch<int16_t> weights(blocks * pairs * block * 2);
  for (size_t x = 0; x < outputs; ++x) {
    const Taps::Run& run = taps.runs[x];
    int16_t* own = &weights[(x / block * pairs * block + x % block) * 2];
    for (int t = 0; t < run.length; ++t)
      own[t / 2 * block * 2 + t % 2] = taps.weights[run.weights + t];
  }
  return weights;
}

void set_window(PermuteTaps::Block& block, int start, int row_bytes) {
  block.start = start;
  for (int half = 0; half < 2; ++half) {
    const int inside = std::clamp(row_bytes - start - 64 * half, 0, 64);
    block.masks[half] = inside == 64 ? UINT64_MAX : (uint64_t{1} << inside) - 1;
  }
}

}  // namespace

Taps make_taps(const Axis& axis, Filter filter, bool antialias) {
  ExactTaps exact;
  exact.runs.reserve(axis.count);
  if (filter == Filter::nearest)
    (antialias ? pillow_nearest : opencv_nearest)(axis, exact);
  else
    (antialias ? pillow_smooth : opencv_smooth)(axis, filter == Filter::bicubic, exact);
  return quantise(std::move(exact));
}

Taps make_paired_taps(const Axis& axis, Filter filter, bool antialias) {
  const int pairs = axis.resized / 2;
  const Taps one =
      make_taps({axis.samples / 2, 0, axis.extent / 2, pairs, 0, pairs}, filter, antialias);
  Taps both{{}, {}, one.shift, 2 * one.longest - 1, 2 * one.begin, 2 * one.end};
  for (const int16_t weight : one.weights) both.weights.insert(both.weights.end(), {weight, 0});
  for (const Taps::Run& run : one.runs)
    for (int channel = 0; channel < 2; ++channel)
      both.runs.push_back({2 * run.start + channel, 2 * run.length - 1, 2 * run.weights});
  return both;
}

std::optional<WindowTaps> WindowTaps::of(const Taps& taps, int sample_bytes) {
  if (taps.longest > 2 || taps.shift > 15) return std::nullopt;
  const size_t outputs = taps.runs.size(), blocks = (outputs + block - 1) / block;
  const size_t served = window_bytes / 2 / sample_bytes;
  WindowTaps result{static_cast<int>(blocks), std::vector<int32_t>(blocks * block / served),
                    Scratch<uint8_t>(blocks * block * 2 * sample_bytes),
                    Scratch<int16_t>(blocks * block)};
  uint8_t* pick = result.picks.data();
  for (size_t window = 0, x = 0; x < outputs; ++window) {
    const int start = taps.runs[x].start;
    result.starts[window] = start - taps.begin;
    for (const size_t end = std::min(x + served, outputs); x < end; ++x) {
      const Taps::Run& run = taps.runs[x];
      const int first = (run.start - start) * sample_bytes;
      const int second = first + (run.length - 1) * sample_bytes;
      const std::optional<int16_t> weight = second_weight(taps, run);
      if (first < 0 || second >= window_bytes || !weight) return std::nullopt;
      result.weights[x] = *weight;
      for (const int place : {first, second}) {
        *pick++ = static_cast<uint8_t>(place);
        if (sample_bytes == 2) *pick++ = static_cast<uint8_t>(place + 1);
      }
    }
  }
  return result;
}

std::optional<PickTaps> PickTaps::of(const Taps& taps) {
  const int begin = taps.begin / 2 * 2, last_start = (taps.end + 1) / 2 * 2 - window_bytes;
  if (taps.longest > 2 || taps.shift > 15 || last_start < begin) return std::nullopt;
  const size_t outputs = taps.runs.size();
  PickTaps result{taps.longest == 2, std::vector<Block>((outputs + block - 1) / block)};
  int start = 0;
  for (size_t x = 0; x < outputs; ++x) {
    const Taps::Run& run = taps.runs[x];
    Block& own = result.blocks[x / block];
    const size_t window = x % block / served;
    if (x % served == 0) start = std::min(run.start / 2 * 2, last_start);
    own.starts[window] = start - begin;
    const int places[2] = {run.start - start, run.start - start + run.length - 1};
    const std::optional<int16_t> weight = second_weight(taps, run);
    if (places[0] < 0 || places[1] >= window_bytes || !weight) return std::nullopt;
    own.weights[x % block] = *weight;
    for (int sample = 0; sample < 2; ++sample) {
      const int y = places[sample], yuv[3] = {y, y & ~1, y | 1};
      for (int c = 0; c < 3; ++c)
        own.picks[window % 2][c][window / 2][sample][x % served] =
            static_cast<uint16_t>(yuv[c] << 8 | 0x80);
    }
  }
  return result;
}

std::optional<PermuteTaps> PermuteTaps::for_nv12(const Taps& taps) {
  if (taps.longest > 2 || taps.shift > 15) return std::nullopt;
  const int begin = taps.begin / 2 * 2, row_bytes = (taps.end + 1) / 2 * 2 - begin;
  const size_t outputs = taps.runs.size(), blocks = (outputs + nv12_block - 1) / nv12_block;
  PermuteTaps result{1, 15, std::vector<Block>(blocks), Scratch<int16_t>(blocks * nv12_block)};
  for (size_t x = 0; x < outputs; ++x) {
    const Taps::Run& run = taps.runs[x];
    Block& own = result.blocks[x / nv12_block];
    if (x % nv12_block == 0) set_window(own, run.start / 2 * 2 - begin, row_bytes);
    const int first = run.start - begin - own.start, second = first + run.length - 1;
    const std::optional<int16_t> weight = second_weight(taps, run);
    if (first < 0 || second >= window_bytes || !weight) return std::nullopt;
    own.picks[x % nv12_block * 2] = static_cast<uint8_t>(first);
    own.picks[x % nv12_block * 2 + 1] = static_cast<uint8_t>(second);
    result.weights[x] = *weight;
  }
  return result;
}

std::optional<PermuteTaps> PermuteTaps::for_packed(const Taps& taps) {
  if (3 * taps.longest > window_bytes) return std::nullopt;
  const int pairs = (taps.longest + 1) / 2;
  const size_t outputs = taps.runs.size(), blocks = (outputs + packed_block - 1) / packed_block;
  PermuteTaps result{pairs, taps.shift, std::vector<Block>(blocks),
                     in_pairs(taps, packed_block, pairs)};
  for (size_t x = 0; x < outputs; ++x) {
    const Taps::Run& run = taps.runs[x];
    const size_t lane = x % packed_block;
    Block& own = result.blocks[x / packed_block];
    if (lane == 0) {
      // A run that drops its zero weights can start after the next one.
      int least = run.start;
      for (size_t next = x; next < std::min(x + packed_block, outputs); ++next)
        least = std::min(least, taps.runs[next].start);
      set_window(own, 3 * (least - taps.begin), 3 * (taps.end - taps.begin));
    }
    const int first = 3 * (run.start - taps.begin) - own.start;
    if (first + 3 * run.length > window_bytes) return std::nullopt;
    own.picks[4 * lane] = static_cast<uint8_t>(first);
    own.picks[4 * lane + 2] = static_cast<uint8_t>(first + 3);
  }
  return result;
}

std::optional<BandTaps> BandTaps::of(const Taps& taps) {
  constexpr int shortest = 4, longest = 512, least_room = 256;
  if (taps.longest < shortest || taps.longest > longest) return std::nullopt;
  int pairs = 0;
  for (const Taps::Run& run : taps.runs)
    pairs = std::max(pairs, ((run.start - taps.begin) % 2 + run.length + 1) / 2);
  const size_t outputs = taps.runs.size(), blocks = (outputs + block - 1) / block;
  BandTaps result{taps.end - taps.begin,
                  pairs,
                  taps.shift,
                  least_room,
                  std::vector<Block>(blocks, {INT32_MAX, 0, {}}),
                  Scratch<int16_t>(blocks * block * pairs * 2)};
  for (size_t x = 0; x < blocks * block; ++x) {
    const Taps::Run& run = taps.runs[std::min(x, outputs - 1)];
    const int first = run.start - taps.begin, start = first / 2 * 2;
    std::copy_n(&taps.weights[run.weights], run.length, &result.weights[x * pairs * 2 + first % 2]);
    Block& own = result.blocks[x / block];
    own.starts[x % block] = start;
    own.begin = std::min(own.begin, start / group * group);
    own.end = std::max(own.end, (start + 2 * pairs + group - 1) / group * group);
    result.room = std::max(result.room, own.end - own.begin);
  }
  if (result.room > 4 * longest) return std::nullopt;
  return result;
}

ColumnTaps::ColumnTaps(const Taps& taps, int channels)
    : blocks((static_cast<int>(taps.runs.size()) + block - 1) / block),
      pairs((taps.longest + 1) / 2),
      shift(taps.shift),
      offsets(static_cast<size_t>(blocks) * block),
      weights(in_pairs(taps, block, pairs)) {
  for (size_t x = 0; x < taps.runs.size(); ++x)
    offsets[x] = (taps.runs[x].start - taps.begin) * channels;
}

}  // namespace anychip
