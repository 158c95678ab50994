#include "graph/panels.h"

#include "graph/ops/movement.h"
#include "graph/ops/products.h"

namespace ingot {

ValueId zero_extended(Builder& b, ValueId x, int64_t axis, const Dim& size) {
  Shape rest = b.shape(x);
  rest[axis] = size - rest[axis];
  if (rest[axis] == 0) return x;
  return b.add(Concat{axis}, {x, b.expand(b.scalar(b.dtype(x), 0), rest)});
}

ValueId in_panels(Builder& b, ValueId matrices) {
  const Shape& shape = b.shape(matrices);
  const Dim panels = ceil_div(shape[2], kPanelWidth);
  const ValueId whole = zero_extended(b, matrices, 2, panels * kPanelWidth);
  return b.transpose(b.reshape(whole, {shape[0], shape[1], panels, kPanelWidth}), {0, 2, 1, 3});
}

}  // namespace ingot
