// Operators that take tensors apart and join them.
#include <algorithm>

#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

// Counts a negative index from the end, and keeps the result from `least` to `most`.
Dim clamped(const Dim& index, const Dim& size, const Dim& least, const Dim& most) {
  const Interval range = index.bounds();
  if (range.lo >= kFar) return most;
  if (range.hi <= -kFar) return min(least, most);
  if (range.lo >= 0) return min(index, most);
  if (range.hi < 0) return min(max(index + size, least), most);
  const Dim near = index.as_symbol() != nullptr ? min(max(index, -kFar), kFar) : index;
  return min(max(near + (is_less(near, 0) * size), least), most);
}

ValueId slice_axis(Builder& b, ValueId x, int64_t axis, const Dim& start, const Dim& end,
                   int64_t step) {
  if (step == 0) throw InvalidModel("a step cannot be 0");
  step = std::clamp(step, -kFar, kFar);
  const Dim size = b.shape(x)[axis];
  const Dim last = step > 0 ? size : size - 1;
  const Dim from = clamped(start, size, 0, last);
  const Dim to = clamped(end, size, step > 0 ? 0 : -1, last);
  const Dim span = step > 0 ? to - from : from - to;
  const bool is_ordered = step > 0 ? always_at_most(from, to) : always_at_most(to, from);
  const Dim count = ceil_div(is_ordered ? span : max(span, 0), std::abs(step));
  return b.slice(x, axis, from, count, always_at_most(count, 1) ? 1 : step);
}

// Starts or ends. A loop may cut them from a table of offsets, which leaves their number open. It
// is then that of the axes, or else one, and each run checks.
Shape bounds_input(const OnnxNode& node, int64_t index) {
  if (is_constant(node.shape(index))) return node.dims(index);
  Region& region = node.scope().region();
  const auto names = region.deciding_inputs(node.input(index));
  if (names && !names->empty()) return node.dims(index);
  const int64_t count = node.has_input(3) ? element_count(node.shape(3)).value() : 1;
  return region.sizes(node.builder().reshape(node.input(index), {count}), kAnyInteger);
}

Values slice(OnnxNode& node) {
  const bool has_inputs = node.opset() >= 10;
  const Shape starts = has_inputs ? bounds_input(node, 1) : to_shape(node.integers("starts"));
  const Shape ends = has_inputs ? bounds_input(node, 2) : to_shape(node.integers("ends"));
  const Ints axes = resolve_axes(
      node.integers_or_input("axes", 3).value_or(identity_permutation(std::ssize(starts))),
      node.rank(0));
  const Ints steps = node.has_input(4) ? node.constant_ints(4) : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != axes.size()) {
    throw InvalidModel("the starts, ends, axes and steps differ in length");
  }
  ValueId x = node.moved_input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(node.builder(), x, axes[i], starts[i], ends[i], steps[i]);
  }
  return {x};
}

Shape split_sizes(const OnnxNode& node, const Dim& total) {
  if (node.has("split")) return to_shape(node.integers("split"));
  if (node.has_input(1) && node.shape(1) != Shape{0}) return node.dims(1, kAnySize);
  const int64_t count = node.output_count();
  if (count == 0 || node.integer("num_outputs", count) != count) {
    throw InvalidModel("num_outputs differs from the number of outputs, {}", count);
  }
  if (!node.has("num_outputs")) return Shape(count, floor_div(total, count));
  const Dim most = ceil_div(total, count);
  Shape sizes(count, most);
  sizes.back() = total - (most * (count - 1));
  return sizes;
}

Values split(OnnxNode& node) {
  const int64_t axis = node.axis("axis", node.rank(0), 0);
  const Shape sizes = split_sizes(node, node.shape(0)[axis]);
  if (std::ssize(sizes) != node.output_count()) {
    throw InvalidModel("{} sizes do not fit {} outputs", sizes.size(), node.output_count());
  }
  return split_into(node.builder(), node.moved_input(0), axis, sizes);
}

Values concat_inputs(OnnxNode& node) {
  Builder& b = node.builder();
  Values parts{node.moved_input(0)};
  int64_t rank = node.rank(0);
  bool is_mixed = false;
  for (int64_t i = 1; i < node.input_count(); ++i) {
    parts.push_back(node.moved_input(i));
    rank = std::max(rank, node.rank(i));
    is_mixed = is_mixed || b.dtype(parts[i]) != b.dtype(parts[0]);
  }
  return {concat(b, is_mixed ? node.inputs() : parts, node.axis("axis", rank))};
}

Values gather_input(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = node.moved_input(0);
  const int64_t axis = node.axis("axis", node.rank(0), 0);
  const std::optional<Shape> indices = b.known_elements(node.input(1));
  if (!indices || indices->size() != 1 || !indices->at(0).is_constant()) {
    return {gather(b, x, node.input(1), axis)};
  }
  // One known index is a view, which costs nothing in a run.
  const int64_t index = indices->at(0).value();
  const Dim start = index < 0 ? node.shape(0)[axis] + index : index;
  return {split_axis(b, b.slice(x, axis, start, 1), axis, node.shape(1))};
}

Values trilu(OnnxNode& node) {
  Builder& b = node.builder();
  node.require_rank(0, 2);
  const Term x(b, node.moved_input(0));
  const Term above = iota(b, b.type(x).dim(-1)) - iota(b, b.type(x).dim(-2), 1);
  const Term k(b, node.has_input(1) ? b.reshape(node.input(1), {}) : above.number(0));
  return {(node.flag("upper", true) ? k <= above : above <= k).select(x, x.number(0))};
}

}  // namespace

OperatorTable slicing_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Concat", concat_inputs},
      {"Gather", gather_input},
      {"Slice", slice},
      {"Split", split},
      {"Trilu", trilu},
  });
  return kTable;
}

}  // namespace ingot::importer
