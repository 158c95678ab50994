// Passes along the rows of a matrix. Strides count floats.
#pragma once

#include <cstdint>

#include "cpu/gemm.h"

namespace ingot::cpu {

struct Rows {
  int64_t count = 0;
  int64_t size = 0;
  const float* x = nullptr;
  int64_t x_stride = 0;
  float* y = nullptr;
  int64_t y_stride = 0;
};

struct RowFunctions {
  void (*softmax)(const Rows& rows, bool log);
  void (*normalize)(const Rows& rows, float epsilon, bool centred, const Finish& finish);
  // y[r] = x[r] . vector, for a y_stride of 1.
  void (*dot)(const Rows& rows, const float* vector);
};

RowFunctions row_functions();

}  // namespace ingot::cpu
