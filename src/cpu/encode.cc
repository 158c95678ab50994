#include "cpu/encode.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/checked.h"
#include "cpu/items.h"
#include "cpu/scaling.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/winograd.h"

namespace ingot::cpu {
namespace {

constexpr double kCyclesPerWeight = 2;  // with the clearing of its page

// In parts that start at a panel.
void spread_columns(const Spread& spread, int64_t columns, int64_t rows,
                    const std::function<void(Range)>& body) {
  spread(ceil_div(columns, kPanelWidth), kCyclesPerWeight * rows * kPanelWidth, [&](Range panels) {
    body({panels.begin * kPanelWidth, std::min(panels.end * kPanelWidth, columns)});
  });
}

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

// Through a buffer, as memory is slow to take a little of each of many planes.
void write_planes(const Tiling& tiling, const WinogradFunctions& transform, const float* taps,
                  int64_t tap_stride, float* planes, int64_t plane_stride, int64_t count) {
  constexpr int64_t kRun = 31 * kPanelWidth;
  constexpr int64_t kMostPlanes = 36;
  alignas(64) std::array<float, kMostPlanes * kRun> runs;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t size = std::min(kRun, count - first);
    transform.weights(taps + first, tap_stride, runs.data(), kRun, size);
    for (int64_t plane = 0; plane < tiling.planes(); ++plane) {
      std::copy_n(&runs[plane * kRun], size, planes + (plane * plane_stride) + first);
    }
  }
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
  constexpr int64_t kPanels = 4;  // at a time, as memory is slow for one line of each row
  const int64_t pieces = tiling.piece_count();
  const int64_t tap_stride = (depth | 1) * kPanelWidth;  // so that taps share no set of the cache
  const int64_t panel_size = (tiling.axes.size() == 1 ? 3 : 9) * tap_stride;
  std::vector<float> taps(std::min(kPanels, ceil_div(filters.size(), kPanelWidth)) * panel_size);
  for (int64_t first = filters.begin; first < filters.end; first += kPanels * kPanelWidth) {
    const int64_t count = std::min(kPanels * kPanelWidth, filters.end - first);
    const float* from = &weights.values<float>()[first];
    for (const int64_t place : places) {
      float* to = &taps[(place / pieces * tap_stride) + (place % pieces * channels * kPanelWidth)];
      copy_to_panels(block_at(std::exchange(from, from + (channels * columns)), columns), channels,
                     count, to, panel_size);
    }
    for (int64_t n = 0; n < count; n += kPanelWidth) {
      for (int64_t k = 0; k < depth; k += block_depth) {
        write_planes(tiling, transform, &taps[strip_at(n, panel_size) + (k * kPanelWidth)],
                     tap_stride, panels + (k / block_depth * block_stride),
                     plane_blocks * block_stride, std::min(block_depth, depth - k) * kPanelWidth);
      }
      panels += tiling.planes() * plane_blocks * block_stride;
    }
  }
}

std::optional<Tensor> encode_blocks(const Tensor& weights, const Tiling& tiling, Scaling scaling,
                                    const WinogradFunctions& transform,
                                    const ScalingFunctions& functions, const Spread& spread) {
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
  Tensor apart(DType::F32, {is_apart && is_winograd ? layout.panels * panel_stride : 0});
  float* floats = is_apart ? apart.mutable_values<float>().data() : to;
  if (is_winograd) {
    spread_columns(spread, columns, tiling.planes() * depth, [&](Range filters) {
      write_winograd(weights, filters, tiling, transform,
                     floats + strip_at(filters.begin, panel_stride), layout.block_depth,
                     layout.plane_blocks, block_size);
    });
  }
  std::atomic<bool> is_safe = true;
  spread(layout.blocks, kCyclesPerWeight * layout.block_depth * columns, [&](Range blocks) {
    Tensor own(DType::F32, {has_all_blocks ? 0 : layout.panels * panel_stride});
    for (int64_t block = blocks.begin; block < blocks.end && is_safe; ++block) {
      const int64_t first = block % layout.plane_blocks * layout.block_depth;
      const int64_t count = std::clamp<int64_t>(depth - first, 0, layout.block_depth);
      float* top =
          has_all_blocks ? floats + (block * block_size) : own.mutable_values<float>().data();
      if (!is_winograd) {
        copy_to_panels(block_at(weights.values<float>().data() + (first * columns), columns), count,
                       columns, top, panel_stride);
      }
      if (!functions.weights(top, panel_stride, count, to, layout, block)) is_safe = false;
    }
  });
  return is_safe ? std::optional(encoded) : std::nullopt;
}

}  // namespace

Tensor encode_weights(const Tensor& weights, int64_t groups, const Tiling& tiling,
                      const Spread& spread) {
  const int64_t columns = weights.dims().back() / groups;
  const int64_t panels = ceil_div(columns, kPanelWidth);
  const int64_t depth = depth_of(weights, tiling);
  const int64_t rows = tiling.planes() * depth;
  Tensor encoded(DType::F32, {groups, panels, rows, kPanelWidth});
  float* group = encoded.mutable_values<float>().data();
  for (int64_t g = 0; g < groups; ++g, group += encoded.size() / groups) {
    spread_columns(spread, columns, rows, [&](Range part) {
      float* to = group + (part.begin * rows);
      const int64_t first = (g * columns) + part.begin;
      if (tiling.axes.empty()) {
        copy_to_panels(block_at(&weights.values<float>()[first], groups * columns), depth,
                       part.size(), to, depth * kPanelWidth);
      } else {
        write_winograd(weights, {first, first + part.size()}, tiling, winograd_functions(tiling),
                       to, depth, 1, depth * kPanelWidth);
      }
    });
  }
  return encoded;
}

std::optional<Tensor> encode_scaled(const Tensor& weights, const Tiling& tiling, Scaling scaling,
                                    const Spread& spread) {
  return encode_blocks(weights, tiling, scaling, winograd_functions(tiling),
                       scaling_functions(scaling), spread);
}

std::optional<Tensor> encode_halves(const Tensor& weights, const Spread& spread) {
  const int64_t columns = weights.dims().back();
  const int64_t depth = weights.size() / columns;
  for (const DType dtype : {DType::BF16, DType::F16}) {
    Tensor panels(dtype, {1, ceil_div(columns, kPanelWidth), depth, kPanelWidth});
    const auto narrow = half_functions(dtype).narrow;
    std::atomic<bool> is_exact = true;
    spread_columns(spread, columns, depth, [&](Range part) {
      if (is_exact &&
          !narrow(block_at(&weights.values<float>()[part.begin], columns), depth, part.size(),
                  panels.mutable_data() + (part.begin * depth * size_of(dtype)))) {
        is_exact = false;
      }
    });
    if (is_exact) return panels;
  }
  return std::nullopt;
}

Tensor encode_exact(const Tensor& weights, const Tiling& tiling, const Spread& spread) {
  return encode_blocks(weights, tiling, Scaling::Int16, winograd_functions(tiling, true),
                       exact_functions(), spread)
      .value();
}

}  // namespace ingot::cpu
