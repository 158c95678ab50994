#include <algorithm>
#include <limits>

#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

using Kind = Reduce::Kind;
// Reduces the axes to size 1.
using Reducer = Term (*)(Builder& b, Term x, const Ints& axes);

template <Kind kKind>
Term plain(Builder& b, Term x, const Ints& axes) {
  return reduce(b, kKind, x, axes);
}

Term l1(Builder& b, Term x, const Ints& axes) { return reduce(b, Kind::Sum, x(Fn::Abs), axes); }
Term sum_square(Builder& b, Term x, const Ints& axes) { return reduce(b, Kind::Sum, x * x, axes); }
Term l2(Builder& b, Term x, const Ints& axes) { return sum_square(b, x, axes)(Fn::Sqrt); }
Term log_sum(Builder& b, Term x, const Ints& axes) {
  return reduce(b, Kind::Sum, x, axes)(Fn::Log);
}

Term log_sum_exp(Builder& b, Term x, const Ints& axes) {
  const Term most = reduce(b, Kind::Max, x, axes);
  const Term is_finite = most(Fn::Abs) < std::numeric_limits<double>::infinity();
  const Term shift = is_finite.select(most, most.number(0));
  return log_sum(b, (x - shift)(Fn::Exp), axes) + shift;
}

template <Reducer kReducer>
Term in_floats(Builder& b, Term x, const Ints& axes) {
  const DType dtype = b.dtype(x);
  return kReducer(b, is_float(dtype) ? x : x.cast(DType::F64), axes).cast(dtype);
}

Values reduction(const OnnxNode& node, Reducer reducer) {
  Builder& b = node.builder();
  Ints axes = node.integers_or_input("axes", 1).value_or(Ints());
  // PyTorch lets a scalar be reduced along an axis, and its exporter passes that on.
  axes = node.rank(0) == 0 ? Ints() : resolve_axes(axes, node.rank(0));
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = identity_permutation(node.rank(0));
  const ValueId result = reducer(b, {b, node.input(0)}, axes);
  if (node.flag("keepdims", true)) return {result};
  Shape shape = b.shape(result);
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) shape.erase(shape.begin() + axis);
  return {b.reshape(result, shape)};
}

template <Reducer kReducer>
Values over_axes(OnnxNode& node) {
  return reduction(node, kReducer);
}

Ints spatial_axes(const OnnxNode& node) {
  node.require_rank(0, 2);
  const Ints all = identity_permutation(node.rank(0));
  return {all.begin() + 2, all.end()};
}

template <Kind kKind>
Values global_pool(OnnxNode& node) {
  return {reduce(node.builder(), kKind, node.input(0), spatial_axes(node))};
}

Values global_lp_pool(OnnxNode& node) {
  Builder& b = node.builder();
  const auto p = static_cast<double>(node.integer("p", 2));
  const Term powers = Term(b, node.input(0))(Fn::Abs)(Fn::Pow, p);
  return {reduce(b, Kind::Sum, powers, spatial_axes(node))(Fn::Pow, 1 / p)};
}

Values lp_normalization(OnnxNode& node) {
  Builder& b = node.builder();
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) throw InvalidModel("p must be 1 or 2, not {}", p);
  const Term x(b, node.input(0));
  const Term norm = (p == 1 ? l1 : l2)(b, x, {node.axis("axis", node.rank(0), -1)});
  return {x / norm(Fn::Equal, 0.0).select(norm.number(1), norm)};
}

}  // namespace

OperatorTable reduction_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"GlobalAveragePool", global_pool<Kind::Mean>},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_pool<Kind::Max>},
      {"LpNormalization", lp_normalization},
      {"ReduceL1", over_axes<l1>},
      {"ReduceL2", over_axes<in_floats<l2>>},
      {"ReduceLogSum", over_axes<in_floats<log_sum>>},
      {"ReduceLogSumExp", over_axes<in_floats<log_sum_exp>>},
      {"ReduceMax", over_axes<plain<Kind::Max>>},
      {"ReduceMean", over_axes<plain<Kind::Mean>>},
      {"ReduceMin", over_axes<plain<Kind::Min>>},
      {"ReduceProd", over_axes<plain<Kind::Product>>},
      {"ReduceSum", over_axes<plain<Kind::Sum>>},
      {"ReduceSumSquare", over_axes<sum_square>},
  });
  return kTable;
}

}  // namespace ingot::importer
