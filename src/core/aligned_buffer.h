#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ingot {

// Every buffer that Ingot plans or allocates starts on a cache line.
inline constexpr int64_t kAlignment = 64;

// Uninitialised, aligned memory that can grow. Large blocks come straight from the system.
class AlignedBuffer {
 public:
  AlignedBuffer() = default;
  explicit AlignedBuffer(int64_t bytes) { reserve(bytes); }

  // Makes room for `bytes`. If the memory moves, only the first `keep` bytes move with it.
  std::byte* reserve(int64_t bytes, int64_t keep = 0);

  std::byte* data() const { return memory_.get(); }
  int64_t capacity() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Release {
    int64_t bytes;
    void operator()(std::byte* memory) const;
  };
  std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace ingot
