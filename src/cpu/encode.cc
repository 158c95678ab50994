#include "cpu/encode.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/scaling.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/winograd.h"

namespace ingot::cpu {
namespace {

// K, of one plane.
int64_t depth_of(const Tensor& weights, const Tiling& tiling) {
  const int64_t channels = weights.dims().end()[-2];
  return tiling.axes.empty() ? weights.size() / weights.dims().back()
                             : channels * tiling.piece_count();
}

// Where each tap goes among [taps of a piece, pieces].
Ints places_of_taps(std::span<const int64_t> kernel, const Tiling& tiling) {
  Ints places(checked_product(kernel));
  Odometer tap(0, kernel);
  for (int64_t& place : places) {
    int64_t inside = 0;
    for (int64_t axis = 0; axis < std::ssize(kernel); ++axis) {
      const int64_t taps = std::ranges::contains(tiling.axes, axis) ? 3 : 1;
      inside = (inside * taps) + (tap[axis] % taps);
      place = (place * tiling.pieces[axis]) + (tap[axis] / taps);
    }
    place += inside * tiling.piece_count();
    tap.advance();
  }
  return places;
}

// Each panel of these filters gets its planes, in blocks of `block_depth` that lie `block_stride`
// apart.
void write_winograd(const Tensor& weights, Range filters, const Tiling& tiling,
                    const WinogradFunctions& transform, float* panels, int64_t block_depth,
                    int64_t plane_blocks, int64_t block_stride) {
  const int64_t columns = weights.dims().back();
  const int64_t channels = weights.dims().end()[-2];
  const int64_t depth = depth_of(weights, tiling);
  const Ints places = places_of_taps(std::span(weights.dims()).first(tiling.pieces.size()), tiling);
  std::vector<float> taps(9 * depth * kPanelWidth);
  for (int64_t first = filters.begin; first < filters.end; first += kPanelWidth) {
    const float* from = &weights.values<float>()[first];
    for (const int64_t place : places) {
      copy_to_panels(block_at(std::exchange(from, from + (channels * columns)), columns), channels,
                     std::min(kPanelWidth, filters.end - first),
                     &taps[place * channels * kPanelWidth], 0);
    }
    for (int64_t k = 0; k < depth; k += block_depth) {
      transform.weights(&taps[k * kPanelWidth], depth * kPanelWidth,
                        panels + (k / block_depth * block_stride), plane_blocks * block_stride,
                        std::min(block_depth, depth - k) * kPanelWidth);
    }
    panels += tiling.planes() * plane_blocks * block_stride;
  }
}

std::optional<Tensor> encode_blocks(const Tensor& weights, const Tiling& tiling, Scaling scaling,
                                    const WinogradFunctions& transform,
                                    const ScalingFunctions& functions) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = depth_of(weights, tiling);
  const bool is_winograd = !tiling.axes.empty();
  const ScaledLayout layout(scaling, depth, columns, tiling.planes());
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
  if (is_winograd) {
    write_winograd(weights, {0, columns}, tiling, transform, floats, layout.block_depth,
                   layout.plane_blocks, block_size);
  }
  for (int64_t block = 0; block < layout.blocks; ++block) {
    const int64_t first = block % layout.plane_blocks * layout.block_depth;
    const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
    float* top = floats + (has_all_blocks ? block * block_size : 0);
    if (!is_winograd) {
      copy_to_panels(block_at(weights.values<float>().data() + (first * columns), columns), count,
                     columns, top, panel_stride);
    }
    if (!functions.weights(top, panel_stride, count, to, layout, block)) {
      return std::nullopt;
    }
  }
  return encoded;
}

}  // namespace

Tensor encode_weights(const Tensor& weights, int64_t groups, const Tiling& tiling) {
  const int64_t columns = weights.dims().back() / groups;
  const int64_t panels = ceil_div(columns, kPanelWidth);
  const int64_t depth = depth_of(weights, tiling);
  Tensor encoded(DType::F32, {groups, panels, tiling.planes() * depth, kPanelWidth});
  float* to = encoded.mutable_values<float>().data();
  for (int64_t g = 0; g < groups; ++g, to += encoded.size() / groups) {
    if (tiling.axes.empty()) {
      copy_to_panels(block_at(&weights.values<float>()[g * columns], groups * columns), depth,
                     columns, to, depth * kPanelWidth);
    } else {
      write_winograd(weights, {g * columns, (g + 1) * columns}, tiling, winograd_functions(tiling),
                     to, depth, 1, depth * kPanelWidth);
    }
  }
  return encoded;
}

std::optional<Tensor> encode_scaled(const Tensor& weights, const Tiling& tiling, Scaling scaling) {
  return encode_blocks(weights, tiling, scaling, winograd_functions(tiling),
                       scaling_functions(scaling));
}

std::optional<Tensor> encode_halves(const Tensor& weights) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = weights.size() / columns;
  for (const DType dtype : {DType::BF16, DType::F16}) {
    Tensor panels(dtype, {1, ceil_div(columns, kPanelWidth), depth, kPanelWidth});
    if (half_functions(dtype).narrow(weights.values<float>().data(), depth, columns,
                                     panels.mutable_data())) {
      return panels;
    }
  }
  return std::nullopt;
}

Tensor encode_exact(const Tensor& weights, const Tiling& tiling) {
  return encode_blocks(weights, tiling, Scaling::Int16, winograd_functions(tiling, true),
                       exact_functions())
      .value();
}

}  // namespace ingot::cpu
