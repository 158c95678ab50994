#include "cpu/encode.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/balance.h"
#include "cpu/simd/winograd.h"

namespace ingot::cpu {
namespace {

// Each panel gets the planes of its columns, `plane_stride` apart.
void write_winograd(const Tensor& weights, Encoding encoding, float* panels, int64_t plane_stride) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = weights.size() / columns;
  const int64_t tap = depth / 9 * kPanelWidth;
  const WinogradFunctions transform = winograd_functions(tile_size(encoding));
  std::vector<float> plain(depth * kPanelWidth);
  for (int64_t first = 0; first < columns; first += kPanelWidth) {
    copy_to_panels(block_at(&weights.values<float>()[first], columns), depth,
                   std::min(kPanelWidth, columns - first), plain.data(), 0);
    transform.weights(plain.data(), tap, panels, plane_stride, tap);
    panels += plane_count(encoding) * plane_stride;
  }
}

// K, of one plane.
int64_t depth_of(const Tensor& weights, Encoding encoding) {
  return weights.size() / weights.dims().back() / (tile_size(encoding) == 1 ? 1 : 9);
}

}  // namespace

Tensor encode_weights(const Tensor& weights, int64_t groups, Encoding encoding) {
  const int64_t columns = weights.dims().back() / groups;
  const int64_t panels = ceil_div(columns, kPanelWidth);
  const int64_t depth = depth_of(weights, encoding);
  Tensor encoded(DType::F32, {groups, panels, plane_count(encoding) * depth, kPanelWidth});
  float* to = encoded.mutable_values<float>().data();
  if (encoding != Encoding::Panels) {
    write_winograd(weights, encoding, to, depth * kPanelWidth);
    return encoded;
  }
  for (int64_t g = 0; g < groups; ++g, to += panels * depth * kPanelWidth) {
    copy_to_panels(block_at(&weights.values<float>()[g * columns], groups * columns), depth,
                   columns, to, depth * kPanelWidth);
  }
  return encoded;
}

std::optional<Tensor> encode_balanced(const Tensor& weights, Encoding encoding) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = depth_of(weights, encoding);
  const bool is_winograd = encoding != Encoding::Panels;
  const BalancedLayout layout(depth, columns, plane_count(encoding));
  Tensor encoded(DType::F32, {layout.size()});
  float* to = encoded.mutable_values<float>().data();
  if (is_winograd) write_winograd(weights, encoding, to, layout.block_stride());
  for (int64_t block = 0; block < layout.blocks; ++block) {
    const int64_t first = is_winograd ? 0 : block * layout.block_depth;
    const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
    float* top = to + (block * layout.block_stride());
    if (!is_winograd) {
      copy_to_panels(block_at(weights.values<float>().data() + (first * columns), columns), count,
                     columns, top, layout.panel_stride());
    }
    for (int64_t panel = 0; panel < layout.panels; ++panel, top += layout.panel_stride()) {
      std::fill(top + (count * kPanelWidth), top + (layout.block_depth * kPanelWidth), 0.F);
    }
    if (!balance_functions().weights(to, layout, block)) return std::nullopt;
  }
  return encoded;
}

}  // namespace ingot::cpu
