#include "onnx/sequence.h"

#include "graph/ops/numeric.h"
#include "onnx/node.h"
#include "onnx/operators/compose.h"

namespace ingot::importer {
namespace {

// A table of shapes with -1s after them, up to `width` columns.
ValueId with_width(Builder& b, ValueId shapes, const Dim& width) {
  const Shape& size = b.shape(shapes);
  if (size[1] == width) return shapes;
  return concat(b, {shapes, filled(b, DType::I64, -1, {size[0], width - size[1]})}, 1);
}

// How many elements the tensors before `position` have.
Dim offset_of(Region& region, const Item& sequence, const Dim& position) {
  Builder& b = region.builder();
  if (position == 0) return 0;
  if (position == length_of(b, sequence)) return b.shape(sequence.values[0])[0];
  const Values offsets = region.hoisted({sequence.values[1]}, [](Builder& outer, const Values& in) {
    const ValueId counts = reduce(outer, Reduce::Kind::Product, outer.map(Fn::Abs, {in[0]}), {1});
    return Values{
        concat(outer, {filled(outer, DType::I64, 0, {1, 1}), outer.add(Cumulate{}, {counts})}, 0)};
  });
  return region.sizes(b.slice(offsets[0], 0, position, 1), kAnySize)[0];
}

// A loop that reads a list by its iteration packs it once.
Item packed_outside(Region& region, const Item& sequence) {
  Item all = sequence;
  all.values = region.hoisted(sequence.values, [&](Builder& outer, const Values& values) {
    all.values = values;
    all = packed(outer, all);
    return all.values;
  });
  return all;
}

void require_position(Region& region, const Item& sequence, const Dim& position, int64_t count) {
  constexpr std::string_view kWhat = "a position is outside its sequence";
  Inference in({});
  in.require_at_most(0, position, kWhat);
  in.require_at_most(position + count, length_of(region.builder(), sequence), kWhat);
  region.require_all(in);
}

}  // namespace

int64_t common_rank(int64_t a, int64_t b) {
  if (a == kNoTensors || b == kNoTensors) return a == kNoTensors ? b : a;
  return a == b ? a : kMixedRanks;
}

Item packed(Builder& b, const Item& item) {
  if (item.form == Item::Form::Packed) return item;
  Item result = item;
  result.form = Item::Form::Packed;
  Values elements{b.constant(Tensor(item.dtype, {0}))};
  int64_t width = 0;
  for (const ValueId tensor : item.values) {
    elements.push_back(b.reshape(b.cast(tensor, item.dtype), {element_count(b.shape(tensor))}));
    width = std::max(width, b.rank(tensor));
    result.rank = common_rank(result.rank, b.rank(tensor));
  }
  Shape table;
  for (const ValueId tensor : item.values) {
    table.append_range(b.shape(tensor));
    table.insert(table.end(), width - b.rank(tensor), -1);
  }
  result.values = {concat(b, elements, 0), b.dims(table, {std::ssize(item.values), width})};
  return result;
}

Item with_one_shape(Builder& b, Item sequence, const Shape& shape) {
  const Dim length = length_of(b, sequence);
  sequence.values = {b.reshape(sequence.values[0], {length * element_count(shape)}),
                     b.expand(b.dims(shape, {sequence.rank}), {length, sequence.rank})};
  return sequence;
}

Dim length_of(const Builder& b, const Item& sequence) {
  if (sequence.form == Item::Form::Packed) return b.shape(sequence.values[1])[0];
  return sequence.values.size();
}

Item tensor_at(Region& region, const Item& sequence, const Dim& position) {
  require_position(region, sequence, position, 1);
  if (sequence.form != Item::Form::Packed && position.is_constant()) {
    return {sequence.dtype, {sequence.values[position.value()]}};
  }
  const Item all = packed_outside(region, sequence);
  if (all.rank == kMixedRanks) {
    throw Unsupported("the rank of a tensor in a sequence must be known when compiling");
  }
  if (all.rank == kNoTensors) throw InvalidModel("the sequence is empty");
  return {all.dtype, {tensor_from(region, all, position, offset_of(region, all, position))}};
}

ValueId tensor_from(Region& region, const Item& sequence, const Dim& position, const Dim& offset) {
  Builder& b = region.builder();
  const ValueId row = b.reshape(b.slice(sequence.values[1], 0, position, 1), {sequence.rank});
  Shape shape = region.sizes(row, kAnySize);
  for (int64_t axis = 0; axis < sequence.rank; ++axis) {
    shape[axis] = region.common_size(sequence.values[1], axis).value_or(shape[axis]);
  }
  return b.reshape(b.slice(sequence.values[0], 0, offset, element_count(shape)), shape);
}

Item spliced(Region& region, const Item& sequence, const Dim& position, int64_t erased,
             const Item& inserted) {
  Builder& b = region.builder();
  require_position(region, sequence, position, erased);
  if (sequence.form == Item::Form::List && inserted.form == sequence.form &&
      position.is_constant()) {
    Item result = sequence;
    const auto first = result.values.begin() + position.value();
    result.values.insert(result.values.erase(first, first + erased), inserted.values.begin(),
                         inserted.values.end());
    return result;
  }
  Item all = packed(b, sequence);
  const Item added = packed(b, inserted);
  const auto splice = [&](ValueId whole, const Dim& from, const Dim& to, ValueId middle) {
    const ValueId tail = b.slice(whole, 0, to, b.shape(whole)[0] - to);
    return concat(b, {b.slice(whole, 0, 0, from), middle, tail}, 0);
  };
  const Dim from = offset_of(region, all, position);
  const Dim to = erased == 0 ? from : offset_of(region, all, position + erased);
  const Dim width = max(b.shape(all.values[1])[1], b.shape(added.values[1])[1]);
  all.values = {splice(all.values[0], from, to, added.values[0]),
                splice(with_width(b, all.values[1], width), position, position + erased,
                       with_width(b, added.values[1], width))};
  all.rank = common_rank(all.rank, added.rank);
  return all;
}

}  // namespace ingot::importer
