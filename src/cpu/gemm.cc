#include "cpu/gemm.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/block.h"

namespace ingot::cpu {

Tensor pack_panels(const float* weights, int64_t groups, int64_t depth, int64_t columns,
                   int64_t group_stride, int64_t depth_stride, int64_t column_stride) {
  constexpr int64_t kDepthBlock = 64;  // so that a row's cache lines serve neighbouring panels
  const int64_t panels = ceil_div(columns, kPanelWidth);
  Tensor packed(DType::F32, {groups, panels, depth, kPanelWidth});
  const BlockFunction copy = copy_function(sizeof(float));
  const int64_t block = depth_stride == 1 ? depth : kDepthBlock;
  for (int64_t g = 0; g < groups; ++g) {
    for (int64_t k = 0; k < depth; k += block) {
      const int64_t rows = std::min(block, depth - k);
      for (int64_t p = 0; p < panels; ++p) {
        const int64_t first = p * kPanelWidth;
        float* to =
            &packed.mutable_values<float>()[((((g * panels) + p) * depth) + k) * kPanelWidth];
        if (columns - first < kPanelWidth) std::fill_n(to, rows * kPanelWidth, 0.F);
        const Block from =
            block_at(weights + (g * group_stride) + (k * depth_stride) + (first * column_stride),
                     depth_stride, column_stride);
        copy(&from, block_at(to, kPanelWidth), rows, std::min(kPanelWidth, columns - first));
      }
    }
  }
  return packed;
}

}  // namespace ingot::cpu
