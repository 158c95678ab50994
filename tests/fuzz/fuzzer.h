// What libFuzzer calls and offers, and what the fuzzers share.
#pragma once

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <random>

#include "core/aligned_buffer.h"
#include "core/file.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);
}
// NOLINTEND(readability-identifier-naming)

namespace ingot::fuzz {

using Random = std::minstd_rand;

inline SharedBytes aligned_copy(const uint8_t* data, size_t size) {
  const auto copy = std::make_shared<AlignedBuffer>(size);
  std::copy_n(reinterpret_cast<const std::byte*>(data), size, copy->data());
  return {{copy->data(), size}, copy};
}

inline void require_readable(const void* data, size_t size) {
  if (__asan_region_is_poisoned(const_cast<void*>(data), size) != nullptr) std::abort();
}

// Another number, of those that checks tend to miss.
inline int64_t varied(int64_t number, Random& random) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const auto bits = static_cast<uint64_t>(number);
  const uint64_t power = uint64_t{1} << (random() % 64);
  const auto choices = std::to_array<uint64_t>(
      {0, bits + 1, bits - 1, bits * 2, bits / 2, -bits, random() % 4, random() % 8, random() % 70,
       -(random() % 5), power, power - 1, kMost, ~uint64_t{kMost}});
  return static_cast<int64_t>(choices[random() % choices.size()]);
}

}  // namespace ingot::fuzz
