#include "runtime/state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/checked.h"

namespace ingot {

void State::make_dense() {
  if (axis_ != kDense) make_room(axis_, dims_[axis_]);
  axis_ = kDense;
}

void State::set(const TensorView& tensor) {
  const std::span<const std::byte> bytes = checked_bytes("state", tensor);
  if (current_.data() == nullptr || std::ssize(bytes) > current_.capacity()) {
    current_ = AlignedBuffer(std::max(std::ssize(bytes), reserved_));
  }
  if (!bytes.empty()) std::memmove(current_.data(), bytes.data(), bytes.size());
  if (tensor.dims.data() != dims_.data()) dims_.assign(tensor.dims.begin(), tensor.dims.end());
  axis_ = kDense;
  is_set_ = true;
}

void State::fill_with_zeros(const Arguments& arguments) {
  arguments.least_dims(arguments.find(name_).value(), dims_);
  const int64_t bytes = checked_mul(checked_product(dims_), size_of(dtype_));
  std::memset(current_.reserve(std::max(bytes, reserved_)), 0, bytes);
  axis_ = kDense;
}

std::byte* State::make_room(int64_t axis, int64_t room) {
  if (axis == axis_ && room == room_) return current_.data();
  if (axis != axis_) make_dense();
  // Each position along the axes before has a run of entries, which moves as one.
  const int64_t runs = checked_product(std::span(dims_).first(axis));
  const int64_t entry = checked_product(std::span(dims_).subspan(axis + 1)) * size_of(dtype_);
  const int64_t used = dims_[axis] * entry;
  const int64_t from = axis_ == kDense ? used : room_ * entry;
  const int64_t to = checked_mul(room, entry);
  std::byte* data =
      current_.reserve(checked_mul(runs, to), runs == 0 ? 0 : ((runs - 1) * from) + used);
  for (int64_t i = 1; used != 0 && from != to && i < runs; ++i) {
    const int64_t run = to < from ? i : runs - i;
    std::memmove(data + (run * to), data + (run * from), used);
  }
  axis_ = axis;
  room_ = room;
  return data;
}

void State::commit_growth(int64_t length) {
  dims_[axis_] = length;
  is_set_ = true;
}

std::byte* State::next(int64_t bytes) { return next_.reserve(std::max(bytes, reserved_)); }

void State::commit_next(std::span<const int64_t> dims) {
  std::swap(current_, next_);
  dims_.assign(dims.begin(), dims.end());
  is_set_ = true;
}

}  // namespace ingot
