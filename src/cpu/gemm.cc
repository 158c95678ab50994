#include "cpu/gemm.h"

#include <algorithm>

namespace ingot::cpu {

void copy_to_panels(const Block& matrix, int64_t depth, int64_t columns, float* panels,
                    int64_t panel_stride) {
  constexpr int64_t kRows = 32;  // at a time, so that the matrix is read nearly in order
  const BlockFunction copy = copy_function(sizeof(float));
  const int64_t step = matrix.row_stride == 1 ? depth : kRows;
  for (int64_t k = 0; k < depth; k += step) {
    const int64_t rows = std::min(step, depth - k);
    float* to = panels + (k * kPanelWidth);
    for (int64_t first = 0; first < columns; first += kPanelWidth, to += panel_stride) {
      if (columns - first < kPanelWidth) std::fill_n(to, rows * kPanelWidth, 0.F);
      const Block from = block_at(matrix.row<float>(k) + (first * matrix.column_stride),
                                  matrix.row_stride, matrix.column_stride);
      copy(&from, block_at(to, kPanelWidth), rows, std::min(kPanelWidth, columns - first));
    }
  }
}

}  // namespace ingot::cpu
