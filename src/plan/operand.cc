#include "plan/operand.h"

namespace ingot {
namespace {

// Neighbouring axes that one stride walks through.
struct Run {
  Dim size;
  Dim stride;
};

// From the last axis to the first.
std::vector<Run> runs_of(const Operand& operand) {
  std::vector<Run> runs;
  for (int64_t axis = operand.rank() - 1; axis >= 0; --axis) {
    const Dim& size = operand.shape[axis];
    if (size == 1) continue;
    if (!runs.empty() && operand.strides[axis] == runs.back().size * runs.back().stride) {
      runs.back().size = runs.back().size * size;
    } else {
      runs.push_back({size, operand.strides[axis]});
    }
  }
  if (runs.empty()) runs.push_back({1, 1});
  return runs;
}

}  // namespace

bool Operand::operator==(const Operand& other) const {
  if (buffer != other.buffer || offset != other.offset || shape != other.shape) return false;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool Operand::is_dense() const {
  const std::vector<Run> runs = runs_of(*this);
  return runs.size() == 1 && runs[0].stride == 1;
}

bool Operand::has_dense_rows() const {
  return shape.empty() || shape.back() == 1 || strides.back() == 1;
}

std::optional<Operand> Operand::reshaped(const Shape& to) const {
  if (to == shape) return *this;
  const std::vector<Run> runs = runs_of(*this);
  Operand result{buffer, dtype, to, Shape(to.size()), offset};
  size_t run = 0;
  Dim covered = 1;
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    result.strides[axis] = covered * runs[run].stride;
    covered = covered * to[axis];
    // The element counts agree, so the outermost run needs no proof that it fits.
    if (run + 1 < runs.size() && covered == runs[run].size) {
      ++run;
      covered = 1;
    }
  }
  if (run + 1 < runs.size()) return std::nullopt;
  return result;
}

std::optional<Operand> Operand::as_rows() const {
  if (shape.empty()) return reshaped({1, 1});
  if (!has_dense_rows()) return std::nullopt;
  return reshaped({element_count(std::span(shape).first(rank() - 1)), shape.back()});
}

Operand Operand::transposed(const Ints& permutation) const {
  return {buffer, dtype, permuted(shape, permutation), permuted(strides, permutation), offset};
}

Operand Operand::sliced(const Slice& slice) const {
  Operand result{buffer, dtype, slice.sizes, strides, offset};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    result.offset = result.offset + (slice.starts[axis] * strides[axis]);
    if (slice.sizes[axis] != 1) result.strides[axis] = strides[axis] * slice.steps[axis];
  }
  return result;
}

Operand Operand::sliced(int64_t axis, const Dim& start, const Dim& size) const {
  Operand result = *this;
  result.shape[axis] = size;
  result.offset = offset + (start * strides[axis]);
  return result;
}

Operand Operand::expanded(const Shape& to) const {
  Operand result{buffer, dtype, to, Shape(to.size(), 0), offset};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const bool is_kept = shape[axis] == to[axis];
    result.strides[axis] = is_kept ? strides[axis] : strides[axis] * is_less(1, shape[axis]);
  }
  return result;
}

}  // namespace ingot
