// Packs buffers with known lifetimes but symbolic sizes into one block of memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot {

struct Lifetime {
  uint32_t buffer = 0;
  int64_t first = 0;  // inclusive, in waves of steps that may run together
  int64_t last = 0;
  int64_t typical_bytes = 0;
};

// The plan fixes which buffer lies above which, chosen for typical sizes. Offsets for any other
// sizes then follow in one pass, and the total never shrinks when a buffer grows.
class Arena {
 public:
  Arena() = default;
  explicit Arena(std::vector<Lifetime> lifetimes);

  std::span<const Lifetime> lifetimes() const { return lifetimes_; }

  // `bytes` and `offsets` are indexed by buffer. Returns the size of the arena.
  int64_t place(std::span<const int64_t> bytes, std::span<int64_t> offsets) const;

 private:
  std::vector<Lifetime> lifetimes_;           // from the bottom up
  std::vector<std::vector<uint32_t>> below_;  // for each, the buffers that it must clear
};

}  // namespace ingot
