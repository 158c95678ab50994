// Float32 matrix products on one thread: what MatMul, Conv, Attention and the recurrent layers
// share.
#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "graph/ops/products.h"

namespace ingot::cpu {

// What a kernel does to its results while they are in registers, in this order.
struct Finish {
  const float* gain = nullptr;  // for each column; only Normalize takes one
  const float* bias = nullptr;  // for each column
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;

  // The same for the part that starts at that row and column.
  Finish from(int64_t row, int64_t column) const {
    Finish part = *this;
    if (gain != nullptr) part.gain += column;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += (row * addend_stride) + column;
    return part;
  }
};

// c = a * b, summed in the order of k whatever the sizes are. Strides count floats.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // of one segment

  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 1;  // not 0
  // In place of `a`: each row comes in segments, which start `a_skip` past these [segments, rows].
  const float* const* a_table = nullptr;
  int64_t segments = 1;
  int64_t a_skip = 0;

  // Element [k, n] is at k * b_depth_stride + n / kPanelWidth * b_panel_stride + n % kPanelWidth.
  // Whole panels must be readable.
  const float* b = nullptr;
  int64_t b_depth_stride = kPanelWidth;
  int64_t b_panel_stride = 0;
  const float* next_b = nullptr;  // panels of the same form, to fetch into the cache meanwhile

  float* c = nullptr;
  int64_t c_row_stride = 0;
  bool accumulates = false;  // continues the sums in c
  Finish finish;
};

// For the present instruction set: ask while lowering. It does no cache blocking of its own.
using ProductFunction = void (*)(const Product&);
ProductFunction product_function();

// Multiplies and adds for about a millisecond, touching no memory. Returns the operations done.
int64_t multiply_in_registers();

// Strided [groups, K, N] as Encoding::Panels, in which b_panel_stride is K * kPanelWidth.
Tensor pack_panels(const float* weights, int64_t groups, int64_t depth, int64_t columns,
                   int64_t group_stride, int64_t depth_stride, int64_t column_stride);

}  // namespace ingot::cpu
