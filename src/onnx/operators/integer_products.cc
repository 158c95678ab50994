// Products of 8-bit integers, all exact. They multiply U8 by I8, and then correct for zero points.
#include <algorithm>

#include "graph/ops/movement.h"
#include "graph/ops/numeric.h"
#include "graph/ops/pad.h"
#include "graph/ops/products.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"
#include "onnx/operators/spatial.h"

namespace ingot::importer {
namespace {

// A scale or zero point that broadcasts over a tensor of this rank. A vector runs along `axis`.
ValueId parameter(const OnnxNode& node, int64_t index, DType dtype, int64_t axis, int64_t rank) {
  Builder& b = node.builder();
  const ValueId values = b.cast(node.input(index), dtype);
  const Dim count = element_count(b.shape(values));
  if (count == 1) return b.reshape(values, {});
  if (b.rank(values) > 1) return values;
  return b.reshape(values, joined({{count}, Shape(std::max<int64_t>(rank - 1 - axis, 0), 1)}));
}

// 8-bit values and their I32 zero point, which broadcasts over them.
struct Quantised {
  ValueId values;
  ValueId zero;
};

// Input `index` moved into the range of `dtype`, with the zero point in input `zero`.
Quantised quantised(const OnnxNode& node, int64_t index, int64_t zero, int64_t axis, DType dtype) {
  Builder& b = node.builder();
  const Term x(b, node.input(index));
  if (b.dtype(x) != DType::I8 && b.dtype(x) != DType::U8) {
    throw Unsupported("input {} must be int8 or uint8, but is {}", index, b.dtype(x));
  }
  const Term point(b, node.has_input(zero) ? parameter(node, zero, DType::I32, axis, b.rank(x))
                                           : b.scalar(DType::I32, 0));
  if (b.dtype(x) == dtype) return {x, point};
  const double shift = dtype == DType::U8 ? 128 : -128;
  return {x.cast(dtype)(Fn::Xor, shift), point + shift};
}

bool is_zero(const Builder& b, ValueId value) {
  const Tensor* known = b.graph().constant(value);
  return known != nullptr && std::ranges::count(known->values<int32_t>(), 0) == known->size();
}

// x [batch, M, K] times w [batch or 1, K, N].
Term multiply_bytes(Builder& b, ValueId x, ValueId w) {
  constexpr int64_t kGroup = IntegerMatMul::kGroup;
  const Shape& shape = b.shape(w);
  const Dim groups = ceil_div(shape[1], kGroup);
  const ValueId panels = in_panels(b, zero_extended(b, w, 1, kGroup * groups));
  const ValueId interleaved = transpose_matrices(b, split_axis(b, panels, 2, {groups, kGroup}));
  x = b.reshape(x, {b.shape(x)[0], b.shape(x)[1], shape[1]});
  return {b, b.add(IntegerMatMul{shape[2]},
                   {zero_extended(b, x, 2, kGroup * groups), merge_axes(b, interleaved, 3, 5)})};
}

// (x - p)(w - q) = x w - p (ones w - K q) - q (x ones)
ValueId multiply(Builder& b, const Quantised& x, const Quantised& w) {
  const Shape& shape = b.shape(w.values);
  const Term q(b, w.zero);
  Term sums = multiply_bytes(b, x.values, w.values);
  if (!is_zero(b, x.zero)) {
    const Term columns =
        multiply_bytes(b, filled(b, DType::U8, 1, {shape[0], 1, shape[1]}), w.values);
    sums = sums - ((columns - (q * size_term(b, shape[1]).cast(DType::I32))) * x.zero);
  }
  if (is_zero(b, q)) return sums;
  return sums - (q * multiply_bytes(b, x.values, filled(b, DType::I8, 1, {1, shape[1], 1})));
}

// Broadcasts the axes of `x` before its last two to `batch`, and joins them. A scalar stays.
ValueId stacked(Builder& b, ValueId x, const Shape& batch) {
  if (b.rank(x) == 0) return x;
  const int64_t axes = std::ssize(batch);
  x = b.with_rank(x, axes + 2);
  return merge_axes(b, b.expand(x, joined({batch, tail(b.shape(x), axes)})), 0, axes);
}

// As numpy's matmul. The numbers are those of the inputs.
ValueId matrix_product(OnnxNode& node, int64_t left, int64_t left_zero, int64_t right,
                       int64_t right_zero) {
  Builder& b = node.builder();
  const int64_t left_rank = b.rank(ranked_input(node, left, 1));
  const int64_t right_rank = b.rank(ranked_input(node, right, 1));
  Quantised x = quantised(node, left, left_zero, left_rank - 2, DType::U8);
  Quantised w = quantised(node, right, right_zero, right_rank - 1, DType::I8);
  if (right_rank == 1) w.values = unsqueeze(b, w.values, 1);
  const int64_t rank = std::max<int64_t>({left_rank, right_rank, 2});
  const Shape x_shape = b.shape(b.with_rank(x.values, rank));
  const Shape w_shape = b.shape(b.with_rank(w.values, rank));
  Shape batch;
  for (int64_t i = 0; i < rank - 2; ++i) batch.push_back(broadcast(x_shape[i], w_shape[i]));
  const Shape w_batch = right_rank <= 2 ? Shape{} : batch;
  x = {stacked(b, x.values, batch), stacked(b, x.zero, batch)};
  w = {stacked(b, w.values, w_batch), stacked(b, w.zero, w_batch)};
  if (w_batch.empty() && b.rank(x.zero) == 0) {
    x.values = b.with_rank(merge_axes(b, x.values, 0, 2), 3);
  }
  return b.reshape(multiply(b, x, w),
                   joined({batch, left_rank == 1 ? Shape{} : Shape{x_shape[rank - 2]},
                           right_rank == 1 ? Shape{} : Shape{w_shape.back()}}));
}

// What each window of x [batch, spatial..., C] covers: [batch, results, taps, C].
ValueId columns_of(Builder& b, ValueId x, ValueId padding, const Window& window) {
  const int64_t rank = window.rank();
  Pad pad{Pad::Mode::Constant, joined({{0}, window.pads_before, {0}}), Shape(rank + 2, 0)};
  for (int64_t i = 0; i < rank; ++i) {
    const Dim reach = ((window.output[i] - 1) * window.strides[i]) +
                      ((Dim(window.kernel[i]) - 1) * window.dilations[i]) + 1;
    pad.after[i + 1] = reach - window.pads_before[i] - b.shape(x)[i + 1];
  }
  if (pad.before != Shape(rank + 2, 0) || pad.after != pad.before) {
    x = b.add(pad, {x, padding});
  }
  const Shape& shape = b.shape(x);
  const Shape image = tail(head(shape, rank + 1), 1);
  const Dim results = element_count(window.output);
  if (window.taps() == 1 && window.strides == Ints(rank, 1)) {
    return b.reshape(x, {shape[0], results, 1, shape.back()});
  }
  const Shape grid = joined({window.output, to_shape(window.kernel)});
  const Shape strides = dense_strides(image);
  Term pixels = size_term(b, 0);
  for (int64_t i = 0; i < 2 * rank; ++i) {
    const Dim step = strides[i % rank] * (i < rank ? window.strides : window.dilations)[i % rank];
    pixels = pixels + (positions(b, grid[i], i, 2 * rank) * size_term(b, step));
  }
  return b.add(Gather{1}, {b.reshape(x, {shape[0], element_count(image), shape.back()}),
                           b.reshape(pixels, {results, window.taps()})});
}

// Gives [batch, spatial..., filters]. The numbers are those of the inputs.
ValueId convolution(OnnxNode& node, int64_t data, int64_t data_zero, int64_t weights,
                    int64_t weights_zero) {
  // So many products of nine-bit numbers always sum to less than 2^24.
  constexpr int64_t kMostExactTaps = 256;
  Builder& b = node.builder();
  const int64_t rank = b.rank(ranked_input(node, data, 3));
  const Shape& filters = b.shape(ranked_input(node, weights, rank, rank));
  const Window window = window_of(node, node.shape(data), to_ints(tail(filters, 2))).window;
  const int64_t groups = node.integer("group", 1);
  const Quantised x = quantised(node, data, data_zero, 1, DType::U8);
  const Quantised w = quantised(node, weights, weights_zero, 0, DType::I8);
  if (b.rank(x.zero) != 0) throw InvalidModel("the input's zero point must have one element");
  // A depthwise convolution has no matrix to multiply, and float32 holds its sums exactly.
  if (groups > 1 && filters[1] == 1 && window.taps() <= kMostExactTaps) {
    const auto centred = [&](const Quantised& q) {
      return to_channels_last(b, Term(b, q.values).cast(DType::F32) - b.cast(q.zero, DType::F32));
    };
    const ValueId y =
        b.add(Conv{window, groups}, {centred(x), b.move_axis(centred(w), 0, rank - 1)});
    return b.cast(y, DType::I32);
  }
  const Shape pixels = joined({{node.shape(data)[0]}, window.output});
  const Dim rows = element_count(pixels);
  const Dim depth = filters[1] * window.taps();
  const ValueId covered =
      columns_of(b, to_channels_last(b, x.values), b.cast(x.zero, DType::U8), window);
  const ValueId columns =
      b.transpose(b.reshape(covered, {rows, window.taps(), groups, filters[1]}), {2, 0, 1, 3});
  const auto by_group = [&](ValueId values, const Dim& length) {
    return transpose_matrices(b,
                              b.reshape(values, {groups, floor_div(filters[0], groups), length}));
  };
  const ValueId y = multiply(b, {b.reshape(columns, {groups, rows, depth}), x.zero},
                             {by_group(to_channels_last(b, w.values), depth),
                              b.rank(w.zero) == 0 ? w.zero : by_group(w.zero, 1)});
  return b.reshape(b.transpose(y, {1, 0, 2}), joined({pixels, {filters[0]}}));
}

// For QLinearMatMul and QLinearConv, whose inputs are alike. Columns or filters are the last axis.
ValueId requantize(OnnxNode& node, ValueId sums) {
  Builder& b = node.builder();
  const int64_t rank = b.rank(sums);
  const auto real = [&](int64_t index, int64_t axis) {
    return Term(b, parameter(node, index, DType::F32, axis, rank));
  };
  const Term gain = real(1, rank - 2) * real(4, rank - 1) / real(6, rank - 2);
  const Term steps = (gain * b.cast(sums, DType::F32))(Fn::Round);
  return (steps + real(7, rank - 2)).cast(node.dtype(7));
}

Values matmul_integer(OnnxNode& node) { return {matrix_product(node, 0, 2, 1, 3)}; }

Values qlinear_matmul(OnnxNode& node) {
  return {requantize(node, matrix_product(node, 0, 2, 3, 5))};
}

Values conv_integer(OnnxNode& node) {
  return {to_channels_first(node.builder(), convolution(node, 0, 2, 1, 3))};
}

Values qlinear_conv(OnnxNode& node) {
  Builder& b = node.builder();
  ValueId sums = convolution(node, 0, 2, 3, 5);
  if (node.has_input(8)) sums = b.map(Fn::Add, {sums, ranked_input(node, 8, 1, 1)});
  return {to_channels_first(b, requantize(node, sums))};
}

}  // namespace

OperatorTable integer_product_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"ConvInteger", conv_integer},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
  });
  return kTable;
}

}  // namespace ingot::importer
