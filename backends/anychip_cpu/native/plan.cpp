#include "plan.h"

#include <algorithm>
#include <memory>

namespace anychip {
namespace {

// Pillow clips bicubic overshoot between its passes, so there their order shows in the result.
bool clips_between_passes(const Plan::Key& key) {
  return key.antialias && key.filter == Filter::bicubic;
}

bool goes_vertical_first(const Plan::Key& key) {
  const int64_t rows_lost = key.y.samples - key.y.resized,
                columns_lost = key.x.samples - key.x.resized;
  if (clips_between_passes(key))
    return rows_lost > 0 && rows_lost > 2 * columns_lost;  // Pillow 13's rule
  return rows_lost >= 0;  // The horizontal pass costs more, so it gets the fewer rows.
}

// Whether each output row lies between two source rows, or on one.
bool only_interpolates(const Taps& taps) {
  const auto is_negative = [](int16_t weight) { return weight < 0; };
  return taps.longest <= 2 && taps.shift <= 15 &&
         std::none_of(taps.weights.begin(), taps.weights.end(), is_negative);
}

}  // namespace

bool Plan::Key::operator==(const Key& other) const {
  return x == other.x && y == other.y && filter == other.filter && antialias == other.antialias &&
         paired == other.paired && channels == other.channels && nv12 == other.nv12 &&
         usual_matrix == other.usual_matrix && kernels == other.kernels;
}

const Plan& Plan::of(const Key& key) {
  thread_local std::unique_ptr<const Plan> last;
  if (!last || !(last->key == key)) last = std::make_unique<Plan>(key);
  return *last;
}

Plan::Plan(const Key& key)
    : key(key),
      clips(clips_between_passes(key)),
      vertical_first(goes_vertical_first(key)),
      across((key.paired ? make_paired_taps : make_taps)(key.x, key.filter, key.antialias)),
      down(make_taps(key.y, key.filter, key.antialias)) {
  const int block = choose_form();
  plane = (key.x.count + block - 1) / block * block;
}

// Takes the quickest form that suits, and returns how many outputs it makes at a time.
int Plan::choose_form() {
  const Kernels& kernels = *key.kernels;
  if (key.channels == 3 && key.nv12) {
    const bool does_both_passes = down.longest == 1 || (vertical_first && only_interpolates(down));
    if (kernels.permute_nv12 && key.usual_matrix && (does_both_passes || !vertical_first))
      nv12_permutes = PermuteTaps::for_nv12(across);
    if (nv12_permutes) return PermuteTaps::nv12_block;

    if (kernels.planes_from_nv12 && across.end - across.begin >= Kernels::least_plane)
      windows = WindowTaps::of(across, vertical_first ? sizeof(Wide) : 1);
    if (windows) return WindowTaps::block;

    if (kernels.picks_from_nv12 && key.usual_matrix && does_both_passes)
      picks = PickTaps::of(across);
    if (picks) return PickTaps::block;
  }
  if (key.channels == 3 && !vertical_first) {
    if (kernels.permute_packed) packed_permutes = PermuteTaps::for_packed(across);
    if (packed_permutes) return PermuteTaps::packed_block;

    if (kernels.filter_band) bands = BandTaps::of(across);
    if (bands) return BandTaps::block;
  }
  columns = ColumnTaps(across, key.channels);
  return ColumnTaps::block;
}

}  // namespace anychip
