#include "cpu/encode.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/scaling.h"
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

std::optional<Tensor> encode_scaled(const Tensor& weights, Encoding encoding, Scaling scaling) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = depth_of(weights, encoding);
  const bool is_winograd = encoding != Encoding::Panels;
  const ScaledLayout layout(scaling, depth, columns, plane_count(encoding));
  Tensor encoded(DType::F32, {layout.size()});
  float* to = encoded.mutable_values<float>().data();

  // Floats are scaled where they will stay. Those for integers wait apart, a block at a time but
  // for Winograd's planes, which are made all at once.
  const bool is_apart = scaling == Scaling::Int16;
  const int64_t block_size = is_apart ? layout.block_depth * kPanelWidth : layout.block_stride();
  const bool has_all_blocks = is_winograd || !is_apart;
  const int64_t panel_stride = block_size * (has_all_blocks ? layout.blocks : 1);
  Tensor apart(DType::F32, {is_apart ? layout.panels * panel_stride : 0});
  float* floats = is_apart ? apart.mutable_values<float>().data() : to;
  if (is_winograd) write_winograd(weights, encoding, floats, block_size);
  for (int64_t block = 0; block < layout.blocks; ++block) {
    const int64_t first = is_winograd ? 0 : block * layout.block_depth;
    const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
    float* top = floats + (has_all_blocks ? block * block_size : 0);
    if (!is_winograd) {
      copy_to_panels(block_at(weights.values<float>().data() + (first * columns), columns), count,
                     columns, top, panel_stride);
    }
    if (!scaling_functions(scaling).weights(top, panel_stride, count, to, layout, block)) {
      return std::nullopt;
    }
  }
  return encoded;
}

}  // namespace ingot::cpu
