// Operators that make a tensor from a few numbers.
#include "graph/ops/indexing.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/registry.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

Tensor constant_value(const OnnxNode& node) {
  if (node.has("value_int")) return Tensor::of(Ints{node.integer("value_int")}, {});
  if (node.has("value_ints")) return Tensor::of(node.integers("value_ints"));
  if (node.has("value_float")) return Tensor::scalar(DType::F32, node.real("value_float"));
  if (node.has("value_floats")) return Tensor::of(node.reals("value_floats"));
  if (node.has("value_string") || node.has("value_strings")) {
    throw Unsupported("string tensors are not supported");
  }
  return node.tensor(node.has("sparse_value") ? "sparse_value" : "value");
}

Values constant(OnnxNode& node) { return {node.builder().constant(constant_value(node))}; }

Values constant_of_shape(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId value =
      node.has("value") ? b.constant(node.tensor("value").reshaped({})) : b.scalar(DType::F32, 0);
  return {b.expand(value, node.dims(0, kAnySize))};
}

Dim range_length(const OnnxNode& node) {
  Builder& b = node.builder();
  if (!is_float(node.dtype(0)) && node.known(2) != nullptr) {
    const int64_t delta = node.constant_int(2);
    if (delta == 0) throw InvalidModel("a range's step cannot be 0");
    return max(-floor_div(node.dim(0) - node.dim(1), delta), 0);
  }
  const auto number = [&](int64_t index) { return Term(b, b.reshape(node.input(index), {})); };
  const Term steps = (number(1) - number(0)).cast(DType::F64) / number(2).cast(DType::F64);
  return node.scope().region().sizes(steps(Fn::Ceil)(Fn::Max, 0.0).cast(DType::I64), kAnySize)[0];
}

Values range(OnnxNode& node) {
  Builder& b = node.builder();
  const auto is = [&](int64_t index, double value) {
    return node.known(index) != nullptr && node.constant_float(index) == value;
  };
  Term values = iota(b, range_length(node)).cast(b.dtype(node.input(0)));
  if (!is(2, 1)) values = values * b.reshape(node.input(2), {});
  return {is(0, 0) ? values : values + b.reshape(node.input(0), {})};
}

// Its step is optional.
Values microsoft_range(OnnxNode& node) {
  const ValueId one = node.builder().scalar(node.dtype(0), 1);
  return import_as(node, "Range",
                   {node.input(0), node.input(1), node.optional_input(2).value_or(one)});
}

Values eye_like(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(0, 2, 2);
  node.results_are_exact();
  const Dim& rows = node.shape(0)[0];
  const Dim& columns = node.shape(0)[1];
  const Dim shift = std::clamp(node.integer("k", 0), -kFar, kFar);
  const Dim top = min(max(-shift, 0), rows);
  const Dim left = min(max(shift, 0), columns);
  const Dim count = max(min(rows - top, columns - left), 0);
  const Term diagonal =
      (iota(b, count) * size_term(b, columns + 1)) + size_term(b, (top * columns) + left);
  const DType dtype = node.element_type("dtype", node.dtype(0));
  const Values inputs{filled(b, dtype, 0, {rows * columns}), diagonal,
                      filled(b, dtype, 1, {count})};
  return {b.reshape(b.add(Scatter{}, inputs), {rows, columns})};
}

Values one_hot(OnnxNode& node) {
  Builder& b = node.builder();
  node.results_are_exact();
  const int64_t axis = node.axis("axis", node.rank(0) + 1, -1);
  const Dim depth = is_float(node.dtype(1)) ? node.constant_int(1) : node.dim(1, kAnySize);
  const Term given = Term(b, unsqueeze(b, node.input(0), axis)).cast(DType::I64);
  const Term indices = (given < 0.0).select(given + size_term(b, depth), given);
  const ValueId values = b.reshape(node.exact_input(2), {2});
  const auto value = [&](int64_t index) { return b.reshape(b.slice(values, 0, index, 1), {}); };
  return {indices(Fn::Equal, iota(b, depth, node.rank(0) - axis)).select(value(1), value(0))};
}

}  // namespace

OperatorTable generator_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
      {"Range", range},
      {"Range", microsoft_range, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
