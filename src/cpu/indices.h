#pragma once

#include "plan/kernel.h"

namespace ingot::cpu {

[[noreturn]] void throw_out_of_range(int64_t index, int64_t extent);

// Counts a negative index from the end, and fails the run if it is out of range.
inline int64_t resolve_index(int64_t index, int64_t extent) {
  const int64_t resolved = index < 0 ? index + extent : index;
  if (static_cast<uint64_t>(resolved) >= static_cast<uint64_t>(extent)) [[unlikely]] {
    throw_out_of_range(index, extent);
  }
  return resolved;
}

// Reads a tensor of I32 or I64.
class Indices {
 public:
  explicit Indices(const TensorRef& tensor)
      : data_(tensor.data), is_wide_(tensor.dtype == DType::I64) {}

  int64_t operator[](int64_t offset) const {
    return is_wide_ ? reinterpret_cast<const int64_t*>(data_)[offset]
                    : reinterpret_cast<const int32_t*>(data_)[offset];
  }

  // Calls `body` with a pointer of the right type, for loops in which a test would count.
  template <class Body>
  void visit(const Body& body) const {
    is_wide_ ? body(reinterpret_cast<const int64_t*>(data_))
             : body(reinterpret_cast<const int32_t*>(data_));
  }

 private:
  const std::byte* data_;
  bool is_wide_;
};

}  // namespace ingot::cpu
