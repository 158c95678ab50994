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

inline constexpr int64_t kMostNarrowColumns = 4;
inline constexpr int64_t kTurnedStride = 64;

struct RowFunctions {
  void (*softmax)(const Rows& rows, bool log);
  // The same down each column, in place. Rows are kTurnedStride apart, and padded to whole panels.
  void (*softmax_columns)(float* matrix, int64_t rows, int64_t columns, bool log);
  void (*normalize)(const Rows& rows, float epsilon, bool centred, const Finish& finish);
  // Writes two rows: the mean of each column, and its variance.
  void (*measure_columns)(const Rows& rows);
  // For up to kMostNarrowColumns, with vectors along k. Each column of b is dense, and starts
  // b_panel_stride after the one before. It does not accumulate.
  ProductFunction narrow_product;
};

RowFunctions row_functions();

}  // namespace ingot::cpu
