// Keeps a run from writing memory of the caller's that it also reads, or writes twice.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/arguments.h"

namespace ingot {

class Overlaps {
 public:
  enum class Access : uint8_t { Write, Read };

  // Up to that many stretches of memory need no further allocation.
  explicit Overlaps(size_t room) { stretches_.reserve(room); }

  void clear() { stretches_.clear(); }
  // `role` and `name` are for the message, and outlive the check.
  void add(Access access, std::string_view role, std::string_view name,
           std::span<const std::byte> bytes);
  void add(Access access, std::string_view role, const TensorView& tensor) {
    add(access, role, tensor.name, checked_bytes(role, tensor));
  }
  // Throws InvalidArgument if one that is written overlaps any other.
  void require_none();

 private:
  struct Stretch {
    Access access = Access::Read;
    std::string_view role;
    std::string_view name;
    uintptr_t start = 0;
    uintptr_t end = 0;
  };

  std::vector<Stretch> stretches_;
};

}  // namespace ingot
