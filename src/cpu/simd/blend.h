// Weighted sums of rows and of single elements: the inner loops of the kernels that resample.
#pragma once

#include <cstdint>

#include "cpu/simd/reduce.h"

namespace ingot::cpu {

// Tap t of result i is entry t * pitch + i of both arrays. A tap with a negative index is zero.
struct TapTable {
  const int32_t* indices = nullptr;
  const float* weights = nullptr;
  int64_t taps = 0;
  int64_t pitch = 0;

  TapTable from(int64_t result) const { return {indices + result, weights + result, taps, pitch}; }
};

struct Blenders {
  // y[i] += x[i]
  void (*add)(const float* x, int64_t count, float* y);
  // y[i * y_step + c] is the weighted sum of x[index * x_step + c] over the taps of result i.
  void (*rows)(const float* x, TapTable table, const Strip& strip, float* y);
  // y[i] is the weighted sum of x[index] over the taps of result i.
  void (*points)(const float* x, TapTable table, int64_t count, float* y);
};

Blenders blenders();

}  // namespace ingot::cpu
