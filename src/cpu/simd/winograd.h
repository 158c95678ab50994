// The three transforms of Winograd's convolution F(m x m, 3 x 3), for m of 2 or 4. A transformed
// tile is (m + 2)^2 planes. Strides count floats.
#pragma once

#include <cstdint>

#include "cpu/gemm.h"

namespace ingot::cpu {

struct WinogradInput {
  const float* image = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t line_stride = 0;
  int64_t pixel_stride = 0;
  int64_t top = 0;  // of the tile; it may reach outside the image
  int64_t left = 0;
  float* planes = nullptr;  // written in whole vectors
  int64_t plane_stride = 0;
};

struct WinogradOutput {
  const float* planes = nullptr;  // read in whole vectors
  int64_t plane_stride = 0;
  int64_t channels = 0;
  int64_t lines = 0;  // of the tile that are inside the image
  int64_t pixels = 0;
  float* y = nullptr;  // a matrix with a row for each pixel
  int64_t y_stride = 0;
  int64_t row = 0;    // of the tile's first pixel
  int64_t width = 0;  // rows from one line to the next
  Finish finish;
};

struct WinogradFunctions {
  void (*input)(const WinogradInput&);
  void (*output)(const WinogradOutput&);
  // From [9, count] to [planes, count], for a count of whole panel rows.
  void (*weights)(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride,
                  int64_t count);
};

WinogradFunctions winograd_functions(int64_t m);

}  // namespace ingot::cpu
