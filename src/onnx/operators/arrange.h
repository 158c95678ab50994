// Arranges the tensors and shapes of the operators that index, sample and multiply in panels.
#pragma once

#include "graph/panels.h"
#include "onnx/node.h"
#include "onnx/operators/compose.h"

namespace ingot::importer {

// 0 to `length` - 1 along `axis`, in a tensor of this rank whose other sizes are 1.
Term positions(Builder& b, const Dim& length, int64_t axis, int64_t rank);
ValueId flattened(Builder& b, ValueId x);
ValueId reversed(Builder& b, ValueId x, int64_t axis);
// A vector [channels], shaped to broadcast over [batch, channels, ...] of this rank.
ValueId per_channel(Builder& b, ValueId values, int64_t rank);

// The sizes before `axis`, and those from it on.
Shape head(const Shape& shape, int64_t axis);
Shape tail(const Shape& shape, int64_t axis);
Shape joined(std::initializer_list<Shape> parts);

// The input, if its rank is within the bounds. Throws InvalidModel otherwise.
ValueId ranked_input(const OnnxNode& node, int64_t index, int64_t least, int64_t most = kMaxRank);

}  // namespace ingot::importer
