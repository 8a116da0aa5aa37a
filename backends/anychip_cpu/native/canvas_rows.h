// Writes finished rows to the canvas: padded, normalised, and in its channel order and layout.
#pragma once

#include "render.h"

namespace anychip {

class CanvasRows {
 public:
  // The picture takes columns [left, left + pixels) of the canvas.
  CanvasRows(const Canvas& canvas, int left, int pixels, const Kernels& kernels);

  // Rows [begin, end) that hold only the fill colour.
  void fill(int begin, int end);
  // One plane for each channel of the canvas.
  void write_planes(int y, const uint8_t* const planes[3]);
  // Pixels that are packed as the canvas is. It must not be planar.
  void write_packed(int y, const uint8_t* pixels);

 private:
  void write(int plane, int y, const uint8_t* values);
  void store(int plane, int y, int first, int count, const uint8_t* values);

  const Canvas& canvas_;
  const Kernels& kernels_;
  int planes_, row_values_, left_values_, picture_values_;
  Affine affine_[3];
  std::vector<uint8_t> fill_rows_, packed_;
};

}  // namespace anychip
