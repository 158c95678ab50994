// Resize first tabulates where each position of each axis reads. The nearest filters then copy in
// one pass, and the others interpolate one axis after the other.
#include "graph/ops/resize.h"

#include "cpu/filters.h"
#include "cpu/items.h"
#include "cpu/simd/blend.h"

namespace ingot::cpu {
namespace {

using Filter = Resize::Filter;
using Mapping = Resize::Mapping;

// The mapping of one resized axis, in float32 as other engines have it, so that ties fall alike.
// The call's inputs are the scales and any region, and its values the extent and the size.
class AxisMap {
 public:
  AxisMap(const Resize& op, size_t number, const Call& call)
      : mapping_(op.mapping),
        extent_(static_cast<float>(call.values[0])),
        size_(static_cast<float>(call.values[1])) {
    const float given = call.in[0].as<float>()[number];
    scale_ = given > 0 ? given : size_ / extent_;
    length_ = given > 0 ? given * extent_ : size_;
    if (mapping_ == Mapping::Crop) {
      start_ = call.in[1].as<float>()[number];
      end_ = call.in[1].as<float>()[op.axes.size() + number];
    }
  }

  float scale() const { return scale_; }

  float source(int64_t position) const {
    const auto i = static_cast<float>(position);
    const float centred = ((i + 0.5F) / scale_) - 0.5F;
    const float last = extent_ - 1;
    switch (mapping_) {
      case Mapping::HalfPixel: return centred;
      case Mapping::HalfPixelSymmetric: return (extent_ / 2 * (1 - (size_ / length_))) + centred;
      case Mapping::HalfPixelOrFirst: return size_ > 1 ? centred : 0;
      case Mapping::AlignCorners: return size_ > 1 ? i * last / (length_ - 1) : 0;
      case Mapping::Asymmetric: return i / scale_;
      case Mapping::HalfPixelUnshifted: return (i + 0.5F) / scale_;
      default:
        if (size_ <= 1) return (start_ + end_) / 2 * last;
        return (start_ * last) + (i * (end_ - start_) * last / (length_ - 1));
    }
  }

 private:
  Mapping mapping_;
  float extent_;
  float size_;
  float scale_ = 1;
  float length_ = 1;  // the size before it was rounded
  float start_ = 0;
  float end_ = 1;
};

float round_for(Filter filter, float position) {
  const float below = std::floor(position);
  const float fraction = position - below;
  switch (filter) {
    case Filter::HalfDown: return fraction > 0.5F ? below + 1 : below;
    case Filter::HalfUp: return fraction >= 0.5F ? below + 1 : below;
    case Filter::Ceil: return fraction > 0 ? below + 1 : below;
    default: return below;
  }
}

// Writes indices [taps, size], and their weights unless the filter is a nearest one.
void tabulate(const Resize& op, size_t number, const Call& call, Range positions) {
  const AxisMap map(op, number, call);
  const int64_t last = call.values[0] - 1;
  const int64_t taps = call.out[0].dim(0);
  const int64_t size = call.out[0].dim(1);
  const float narrowing = op.antialias ? std::min(map.scale(), 1.0F) : 1;
  const bool rounds_up = op.filter == Filter::FloorUnlessShrinking && map.scale() < 1;
  for (int64_t i = positions.begin; i < positions.end; ++i) {
    const float source = map.source(i);
    const int64_t base = convert<int32_t>(round_for(rounds_up ? Filter::Ceil : op.filter, source));
    auto* indices = call.out[0].as<int32_t>() + i;
    if (op.is_nearest()) {
      *indices = static_cast<int32_t>(std::clamp<int64_t>(base, 0, last));
      continue;
    }
    float* weights = call.out[1].as<float>() + i;
    float total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t index = base + tap + 1 - (taps / 2);
      const float distance = (static_cast<float>(index) - source) * narrowing;
      float weight = op.filter == Filter::Linear ? linear_weight(distance)
                                                 : cubic_weight(distance, op.cubic_coefficient);
      if (op.exclude_outside && (index < 0 || index > last)) weight = 0;
      indices[tap * size] =
          static_cast<int32_t>(weight == 0 ? -1 : std::clamp<int64_t>(index, 0, last));
      weights[tap * size] = weight;
      total += weight;
    }
    if ((op.antialias || op.exclude_outside) && total != 0) {
      for (int64_t tap = 0; tap < taps; ++tap) weights[tap * size] /= total;
    }
  }
}

// A launch with what an AxisMap needs.
Launch launch_for_axis(const Resize& op, size_t number, Lowering& l) {
  Launch launch{"Resize table", {l.dense_input(1)}};
  if (op.mapping == Mapping::Crop) launch.in.push_back(l.dense_input(2));
  launch.values = {l.input(0).dim(op.axes[number]), op.sizes[number]};
  return launch;
}

std::vector<Operand> emit_table(const Resize& op, size_t number, Lowering& l) {
  Launch launch = launch_for_axis(op, number, l);
  const Dim& size = op.sizes[number];
  Dim reach = op.filter == Filter::Cubic ? 2 : 1;
  if (op.antialias) {
    // Rounding made the size at most a half more than the scale says.
    reach = max(reach, ceil_div(2 * reach * launch.values[0], max((2 * size) - 1, 1)));
  }
  const Dim taps = op.is_nearest() ? 1 : 2 * reach;
  launch.out = {l.temporary({DType::I32, {taps, size}})};
  if (!op.is_nearest()) launch.out.push_back(l.temporary({DType::F32, {taps, size}}));
  emit_items(l, launch, size, taps * 10, [op, number](const Call& call, Range items, std::byte*) {
    tabulate(op, number, call, items);
  });
  return launch.out;
}

// The data is [outer..., last resized axis, block], and the other inputs are the tables of `axes`.
// An item is one block of the result.
template <class T>
void pick_nearest(const Ints& axes, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  std::array<const int32_t*, kMaxRank> tables{};
  for (size_t i = 0; i < axes.size(); ++i) tables[axes[i]] = call.in[i + 1].as<int32_t>();
  const int64_t last = x.rank() - 2;
  const int64_t block = x.dim(-1);
  const int64_t length = y.dim(last) * block;
  const T* previous = nullptr;  // the source of the row above, if this task wrote all of it
  Odometer position(items.begin / y.dim(last), y.dims.first(last));
  for_each_row(items, y.dim(last), [&](int64_t row, Range columns) {
    T* to = y.as<T>() + (row * length) + (columns.begin * block);
    const T* from = x.as<T>();
    for (int64_t a = 0; a < last; ++a) {
      from += (tables[a] != nullptr ? tables[a][position[a]] : position[a]) * x.stride(a);
    }
    position.advance();
    const int32_t* table = tables[last] + columns.begin;
    const int64_t count = columns.size();
    if (from == previous) {
      std::copy_n(to - length, count * block, to);
    } else if (block == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = from[table[i]];
    } else {
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(from + (table[i] * block), block, to + (i * block));
      }
    }
    previous = columns.begin == 0 ? from : nullptr;
  });
}

