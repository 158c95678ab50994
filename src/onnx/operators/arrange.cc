#include "onnx/operators/arrange.h"

#include "graph/ops/movement.h"
#include "graph/ops/products.h"

namespace ingot::importer {

Term positions(Builder& b, const Dim& length, int64_t axis, int64_t rank) {
  return {b, b.with_rank(iota(b, length, rank - 1 - axis), rank)};
}

ValueId flattened(Builder& b, ValueId x) { return b.reshape(x, {element_count(b.shape(x))}); }

ValueId reversed(Builder& b, ValueId x, int64_t axis) {
  const Dim& size = b.shape(x)[axis];
  return b.slice(x, axis, size - 1, size, -1);
}

ValueId zero_extended(Builder& b, ValueId x, int64_t axis, const Dim& size) {
  Shape rest = b.shape(x);
  rest[axis] = size - rest[axis];
  return rest[axis] == 0 ? x : b.add(Concat{axis}, {x, filled(b, b.dtype(x), 0, rest)});
}

ValueId in_panels(Builder& b, ValueId matrices) {
  const Shape& shape = b.shape(matrices);
  const Dim panels = ceil_div(shape[2], kPanelWidth);
  const ValueId whole = zero_extended(b, matrices, 2, panels * kPanelWidth);
  return b.transpose(b.reshape(whole, {shape[0], shape[1], panels, kPanelWidth}), {0, 2, 1, 3});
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
  for (const Shape& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

ValueId ranked_input(const OnnxNode& node, int64_t index, int64_t least, int64_t most) {
  const ValueId x = node.input(index);
  std::vector<const TensorType*> types(index + 1, &node.builder().type(x));
  Inference(std::move(types)).require_rank(index, least, most);
  return x;
}

}  // namespace ingot::importer
