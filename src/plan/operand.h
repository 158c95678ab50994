#pragma once

#include <cstdint>
#include <optional>

#include "core/shape.h"
#include "graph/ops/views.h"

namespace ingot {

// A tensor as a strided window on a buffer. Strides and offset count elements.
struct Operand {
  uint32_t buffer = 0;
  DType dtype = DType::F32;
  Shape shape;
  Shape strides;
  Dim offset;

  int64_t rank() const { return std::ssize(shape); }
  // A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }

  // Whether both are known to name the same elements in the same order.
  bool operator==(const Operand& other) const;

  bool is_dense() const;
  // Neighbours along the last axis are neighbours in memory.
  bool has_dense_rows() const;

  // None if strides cannot express it.
  std::optional<Operand> reshaped(const Shape& to) const;
  // As [rows, last axis]. None if the rows are not dense or not evenly spaced.
  std::optional<Operand> as_rows() const;
  Operand transposed(const Ints& permutation) const;
  Operand sliced(const Slice& slice) const;
  Operand sliced(int64_t axis, const Dim& start, const Dim& size) const;
  // `to` has this rank, unless that is 0.
  Operand expanded(const Shape& to) const;
};

}  // namespace ingot