void lower_nearest(const Resize& op, const Operand& result, Lowering& l) {
  const int64_t rank = std::ranges::max(op.axes) + 1;
  const Operand y = in_blocks(l, result, rank);
  Launch launch{"Resize", {in_blocks(l, l.dense_input(0), rank)}, {y}};
  for (size_t i = 0; i < op.axes.size(); ++i) launch.in.push_back(emit_table(op, i, l)[0]);
  const auto kernel = visit_width(y.dtype, []<class T>() { return &pick_nearest<T>; });
  emit_items(l, std::move(launch), size_between(y.shape, 0, rank), ceil_div(y.dim(-1), 4),
             [kernel, axes = op.axes](const Call& call, Range items, std::byte*) {
               kernel(axes, call, items);
             });
}

// x [outer, extent, inner] to y [outer, size, inner]. An item is one inner row.
void interpolate(const Blenders& blend, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const int64_t size = call.out[0].dim(1);
  const int64_t inner = x.dim(2);
  const TapTable table{call.in[1].as<int32_t>(), call.in[2].as<float>(), call.in[1].dim(0), size};
  for_each_row(items, size, [&](int64_t outer, Range part) {
    const float* from = x.as<float>() + (outer * x.stride(0));
    float* to = call.out[0].as<float>() + (((outer * size) + part.begin) * inner);
    if (inner == 1) return blend.points(from, table.from(part.begin), part.size(), to);
    blend.rows(from, table.from(part.begin), {part.size(), inner, inner, inner}, to);
  });
}

void lower_interpolation(const Resize& op, const Operand& result, Lowering& l) {
  // Inner axes cost the most for each result, so they go when the data is smallest.
  Ints order = identity_permutation(std::ssize(op.axes));
  std::ranges::sort(order, {}, [&](int64_t i) { return op.axes[i]; });
  if (!always_at_most(element_count(result.shape), element_count(l.input(0).shape))) {
    std::ranges::reverse(order);
  }
  std::vector<std::vector<Operand>> tables(order.size());
  for (size_t i = 0; i < order.size(); ++i) tables[i] = emit_table(op, i, l);
  Operand x = l.dense_input(0);
  for (const int64_t i : order) {
    Shape shape = x.shape;
    shape[op.axes[i]] = op.sizes[i];
    const Operand next = i == order.back() ? result : l.temporary({DType::F32, shape});
    const Operand y = around_axis(l, next, op.axes[i]);
    emit_items(l, {"Resize", {around_axis(l, x, op.axes[i]), tables[i][0], tables[i][1]}, {y}},
               y.dim(0) * y.dim(1), tables[i][0].dim(0) * ceil_div(y.dim(2), 8),
               [blend = blenders()](const Call& call, Range items, std::byte*) {
                 interpolate(blend, call, items);
               });
    x = next;
  }
}

// Overwrites the slices of one axis that come from outside the data.
void emit_extrapolation(const Resize& op, size_t number, const Operand& result, Lowering& l) {
  Launch launch = launch_for_axis(op, number, l);
  launch.name = "Resize outside";
  launch.in.push_back(l.input(3));
  launch.out = {around_axis(l, result, op.axes[number])};
  emit_single(l, std::move(launch), [op, number](const Call& call, Range, std::byte*) {
    const AxisMap map(op, number, call);
    const TensorRef& y = call.out[0];
    visit_width(y.dtype, [&]<class T>() {
      for (int64_t row = 0; row < y.size(0, 2); ++row) {
        const float source = map.source(row % y.dim(1));
        if (source >= 0 && source <= static_cast<float>(call.values[0] - 1)) continue;
        std::fill_n(y.as<T>() + (row * y.dim(2)), y.dim(2), *call.in[2].as<T>());
      }
    });
  });
}

}  // namespace

template <>
void lower(const Resize& op, Lowering& l) {
  const Operand result = l.output(0);
  (op.is_nearest() ? lower_nearest : lower_interpolation)(op, result, l);
  for (size_t i = 0; op.mapping == Mapping::Crop && i < op.axes.size(); ++i) {
    emit_extrapolation(op, i, result, l);
  }
}

}  // namespace ingot::cpu
