#include "render.h"

#include <algorithm>
#include <cstring>

#include "canvas_rows.h"
#include "plan.h"
#include "source_rows.h"

namespace anychip {
namespace {

constexpr size_t rows_ahead = 4;  // how early an output row's source rows are prefetched

Axis visible_part(int samples, const Span& span, int canvas_side) {
  const int first = std::max(0, -span.offset);
  const int end = std::min(span.resized, canvas_side - span.offset);
  return {samples, span.origin, span.extent, span.resized, first, end - first};
}

bool unscaled(const Axis& axis) {
  return axis.resized == axis.samples && axis.extent == axis.samples;
}

// Makes the visible rows of the resized picture, each as one plane of bytes for each channel.
class Resampler {
 public:
  Resampler(const Source& source, const Plan& plan, bool want_gray)
      : plan_(plan),
        kernels_(*plan.key.kernels),
        source_(source, want_gray, plan.across.begin, plan.across.end, source_rows_kept(), kernels_,
                plan.windows.has_value()),
        source_values_(plan.windows ? 2 * source_.plane() + plan.across.end - plan.across.begin
                                    : (plan.across.end - plan.across.begin) * source_.channels()),
        values_(plan.plane * source_.channels()),
        unfiltered_(source_values_ + 2 * plan.columns.pairs * source_.channels() + cache_line),
        finished_(whole_lines(values_)),
        bytes_(whole_lines(values_)),
        byte_rows_(plan.down.longest),
        wide_rows_(plan.down.longest),
        held_(filtered_rows_kept(), -1),
        filtered_(held_.size() * whole_lines(values_)),
        transposed_(plan.bands ? plan.bands->room * BandTaps::values_per_pixel : 0) {}

  void make_row(int y) {
    const Taps::Run& run = plan_.down.runs[y];
    const Upcoming upcoming = prefetch_after(y);
    const RowTaps taps{&plan_.down.weights[run.weights], run.length, plan_.down.shift, &upcoming};
    if (converts_both_rows()) {
      const Nv12Row upper = source_.nv12_row(run.start);
      const Nv12Row rows[2] = {upper, run.length == 2 ? source_.nv12_row(run.start + 1) : upper};
      if (plan_.picks)
        return kernels_.picks_from_nv12(rows, taps, source_.matrix(), *plan_.picks, bytes_.data(),
                                        plan_.plane);
      kernels_.permute_nv12(rows, taps, source_.matrix(), *plan_.nv12_permutes, finished_.data(),
                            plan_.plane);
    } else if (plan_.vertical_first && run.length == 1) {
      filter_source_row(run.start, finished_.data());
    } else if (plan_.vertical_first) {
      for (int t = 0; t < run.length; ++t) byte_rows_[t] = source_.row(run.start + t);
      kernels_.blend_bytes(byte_rows_.data(), taps, source_values_, unfiltered_.data());
      clip(unfiltered_.data(), source_values_);
      filter_into(finished_.data());
    } else {
      for (int t = 0; t < run.length; ++t) wide_rows_[t] = filtered_row(run.start + t);
      kernels_.blend_wide(wide_rows_.data(), taps, values_, finished_.data());
    }
    kernels_.narrow(finished_.data(), values_, bytes_.data());
  }

  // Where make_row leaves channel c of a canvas.
  const uint8_t* plane(int c, Format canvas) const {
    if (source_.channels() == 1) return bytes_.data();
    return &bytes_[plan_.plane * (source_.bgr() == (canvas == Format::bgr) ? c : 2 - c)];
  }

 private:
  // Whether one kernel does both passes, straight from NV12.
  bool converts_both_rows() const {
    return plan_.picks || (plan_.nv12_permutes && plan_.vertical_first);
  }

  int source_rows_kept() const {
    if (plan_.bands) return BandTaps::rows;
    return plan_.vertical_first ? plan_.down.longest : 1;
  }

  int filtered_rows_kept() const {
    if (plan_.vertical_first) return 0;
    return plan_.down.longest + (plan_.bands ? BandTaps::rows - 1 : 0);
  }

  // Returns the rows that it leaves to the kernel that makes row y.
  Upcoming prefetch_after(size_t y) {
    Upcoming upcoming{};
    if (y + rows_ahead >= plan_.down.runs.size()) return upcoming;
    const bool blends_source =
        plan_.vertical_first && plan_.down.runs[y].length > 1 && source_.is_in_place();
    const bool by_kernel = kernels_.prefetches && (converts_both_rows() || blends_source);
    const Taps::Run& later = plan_.down.runs[y + rows_ahead];
    source_.prefetch(later.start, later.start + later.length, by_kernel ? &upcoming : nullptr);
    return upcoming;
  }

  Wide* slot(int y) { return &filtered_[y % held_.size() * whole_lines(values_)]; }

  const Wide* filtered_row(int y) {
    if (held_[y % held_.size()] == y) return slot(y);
    if (plan_.bands) {
      filter_band(y);
    } else if (plan_.packed_permutes) {
      kernels_.permute_packed(source_.row(y), *plan_.packed_permutes, plan_.clips, slot(y),
                              plan_.plane);
    } else {
      filter_source_row(y, slot(y));
      clip(slot(y), values_);
    }
    held_[y % held_.size()] = y;
    return slot(y);
  }

