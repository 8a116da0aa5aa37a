#include "canvas_rows.h"

#include <cstring>

namespace anychip {

CanvasRows::CanvasRows(const Canvas& canvas, int left, int pixels, const Kernels& kernels)
    : canvas_(canvas), kernels_(kernels) {
  const int channels = canvas.format == Format::gray ? 1 : 3;
  planes_ = canvas.planar ? channels : 1;
  const int per_pixel = channels / planes_;
  row_values_ = canvas.width * per_pixel;
  left_values_ = left * per_pixel;
  picture_values_ = pixels * per_pixel;
  if (per_pixel == 3) packed_.resize(picture_values_);

  fill_rows_.resize(static_cast<size_t>(planes_) * row_values_);
  for (int plane = 0; plane < planes_; ++plane) {
    const auto channel = [&](int i) { return per_pixel == 3 ? i % 3 : plane; };
    for (int i = 0; i < row_values_; ++i)
      fill_rows_[plane * row_values_ + i] = canvas.fill[channel(i)];
    for (int i = 0; i < Affine::period; ++i) {
      affine_[plane].gain[i] = canvas.gain[channel(i)];
      affine_[plane].bias[i] = canvas.bias[channel(i)];
    }
  }
}

void CanvasRows::fill(int begin, int end) {
  for (int plane = 0; plane < planes_; ++plane)
    for (int y = begin; y < end; ++y)
      store(plane, y, 0, row_values_, &fill_rows_[plane * row_values_]);
}

void CanvasRows::write_planes(int y, const uint8_t* const planes[3]) {
  if (packed_.empty()) {
    for (int plane = 0; plane < planes_; ++plane) write(plane, y, planes[plane]);
  } else {
    kernels_.interleave(planes, picture_values_ / 3, packed_.data());
    write(0, y, packed_.data());
  }
}

void CanvasRows::write_packed(int y, const uint8_t* pixels) { write(0, y, pixels); }

void CanvasRows::write(int plane, int y, const uint8_t* values) {
  const uint8_t* fill = &fill_rows_[plane * row_values_];
  const int right = left_values_ + picture_values_;
  if (left_values_ > 0) store(plane, y, 0, left_values_, fill);
  store(plane, y, left_values_, picture_values_, values);
  if (right < row_values_) store(plane, y, right, row_values_ - right, fill);
}

void CanvasRows::store(int plane, int y, int first, int count, const uint8_t* values) {
  const size_t at = (static_cast<size_t>(plane) * canvas_.height + y) * row_values_ + first;
  switch (canvas_.element) {
    case Element::uint8:
      std::memcpy(static_cast<uint8_t*>(canvas_.data) + at, values, count);
      break;
    case Element::float16:
      kernels_.to_float16(values, affine_[plane], count, static_cast<uint16_t*>(canvas_.data) + at);
      break;
    case Element::float32:
      kernels_.to_float32(values, affine_[plane], count, static_cast<float*>(canvas_.data) + at);
      break;
  }
}

}  // namespace anychip
