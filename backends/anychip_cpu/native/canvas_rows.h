// Writes finished rows to the canvas: padded, normalised, and in its channel order and layout.
#pragma once

#include "render.h"

namespace anychip {

class CanvasRows {
 public:
  // The picture takes columns [left, left + pixels) of the canvas.
  CanvasRows(const Canvas& canvas, int left, int pixels, const Kernels& kernels);
  ~CanvasRows();

  // Rows [begin, end) that hold only the fill colour.
  void fill(int begin, int end);
  // One plane for each channel of the canvas.
  void write_planes(int y, const uint8_t* const planes[3]);
  // Values that lie as they do in that plane of the canvas.
  void write(int plane, int y, const uint8_t* values);

 private:
  void store(int plane, int y, const uint8_t* row);

  const Canvas& canvas_;
  const Kernels& kernels_;
  int planes_, per_pixel_, row_values_, left_values_, picture_values_;
  bool streams_;
  Affine affine_[3];
  Scratch<uint8_t> blank_, bordered_;  // a row for each plane, made of the fill colour
};

}  // namespace anychip
