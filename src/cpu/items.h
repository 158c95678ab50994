// The common form of a kernel: a loop over independent items, shared among threads.
#pragma once

#include <array>
#include <functional>

#include "core/checked.h"
#include "cpu/lower.h"
#include "cpu/split.h"

namespace ingot::cpu {

using ItemLoop = std::function<void(const Call& call, Range items, std::byte* scratch)>;

// `cycles_each` is a rough cost, which only decides how many tasks there are.
void emit_items(Lowering& l, Launch launch, const Dim& items, const Dim& cycles_each,
                ItemLoop loop);
// For work that is not worth splitting, or cannot be split.
inline void emit_single(Lowering& l, Launch launch, ItemLoop loop) {
  emit_items(l, std::move(launch), 1, 1, std::move(loop));
}

// The product of the dims from `first` up to `last`.
inline Dim size_between(const Shape& shape, int64_t first, int64_t last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

// As [the axes before, the axis, the axes after].
inline Operand around_axis(Lowering& l, const Operand& x, int64_t axis) {
  return l.reshaped(
      x, {size_between(x.shape, 0, axis), x.dim(axis), size_between(x.shape, axis + 1, x.rank())});
}

// Keeps the first `rank` axes, and merges the others into one.
inline Operand in_blocks(Lowering& l, const Operand& x, int64_t rank) {
  Shape shape(x.shape.begin(), x.shape.begin() + rank);
  shape.push_back(size_between(x.shape, rank, x.rank()));
  return l.reshaped(x, shape);
}

// Where element number `index` of a row-major walk over `dims` lies.
inline int64_t offset_of(int64_t index, std::span<const int64_t> dims,
                         std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = dims.size(); axis-- > 1;) {
    offset += index % dims[axis] * strides[axis];
    index /= dims[axis];
  }
  return dims.empty() ? 0 : offset + (index * strides[0]);
}

// The same, over the axes of `x` from `first` up to `last`.
inline int64_t offset_of(int64_t index, const TensorRef& x, int64_t first, int64_t last) {
  return offset_of(index, x.dims.subspan(first, last - first), x.strides.subspan(first));
}

// The i from 0 to `count` for which start + i * step lies in `bounds`.
inline Range steps_within(Range bounds, int64_t start, int64_t step, int64_t count) {
  const auto reaching = [&](int64_t position) {
    if (position <= start) return int64_t{0};
    if (step == 1) return std::min(position - start, count);
    return position - start > (count - 1) * step ? count : ceil_div(position - start, step);
  };
  const int64_t begin = reaching(bounds.begin);
  return {begin, std::max(begin, reaching(bounds.end))};
}

// The coordinates along a row-major walk, without dividing at each step.
class Odometer {
 public:
  Odometer(int64_t index, std::span<const int64_t> dims) : dims_(dims) {
    for (size_t axis = dims.size(); axis-- > 0; index /= dims[axis]) at_[axis] = index % dims[axis];
  }

  int64_t operator[](int64_t axis) const { return at_[axis]; }
  void advance() {
    for (int64_t axis = std::ssize(dims_) - 1; axis >= 0; --axis) {
      if (++at_[axis] < dims_[axis]) return;
      at_[axis] = 0;
    }
  }

 private:
  std::span<const int64_t> dims_;
  std::array<int64_t, kMaxRank> at_{};
};

// Calls `visit(row, columns)` for the pieces of rows that a range of a row-major walk covers.
template <class Visit>
void for_each_row(Range items, int64_t row_length, const Visit& visit) {
  int64_t row = items.begin / row_length;
  int64_t column = items.begin % row_length;
  for (int64_t left = items.size(); left > 0; column = 0) {
    const int64_t count = std::min(left, row_length - column);
    visit(row++, Range{column, column + count});
    left -= count;
  }
}

}  // namespace ingot::cpu
