// How a resize is done: the order of its passes, and their taps in the form that the kernels take.
#pragma once

#include "render.h"

namespace anychip {

struct Plan {
  // All that a plan depends on.
  struct Key {
    Axis x, y;
    Filter filter;
    bool antialias, paired;
    int channels;  // in a row, as the passes see it
    bool nv12, usual_matrix;
    const Kernels* kernels;

    bool operator==(const Key& other) const;
  };

  // Each thread keeps its last plan, since a camera's frames all need the same one. The result is
  // valid until the thread's next call.
  static const Plan& of(const Key& key);

  explicit Plan(const Key& key);

  const Key key;
  const bool clips, vertical_first;
  const Taps across, down;
  // Quicker forms of `across`. There is one at most, and then `columns` is empty.
  std::optional<PermuteTaps> nv12_permutes, packed_permutes;
  std::optional<WindowTaps> windows;
  std::optional<PickTaps> picks;
  std::optional<BandTaps> bands;
  ColumnTaps columns{Taps{}, 1};
  int plane;  // the values that the horizontal pass writes for a channel

 private:
  int choose_form();
};

}  // namespace anychip