  // A band that runs past the last row repeats it.
  void filter_band(int first) {
    const uint8_t* rows[BandTaps::rows];
    Wide* out[BandTaps::rows];
    for (int k = 0; k < BandTaps::rows; ++k) {
      const int y = std::min(first + k, plan_.down.end - 1);
      rows[k] = source_.row(y);
      out[k] = slot(y);
      held_[y % held_.size()] = y;
    }
    kernels_.filter_band(rows, *plan_.bands, plan_.clips, transposed_.data(), out, plan_.plane);
  }

  void filter_source_row(int y, Wide* out) {
    static constexpr int16_t one = 1 << 14;
    constexpr RowTaps one_row{&one, 1, 14};
    if (plan_.nv12_permutes) {
      const Nv12Row row = source_.nv12_row(y), rows[2] = {row, row};
      return kernels_.permute_nv12(rows, one_row, source_.matrix(), *plan_.nv12_permutes, out,
                                   plan_.plane);
    }
    const uint8_t* bytes = source_.row(y);
    if (plan_.windows && !plan_.vertical_first)
      return kernels_.shuffle_bytes(bytes, source_.plane(), *plan_.windows, out, plan_.plane);
    if (!plan_.windows && kernels_.filter_bytes && source_.channels() == 3) {
      // The filter reads past the end of a row, which only a scratch row allows.
      auto* copy = reinterpret_cast<uint8_t*>(unfiltered_.data());
      std::memcpy(copy, bytes, source_values_);
      return kernels_.filter_bytes(copy, plan_.columns, out, plan_.plane);
    }
    kernels_.blend_bytes(&bytes, one_row, source_values_, unfiltered_.data());
    filter_into(out);
  }

  void filter_into(Wide* out) {
    if (plan_.windows)
      kernels_.shuffle_wide(unfiltered_.data(), source_.plane(), *plan_.windows, out, plan_.plane);
    else if (source_.channels() == 1)
      kernels_.filter_gray(unfiltered_.data(), plan_.columns, out);
    else
      kernels_.filter_colour(unfiltered_.data(), plan_.columns, out, plan_.plane);
  }

  void clip(Wide* row, int n) const {
    if (!plan_.clips) return;
    for (int i = 0; i < n; ++i)
      row[i] = std::min<Wide>(std::max<Wide>(row[i], 0), 255 << wide_bits);
  }

  const Plan& plan_;
  const Kernels& kernels_;
  SourceRows source_;
  const int source_values_, values_;
  Scratch<Wide> unfiltered_, finished_;
  Scratch<uint8_t> bytes_;
  std::vector<const uint8_t*> byte_rows_;
  std::vector<const Wide*> wide_rows_;
  std::vector<int> held_;  // the source row in each slot of filtered_
  Scratch<Wide> filtered_;
  Scratch<int16_t> transposed_;
};

// Does the job if it is a crop or a conversion whose source rows come packed as the canvas is.
bool copy_rows(const Source& source, const Axis& x, const Axis& y, const Canvas& canvas, int top,
               CanvasRows& out, const Kernels& kernels) {
  if (!unscaled(x) || !unscaled(y)) return false;
  const bool gray = canvas.format == Format::gray;
  SourceRows rows(source, gray, x.first, x.first + x.count, 1, kernels);
  if (!gray &&
      (canvas.planar || rows.channels() == 1 || rows.bgr() != (canvas.format == Format::bgr)))
    return false;
  for (int i = 0; i < y.count; ++i) out.write(0, top + i, rows.row(y.first + i));
  return true;
}

}  // namespace

Source view_of(const Source& source, const Region& region) {
  Source view = source;
  view.width = region.width;
  view.height = region.height;
  view.data += region.y * source.row_stride + region.x * source.pixel_stride;
  if (source.format == Format::nv12) {
    const int row = region.y / source.rows_per_chroma, column = region.x / 2;
    if (source.chroma)
      view.chroma += row * source.chroma_stride + 2 * column;
    else
      for (Plane* plane : {&view.u, &view.v})
        plane->data += row * plane->row_stride + column * plane->pixel_stride;
    view.odd_left = region.x % 2;
    view.odd_top = region.y % source.rows_per_chroma;
  }
  return view;
}

void render(const Source& source, const Resize& resize, const Canvas& canvas,
            const Kernels& kernels) {
  const Axis x = visible_part(source.width, resize.x, canvas.width);
  const Axis y = visible_part(source.height, resize.y, canvas.height);
  const int top = std::max(0, resize.y.offset);
  CanvasRows out(canvas, std::max(0, resize.x.offset), x.count, kernels);
  out.fill(0, top);
  if (!copy_rows(source, x, y, canvas, top, out, kernels)) {
    const bool want_gray = canvas.format == Format::gray, nv12 = source.format == Format::nv12;
    const int channels = want_gray || source.format == Format::gray ? 1 : 3;
    const bool usual_matrix = nv12 && fixed_point(source.to_rgb, source.black).is_usual();
    const Plan& plan = Plan::of({x, y, resize.filter, resize.antialias, resize.paired, channels,
                                 nv12, usual_matrix, &kernels});
    Resampler resampler(source, plan, want_gray);
    const uint8_t* planes[3];
    for (int c = 0; c < 3; ++c) planes[c] = resampler.plane(c, canvas.format);
    for (int i = 0; i < y.count; ++i) {
      resampler.make_row(i);
      out.write_planes(top + i, planes);
    }
  }
  out.fill(top + y.count, canvas.height);
}

}  // namespace anychip
