#pragma once

#include <cstdint>

#include "cpu/gemm.h"

namespace ingot::cpu {

// Part of one line of a depthwise convolution's output. Strides count floats.
struct DepthwiseLine {
  int64_t pixels = 0;
  int64_t channels = 0;
  int64_t group_size = 1;

  const float* x = nullptr;  // the first line under the window that is not padding
  int64_t lines = 0;         // of those
  int64_t line_stride = 0;
  int64_t pixel_stride = 0;
  int64_t width = 0;
  int64_t left = 0;  // where the first pixel's window starts; may be outside

  int64_t taps = 0;  // along a line
  int64_t stride = 0;
  int64_t dilation = 0;
  const float* weights = nullptr;  // of the first line, addressed as a Product's b
  int64_t tap_stride = 0;          // a tap has a row of weights for each channel of a group
  int64_t panel_stride = 0;

  float* y = nullptr;
  int64_t y_stride = 0;
  Finish finish;
};

using DepthwiseFunction = void (*)(const DepthwiseLine&);
DepthwiseFunction depthwise_function(int64_t taps, int64_t stride, int64_t dilation,
                                     int64_t group_size);

}  // namespace ingot::cpu
