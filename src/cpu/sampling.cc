#include "graph/ops/sampling.h"

#include <limits>

#include "cpu/combine.h"
#include "cpu/filters.h"
#include "cpu/indices.h"
#include "cpu/items.h"
#include "cpu/simd/blend.h"

namespace ingot::cpu {
namespace {

// Points are tabulated this many at a time, and each table serves all channels.
constexpr int64_t kPoints = 128;
constexpr int64_t kChannels = 64;  // at a time, where they are blended side by side

int64_t taps_along_axis(Sample::Filter filter) {
  return filter == Sample::Filter::Nearest ? 1 : (filter == Sample::Filter::Linear ? 2 : 4);
}

// The pixel that stands for one outside the image, or -1 if there is none.
int32_t pixel_outside(const Sample& op, int64_t pixel, int64_t extent) {
  if (extent == 0) return -1;
  if (op.outside == Sample::Outside::Edge || extent == 1) {
    return static_cast<int32_t>(std::clamp<int64_t>(pixel, 0, extent - 1));
  }
  // Reflecting at the image's edges repeats the end pixels; reflecting at their centres does not.
  const int64_t repeat = op.scale == Sample::Scale::Edges ? 1 : 0;
  const int64_t period = 2 * (extent - 1 + repeat);
  const int64_t phase = ((pixel % period) + period) % period;
  return static_cast<int32_t>(phase < extent ? phase : period - phase - repeat);
}

// Rounds down without a call into the maths library, and clamps far outside any image.
int32_t pixel_below(float position) {
  constexpr float kFar = 2e9F;
  const float bounded = std::min(kFar, std::max(-kFar, position));
  const auto whole = static_cast<int32_t>(bounded);
  return whole - static_cast<int32_t>(static_cast<float>(whole) > bounded);
}

struct AxisTaps {
  std::array<std::array<int32_t, kPoints>, 4> pixels;
  std::array<std::array<float, kPoints>, 4> weights;
};

void tabulate_axis(const Sample& op, const float* coordinates, int64_t step, int64_t count,
                   int64_t extent, AxisTaps& table) {
  const auto size = static_cast<float>(extent);
  const int64_t taps = taps_along_axis(op.filter);
  std::array<float, kPoints> fractions;
  std::array<int32_t, kPoints> bases;
  const Sample::Scale scale = op.scale;
  for (int64_t i = 0; i < count; ++i) fractions[i] = coordinates[i * step];
  for (int64_t i = 0; i < count; ++i) {
    float position = fractions[i];
    if (scale == Sample::Scale::Edges) position = (((position + 1) * size) - 1) / 2;
    if (scale == Sample::Scale::Centres) position = (position + 1) / 2 * (size - 1);
    bases[i] = pixel_below(position);
    fractions[i] = std::min(std::max(position - static_cast<float>(bases[i]), 0.0F), 1.0F);
  }
  for (int64_t i = 0; i < count && taps == 1; ++i) {
    const bool is_odd_tie = fractions[i] == 0.5F && bases[i] % 2 != 0;
    bases[i] += static_cast<int32_t>(fractions[i] > 0.5F || is_odd_tie);
    fractions[i] = 0;
  }
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto shift = static_cast<int32_t>(tap - ((taps - 1) / 2));
    for (int64_t i = 0; i < count; ++i) {
      const float distance = static_cast<float>(shift) - fractions[i];
      table.weights[tap][i] = taps == 4 ? cubic_weight(distance, -0.75F) : 1 - std::abs(distance);
    }
    int32_t* pixels = table.pixels[tap].data();
    for (int64_t i = 0; i < count; ++i) {
      const int32_t pixel = bases[i] + shift;
      pixels[i] = static_cast<uint32_t>(pixel) < static_cast<uint32_t>(extent) ? pixel : -1;
    }
    for (int64_t i = 0; op.outside != Sample::Outside::Zero && i < count; ++i) {
      if (pixels[i] < 0) pixels[i] = pixel_outside(op, bases[i] + shift, extent);
    }
  }
}

// An item is one point. The scratch holds the indices and the weights of a table. If there is a
// `turn`, the channels lie side by side, and their blends follow in the scratch.
void sample(const Sample& op, const Blenders& blend, BlockFunction turn, const Call& call,
            Range items, std::byte* scratch) {
  const TensorRef& x = call.in[0];
  const TensorRef& points = call.in[1];
  const int64_t axis_taps = taps_along_axis(op.filter);
  auto* indices = reinterpret_cast<int32_t*>(scratch);
  auto* weights = reinterpret_cast<float*>(indices + (call.values[0] * kPoints));
  float* blends = weights + (call.values[0] * kPoints);
  const int64_t channels = x.dim(1);
  const int64_t pixel_step = turn != nullptr ? std::max<int64_t>(channels, 1) : 1;
  for_each_row(items, points.dim(1), [&](int64_t batch, Range part) {
    for (int64_t first = part.begin; first < part.end; first += kPoints) {
      const int64_t count = std::min(kPoints, part.end - first);
      std::fill_n(indices, count, 0);
      std::fill_n(weights, count, 1.0F);
      int64_t taps = 1;
      for (int64_t axis = 0; axis < points.dim(2); ++axis, taps *= axis_taps) {
        AxisTaps along;
        tabulate_axis(op,
                      points.as<float>() + (batch * points.stride(0)) + (first * points.stride(1)) +
                          (axis * points.stride(2)),
                      points.stride(1), count, x.dim(axis + 2), along);
        const auto stride = static_cast<int32_t>(x.stride(axis + 2) / pixel_step);
        // Backwards, because the first taps are both read and overwritten.
        for (int64_t tap = (taps * axis_taps) - 1; tap >= 0; --tap) {
          const int64_t from = tap % taps * kPoints;
          for (int64_t i = 0; i < count; ++i) {
            const int32_t pixel = along.pixels[tap / taps][i];
            const int32_t index = indices[from + i];
            indices[(tap * kPoints) + i] = (pixel | index) < 0 ? -1 : index + (pixel * stride);
            weights[(tap * kPoints) + i] = weights[from + i] * along.weights[tap / taps][i];
          }
        }
      }
      const TapTable table{indices, weights, taps, kPoints};
      for (int64_t c = 0; c < channels; c += turn != nullptr ? kChannels : 1) {
        const float* from = x.as<float>() + (batch * x.stride(0)) + (c * x.stride(1));
        float* to = call.out[0].as<float>() + (((batch * channels) + c) * points.dim(1)) + first;
        if (turn == nullptr) {
          blend.points(from, table, count, to);
          continue;
        }
        const int64_t width = std::min(kChannels, channels - c);
        blend.rows(from, table, {count, width, pixel_step, kChannels}, blends);
        const Block turned = block_at(blends, 1, kChannels);
        turn(&turned, block_at(to, points.dim(1)), width, count);
      }
    }
  });
}

// One bin of a region along one axis of the image.
struct Bin {
  Bin(const RegionPool& op, float low, float high, int64_t bins, int64_t number, int64_t pixels)
      : extent(pixels) {
    if (op.kind == RegionPool::Kind::PixelMax) {
      const float first = std::round(low * op.scale);
      size = std::max(std::round(high * op.scale) - first + 1, 1.0F) / static_cast<float>(bins);
      const auto inside = [&](float pixel) {
        return std::clamp<int64_t>(convert<int64_t>(pixel), 0, extent);
      };
      covered = {inside(first + std::floor(static_cast<float>(number) * size)),
                 inside(first + std::ceil(static_cast<float>(number + 1) * size))};
      return;
    }
    const float shift = op.half_pixel ? 0.5F : 0;
    const float first = (low * op.scale) - shift;
    const float length = (high * op.scale) - shift - first;
    size = (op.half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
    start = first + (static_cast<float>(number) * size);
    samples = op.samples > 0 ? op.samples : std::max(0, convert<int32_t>(std::ceil(size)));
    covered = {0, samples};
    if (op.samples == 0 && samples > 0) {
      // A region may be far larger than the image, and only the samples near it cost time.
      const auto sample_at = [&](float position) {
        return std::clamp<int64_t>(convert<int64_t>((position - start) / size * samples), 0,
                                   samples);
      };
      covered.begin = sample_at(-3);
      covered.end = std::min(sample_at(extent + 3.0F), covered.begin + (2 * extent) + 16);
    }
  }

  // The two pixels around a sample, and the weight of the second. False if it is off the image.
  bool locate(int64_t sample, std::array<int64_t, 2>& pixels, float& weight) const {
    const float position = start + ((sample + 0.5F) * size / static_cast<float>(samples));
    if (!(position >= -1 && position <= static_cast<float>(extent)) || extent == 0) return false;
    pixels[0] = std::clamp<int64_t>(static_cast<int64_t>(position), 0, extent - 1);
    pixels[1] = std::min(pixels[0] + 1, extent - 1);
    weight = pixels[0] == pixels[1] ? 0 : std::max(position, 0.0F) - static_cast<float>(pixels[0]);
    return true;
  }

  int64_t extent;
  float start = 0;
  float size = 0;
  int64_t samples = 0;
  Range covered;  // the samples that may touch the image, or for PixelMax the pixels
};

// Calls `visit(pixel, weight)` for the four corners of each sample. Returns the number of samples.
template <class Visit>
int64_t for_each_corner(const Bin& row, const Bin& column, const Visit& visit) {
  int64_t visited = 0;
  std::array<int64_t, 2> ys{};
  std::array<int64_t, 2> xs{};
  float down = 0;
  float right = 0;
  for (int64_t i = row.covered.begin; i < row.covered.end; ++i) {
    if (!row.locate(i, ys, down)) continue;
    for (int64_t j = column.covered.begin; j < column.covered.end; ++j) {
      if (!column.locate(j, xs, right)) continue;
      ++visited;
      for (int corner = 0; corner < 4; ++corner) {
        visit((ys[corner / 2] * column.extent) + xs[corner % 2],
              (corner / 2 == 1 ? down : 1 - down) * (corner % 2 == 1 ? right : 1 - right));
      }
    }
  }
  return visited;
}

// `partial` has room for the channels.
void average_bin(const Blenders& blend, const float* image, int64_t channels, const Bin& row,
                 const Bin& column, float* partial, float* y) {
  constexpr int64_t kTaps = 64;
  std::array<int32_t, kTaps> indices;
  std::array<float, kTaps> weights;
  int64_t taps = 0;
  float* target = y;
  const auto flush = [&] {
    const Strip strip{1, channels, channels, channels};
    blend.rows(image, {indices.data(), weights.data(), std::exchange(taps, 0), 1}, strip, target);
    if (std::exchange(target, partial) == partial) blend.add(partial, channels, y);
  };
  const float share = 1 / static_cast<float>(std::max<int64_t>(row.samples * column.samples, 1));
  for_each_corner(row, column, [&](int64_t pixel, float weight) {
    if (taps == kTaps) flush();
    indices[taps] = static_cast<int32_t>(pixel);
    weights[taps++] = weight * share;
  });
  flush();
}

void max_of_bin(const RegionPool& op, const float* image, int64_t channels, const Bin& row,
                const Bin& column, float* y) {
  const auto include = [&](const float* values, float weight) {
    for (int64_t c = 0; c < channels; ++c) {
      y[c] = combine<Reduce::Kind::Max>(y[c], values[c] * weight);
    }
  };
  const bool is_empty = row.covered.size() <= 0 || column.covered.size() <= 0;
  std::fill_n(y, channels, is_empty ? 0 : -std::numeric_limits<float>::infinity());
  if (op.kind == RegionPool::Kind::PixelMax) {
    for (int64_t i = row.covered.begin; i < row.covered.end; ++i) {
      for (int64_t j = column.covered.begin; j < column.covered.end; ++j) {
        include(image + (((i * column.extent) + j) * channels), 1);
      }
    }
    return;
  }
  const int64_t inside = for_each_corner(row, column, [&](int64_t pixel, float weight) {
    include(image + (pixel * channels), weight);
  });
  // A sample off the image is zero.
  for (int64_t c = 0; c < channels && inside < row.samples * column.samples; ++c) {
    y[c] = combine<Reduce::Kind::Max>(y[c], 0.0F);
  }
}

// An item is one bin of one region.
void pool_regions(const RegionPool& op, const Blenders& blend, const Call& call, Range items,
                  std::byte* scratch) {
  const TensorRef& x = call.in[0];
  const int64_t channels = x.dim(3);
  for_each_row(items, op.rows * op.columns, [&](int64_t region, Range bins) {
    const float* corners = call.in[1].as<float>() + (4 * region);
    const int64_t batch = resolve_index(call.in[2].as<int64_t>()[region], x.dim(0));
    const float* image = x.as<float>() + (batch * x.stride(0));
    for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
      const Bin row(op, corners[1], corners[3], op.rows, bin / op.columns, x.dim(1));
      const Bin column(op, corners[0], corners[2], op.columns, bin % op.columns, x.dim(2));
      float* y = call.out[0].as<float>() + (((region * op.rows * op.columns) + bin) * channels);
      if (op.kind == RegionPool::Kind::SampledMean) {
        average_bin(blend, image, channels, row, column, reinterpret_cast<float*>(scratch), y);
      } else {
        max_of_bin(op, image, channels, row, column, y);
      }
    }
  });
}

}  // namespace

