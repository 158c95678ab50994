// Products of 8-bit integers. Operands lose their zero points as I16, so every sum is exact.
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

// Input `index` less the zero point in input `zero`, which may run along `axis`.
ValueId centred(const OnnxNode& node, int64_t index, int64_t zero, int64_t axis,
                DType dtype = DType::I16) {
  Builder& b = node.builder();
  if (node.dtype(index) != DType::I8 && node.dtype(index) != DType::U8) {
    throw Unsupported("input {} must be int8 or uint8, but is {}", index, node.dtype(index));
  }
  const ValueId x = b.cast(node.input(index), dtype);
  if (!node.has_input(zero)) return x;
  return b.map(Fn::Sub, {x, parameter(node, zero, dtype, axis, b.rank(x))});
}

// x [batch, M, K] times w [batch or 1, K, N].
ValueId multiply(Builder& b, ValueId x, ValueId w) {
  const Shape& shape = b.shape(w);
  const Dim pairs = ceil_div(shape[1], 2);
  const ValueId panels = in_panels(b, zero_extended(b, w, 1, 2 * pairs));
  const Shape rows{shape[0], b.shape(panels)[1], pairs};
  const ValueId interleaved =
      b.transpose(b.reshape(panels, joined({rows, {2, kPanelWidth}})), {0, 1, 2, 4, 3});
  x = b.reshape(x, {b.shape(x)[0], b.shape(x)[1], shape[1]});
  return b.add(IntegerMatMul{shape[2]},
               {zero_extended(b, x, 2, 2 * pairs),
                b.reshape(interleaved, joined({rows, {2 * kPanelWidth}}))});
}

// As numpy's matmul. The numbers are those of the inputs.
ValueId matrix_product(OnnxNode& node, int64_t left, int64_t left_zero, int64_t right,
                       int64_t right_zero) {
  Builder& b = node.builder();
  const int64_t left_rank = b.rank(ranked_input(node, left, 1));
  const int64_t right_rank = b.rank(ranked_input(node, right, 1));
  ValueId x = centred(node, left, left_zero, left_rank - 2);
  ValueId w = centred(node, right, right_zero, right_rank - 1);
  if (right_rank == 1) w = b.reshape(w, {b.shape(w)[0], 1});
  const Shape columns = right_rank == 1 ? Shape{} : Shape{b.shape(w).back()};
  if (right_rank <= 2) {
    const Shape rows = head(b.shape(x), left_rank - 1);
    x = b.reshape(x, {1, element_count(rows), b.shape(x).back()});
    return b.reshape(multiply(b, x, b.with_rank(w, 3)), joined({rows, columns}));
  }
  const int64_t rank = std::max(left_rank, right_rank);
  x = b.with_rank(x, rank);
  w = b.with_rank(w, rank);
  Shape batch;
  for (int64_t i = 0; i < rank - 2; ++i) batch.push_back(broadcast(b.shape(x)[i], b.shape(w)[i]));
  const auto stacked = [&](ValueId matrices) {
    const Shape matrix = tail(b.shape(matrices), rank - 2);
    return b.reshape(b.expand(matrices, joined({batch, matrix})),
                     joined({{element_count(batch)}, matrix}));
  };
  const Shape rows = left_rank == 1 ? Shape{} : Shape{b.shape(x)[rank - 2]};
  return b.reshape(multiply(b, stacked(x), stacked(w)), joined({batch, rows, columns}));
}

// What each window of x [batch, spatial..., C] covers: [batch, results, taps, C].
ValueId columns_of(Builder& b, ValueId x, const Window& window) {
  const int64_t rank = window.rank();
  Pad pad{Pad::Mode::Constant, joined({{0}, window.pads_before, {0}}), Shape(rank + 2, 0)};
  for (int64_t i = 0; i < rank; ++i) {
    const Dim reach = ((window.output[i] - 1) * window.strides[i]) +
                      ((Dim(window.kernel[i]) - 1) * window.dilations[i]) + 1;
    pad.after[i + 1] = reach - window.pads_before[i] - b.shape(x)[i + 1];
  }
  if (pad.before != Shape(rank + 2, 0) || pad.after != pad.before) {
    x = b.add(pad, {x, b.scalar(b.dtype(x), 0)});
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
  // A depthwise convolution has no matrix to multiply, and float32 holds its sums exactly.
  const bool in_floats = groups > 1 && filters[1] == 1 && window.taps() <= kMostExactTaps;
  const DType dtype = in_floats ? DType::F32 : DType::I16;
  const ValueId x = to_channels_last(b, centred(node, data, data_zero, 1, dtype));
  const ValueId w = to_channels_last(b, centred(node, weights, weights_zero, 0, dtype));
  if (in_floats) {
    return b.cast(b.add(Conv{window, groups}, {x, b.move_axis(w, 0, rank - 1)}), DType::I32);
  }
  const Shape pixels = joined({{b.shape(x)[0]}, window.output});
  const Dim rows = element_count(pixels);
  const Dim depth = filters[1] * window.taps();
  const ValueId columns = b.transpose(
      b.reshape(columns_of(b, x, window), {rows, window.taps(), groups, filters[1]}), {2, 0, 1, 3});
  const ValueId y = multiply(
      b, b.reshape(columns, {groups, rows, depth}),
      b.transpose(b.reshape(w, {groups, floor_div(filters[0], groups), depth}), {0, 2, 1}));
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
