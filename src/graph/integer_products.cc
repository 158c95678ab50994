// The primitives multiply U8 by I8, and zero points p and q become corrections:
//
//   (x - p)(w - q) = x w + p (K q - ones w) - q (x ones)
#include "graph/integer_products.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/checked.h"
#include "graph/ops/products.h"
#include "graph/panels.h"

namespace ingot {
namespace {

// Moved into the range of `dtype`.
Quantised shifted(Builder& b, const Quantised& x, DType dtype) {
  if (b.dtype(x.values) == dtype) return x;
  const double shift = dtype == DType::U8 ? 128 : -128;
  return {b.map(Fn::Xor, {b.cast(x.values, dtype), b.scalar(dtype, shift)}),
          b.map(Fn::Add, {x.zero, b.scalar(DType::I32, shift)})};
}

bool is_zero(const Builder& b, ValueId value) {
  const Tensor* known = b.graph().constant(value);
  return known != nullptr && std::ranges::count(known->values<int32_t>(), 0) == known->size();
}

ValueId ones(Builder& b, DType dtype, Shape shape) {
  return b.expand(b.scalar(dtype, 1), std::move(shape));
}

ValueId in_whole_words(Builder& b, ValueId x, int64_t axis) {
  return zero_extended(b, x, axis, ceil_div(b.shape(x)[axis], kBytesPerWord) * kBytesPerWord);
}

// From [count, taps, C, N], with each tap in whole words.
ValueId packed(Builder& b, ValueId w) {
  w = in_whole_words(b, w, 2);
  const Shape shape = b.shape(w);
  const Dim words = shape[1] * floor_div(shape[2], kBytesPerWord);
  const Dim panels = ceil_div(shape[3], kPanelWidth);
  w = b.reshape(zero_extended(b, w, 3, panels * kPanelWidth),
                {shape[0], words, kBytesPerWord, panels, kPanelWidth});
  return b.reshape(b.transpose(w, {0, 3, 1, 4, 2}),
                   {shape[0], panels, words, kBytesPerWord * kPanelWidth});
}

// [count, rows, 1], of the first `depth` bytes of each row.
ValueId row_sums(Builder& b, ValueId rows, const Dim& depth) {
  return b.add(IntegerMatMul{1}, {rows, packed(b, ones(b, DType::I8, {1, 1, depth, 1}))});
}

// [count, 1, columns]
ValueId column_sums(Builder& b, ValueId panels, const Dim& columns) {
  const Shape shape = b.shape(panels);
  return b.add(IntegerMatMul{columns},
               {ones(b, DType::U8, {shape[0], 1, shape[2] * kBytesPerWord}), panels});
}

// Whether it pays to add up each pixel's channels once, and float32 holds a window's sum exactly.
bool overlaps_much(const Window& window, const Dim& channels) {
  const int64_t count = channels.known().value_or(0);
  return count >= 16 && count <= (1 << 16) / window.taps() &&
         window.taps() / 2 >= checked_product(window.strides);
}

// The sum of the bytes under each window, whose padding is `zero`.
ValueId window_sums(Builder& b, const Window& window, ValueId pixels, ValueId zero,
                    const Dim& channels) {
  Shape shape = b.shape(pixels);
  const Dim width = std::exchange(shape.back(), 1);
  const ValueId own = row_sums(b, b.reshape(pixels, {1, element_count(shape), width}), channels);
  const ValueId padding = b.map(Fn::Mul, {zero, b.scalar(DType::I32, channels.value())});
  const ValueId centred = b.cast(b.map(Fn::Sub, {b.reshape(own, shape), padding}), DType::F32);
  Shape filter = to_shape(window.kernel);
  filter.insert(filter.end(), {1, 1});
  const ValueId sums =
      b.cast(b.add(Conv{window}, {centred, ones(b, DType::F32, filter)}), DType::I32);
  return b.map(Fn::Add, {sums, b.map(Fn::Mul, {padding, b.scalar(DType::I32, window.taps())})});
}

// The terms of the corrections are built only if they are needed.
struct Product {
  ValueId sums;
  Dim depth;
  std::function<ValueId()> column_sums;
  std::function<ValueId()> row_sums;
};

// All that is the same for each row is added at once, which the kernel does for free.
ValueId corrected(Builder& b, const Product& product, ValueId p, ValueId q,
                  std::optional<ValueId> offsets) {
  if (!is_zero(b, p)) {
    const ValueId depth = b.cast(b.dims({product.depth}, {}), DType::I32);
    const ValueId own =
        b.map(Fn::Mul, {p, b.map(Fn::Sub, {b.map(Fn::Mul, {depth, q}), product.column_sums()})});
    offsets = offsets ? b.map(Fn::Add, {*offsets, own}) : own;
  }
  const ValueId sums = offsets ? b.map(Fn::Add, {product.sums, *offsets}) : product.sums;
  return is_zero(b, q) ? sums : b.map(Fn::Sub, {sums, b.map(Fn::Mul, {q, product.row_sums()})});
}

}  // namespace

ValueId multiply_bytes(Builder& b, const Quantised& x, const Quantised& w) {
  const auto [left, p] = shifted(b, x, DType::U8);
  const auto [right, q] = shifted(b, w, DType::I8);
  const Shape shape = b.shape(right);
  const ValueId rows =
      in_whole_words(b, b.reshape(left, {b.shape(left)[0], b.shape(left)[1], shape[1]}), 2);
  const ValueId panels = packed(b, b.reshape(right, {shape[0], 1, shape[1], shape[2]}));
  return corrected(b,
                   {b.add(IntegerMatMul{shape[2]}, {rows, panels}), shape[1],
                    [&] { return column_sums(b, panels, shape[2]); },
                    [&] { return row_sums(b, rows, shape[1]); }},
                   p, q, std::nullopt);
}

ValueId convolve_bytes(Builder& b, const Window& window, int64_t groups, const Quantised& x,
                       const Quantised& w, std::optional<ValueId> bias) {
  const auto [image, p] = shifted(b, x, DType::U8);
  const auto [weights, q] = shifted(b, w, DType::I8);
  const Dim channels = b.shape(weights).end()[-2];
  const Dim columns = b.shape(weights).back();
  const Dim filters = floor_div(columns, groups);
  const int64_t taps = window.taps();
  // Each of these changes the last axis of a value, group by group.
  const auto with_last = [&](ValueId value, int64_t dropped, std::initializer_list<Dim> last) {
    Shape shape(b.shape(value).begin(), b.shape(value).end() - dropped);
    shape.insert(shape.end(), last);
    return shape;
  };
  const auto split = [&](ValueId value, const Dim& size) {
    return b.reshape(value, with_last(value, 1, {groups, size}));
  };
  const auto merge = [&](ValueId value) {
    return b.reshape(value, with_last(value, 2, {groups * b.shape(value).back()}));
  };

  const ValueId pixels = merge(in_whole_words(b, split(image, channels), b.rank(image)));
  const auto convolve = [&](ValueId panels, const Dim& count) {
    return b.add(IntegerConv{window, groups, count}, {pixels, panels, b.cast(p, DType::U8)});
  };
  const ValueId panels =
      packed(b, b.move_axis(b.reshape(weights, {taps, channels, groups, filters}), 2, 0));
  const auto sums_under = [&] {
    if (groups == 1 && overlaps_much(window, channels))
      return window_sums(b, window, pixels, p, channels);
    const ValueId sums =
        convolve(packed(b, ones(b, DType::I8, {groups, taps, channels, 1})), groups);
    if (groups == 1) return sums;
    return merge(b.expand(split(sums, 1), with_last(sums, 0, {filters})));
  };
  return corrected(
      b,
      {convolve(panels, columns), channels * taps,
       [&] { return b.reshape(column_sums(b, panels, filters), {columns}); }, sums_under},
      p, q, bias);
}

}  // namespace ingot
