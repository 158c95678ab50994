// Operators that find, rank and select elements.
#include "graph/ops/search.h"

#include <limits>

#include "graph/ops/indexing.h"
#include "graph/ops/movement.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

template <bool kLargest>
Values arg_extreme(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = node.input(0);
  const Shape& shape = b.shape(x);
  const int64_t axis = node.axis("axis", b.rank(x), 0);
  const bool takes_last = node.flag("select_last_index");
  ValueId y = b.add(ArgExtreme{axis, kLargest}, {takes_last ? reversed(b, x, axis) : x});
  if (takes_last) y = b.map(Fn::Sub, {size_term(b, shape[axis] - 1), y});
  if (node.flag("keepdims", true)) return {y};
  return {b.reshape(y, joined({head(shape, axis), tail(shape, axis + 1)}))};
}

Values hardmax(OnnxNode& node) {
  Builder& b = node.builder();
  ValueId x = node.input(0);
  const Shape& shape = node.shape(0);
  const bool flattens = node.opset() < 13;
  const int64_t axis = node.axis("axis", b.rank(x), flattens ? 1 : -1);
  if (flattens) x = b.reshape(x, joined({head(shape, axis), {element_count(tail(shape, axis))}}));
  // An empty axis has no maximum, so there must be no row to search then.
  Shape picks = b.shape(x);
  picks[axis] = min(picks[axis], 1);
  const ValueId rows = b.slice(unsqueeze(b, x, 0), 0, 0, picks[axis]);
  const ValueId first = b.reshape(b.add(ArgExtreme{axis + 1}, {rows}), picks);
  const ValueId y = b.add(Scatter{axis}, {filled(b, b.dtype(x), 0, b.shape(x)), first,
                                          filled(b, b.dtype(x), 1, b.shape(first))});
  return {b.reshape(y, shape)};
}

Values top_k(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = node.input(0);
  const int64_t last = b.rank(x) - 1;
  const int64_t axis = node.axis("axis", b.rank(x), -1);
  const TopK op{node.has("k") ? node.integer("k") : node.dim(1, kAnySize),
                node.flag("largest", true)};
  const ValueId indices = b.move_axis(b.add(op, {b.move_axis(x, axis, last)}), last, axis);
  return {b.add(GatherElements{axis}, {x, indices}), indices};
}

// A size that is the value of an I64 scalar, and at most `bound`.
Dim size_from(OnnxNode& node, ValueId count, const Dim& bound) {
  return node.builder().elements(count, node.symbols(), {0, bound.bounds().hi})[0];
}

// The coordinates [rank, count] of the true elements.
ValueId find_true(OnnxNode& node, ValueId mask) {
  Builder& b = node.builder();
  const Dim count = size_from(node, b.add(CountTrue{}, {mask}), element_count(b.shape(mask)));
  return b.add(FindTrue{count}, {mask});
}

Values non_zero(OnnxNode& node) {
  return {find_true(node, node.builder().cast(node.input(0), DType::Bool))};
}

Values compress(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = node.has("axis") ? node.moved_input(0) : flattened(b, node.moved_input(0));
  const int64_t axis = node.axis("axis", b.rank(x), 0);
  const ValueId mask = ranked_input(node, 1, 1, 1);
  const ValueId within = b.slice(mask, 0, 0, min(b.shape(mask)[0], b.shape(x)[axis]));
  return {b.add(Gather{axis}, {x, flattened(b, find_true(node, within))})};
}

Values unique(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = node.has("axis") ? node.input(0) : flattened(b, node.input(0));
  const int64_t axis = node.axis("axis", b.rank(x), 0);
  const ValueId slices = b.move_axis(x, axis, 0);
  const Dim& rows = b.shape(slices)[0];
  const Values found =
      b.add_node(Unique{node.flag("sorted", true)},
                 {b.reshape(slices, {rows, element_count(tail(b.shape(slices), 1))})});
  const Dim count = size_from(node, found[3], rows);
  const ValueId firsts = b.slice(found[1], 0, 0, count);
  return {b.add(Gather{axis}, {x, firsts}), firsts, found[0], b.slice(found[2], 0, 0, count)};
}

Values non_max_suppression(OnnxNode& node) {
  Builder& b = node.builder();
  const auto threshold = [&](int64_t index, double fallback) {
    return node.has_input(index) ? b.reshape(node.input(index), {})
                                 : b.scalar(DType::F32, fallback);
  };
  const ValueId boxes = ranked_input(node, 0, 3, 3);
  // Exporters write the largest integer for no limit, which must not enter sums of sizes.
  const Dim most =
      max(min(node.has_input(2) ? node.dim(2) : 0, std::numeric_limits<int32_t>::max()), 0);
  const ValueId kept =
      b.add(NonMaxSuppression{min(most, b.shape(boxes)[1]), node.flag("center_point_box")},
            {boxes, node.input(1), threshold(3, 0),
             threshold(4, -std::numeric_limits<double>::infinity())});
  const ValueId places =
      b.transpose(find_true(node, b.map(Fn::LessEqual, {b.scalar(DType::I32, 0), kept})), {1, 0});
  const ValueId numbers =
      b.add(Gather{}, {flattened(b, kept), b.add(FlatIndex{b.shape(kept)}, {places})});
  return {b.add(Concat{1}, {b.slice(places, 1, 0, 2),
                            b.reshape(b.cast(numbers, DType::I64), {b.shape(places)[0], 1})})};
}

}  // namespace

OperatorTable search_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"ArgMax", arg_extreme<true>},
      {"ArgMin", arg_extreme<false>},
      {"Compress", compress},
      {"Hardmax", hardmax},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"TopK", top_k},
      {"Unique", unique},
  });
  return kTable;
}

}  // namespace ingot::importer
