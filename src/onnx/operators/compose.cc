#include "onnx/operators/compose.h"

#include <algorithm>

#include "graph/ops/movement.h"
#include "graph/ops/products.h"
#include "graph/ops/rows.h"
#include "graph/ops/sources.h"

namespace ingot::importer {

Term size_term(Builder& b, const Dim& size) { return {b, b.dims({size}, {})}; }

Term iota(Builder& b, const Dim& length, int64_t trailing) {
  return {b, unsqueeze(b, b.add(Iota{length}, {}), 1, trailing)};
}

ValueId filled(Builder& b, DType dtype, double value, Shape shape) {
  return b.expand(b.scalar(dtype, value), std::move(shape));
}

ValueId concat(Builder& b, Values parts, int64_t axis) {
  const ValueId first = parts.at(0);
  // Exporters write an empty tensor of any rank as [0].
  std::erase_if(parts, [&](ValueId part) {
    return b.shape(part) == Shape{0} || (axis < b.rank(part) && b.shape(part)[axis] == 0);
  });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  return b.add(Concat{axis}, std::move(parts));
}

Values split_into(Builder& b, ValueId x, int64_t axis, const Shape& sizes) {
  Dim total;
  for (const Dim& size : sizes) total = total + size;
  x = split_axis(b, x, axis, {total});
  Values parts;
  Dim start;
  for (const Dim& size : sizes) {
    parts.push_back(b.slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

ValueId gather(Builder& b, ValueId x, ValueId indices, int64_t axis) {
  return b.add(Gather{axis}, {x, indices});
}

ValueId unsqueeze(Builder& b, ValueId x, int64_t axis, int64_t count) {
  Shape shape = b.shape(x);
  if (axis > std::ssize(shape) || count < 0) {
    throw InvalidModel("{} has the wrong rank", b.type(x));
  }
  shape.insert(shape.begin() + axis, count, 1);
  return b.reshape(x, std::move(shape));
}

ValueId merge_axes(Builder& b, ValueId x, int64_t first, int64_t last) {
  Shape shape = b.shape(x);
  if (last > std::ssize(shape)) throw InvalidModel("{} has too few axes", b.type(x));
  const Dim merged = element_count(std::span(shape).subspan(first, last - first));
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last), merged);
  return b.reshape(x, std::move(shape));
}

ValueId split_axis(Builder& b, ValueId x, int64_t axis, const Shape& sizes) {
  Inference({&b.type(x)}).require_axis(0, axis);
  Shape shape = b.shape(x);
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return b.reshape(x, std::move(shape));
}

ValueId transpose_matrices(Builder& b, ValueId x) {
  return b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2);
}

Term reduce(Builder& b, Reduce::Kind kind, ValueId x, Ints axes) {
  std::ranges::sort(axes);
  return {b, axes.empty() ? x : b.add(Reduce{kind, std::move(axes)}, {x})};
}

Term matmul(Builder& b, ValueId x, ValueId y) {
  if (b.rank(x) == 0 || b.rank(y) == 0) {
    throw InvalidModel("cannot multiply {} by {}: a scalar is not a matrix", b.type(x), b.type(y));
  }
  const bool is_row = b.rank(x) == 1;
  const bool is_column = b.rank(y) == 1;
  if (is_column) y = unsqueeze(b, y, 1);
  x = b.with_rank(x, std::max(b.rank(x), b.rank(y)));
  if (b.rank(y) > 2) y = b.with_rank(y, b.rank(x));
  const ValueId product = b.add(MatMul{}, {x, y});
  Shape shape = b.shape(product);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return {b, b.reshape(product, std::move(shape))};
}

Term softmax(Builder& b, ValueId x, bool log) {
  if (b.dtype(x) != DType::F64) return {b, b.add(Softmax{log}, {x})};
  const Ints row{b.rank(x) - 1};
  const Term shifted = Term(b, x) - reduce(b, Reduce::Kind::Max, x, row);
  const Term powers = shifted(Fn::Exp);
  const Term total = reduce(b, Reduce::Kind::Sum, powers, row);
  return log ? shifted - total(Fn::Log) : powers / total;
}

ValueId softmax_along(Builder& b, ValueId x, int64_t axis, bool flattens, bool log) {
  const int64_t rank = b.rank(x);
  if (flattens) return b.reshape(softmax(b, merge_axes(b, x, axis, rank), log), b.shape(x));
  return b.move_axis(softmax(b, b.move_axis(x, axis, rank - 1), log), rank - 1, axis);
}

Term normalize(Builder& b, ValueId x, int64_t first, float epsilon, bool centred) {
  Term rows(b, merge_axes(b, x, first, b.rank(x)));
  if (b.dtype(x) == DType::F64) {
    if (centred) rows = rows - reduce(b, Reduce::Kind::Mean, rows, {first});
    rows = rows / (reduce(b, Reduce::Kind::Mean, rows * rows, {first}) + epsilon)(Fn::Sqrt);
  } else {
    rows = {b, b.add(Normalize{epsilon, centred}, {rows})};
  }
  return {b, b.reshape(rows, b.shape(x))};
}

}  // namespace ingot::importer
