#include "onnx/operators/arrange.h"

namespace ingot::importer {

Term positions(Builder& b, const Dim& length, int64_t axis, int64_t rank) {
  return {b, b.with_rank(iota(b, length, rank - 1 - axis), rank)};
}

ValueId flattened(Builder& b, ValueId x) { return b.reshape(x, {element_count(b.shape(x))}); }

ValueId reversed(Builder& b, ValueId x, int64_t axis) {
  const Dim& size = b.shape(x)[axis];
  return b.slice(x, axis, size - 1, size, -1);
}

ValueId per_channel(Builder& b, ValueId values, int64_t rank) {
  Shape shape(rank, 1);
  shape.at(1) = element_count(b.shape(values));
  return b.reshape(values, shape);
}

Shape head(const Shape& shape, int64_t axis) { return {shape.begin(), shape.begin() + axis}; }

Shape tail(const Shape& shape, int64_t axis) { return {shape.begin() + axis, shape.end()}; }

Shape joined(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& part : parts) all.append_range(part);
  return all;
}

ValueId ranked_input(const OnnxNode& node, int64_t index, int64_t least, int64_t most) {
  node.require_rank(index, least, most);
  return node.input(index);
}

}  // namespace ingot::importer
