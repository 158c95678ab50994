// The three transforms of Winograd's convolution F(m, 3), for m of 2 or 4, along two axes or one. A
// tile along one axis has one line. Strides count elements, which in planes are 32-bit words.
//
// The exact transforms take bytes to 16-bit integers, and the I32 sums of those to the results.
#pragma once

#include <cstdint>

#include "cpu/gemm.h"
#include "plan/kernel.h"

namespace ingot::cpu {

struct WinogradInput {
  const std::byte* corner = nullptr;  // of the tile; it may be outside the image
  Range lines;                        // of the tile that are inside
  Range pixels;
  int64_t channels = 0;
  int64_t line_stride = 0;
  int64_t pixel_stride = 0;
  uint8_t padding = 0;      // of bytes
  float* planes = nullptr;  // written in whole vectors
  int64_t plane_stride = 0;
};

struct WinogradOutput {
  const float* planes = nullptr;  // read in whole vectors
  int64_t plane_stride = 0;
  int64_t channels = 0;
  int64_t lines = 0;  // of the tile that are inside the image
  int64_t pixels = 0;
  float* corner = nullptr;
  int64_t line_stride = 0;
  int64_t pixel_stride = 0;
  Finish finish;  // of the first line
  int64_t addend_line_stride = 0;
};

struct WinogradFunctions {
  void (*input)(const WinogradInput&);
  void (*output)(const WinogradOutput&);
  // From [3 or 9, count] to [planes, count], for a count of whole panel rows.
  void (*weights)(const float* taps, int64_t tap_stride, float* planes, int64_t plane_stride,
                  int64_t count);
};

WinogradFunctions winograd_functions(const Tiling& tiling, bool is_exact = false);

}  // namespace ingot::cpu
