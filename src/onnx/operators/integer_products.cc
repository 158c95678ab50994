// Products of 8-bit integers, all exact.
#include "graph/integer_products.h"

#include <algorithm>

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

// Input `index`, with the zero point in input `zero`.
Quantised quantised(const OnnxNode& node, int64_t index, int64_t zero, int64_t axis) {
  const DType dtype = node.dtype(index);
  if (dtype != DType::I8 && dtype != DType::U8) {
    throw Unsupported("input {} must be int8 or uint8, but is {}", index, dtype);
  }
  return {node.input(index), node.has_input(zero)
                                 ? parameter(node, zero, DType::I32, axis, node.rank(index))
                                 : node.builder().scalar(DType::I32, 0)};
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
  Quantised x = quantised(node, left, left_zero, left_rank - 2);
  Quantised w = quantised(node, right, right_zero, right_rank - 1);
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
  return b.reshape(multiply_bytes(b, x, w),
                   joined({batch, left_rank == 1 ? Shape{} : Shape{x_shape[rank - 2]},
                           right_rank == 1 ? Shape{} : Shape{w_shape.back()}}));
}

// Gives [batch, spatial..., filters], as I32 or F32. The numbers are those of the inputs.
ValueId convolution(OnnxNode& node, int64_t data, int64_t data_zero, int64_t weights,
                    int64_t weights_zero, std::optional<ValueId> bias = std::nullopt) {
  // So many products of nine-bit numbers always sum to less than 2^24.
  constexpr int64_t kMostExactTaps = 256;
  Builder& b = node.builder();
  const int64_t rank = b.rank(ranked_input(node, data, 3));
  const Shape& filters = b.shape(ranked_input(node, weights, rank, rank));
  const Window window = window_of(node, node.shape(data), to_ints(tail(filters, 2))).window;
  const int64_t groups = node.integer("group", 1);
  const Quantised x = quantised(node, data, data_zero, 1);
  const Quantised w = quantised(node, weights, weights_zero, 0);
  if (b.rank(x.zero) != 0) throw InvalidModel("the input's zero point must have one element");
  // A depthwise convolution has no matrix to multiply, and float32 holds its sums exactly.
  if (groups > 1 && filters[1] == 1 && window.taps() <= kMostExactTaps) {
    const auto centred = [&](const Quantised& q) {
      return to_channels_last(b, Term(b, q.values).cast(DType::F32) - b.cast(q.zero, DType::F32));
    };
    const ValueId y =
        b.add(Conv{window, groups}, {centred(x), b.move_axis(centred(w), 0, rank - 1)});
    if (!bias) return y;
    // In two parts, so that a bias too large for a float rounds only as the integer sum would.
    const Term most = Term(b, *bias).cast(DType::F32);
    const Term rest = Term(b, *bias).cast(DType::F64) - most.cast(DType::F64);
    return Term(b, y) + rest.cast(DType::F32) + most;
  }
  return convolve_bytes(b, window, groups, {to_channels_last(b, x.values), x.zero},
                        {b.move_axis(to_channels_last(b, w.values), 0, rank - 1),
                         b.rank(w.zero) == 0 ? w.zero : merge_axes(b, w.zero, 0, rank)},
                        bias);
}

// For QLinearMatMul and QLinearConv, whose inputs are alike. Columns or filters are the last axis.
ValueId requantize(OnnxNode& node, ValueId sums) {
  Builder& b = node.builder();
  const int64_t rank = b.rank(sums);
  const auto real = [&](int64_t index, int64_t axis) {
    return Term(b, parameter(node, index, DType::F32, axis, rank));
  };
  const Term gain = real(1, rank - 2) * real(4, rank - 1) / real(6, rank - 2);
  const Term steps = (Term(b, sums).cast(DType::F32) * gain)(Fn::Round);
  return (steps + real(7, rank - 2)).cast(node.dtype(7));
}

Values matmul_integer(OnnxNode& node) { return {matrix_product(node, 0, 2, 1, 3)}; }

Values qlinear_matmul(OnnxNode& node) {
  return {requantize(node, matrix_product(node, 0, 2, 3, 5))};
}

Values conv_integer(OnnxNode& node) {
  Builder& b = node.builder();
  return {to_channels_first(b, b.cast(convolution(node, 0, 2, 1, 3), DType::I32))};
}

Values qlinear_conv(OnnxNode& node) {
  Builder& b = node.builder();
  std::optional<ValueId> bias;
  if (node.has_input(8)) bias = ranked_input(node, 8, 1, 1);
  return {to_channels_first(b, requantize(node, convolution(node, 0, 2, 3, 5, bias)))};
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
