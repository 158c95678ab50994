// Sequences and optionals.
#include "graph/ops/indexing.h"
#include "graph/ops/numeric.h"
#include "graph/ops/views.h"
#include "onnx/control_flow.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/sequence.h"

namespace ingot::importer {
namespace {

Item list_of(DType dtype, Values tensors) {
  return {dtype, std::move(tensors), Item::Form::List, true};
}

const Item& sequence_input(const OnnxNode& node) {
  if (!node.item(0).is_sequence) throw InvalidModel("input 0 must be a sequence");
  return node.item(0);
}

// From the front. If the input is absent, `from_end` is added to the length.
Dim position_input(const OnnxNode& node, int64_t index, int64_t from_end) {
  const Dim length = length_of(node.builder(), sequence_input(node));
  if (!node.has_input(index)) return length + from_end;
  const Dim position = node.dim(index);
  return position + (is_less(position, 0) * length);
}

ValueId member(const OnnxNode& node, int64_t index) {
  if (node.dtype(index) != node.dtype(0)) {
    throw InvalidModel("a sequence of {} cannot hold {}", node.dtype(0), node.dtype(index));
  }
  return node.exact_input(index);
}

Items empty(OnnxNode& node) { return {list_of(node.element_type("dtype", DType::F32), {})}; }

Items construct(OnnxNode& node) {
  Values tensors;
  for (int64_t i = 0; i < node.input_count(); ++i) tensors.push_back(member(node, i));
  return {list_of(node.dtype(0), tensors)};
}

Values length(OnnxNode& node) {
  return {size_term(node.builder(), length_of(node.builder(), sequence_input(node)))};
}

Items at(OnnxNode& node) {
  return {tensor_at(node.scope().region(), node.item(0), position_input(node, 1, -1))};
}

Items insert(OnnxNode& node) {
  const Dim position = position_input(node, 2, 0);
  return {spliced(node.scope().region(), node.item(0), position, 0,
                  list_of(node.dtype(0), {member(node, 1)}))};
}

Items erase(OnnxNode& node) {
  return {spliced(node.scope().region(), node.item(0), position_input(node, 1, -1), 1,
                  list_of(node.dtype(0), {}))};
}

// The pieces of x along an axis, given all their elements. `sizes` is I64 [pieces, 1], or has no
// column if they lose the axis.
Item sequence_of_pieces(Builder& b, ValueId x, int64_t axis, ValueId sizes, ValueId elements) {
  Values columns;
  for (int64_t a = 0; a < b.rank(x); ++a) {
    columns.push_back(a == axis ? sizes
                                : b.expand(size_term(b, b.shape(x)[a]), {b.shape(sizes)[0], 1}));
  }
  const ValueId shapes = concat(b, columns, 1);
  return {.dtype = b.dtype(x),
          .values = {elements, shapes},
          .form = Item::Form::Packed,
          .is_sequence = true,
          .rank = b.shape(shapes)[1].value()};
}

// Pieces of `chunk` along the axis, of which the last may be smaller, however many there are.
Item split_evenly(Builder& b, ValueId x, int64_t axis, const Dim& chunk, bool keeps_axis) {
  const Dim total = b.shape(x)[axis];
  const Dim whole = floor_div(total, chunk);
  const Dim count = ceil_div(total, chunk);
  const ValueId head = split_axis(b, b.slice(x, axis, 0, whole * chunk), axis, {whole, chunk});
  const ValueId tail = b.slice(x, axis, whole * chunk, total - (whole * chunk));
  const Term left = size_term(b, total) - (iota(b, count, 1) * size_term(b, chunk));
  const ValueId sizes = chunk == 1 ? filled(b, DType::I64, 1, {count, keeps_axis ? 1 : 0})
                                   : left(Fn::Min, size_term(b, chunk));
  return sequence_of_pieces(
      b, x, axis, sizes,
      concat(b, {flattened(b, b.move_axis(head, axis, 0)), flattened(b, tail)}, 0));
}

// The same for a vector of sizes whose length is open.
Item split_unevenly(Region& region, ValueId x, int64_t axis, const Term& sizes) {
  Builder& b = region.builder();
  const Shape shape = b.shape(x);
  const Dim& total = shape[axis];
  const ValueId terms = concat(b, {unsqueeze(b, sizes, 0), unsqueeze(b, sizes(Fn::Abs), 0)}, 0);
  const Shape sums = region.sizes(reduce(b, Reduce::Kind::Sum, terms, {1}), kAnyInteger);
  Inference in({});
  for (const Dim& sum : sums) {
    in.require_equal(sum, total, "the sum of the pieces' sizes and the size of the axis");
  }
  region.require_all(in);

  // PyTorch takes a tensor apart with a vector of ones.
  const bool repeats = b.graph().made_by<Expand>(sizes) != nullptr;
  if (repeats && b.known_elements(b.graph().producer(sizes)->inputs[0]) == Shape{1})
    return split_evenly(b, x, axis, 1, true);

  // A place along the axis is in the piece after all those that have ended. With the sum in place
  // of the total, this waits for the check.
  const Term ends(b, b.add(Cumulate{}, {sizes}));
  const ValueId marks = b.add(
      Scatter{.combines = true},
      {filled(b, DType::I64, 0, {sums[1] + 1}), ends, filled(b, DType::I64, 1, b.shape(sizes))});
  // Each piece has its part of every outer row, one after another.
  const Dim outer = element_count(head(shape, axis));
  const Term place = iota(b, outer * total);
  const ValueId piece = gather(b, b.add(Cumulate{}, {marks}), place / size_term(b, outer));
  const Term size(b, gather(b, sizes, piece));
  const Term start = Term(b, gather(b, ends, piece)) - size;
  const Term inside = place - (start * size_term(b, outer));
  const Term source = (inside / size * size_term(b, total)) + start + inside(Fn::Mod, size);
  return sequence_of_pieces(b, x, axis, unsqueeze(b, sizes, 1),
                            flattened(b, gather(b, merge_axes(b, x, 0, axis + 1), source)));
}

Items split_to_sequence(OnnxNode& node) {
  constexpr int64_t kLongestList = 1024;
  Builder& b = node.builder();
  const int64_t axis = node.axis("axis", node.rank(0), 0);
  // The standard ignores keepdims beside a split. PyTorch's unbind gives both, and ONNX Runtime
  // obeys.
  const bool unbinds =
      !node.has_input(1) || (node.rank(1) == 0 && b.known_elements(node.input(1)) == Shape{1});
  const bool keeps_axis = !unbinds || node.flag("keepdims", true);
  const Shape& shape = node.shape(0);
  Shape sizes;
  if (node.has_input(1) && node.rank(1) != 0) {
    if (!is_constant(node.shape(1))) {
      const Term open(b, b.cast(flattened(b, node.input(1)), DType::I64));
      return {split_unevenly(node.scope().region(), node.exact_input(0), axis, open)};
    }
    sizes = node.dims(1, kAnySize);
  } else {
    const Dim chunk = node.has_input(1) ? node.dim(1, {1, kUnbounded}) : 1;
    if (chunk.bounds().hi < 1) throw InvalidModel("cannot split into pieces of {}", chunk);
    const std::optional<int64_t> count = ceil_div(shape[axis], chunk).known();
    if (!count || *count > kLongestList) {
      return {split_evenly(b, node.exact_input(0), axis, chunk, keeps_axis)};
    }
    for (int64_t i = 0; i < *count; ++i) sizes.push_back(min(chunk, shape[axis] - (chunk * i)));
  }
  Values pieces = split_into(b, node.exact_input(0), axis, sizes);
  if (!keeps_axis) {
    for (ValueId& piece : pieces) piece = split_axis(b, piece, axis, {});
  }
  return {list_of(node.dtype(0), pieces)};
}

Items concat_from_sequence(OnnxNode& node) {
  Builder& b = node.builder();
  Region& region = node.scope().region();
  const Item& sequence = sequence_input(node);
  const Item first = tensor_at(region, sequence, 0);
  Shape shape = b.shape(first.values[0]);
  const bool stacks = node.flag("new_axis");
  const int64_t axis = node.axis("axis", std::ssize(shape) + (stacks ? 1 : 0));
  if (sequence.form == Item::Form::List) {
    Values parts;
    for (const ValueId tensor : sequence.values) {
      parts.push_back(unsqueeze(b, b.cast(tensor, sequence.dtype), axis, stacks ? 1 : 0));
    }
    return {tensor_item(b, concat(b, parts, axis))};
  }
  if (stacks) {
    shape.insert(shape.begin(), length_of(b, sequence));
    return {tensor_item(b, b.move_axis(b.reshape(sequence.values[0], shape), 0, axis))};
  }
  if (axis == 0) {
    const ValueId rows = reduce(b, Reduce::Kind::Sum, b.slice(sequence.values[1], 1, 0, 1), {0});
    shape[0] = region.sizes(rows, kAnySize)[0];
    return {tensor_item(b, b.reshape(sequence.values[0], shape))};
  }
  const auto take_next = [&](Scope& scope, ValueId iteration, const Items& carried) {
    Region& inner = scope.region();
    Builder& body = inner.builder();
    const Item all = sequence.mapped([&](ValueId part) { return inner.capture(part, region); });
    const Shape place = inner.sizes(
        concat(body, {body.reshape(iteration, {1}), carried[0].values[0]}, 0), kAnySize);
    const ValueId next = tensor_from(inner, all, place[0], place[1]);
    const ValueId offset = body.dims({place[1] + element_count(body.shape(next))}, {1});
    return Iteration{.go_on = body.scalar(DType::Bool, 1),
                     .carried = {tensor_item(body, offset)},
                     .joined = {tensor_item(body, body.move_axis(next, axis, 0))}};
  };
  const Items results =
      repeat(node.scope(), size_term(b, length_of(b, sequence)), b.scalar(DType::Bool, 1),
             {tensor_item(b, b.dims({0}, {1}))}, take_next);
  const ValueId whole = tensor_of(results[1]);
  shape.erase(shape.begin() + axis);
  shape.insert(shape.begin(), b.shape(whole)[0]);
  return {tensor_item(b, b.move_axis(b.reshape(whole, shape), 0, axis))};
}

Items optional(OnnxNode& node) {
  Item item;
  if (node.has_input(0)) {
    item = node.item(0);
  } else {
    const TypeDef& type = node.type("type");
    if (!type.dtype) throw Unsupported("an optional {} is not supported", type.text);
    item = {*type.dtype, {}, Item::Form::List, type.is_sequence};
  }
  item.present = node.builder().scalar(DType::Bool, node.has_input(0) ? 1 : 0);
  return {item};
}

Values has_element(OnnxNode& node) {
  if (node.has_input(0) && node.item(0).present) return {*node.item(0).present};
  return {node.builder().scalar(DType::Bool, node.has_input(0) ? 1 : 0)};
}

Items get_element(OnnxNode& node) {
  Item item = node.item(0);
  Region& region = node.scope().region();
  if (item.present) require_side(region, *item.present, true, "an optional is empty");
  item.present.reset();
  return {item.is_sequence ? item : tensor_at(region, item, 0)};
}

}  // namespace

OperatorTable sequence_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {.name = "ConcatFromSequence", .import_items = concat_from_sequence},
      {.name = "Optional", .import_items = optional},
      {.name = "OptionalGetElement", .import_items = get_element},
      {.name = "OptionalHasElement", .import = has_element},
      {.name = "SequenceAt", .import_items = at},
      {.name = "SequenceConstruct", .import_items = construct},
      {.name = "SequenceEmpty", .import_items = empty},
      {.name = "SequenceErase", .import_items = erase},
      {.name = "SequenceInsert", .import_items = insert},
      {.name = "SequenceLength", .import = length},
      {.name = "SplitToSequence", .import_items = split_to_sequence},
  });
  return kTable;
}

}  // namespace ingot::importer
