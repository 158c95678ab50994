// Operators that read and write by indices.
#include "graph/ops/indexing.h"

#include "graph/ops/movement.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/families.h"

namespace ingot::importer {
namespace {

Values gather_elements(OnnxNode& node) {
  const GatherElements op{node.axis("axis", node.rank(0), 0)};
  return {node.builder().add(op, {node.moved_input(0), node.input(1)})};
}

// How many axes of the data, from `first` on, the coordinates in input 1 address.
int64_t addressed_axes(const OnnxNode& node, int64_t first) {
  if (first < 0 || first >= node.rank(1)) {
    throw InvalidModel("the indices {} cannot have {} batch axes", to_string(node.shape(1)), first);
  }
  const int64_t count = node.shape(1).back().value();
  if (first + count > node.rank(0)) {
    throw InvalidModel("{} coordinates do not fit {}", count, to_string(node.shape(0)));
  }
  return count;
}

Values gather_nd(OnnxNode& node) {
  Builder& b = node.builder();
  const Shape& shape = node.shape(0);
  const int64_t batch_axes = node.integer("batch_dims", 0);
  const int64_t end = batch_axes + addressed_axes(node, batch_axes);
  const Shape extents = tail(head(shape, end), batch_axes);
  ValueId rows = b.add(FlatIndex{extents}, {node.input(1)});
  if (batch_axes > 0) {
    const Shape batch = head(shape, batch_axes);
    const ValueId item =
        split_axis(b, iota(b, element_count(batch), b.rank(rows) - batch_axes), 0, batch);
    rows = (size_term(b, element_count(extents)) * item) + rows;
  }
  return {gather(b, merge_axes(b, node.moved_input(0), 0, end), rows)};
}

Scatter scatter_along(const OnnxNode& node, int64_t axis) {
  constexpr std::array kKinds{Reduce::Kind::Sum, Reduce::Kind::Sum, Reduce::Kind::Product,
                              Reduce::Kind::Min, Reduce::Kind::Max};
  const size_t reduction = node.choice("reduction", {"none", "add", "mul", "min", "max"});
  return {axis, reduction != 0, kKinds[reduction]};
}

Values scatter_elements(OnnxNode& node) {
  const Scatter op = scatter_along(node, node.axis("axis", node.rank(0), 0));
  return {node.builder().add(op, node.inputs())};
}

Values scatter_nd(OnnxNode& node) {
  Builder& b = node.builder();
  const Shape& shape = node.shape(0);
  const int64_t end = addressed_axes(node, 0);
  const ValueId rows = b.add(FlatIndex{head(shape, end)}, {node.input(1)});
  const Dim count = element_count(b.shape(rows));
  const Dim width = element_count(tail(shape, end));
  const auto as_rows = [&](ValueId x, const Dim& height, const Dim& length) {
    return b.reshape(x, width == 1 ? Shape{height} : Shape{height, length});
  };
  const ValueId y = b.add(scatter_along(node, 0),
                          {as_rows(node.input(0), element_count(head(shape, end)), width),
                           as_rows(rows, count, 1), as_rows(node.input(2), count, width)});
  return {b.reshape(y, shape)};
}

Values tensor_scatter(OnnxNode& node) {
  Builder& b = node.builder();
  const int64_t rank = node.rank(0);
  const int64_t axis = node.axis("axis", rank, -2);
  const ValueId update = ranked_input(node, 1, rank, rank);
  Term indices = positions(b, b.shape(update)[axis], axis, rank);
  if (node.has_input(2)) {
    const ValueId starts =
        b.reshape(node.input(2), joined({{node.shape(0)[0]}, Shape(rank - 1, 1)}));
    indices = indices + starts;
  }
  if (node.choice("mode", {"linear", "circular"}) == 1) {
    indices = indices(Fn::Mod, size_term(b, node.shape(0)[axis]));
  }
  return {b.add(Scatter{axis}, {node.input(0), indices, update})};
}

Values reverse_sequence(OnnxNode& node) {
  Builder& b = node.builder();
  const ValueId x = ranked_input(node, 0, 2);
  const Shape& shape = b.shape(x);
  const int64_t time = node.axis("time_axis", 2, 0);
  const int64_t batch = node.axis("batch_axis", 2, 1);
  if (time == batch) throw InvalidModel("time_axis and batch_axis are both {}", time);
  const Term steps = positions(b, shape[time], time, 2);
  // As an index into one more than the steps, a length that is too long fails the run.
  const ValueId given = Term(b, b.reshape(node.input(1), {shape[batch], 1, 1}))(Fn::Max, 0.0);
  const Term lengths(b, b.move_axis(b.add(FlatIndex{{shape[time] + 1}}, {given}), 0, batch));
  const Term sources = (steps < lengths).select(lengths - 1 - steps, steps);
  const Shape strides{shape[1], 1};
  const Term rows = (sources * size_term(b, strides[time])) +
                    (positions(b, shape[batch], batch, 2) * size_term(b, strides[batch]));
  return {gather(b, merge_axes(b, x, 0, 2), rows)};
}

Values bit_cast(OnnxNode& node) {
  Builder& b = node.builder();
  const DType dtype = node.element_type("to");
  node.results_are_exact();
  const BitCast op{dtype == DType::Bool ? DType::U8 : dtype};
  return {b.cast(b.add(op, {node.exact_input(0)}), dtype)};
}

}  // namespace

OperatorTable indexing_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"BitCast", bit_cast},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  });
  return kTable;
}

}  // namespace ingot::importer
