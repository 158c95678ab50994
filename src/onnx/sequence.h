// Operations on items that hold any number of tensors.
#pragma once

#include "onnx/item.h"
#include "onnx/region.h"

namespace ingot::importer {

// The rank of a packed item that holds the tensors of two others.
int64_t common_rank(int64_t a, int64_t b);

// The same item in the packed form.
Item packed(Builder& b, const Item& item);

// The same packed sequence, with what is known of it: that all its tensors have this shape.
Item with_one_shape(Builder& b, Item sequence, const Shape& shape);

Dim length_of(const Builder& b, const Item& sequence);
// Positions count from the front. One out of range fails the import or the run.
Item tensor_at(Region& region, const Item& sequence, const Dim& position);
// The same of a packed sequence of one rank, for one that is known to start at `offset`.
ValueId tensor_from(Region& region, const Item& sequence, const Dim& position, const Dim& offset);
// The sequence with the tensors of `inserted` in place of the `erased` tensors from `position` on.
Item spliced(Region& region, const Item& sequence, const Dim& position, int64_t erased,
             const Item& inserted);

}  // namespace ingot::importer