template <>
void lower(const Sample& op, Lowering& l) {
  Operand x = l.input(0);
  const Operand points = l.input(1);
  int64_t taps = 1;
  for (int64_t axis = 2; axis < x.rank(); ++axis) taps *= taps_along_axis(op.filter);
  // Gathering an element costs several times as much as transposing one.
  const double reads =
      4. * static_cast<double>(taps) * static_cast<double>(points.dim(1).typical());
  BlockFunction turn = nullptr;
  if (x.dim(1).typical() >= 4 &&
      reads >= static_cast<double>(size_between(x.shape, 2, x.rank()).typical())) {
    turn = copy_function(sizeof(float));
    Ints order = identity_permutation(x.rank());
    std::ranges::rotate(order.begin() + 1, order.begin() + 2, order.end());
    x = l.dense(x.transposed(order)).transposed(inverse_permutation(order));
  } else {
    x = l.dense(x);
  }
  const int64_t scratch_bytes =
      kPoints * ((2 * taps) + (turn != nullptr ? kChannels : 0)) * sizeof(float);
  emit_items(l, {"Sample", {x, points}, {l.output(0)}, {taps}, scratch_bytes},
             points.dim(0) * points.dim(1), taps * (x.dim(1) + 8),
             [op, blend = blenders(), turn](const Call& call, Range items, std::byte* scratch) {
               sample(op, blend, turn, call, items, scratch);
             });
}

template <>
void lower(const RegionPool& op, Lowering& l) {
  const Operand y = l.output(0);
  emit_items(l,
             {.name = "RegionPool",
              .in = {l.dense_input(0), l.dense_input(1), l.dense_input(2)},
              .out = {y},
              .scratch = y.dim(3) * sizeof(float)},
             size_between(y.shape, 0, 3), 200 + (2 * y.dim(3)),
             [op, blend = blenders()](const Call& call, Range items, std::byte* scratch) {
               pool_regions(op, blend, call, items, scratch);
             });
}

}  // namespace ingot::cpu
